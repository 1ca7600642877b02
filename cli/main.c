/* The dougong command: finds the subcommand, and turns its outcome into an exit status. */
#include "flags.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

enum { EXIT_DONE = 0, EXIT_BAD_INPUT = 1, EXIT_USAGE = 2 };

static const command *const commands[] = {
    &run_command, &bench_command, &compile_command, &explain_command, &ops_command, &passes_command,
};

static void print_overview(FILE *stream)
{
    fputs("Usage: dougong COMMAND [ARGUMENT]...\n"
          "       dougong --version\n\n"
          "Dougong compiles an ONNX model, runs it on the CPU, and explains its decisions.\n\n"
          "Commands:\n",
          stream);
    for (size_t i = 0; i < COUNT(commands); i++)
        fprintf(stream, "  %-9s%s\n", commands[i]->name, commands[i]->summary);
    fputs("\nExample:\n"
          "  dougong run model.onnx --random\n\n"
          "`dougong COMMAND --help` lists a command's flags, with examples.\n"
          "Exit status: 0 done, 1 bad input or a failed check, 2 wrong usage.\n",
          stream);
}

static const command *find_command(const char *name)
{
    const char *names[COUNT(commands) + 2] = {"--help", "--version"};

    for (size_t i = 0; i < COUNT(commands); i++) {
        if (strcmp(name, commands[i]->name) == 0)
            return commands[i];
        names[2 + i] = commands[i]->name;
    }
    tell_error("unknown command \"%s\"; did you mean \"%s\"?", name,
               dg_nearest_name(name, names, COUNT(names)));
    return NULL;
}

static int execute(const command *cmd, int argc, char **argv)
{
    request parsed;
    int status = EXIT_DONE;

    if (!request_parse(&parsed, cmd, argc, argv)) {
        tell("see `dougong %s --help`", cmd->name);
        status = EXIT_USAGE;
    } else if (parsed.given & FLAG(HELP)) {
        print_command_help(cmd);
    } else if (!request_load(&parsed) || !cmd->execute(&parsed)) {
        status = EXIT_BAD_INPUT;
    }
    request_free(&parsed);
    return status;
}

static int dispatch(int argc, char **argv)
{
    if (argc < 2) {
        print_overview(stderr);
        return EXIT_USAGE;
    }
    if (strcmp(argv[1], "--help") == 0 || strcmp(argv[1], "-h") == 0) {
        print_overview(stdout);
        return EXIT_DONE;
    }
    if (strcmp(argv[1], "--version") == 0) {
        printf("dougong %s\n", dg_version());
        return EXIT_DONE;
    }
    const command *cmd = find_command(argv[1]);
    return cmd ? execute(cmd, argc - 1, argv + 1) : EXIT_USAGE;
}

int main(int argc, char **argv)
{
    int status = dispatch(argc, argv);

    if (fflush(stdout) != 0 || ferror(stdout)) {
        tell_error("cannot write to standard output: %s", strerror(errno));
        return EXIT_BAD_INPUT;
    }
    return status;
}
