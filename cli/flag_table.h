/* The table of flags, and what each does with its value. */
#ifndef DG_CLI_FLAG_TABLE_H
#define DG_CLI_FLAG_TABLE_H

#include "command.h"

struct flag {
    const char *name;
    char letter; /* or 0 */
    const char *help;
    /* A switch has none of these; it only shows in the request's `given`. */
    const char *value_name;
    bool (*take)(request *parsed, char *value);
    const char *key; /* of the option that gets the value */
};

extern const struct flag flags[N_FLAGS];

bool set_key(request *parsed, const char *key, const char *value);
bool add_pass_file(request *parsed, char *value);

#endif
