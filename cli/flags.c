/* The table of flags, the parser that reads it, and the help that it prints. */
#include "flags.h"

#include <errno.h>
#include <getopt.h>
#include <inttypes.h>
#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* ---- Values ---- */

static bool parse_integer(const char *flag_name, const char *text, int64_t lowest, int64_t highest,
                          int64_t *value)
{
    char *end;

    errno = 0;
    *value = strtoll(text, &end, 10);
    if (end == text || *end)
        return fail("%s takes a whole number, not \"%s\"", flag_name, text);
    if (errno || *value < lowest || *value > highest)
        return fail("%s takes a number from %" PRId64 " to %" PRId64 ", not %s", flag_name, lowest,
                    highest, text);
    return true;
}

static bool add_input(request *parsed, char *value)
{
    parsed->inputs[parsed->n_inputs++] = value;
    return true;
}

static bool set_output(request *parsed, char *value)
{
    parsed->output = value;
    return true;
}

static bool set_target(request *parsed, char *value)
{
    parsed->target = value;
    return true;
}

static bool set_fusion_result(request *parsed, char *value)
{
    parsed->fusion_result = value;
    return true;
}

static bool set_guide(request *parsed, char *value)
{
    parsed->guide = value;
    return true;
}

static bool set_dot(request *parsed, char *value)
{
    parsed->dot = value;
    return true;
}

static bool set_trace(request *parsed, char *value)
{
    parsed->trace = value;
    return true;
}

static bool set_dump(request *parsed, char *value)
{
    parsed->dump = value;
    return true;
}

static bool set_tolerance(request *parsed, char *value)
{
    char *end;

    parsed->tolerance = strtod(value, &end);
    return (!*end && parsed->tolerance > 0 && isfinite(parsed->tolerance)) ||
           fail("--tolerance takes a number above 0, not \"%s\"", value);
}

static bool set_switch_file(request *parsed, char *value)
{
    parsed->switch_file = value;
    return true;
}

static bool set_mesh(request *parsed, char *value)
{
    parsed->mesh = value;
    return true;
}

static bool add_shard(request *parsed, char *value)
{
    char *equals = strrchr(value, '=');
    dg_error err;

    if (!equals)
        return fail("--shard takes GLOB=MAPPING, such as 'w1=-,tp', not \"%s\"", value);
    *equals = '\0';
    return succeeded(dg_options_shard(parsed->options, value, equals + 1, &err), &err);
}

static bool set_seed(request *parsed, char *value)
{
    return parse_integer("--seed", value, 0, UINT32_MAX, &parsed->seed);
}

static bool set_runs(request *parsed, char *value)
{
    return parse_integer("--runs", value, 1, INT_MAX, &parsed->runs);
}

static bool set_prompt_tokens(request *parsed, char *value)
{
    return parse_integer("--prompt-tokens", value, 0, INT_MAX, &parsed->prompt_tokens);
}

static bool set_new_tokens(request *parsed, char *value)
{
    return parse_integer("--new-tokens", value, 0, INT_MAX, &parsed->new_tokens);
}

static bool set_depth(request *parsed, char *value)
{
    return parse_integer("--depth", value, 0, INT_MAX, &parsed->depth);
}

static bool set_sequences(request *parsed, char *value)
{
    return parse_integer("--sequences", value, 1, INT_MAX, &parsed->sequences);
}

static bool set_threads(request *parsed, char *value)
{
    int64_t threads;
    dg_error err;

    return parse_integer("--threads", value, 0, INT_MAX, &threads) &&
           succeeded(dg_options_set_threads(parsed->options, (int)threads, &err), &err);
}

static bool set_optimize(request *parsed, char *value)
{
    int64_t level;

    if (!parse_integer("-O", value, 0, 3, &level))
        return false;
    dg_options_set_optimize(parsed->options, level > 0);
    return true;
}

