/* What a command is, and what the command line asks of it.
 *
 * A new command is a `command` and a line in main.c. A new flag is an id here and a row in
 * flags.c. */
#ifndef DG_CLI_COMMAND_H
#define DG_CLI_COMMAND_H

#include "message.h"

/* In the order that --help lists them. */
typedef enum flag_id {
    FLAG_INPUT,
    FLAG_RANDOM,
    FLAG_SEED,
    FLAG_OUTPUT,
    FLAG_VERIFY,
    FLAG_RUNS,
    FLAG_GRAPH,
    FLAG_DOT,
    FLAG_JSON,
    FLAG_TARGET,
    FLAG_THREADS,
    FLAG_DIM,
    FLAG_OPTIMIZE,
    FLAG_PASSES,
    FLAG_DISABLE,
    FLAG_OPTION,
    FLAG_HELP,
    N_FLAGS,
} flag_id;

typedef uint64_t flag_set;

#define FLAG(id) ((flag_set)1 << FLAG_##id)
#define INPUT_FLAGS (FLAG(INPUT) | FLAG(RANDOM) | FLAG(SEED))
#define SESSION_FLAGS                                                                           \
    (FLAG(TARGET) | FLAG(THREADS) | FLAG(DIM) | FLAG(OPTIMIZE) | FLAG(PASSES) | FLAG(DISABLE) | \
     FLAG(OPTION))

/* A parsed command line. Its strings point into argv. */
typedef struct request {
    const char *operand; /* NULL if an optional one was left out */
    flag_set given;
    dg_options *options;
    const char *target;
    char **inputs;
    size_t n_inputs;
    const char *output;
    const char *dot;
    int64_t seed;
    int64_t runs;
} request;

typedef struct command {
    const char *name;
    const char *operand; /* as --help shows it: "MODEL", or "[NAME]" if it is optional */
    const char *summary;
    const char *details;
    const char *examples[4]; /* what follows the command's name */
    flag_set accepted;       /* beside --help */
    flag_set required;
    flag_set exclusive; /* at most one of these */
    bool (*execute)(const request *request);
} command;

extern const command run_command, bench_command, compile_command, explain_command, ops_command,
    passes_command;

#endif
