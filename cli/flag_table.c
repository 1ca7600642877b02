#include "flag_table.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <math.h>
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

bool set_key(request *parsed, const char *key, const char *value)
{
    dg_error err;
    return succeeded(dg_options_set(parsed->options, key, value, &err), &err);
}

static bool set_option(request *parsed, char *value)
{
    static const flag_id mistaken_for_keys[] = {FLAG_MESH, FLAG_SHARD, FLAG_TARGET, FLAG_THREADS};
    const char *key = strsep(&value, "=");

    if (!value)
        return fail("--option takes KEY=VALUE, not \"%s\"", key);
    for (size_t i = 0; i < sizeof mistaken_for_keys / sizeof *mistaken_for_keys; i++) {
        if (strcmp(key, flags[mistaken_for_keys[i]].name) == 0)
            return fail("\"%s\" is not a key of --option; use --%s %s", key, key, value);
    }
    return set_key(parsed, key, value);
}

static bool skip_padding(request *parsed, char *value)
{
    (void)value;
    return set_key(parsed, "skip_padding", "1");
}

static bool add_pass_flag(request *parsed, flag_id id, char *value)
{
    parsed->pass_flags[parsed->n_pass_flags++] = (pass_flag){id, value};
    return true;
}

bool add_pass_file(request *parsed, char *value)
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