static bool set_dim(request *parsed, char *value)
{
    char *equals = strrchr(value, '=');
    int64_t size;
    dg_error err;

    if (!equals)
        return fail("--dim takes NAME=N, not \"%s\"", value);
    *equals = '\0';
    return parse_integer("--dim", equals + 1, 0, INT64_MAX, &size) &&
           succeeded(dg_options_set_dim(parsed->options, value, size, &err), &err);
}

static bool set_key(request *parsed, const char *key, const char *value)
{
    dg_error err;
    return succeeded(dg_options_set(parsed->options, key, value, &err), &err);
}

static bool set_option(request *parsed, char *value)
{
    const char *key = strsep(&value, "=");
    return value ? set_key(parsed, key, value) : fail("--option takes KEY=VALUE, not \"%s\"", key);
}

static bool set_quantize(request *parsed, char *value)
{
    return set_key(parsed, "quantize", value);
}

static bool set_quantize_experts(request *parsed, char *value)
{
    return set_key(parsed, "quantize_experts", value);
}

static bool set_precision(request *parsed, char *value)
{
    return set_key(parsed, "precision", value);
}

static bool skip_padding(request *parsed, char *value)
{
    (void)value;
    return set_key(parsed, "skip_padding", "1");
}

static bool set_cache(request *parsed, char *value)
{
    return set_key(parsed, "cache", value);
}

static bool set_context(request *parsed, char *value)
{
    return set_key(parsed, "context", value);
}

static bool for_each_pass(request *parsed, char *list,
                          dg_status (*apply)(dg_options *, const char *, dg_error *))
{
    dg_error err;

    while (list) {
        if (!succeeded(apply(parsed->options, strsep(&list, ","), &err), &err))
            return false;
    }
    return true;
}

static bool add_pass_flag(request *parsed, flag_id id, char *value)
{
    parsed->pass_flags[parsed->n_pass_flags++] = (pass_flag){id, value};
    return true;
}

static bool add_pass_file(request *parsed, char *value)
{
    parsed->given |= FLAG(PASS_FILE);
    return add_pass_flag(parsed, FLAG_PASS_FILE, value);
}

static bool select_passes(request *parsed, char *value)
{
    return add_pass_flag(parsed, FLAG_PASSES, value);
}

static bool disable_passes(request *parsed, char *value)
{
    return add_pass_flag(parsed, FLAG_DISABLE, value);
}

static bool apply_pass_flags(request *parsed)
{
    const pass_flag *end = parsed->pass_flags + parsed->n_pass_flags;

    for (const pass_flag *flag = parsed->pass_flags; flag < end; flag++) {
        if (flag->id == FLAG_PASS_FILE && !set_key(parsed, "pass_file", flag->value))
            return false;
    }
    for (const pass_flag *flag = parsed->pass_flags; flag < end; flag++) {
        if (flag->id != FLAG_PASS_FILE &&
            !for_each_pass(parsed, flag->value,
                           flag->id == FLAG_PASSES ? dg_options_select_pass
                                                   : dg_options_disable_pass))
            return false;
    }
    return true;
}

static bool parse_list(const char *flag_name, char *text, integer_list *list)
{
    for (*list = (integer_list){0}; text; list->count++) {
        if (list->count == DG_MAX_RANK)
            return fail("%s takes at most %d numbers", flag_name, DG_MAX_RANK);
        if (!parse_integer(flag_name, strsep(&text, ",x"), 0, INT64_MAX, &list->at[list->count]))
            return false;
    }
    return true;
}

static bool parse_dtype(const char *text, dg_dtype *dtype)
{
    const char *names[DG_FLOAT4_E1M2];
    size_t n_names = 0;

    *dtype = dg_dtype_from_name(text);
    if (*dtype != DG_UNDEFINED)
        return true;
    for (dg_dtype known = DG_FLOAT32; known <= DG_FLOAT4_E1M2; known++) {
        if (dg_dtype_bits(known) > 0)
            names[n_names++] = dg_dtype_name(known);
    }
    return fail("unknown dtype \"%s\"; did you mean \"%s\"?", text,
                dg_nearest_name(text, names, n_names));
}

