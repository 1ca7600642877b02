/* What a command is, and what the command line asks of it.
 *
 * A new command is a `command` and a line in main.c. A new flag is an id here and a row in
 * flag_table.c. */
#ifndef DG_CLI_COMMAND_H
#define DG_CLI_COMMAND_H

#include "message.h"

/* In the order that --help lists them. */
typedef enum flag_id {
    FLAG_INPUT,
    FLAG_RANDOM,
    FLAG_SEED,
    FLAG_OUTPUT,
    FLAG_SHAPE,
    FLAG_DTYPE,
    FLAG_INDEX,
    FLAG_OFFSET,
    FLAG_FROM,
    FLAG_TO,
    FLAG_ADDITIONAL_DTYPE,
    FLAG_DUMP,
    FLAG_AGAINST,
    FLAG_TOLERANCE,
    FLAG_VERIFY,
    FLAG_PROFILE,
    FLAG_TRACE,
    FLAG_PROMPT_TOKENS,
    FLAG_NEW_TOKENS,
    FLAG_DEPTH,
    FLAG_SEQUENCES,
    FLAG_RUNS,
    FLAG_GRAPH,
    FLAG_DOT,
    FLAG_GUIDE,
    FLAG_FUSION_RESULT,
    FLAG_JSON,
    FLAG_CHECK,
    FLAG_MESH,
    FLAG_SHARD,
    FLAG_AUTO,
    FLAG_STRICT,
    FLAG_RANKS,
    FLAG_RANK_MEMORY,
    FLAG_RANK_BANDWIDTH,
    FLAG_RANK_FLOPS,
    FLAG_LINK_SPEED,
    FLAG_LINK_LATENCY,
    FLAG_TARGET,
    FLAG_THREADS,
    FLAG_DIM,
    FLAG_OPTIMIZE,
    FLAG_PASS_FILE,
    FLAG_PASSES,
    FLAG_DISABLE,
    FLAG_QUANTIZE,
    FLAG_QUANTIZE_EXPERTS,
    FLAG_PRECISION,
    FLAG_SKIP_PADDING,
    FLAG_CACHE,
    FLAG_CONTEXT,
    FLAG_SWITCH_FILE,
    FLAG_OPTION,
    FLAG_HELP,
    N_FLAGS,
} flag_id;

typedef uint64_t flag_set;

#define FLAG(id) ((flag_set)1 << FLAG_##id)
#define INPUT_FLAGS (FLAG(INPUT) | FLAG(RANDOM) | FLAG(SEED))
#define TOKEN_FLAGS (FLAG(PROMPT_TOKENS) | FLAG(NEW_TOKENS) | FLAG(DEPTH) | FLAG(SEQUENCES))
#define CLUSTER_FLAGS                                                            \
    (FLAG(RANKS) | FLAG(RANK_MEMORY) | FLAG(RANK_BANDWIDTH) | FLAG(RANK_FLOPS) | \
     FLAG(LINK_SPEED) | FLAG(LINK_LATENCY))
#define SHARDING_FLAGS (FLAG(MESH) | FLAG(SHARD) | FLAG(AUTO) | FLAG(STRICT) | CLUSTER_FLAGS)
#define SESSION_FLAGS                                                                           \
    (FLAG(TARGET) | FLAG(THREADS) | FLAG(DIM) | FLAG(OPTIMIZE) | FLAG(PASSES) | FLAG(DISABLE) | \
     FLAG(QUANTIZE) | FLAG(QUANTIZE_EXPERTS) | FLAG(PRECISION) | FLAG(SKIP_PADDING) |           \
     FLAG(CACHE) | FLAG(CONTEXT) | FLAG(SWITCH_FILE) | FLAG(PASS_FILE) | FLAG(OPTION))

typedef struct integer_list {
    int count;
    int64_t at[DG_MAX_RANK];
} integer_list;

typedef struct layout_request {
    integer_list shape, index;
    int64_t offset;
    dg_dtype dtype, additional_dtype;
    dg_format from, to;
} layout_request;

/* A flag about passes. It takes effect once all the pass files are known. */
typedef struct pass_flag {
    flag_id id;
    char *value;
} pass_flag;

/* A parsed command line. Its strings point into argv. */
typedef struct request {
    const char *operand; /* NULL if an optional one was left out */
    const char *second_operand;
    flag_set given;
    dg_options *options;
    const char *target, *switch_file, *mesh;
    char **inputs;
    size_t n_inputs;
    pass_flag *pass_flags;
    size_t n_pass_flags;
    const char *output;
    const char *dot, *guide, *fusion_result, *trace;
    const char *dump; /* the folder of --dump or --against */
    double tolerance;
    int64_t seed;
    int64_t runs;
    int64_t prompt_tokens, new_tokens, depth, sequences;
    layout_request layout;
} request;

typedef struct command {
    const char *name;    /* a subcommand's starts with its group's: "layout check" */
    const char *operand; /* as --help shows them: "MODEL", "[NAME]", "ND STORED"; or NULL */
    const char *summary;
    const char *details;
    const char *examples[4]; /* what follows the command's name */
    flag_set accepted;       /* beside --help */
    flag_set required;
    flag_set exclusive; /* at most one of these */
    bool needs_one_exclusive;
    bool runs_on_ranks; /* if it is given a sharding flag */
    bool (*execute)(const request *request);
    const char *elsewhere; /* in its place, for a command of another program: how to get that */
    const struct command *subcommands[5]; /* a group has only these, a name and a summary */
} command;

extern const command run_command, compare_command, bench_command, compile_command, explain_command,
    shard_command, layout_command, ops_command, passes_command, targets_command;

#endif
