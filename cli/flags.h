#ifndef DG_CLI_FLAGS_H
#define DG_CLI_FLAGS_H

#include "command.h"

/* `argv[0]` is the command's name. Free the request whether or not this succeeds. */
bool request_parse(request *parsed, const command *cmd, int argc, char **argv);
/* Gives the options what may come from a file, where a failure is bad input and not wrong usage. */
bool request_load(request *parsed);
void request_free(request *parsed);

/* Which flags a command line has. It takes none of them, and reports nothing. */
flag_set peek_at_flags(int argc, char **argv);

void print_command_help(const command *cmd);

#endif