static bool set_shape(request *parsed, char *value)
{
    return parse_list("--shape", value, &parsed->layout.shape);
}

static bool set_index(request *parsed, char *value)
{
    return parse_list("--index", value, &parsed->layout.index);
}

static bool set_offset(request *parsed, char *value)
{
    return parse_integer("--offset", value, 0, INT64_MAX, &parsed->layout.offset);
}

static bool set_dtype(request *parsed, char *value)
{
    return parse_dtype(value, &parsed->layout.dtype);
}

static bool set_additional_dtype(request *parsed, char *value)
{
    return parse_dtype(value, &parsed->layout.additional_dtype);
}

static bool set_from(request *parsed, char *value)
{
    dg_error err;
    return succeeded(dg_format_from_name(value, &parsed->layout.from, &err), &err);
}

static bool set_to(request *parsed, char *value)
{
    dg_error err;
    return succeeded(dg_format_from_name(value, &parsed->layout.to, &err), &err);
}

/* ---- The table ---- */

static const struct flag {
    const char *name;
    char letter; /* or 0 */
    const char *help;
    /* A switch has neither of these; it only shows in the request's `given`. */
    const char *value_name;
    bool (*take)(request *parsed, char *value);
} flags[N_FLAGS] = {
    [FLAG_INPUT] = {"input", 'i', "feed NAME=FILE.npy, NAME=FILE.pb or all of FILE.npz", "INPUT",
                    add_input},
    [FLAG_RANDOM] = {"random", 0, "make up the inputs that -i does not give"},
    [FLAG_SEED] = {"seed", 0, "the seed of --random (default 0)", "N", set_seed},
    [FLAG_OUTPUT] = {"output", 'o', "write the result to FILE, whole or not at all", "FILE",
                     set_output},
    [FLAG_SHAPE] = {"shape", 0, "the logical shape, such as 17,33", "DIMS", set_shape},
    [FLAG_DTYPE] = {"dtype", 0, "float16, bfloat16, int8, int4...", "DTYPE", set_dtype},
    [FLAG_INDEX] = {"index", 0, "a logical index, such as 16,0", "INDEX", set_index},
    [FLAG_OFFSET] = {"offset", 0, "a place in the storage, in elements", "N", set_offset},
    [FLAG_FROM] = {"from", 0, "the source's format (default: ND, NCHW or NCDHW)", "FORMAT",
                   set_from},
    [FLAG_TO] = {"to", 0, "the result's (default: FRACTAL_NZ, or plain if --from is tiled)",
                 "FORMAT", set_to},
    [FLAG_ADDITIONAL_DTYPE] = {"additional-dtype", 0,
                               "the other matmul operand's, which can change C0", "DTYPE",
                               set_additional_dtype},
    [FLAG_DUMP] = {"dump", 0, "write each tensor of the graph to DIR/TENSOR.npy", "DIR", set_dump},
    [FLAG_AGAINST] = {"against", 0, "the folder with the device's dump", "DIR", set_dump},
    [FLAG_TOLERANCE] = {"tolerance", 0, "the relative error to allow (default: by dtype)", "X",
                        set_tolerance},
    [FLAG_VERIFY] = {"verify", 0, "compare with a run that has no passes and no tuned kernels"},
    [FLAG_PROFILE] = {"profile", 0, "show the time, GFLOP/s and GB/s by operator and by node"},
    [FLAG_TRACE] = {"trace", 0, "write each step's time to FILE, for Perfetto", "FILE", set_trace},
    [FLAG_PROMPT_TOKENS] = {"prompt-tokens", 0, "time a prompt of N tokens (prefill)", "N",
                            set_prompt_tokens},
    [FLAG_NEW_TOKENS] = {"new-tokens", 0, "time N tokens, one at a time (decode)", "N",
                         set_new_tokens},
    [FLAG_DEPTH] = {"depth", 0, "start each of those with N tokens in the KV cache", "N",
                    set_depth},
    [FLAG_SEQUENCES] = {"sequences", 0, "run N sequences together (default 1)", "N", set_sequences},
    [FLAG_RUNS] = {"runs", 0, "time N runs (default: a second's worth; 3 for tokens)", "N",
                   set_runs},
    [FLAG_GRAPH] = {"graph", 0, "print the graph that runs, a line per node"},
    [FLAG_DOT] = {"dot", 0, "draw it for Graphviz; - prints only that", "FILE", set_dot},
    [FLAG_GUIDE] = {"guide", 0, "write its guide there, as Markdown with pictures", "DIR",
                    set_guide},
    [FLAG_FUSION_RESULT] = {"fusion-result", 0,
                            "write the passes' counts as CANN's fusion_result.json", "FILE",
                            set_fusion_result},
    [FLAG_JSON] = {"json", 0, "print JSON"},
    [FLAG_CHECK] = {"check", 0, "try each rule on graphs made from its pattern"},
    [FLAG_MESH] = {"mesh", 0, "the ranks, as named axes: dp=2,tp=4", "AXES", set_mesh},
    [FLAG_SHARD] = {"shard", 0, "cut the tensors so named: 'h*=dp,-,tp'", "GLOB=MAPPING",
                    add_shard},
    [FLAG_AUTO] = {"auto", 0, "cut heads, feed-forward pairs, experts, and the batch on dp"},
    [FLAG_STRICT] = {"strict", 0, "refuse an all-gather or fallback that was not asked for"},
    [FLAG_TARGET] = {"target", 0, "apply the rules of a chip (see `dougong targets`) or FILE.json",
                     "NAME", set_target},
    [FLAG_THREADS] = {"threads", 0, "use N threads (default: one per available core)", "N",
                      set_threads},
    [FLAG_DIM] = {"dim", 0, "fix a named dim of the inputs", "NAME=N", set_dim},
    [FLAG_OPTIMIZE] = {"optimize", 'O', "-O0 skips every pass; the tuned kernels stay", "LEVEL",
                       set_optimize},
    [FLAG_PASS_FILE] = {"pass-file", 0, "add the passes of a JSON file", "FILE", add_pass_file},
    [FLAG_PASSES] = {"passes", 0, "run only these passes (see `dougong passes`)", "A,B",
                     select_passes},
    [FLAG_DISABLE] = {"disable", 0, "skip these passes", "A,B", disable_passes},
    [FLAG_QUANTIZE] = {"quantize", 0, "int8 or int4 matmul weights; it changes results", "TYPE",
                       set_quantize},
    [FLAG_QUANTIZE_EXPERTS] = {"quantize-experts", 0, "int8, mxfp8 or mxfp4; it changes results",
                               "TYPE", set_quantize_experts},
    [FLAG_PRECISION] = {"precision", 0, "multiply in float32 or bfloat16; it changes results",
                        "TYPE", set_precision},
    [FLAG_SKIP_PADDING] = {"skip-padding", 0, "compute no padded row; outputs are zero there", NULL,
                           skip_padding},
    [FLAG_CACHE] = {"cache", 0, "a checkpoint's KV cache: float32, float16 or int8", "TYPE",
                    set_cache},
    [FLAG_CONTEXT] = {"context", 0, "the most tokens in a checkpoint's sequence", "N", set_context},
    [FLAG_SWITCH_FILE] = {"fusion-switch-file", 0, "switch passes on and off, in CANN's JSON form",
                          "FILE", set_switch_file},
    [FLAG_OPTION] = {"option", 0, "set an option, such as kernels=reference", "KEY=VALUE",
                     set_option},
    [FLAG_HELP] = {"help", 'h', "print this help"},
};