const struct flag flags[N_FLAGS] = {
    [FLAG_INPUT] = {"input", 'i', "inputs: NAME=FILE.npy, NAME=FILE.pb or all of FILE.npz", "INPUT",
                    add_input},
    [FLAG_RANDOM] = {"random", 0, "use random values for the inputs that -i does not give"},
    [FLAG_SEED] = {"seed", 0, "the seed of --random (default 0)", "N", set_seed},
    [FLAG_OUTPUT] = {"output", 'o', "write the result to FILE, atomically", "FILE", set_output},
    [FLAG_SHAPE] = {"shape", 0, "the logical shape, such as 17,33", "DIMS", set_shape},
    [FLAG_DTYPE] = {"dtype", 0, "float16, bfloat16, int8, int4...", "DTYPE", set_dtype},
    [FLAG_INDEX] = {"index", 0, "a logical index, such as 16,0", "INDEX", set_index},
    [FLAG_OFFSET] = {"offset", 0, "an offset into the storage, in elements", "N", set_offset},
    [FLAG_FROM] = {"from", 0, "the source's format (default: ND, NCHW or NCDHW)", "FORMAT",
                   set_from},
    [FLAG_TO] = {"to", 0, "the new format (default: FRACTAL_NZ; plain if --from is tiled)",
                 "FORMAT", set_to},
    [FLAG_ADDITIONAL_DTYPE] = {"additional-dtype", 0,
                               "the other matmul operand's dtype; it can change C0", "DTYPE",
                               set_additional_dtype},
    [FLAG_DUMP] = {"dump", 0, "write each tensor of the graph to DIR/TENSOR.npy", "DIR", set_dump},
    [FLAG_AGAINST] = {"against", 0, "the folder with the device's dump", "DIR", set_dump},
    [FLAG_TOLERANCE] = {"tolerance", 0, "the relative error to allow (default: by dtype)", "X",
                        set_tolerance},
    [FLAG_VERIFY] = {"verify", 0, "compare with a run that has no passes and no tuned kernels"},
    [FLAG_PROFILE] = {"profile", 0, "show the time, GFLOP/s and GB/s by operator and by node"},
    [FLAG_TRACE] = {"trace", 0, "write each step's time to FILE, for Perfetto", "FILE", set_trace},
    [FLAG_PROMPT_TOKENS] = {"prompt-tokens", 0, "the number of tokens in the prompt (prefill)", "N",
                            set_prompt_tokens, "prompt_tokens"},
    [FLAG_NEW_TOKENS] = {"new-tokens", 0, "the number of tokens to generate (decode)", "N",
                         set_new_tokens, "new_tokens"},
    [FLAG_DEPTH] = {"depth", 0, "start each timing with N tokens in the KV cache", "N", set_depth},
    [FLAG_SEQUENCES] = {"sequences", 0, "the number of sequences in the batch (default 1)", "N",
                        set_sequences, "sequences"},
    [FLAG_RUNS] = {"runs", 0, "time N runs (default: a second's worth; 3 for tokens)", "N",
                   set_runs},
    [FLAG_GRAPH] = {"graph", 0, "print the graph that runs, a line per node"},
    [FLAG_DOT] = {"dot", 0, "write a Graphviz picture to FILE; - prints only it", "FILE", set_dot},
    [FLAG_GUIDE] = {"guide", 0, "write the pass's guide to DIR, as Markdown with pictures", "DIR",
                    set_guide},
    [FLAG_FUSION_RESULT] = {"fusion-result", 0,
                            "write the passes' counts as CANN's fusion_result.json", "FILE",
                            set_fusion_result},
    [FLAG_JSON] = {"json", 0, "print JSON"},
    [FLAG_CHECK] = {"check", 0, "try each rule on graphs made from its pattern"},
    [FLAG_MESH] = {"mesh", 0, "the ranks, as named axes: dp=2,tp=4", "AXES", set_mesh},
    [FLAG_SHARD] = {"shard", 0, "shard the tensors that match: 'h*=dp,-,tp'", "GLOB=MAPPING",
                    add_shard},
    [FLAG_AUTO] = {"auto", 0, "choose the sharding and, without --mesh, the mesh"},
    [FLAG_STRICT] = {"strict", 0, "refuse an all-gather or fallback that was not asked for"},
    [FLAG_RANKS] = {"ranks", 0, "choose a mesh for N ranks (default: those running)", "N",
                    .key = "ranks"},
    [FLAG_RANK_MEMORY] = {"rank-memory", 0, "a rank's memory, such as 256G (default: no limit)",
                          "BYTES", .key = "rank_memory"},
    [FLAG_RANK_BANDWIDTH] = {"rank-bandwidth", 0,
                             "a rank's memory bandwidth in bytes/s (default 100G)", "RATE",
                             .key = "rank_bandwidth"},
    [FLAG_RANK_FLOPS] = {"rank-flops", 0, "a rank's matmul speed in FLOP/s (default 2T)", "RATE",
                         .key = "rank_flops"},
    [FLAG_LINK_SPEED] = {"link-speed", 0, "the speed between ranks in bits/s (default 10G)", "RATE",
                         .key = "link_speed"},
    [FLAG_LINK_LATENCY] = {"link-latency", 0, "the latency between ranks (default 50us)", "TIME",
                           .key = "link_latency"},
    [FLAG_TARGET] = {"target", 0, "apply the rules of a chip (see `dougong targets`) or FILE.json",
                     "NAME", set_target},
    [FLAG_THREADS] = {"threads", 0, "use N threads (default: one per available core)", "N",
                      set_threads},
    [FLAG_DIM] = {"dim", 0, "fix the size of a named input dimension", "NAME=N", set_dim},
    [FLAG_OPTIMIZE] = {"optimize", 'O', "-O0 skips every pass; the tuned kernels stay", "LEVEL",
                       set_optimize},
    [FLAG_PASS_FILE] = {"pass-file", 0, "add the passes of a JSON file", "FILE", add_pass_file},
    [FLAG_PASSES] = {"passes", 0, "run only these passes (see `dougong passes`)", "A,B",
                     select_passes},
    [FLAG_DISABLE] = {"disable", 0, "skip these passes", "A,B", disable_passes},
    [FLAG_QUANTIZE] = {"quantize", 0, "quantise matmul weights to int8 or int4 (lossy)", "TYPE",
                       .key = "quantize"},
    [FLAG_QUANTIZE_EXPERTS] = {"quantize-experts", 0,
                               "quantise experts to int8, mxfp8 or mxfp4 (lossy)", "TYPE",
                               .key = "quantize_experts"},
    [FLAG_PRECISION] = {"precision", 0, "multiply in float32 or in bfloat16 (lossy)", "TYPE",
                        .key = "precision"},
    [FLAG_SKIP_PADDING] = {"skip-padding", 0, "skip padded rows; outputs are zero there", NULL,
                           skip_padding},
    [FLAG_CACHE] = {"cache", 0, "a checkpoint's KV cache: float32, float16 or int8", "TYPE",
                    .key = "cache"},
    [FLAG_CONTEXT] = {"context", 0, "a checkpoint's maximum context length, in tokens", "N",
                      .key = "context"},
    [FLAG_SWITCH_FILE] = {"fusion-switch-file", 0, "switch passes on and off, in CANN's JSON form",
                          "FILE", set_switch_file},
    [FLAG_OPTION] = {"option", 0, "set an option, such as kernels=reference", "KEY=VALUE",
                     set_option},
    [FLAG_HELP] = {"help", 'h', "print this help"},
};
