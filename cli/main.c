/* The dougong command: finds the subcommand, and turns its outcome into an exit status. */
#include "files.h"
#include "flags.h"
#include "ranks.h"
#include "standard_output.h"

#include <signal.h>
#include <stdio.h>
#include <string.h>

enum { EXIT_DONE = 0, EXIT_BAD_INPUT = 1, EXIT_USAGE = 2 };

/* A wheel's `dougong` script gives this one to Python, and never comes here. */
static const command generate_command = {
    .name = "generate",
    .summary = "Generate text with a language model, or chat with it",
    .elsewhere = "generate is part of the Python package: run `pip install '.[text]'` in Dougong's "
                 "source folder, and then `python -m dougong generate`",
};

static const command *const commands[] = {
    &run_command,     &generate_command, &bench_command,   &compile_command,
    &explain_command, &compare_command,  &shard_command,   &layout_command,
    &ops_command,     &passes_command,   &targets_command, NULL,
};

/* What the user types for a command, after its group's name. */
static const char *last_word(const command *cmd)
{
    const char *space = strrchr(cmd->name, ' ');
    return space ? space + 1 : cmd->name;
}

static void print_commands(FILE *stream, const command *const *choices)
{
    fputs("Commands:\n", stream);
    for (; *choices; choices++)
        fprintf(stream, "  %-10s%s\n", last_word(*choices), (*choices)->summary);
}

static void print_group_help(FILE *stream, const command *group)
{
    fprintf(stream, "Usage: dougong %s COMMAND [ARGUMENT]...\n\n%s.\n\n", group->name,
            group->summary);
    print_commands(stream, group->subcommands);
    fprintf(stream, "\n`dougong %s COMMAND --help` lists a command's flags, with examples.\n",
            group->name);
}

static void print_overview(FILE *stream)
{
    fputs("Usage: dougong COMMAND [ARGUMENT]...\n"
          "       dougong --version\n\n"
          "Dougong compiles an ONNX model or a language model's checkpoint, runs it on the CPU,\n"
          "and explains its decisions.\n\n",
          stream);
    print_commands(stream, commands);
    fputs("\nExample:\n"
          "  dougong run model.onnx --random\n\n"
          "`dougong COMMAND --help` lists a command's flags, with examples.\n"
          "Exit status: 0 done, 1 bad input or a failed check, 2 wrong usage.\n",
          stream);
}

static const command *find_command(const command *const *choices, const char *name)
{
    const char *names[COUNT(commands) + 2] = {"--help", "--version"};
    size_t n_names = choices == commands ? 2 : 1;

    for (; *choices; choices++) {
        if (strcmp(name, last_word(*choices)) == 0)
            return *choices;
        names[n_names++] = last_word(*choices);
    }
    tell_error("unknown command \"%s\"; did you mean \"%s\"?", name,
               dg_nearest_name(name, names, n_names));
    return NULL;
}

/* Only the first rank writes. */
static bool check_destinations(const request *parsed)
{
    bool prints_dot = parsed->dot && strcmp(parsed->dot, "-") == 0;

    return ranks_all(!ranks_is_first() ||
                     (check_writable(parsed->output) && check_writable(parsed->trace) &&
                      check_writable(parsed->fusion_result) &&
                      (prints_dot || check_writable(parsed->dot))));
}

static int execute(const command *cmd, int argc, char **argv)
{
    request parsed;
    int status = EXIT_DONE;

    if (!ranks_join(cmd, argc, argv))
        return EXIT_BAD_INPUT;
    if (!request_parse(&parsed, cmd, argc, argv)) {
        tell("see `dougong %s --help`", cmd->name);
        status = EXIT_USAGE;
    } else if (parsed.given & FLAG(HELP)) {
        print_command_help(cmd);
    } else if (!check_destinations(&parsed) || !request_load(&parsed) || !cmd->execute(&parsed)) {
        status = EXIT_BAD_INPUT;
    }
    request_free(&parsed);
    if (!ranks_leave(status == EXIT_DONE) && status == EXIT_DONE)
        status = EXIT_BAD_INPUT;
    return status;
}

static bool asks_for_help(const char *word)
{
    return strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0;
}

static int execute_in_group(const command *group, int argc, char **argv)
{
    if (argc < 2) {
        print_group_help(stderr, group);
        return EXIT_USAGE;
    }
    if (asks_for_help(argv[1])) {
        print_group_help(stdout, group);
        return EXIT_DONE;
    }
    const command *cmd = find_command(group->subcommands, argv[1]);
    return cmd ? execute(cmd, argc - 1, argv + 1) : EXIT_USAGE;
}

static int dispatch(int argc, char **argv)
{
    if (argc < 2) {
        print_overview(stderr);
        return EXIT_USAGE;
    }
    if (asks_for_help(argv[1])) {
        print_overview(stdout);
        return EXIT_DONE;
    }
    if (strcmp(argv[1], "--version") == 0) {
        printf("dougong %s\n", dg_version());
        return EXIT_DONE;
    }
    const command *cmd = find_command(commands, argv[1]);
    if (!cmd)
        return EXIT_USAGE;
    if (cmd->elsewhere) {
        tell_error("%s", cmd->elsewhere);
        return EXIT_BAD_INPUT;
    }
    return (cmd->execute ? execute : execute_in_group)(cmd, argc - 1, argv + 1);
}

int main(int argc, char **argv)
{
    signal(SIGXFSZ, SIG_IGN); /* so that `ulimit -f` fails a write, as a full disk does */

    if (!standard_output_open())
        return EXIT_BAD_INPUT;

    int status = dispatch(argc, argv);
    return standard_output_finish() ? status : EXIT_BAD_INPUT;
}