static bool has(flag_set set, flag_id id)
{
    return set >> id & 1;
}

static bool accepts(const command *cmd, flag_id id)
{
    return has(cmd->accepted | FLAG(HELP), id);
}

static const char *first_name(flag_set set)
{
    return flags[__builtin_ctzll(set)].name;
}

/* ---- Parsing ---- */

/* What getopt_long returns for a flag. */
static int flag_code(flag_id id)
{
    return flags[id].letter ? flags[id].letter : UCHAR_MAX + 1 + (int)id;
}

/* N_FLAGS if there is none. */
static flag_id flag_with_code(int code)
{
    flag_id id = 0;
    while (id < N_FLAGS && flag_code(id) != code)
        id++;
    return id;
}

typedef struct getopt_tables {
    char letters[2 + 2 * N_FLAGS];
    struct option names[N_FLAGS + 1];
} getopt_tables;

static getopt_tables make_getopt_tables(void)
{
    getopt_tables tables = {":"}; /* the colon makes getopt leave the messages to us */
    char *letter = tables.letters + 1;

    for (flag_id id = 0; id < N_FLAGS; id++) {
        int has_value = flags[id].value_name ? required_argument : no_argument;
        tables.names[id] = (struct option){flags[id].name, has_value, NULL, flag_code(id)};
        if (flags[id].letter)
            *letter++ = flags[id].letter;
        if (flags[id].letter && flags[id].value_name)
            *letter++ = ':';
    }
    return tables;
}

/* Explains a flag that getopt_long rejected; `word` is the last one that it finished. */
static bool reject_flag(const command *cmd, char *word)
{
    flag_id known = flag_with_code(optopt);
    if (known != N_FLAGS)
        return fail("--%s %s", flags[known].name,
                    flags[known].value_name ? "needs a value" : "takes no value");
    if (optopt)
        return fail("unknown flag \"-%c\"", optopt);

    const char *names[N_FLAGS];
    size_t n_names = 0;
    for (flag_id id = 0; id < N_FLAGS; id++) {
        if (accepts(cmd, id))
            names[n_names++] = flags[id].name;
    }
    const char *typed = strsep(&word, "=");
    return fail("unknown flag \"%s\"; did you mean \"--%s\"?", typed,
                dg_nearest_name(typed + strlen("--"), names, n_names));
}

static bool parse_flags(request *parsed, const command *cmd, int argc, char **argv)
{
    getopt_tables tables = make_getopt_tables();
    int code;

    while ((code = getopt_long(argc, argv, tables.letters, tables.names, NULL)) != -1) {
        flag_id id = flag_with_code(code);
        if (id == N_FLAGS)
            return reject_flag(cmd, argv[optind - 1]);
        if (!accepts(cmd, id))
            return fail("%s does not take --%s", cmd->name, flags[id].name);
        if (flags[id].take && !flags[id].take(parsed, optarg))
            return false;
        parsed->given |= (flag_set)1 << id;
    }
    return true;
}

flag_set peek_at_flags(int argc, char **argv)
{
    getopt_tables tables = make_getopt_tables();
    char in_order[1 + sizeof tables.letters]; /* the minus leaves the words where they are */
    flag_set given = 0;
    int code;

    snprintf(in_order, sizeof in_order, "-%s", tables.letters);
    while ((code = getopt_long(argc, argv, in_order, tables.names, NULL)) != -1)
        given |= (flag_set)1 << flag_with_code(code);
    optind = 0; /* getopt starts afresh */
    return given;
}

static bool check_operands(const command *cmd, int count, char **operands)
{
    int most = cmd->operand ? 1 + (strchr(cmd->operand, ' ') != NULL) : 0;

    if (cmd->operand && count < most && cmd->operand[0] != '[')
        return fail("%s needs %s%s", cmd->name, most == 1 ? "a " : "", cmd->operand);
    if (count > most)
        return fail("unexpected argument \"%s\" after \"%s\"", operands[most],
                    most > 0 ? operands[most - 1] : cmd->name);
    return true;
}

static bool check_flags(const command *cmd, flag_set given)
{
    flag_set missing = cmd->required & ~given;
    flag_set rivals = cmd->exclusive & given;
    flag_set later_rivals = rivals & (rivals - 1);

    if (missing)
        return fail("%s needs --%s", cmd->name, first_name(missing));
    if (!rivals && cmd->needs_one_exclusive)
        return fail("%s needs --%s or --%s", cmd->name, first_name(cmd->exclusive),
                    first_name(cmd->exclusive & (cmd->exclusive - 1)));
    if (later_rivals)
        return fail("--%s and --%s cannot be combined", first_name(rivals),
                    first_name(later_rivals));
    return true;
}

bool request_parse(request *parsed, const command *cmd, int argc, char **argv)
{
    *parsed = (request){
        .options = dg_options_create(),
        .inputs = calloc((size_t)argc, sizeof *parsed->inputs),
        .pass_flags = calloc((size_t)argc, sizeof *parsed->pass_flags),
        .sequences = 1,
    };
    if (!allocated(parsed->options) || !allocated(parsed->inputs) ||
        !allocated(parsed->pass_flags) || !parse_flags(parsed, cmd, argc, argv))
        return false;
    parsed->operand = argv[optind];
    parsed->second_operand = parsed->operand ? argv[optind + 1] : NULL;
    if (has(parsed->given, FLAG_HELP))
        return true;
    if (parsed->operand && has(parsed->given, FLAG_CHECK))
        add_pass_file(parsed, argv[optind]);
    /* Without a file to read, the name of a pass can be judged now. */
    return check_operands(cmd, argc - optind, argv + optind) && check_flags(cmd, parsed->given) &&
           (has(parsed->given, FLAG_PASS_FILE) || apply_pass_flags(parsed));
}

bool request_load(request *parsed)
{
    dg_error err;

    dg_options_set_progress(parsed->options, show_progress, NULL);
    dg_options_set_auto_sharding(parsed->options, has(parsed->given, FLAG_AUTO));
    dg_options_set_strict_sharding(parsed->options, has(parsed->given, FLAG_STRICT));
    if (parsed->mesh && !succeeded(dg_options_set_mesh(parsed->options, parsed->mesh, &err), &err))
        return false;
    if (parsed->target &&
        !succeeded(dg_options_set_target(parsed->options, parsed->target, &err), &err))
        return false;
    if (has(parsed->given, FLAG_PASS_FILE) && !apply_pass_flags(parsed))
        return false;
    return !parsed->switch_file || set_key(parsed, "fusion_switch_file", parsed->switch_file);
}

void request_free(request *parsed)
{
    dg_options_free(parsed->options);
    free(parsed->inputs);
    free(parsed->pass_flags);
}

/* ---- Help ---- */

static void print_flag_help(const struct flag *flag)
{
    enum { HELP_COLUMN = 33 };
    int column = flag->letter ? printf("  -%c, ", flag->letter) : printf("      ");

    column += printf("--%s %s", flag->name, flag->value_name ? flag->value_name : "");
    if (column >= HELP_COLUMN) {
        printf("\n");
        column = 0;
    }
    printf("%*s%s\n", HELP_COLUMN - column, "", flag->help);
}

void print_command_help(const command *cmd)
{
    printf("Usage: dougong %s", cmd->name);
    if (cmd->operand)
        printf(" %s", cmd->operand);
    for (flag_id id = 0; id < N_FLAGS; id++) {
        if (has(cmd->required, id))
            printf(" --%s %s", flags[id].name, flags[id].value_name);
    }
    printf("%s\n\n%s.\n%s\n\nFlags:\n", cmd->accepted ? " [FLAG]..." : "", cmd->summary,
           cmd->details);
    for (flag_id id = 0; id < N_FLAGS; id++) {
        if (accepts(cmd, id))
            print_flag_help(&flags[id]);
    }
    printf("\nExamples:\n");
    for (size_t i = 0; i < COUNT(cmd->examples) && cmd->examples[i]; i++)
        printf("  dougong %s %s\n", cmd->name, cmd->examples[i]);
}
