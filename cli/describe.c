/* dougong explain, shard, ops, passes and targets: each prints one of the library's descriptions.
 */
#include "dougong/spmd.h"
#include "guide.h"
#include "job.h"

#include <jansson.h>
#include <stdio.h>
#include <string.h>

/* Releases the text. */
static bool print_text(char *text)
{
    size_t length = strlen(text);

    fputs(text, stdout);
    if (length && text[length - 1] != '\n')
        putchar('\n');
    dg_free(text);
    return true;
}

static bool prints_dot(const request *parsed)
{
    return parsed->dot && strcmp(parsed->dot, "-") == 0;
}

static dg_description chosen_description(const request *parsed)
{
    if (prints_dot(parsed))
        return DG_DESCRIBE_DOT;
    if (parsed->given & FLAG(GRAPH))
        return DG_DESCRIBE_GRAPH;
    return parsed->given & FLAG(JSON) ? DG_DESCRIBE_REPORT_JSON : DG_DESCRIBE_REPORT;
}

/* `path` may be NULL. */
static bool save(const dg_session *session, dg_description what, const char *path)
{
    dg_error err;
    return !path || succeeded(dg_session_save_description(session, what, path, &err), &err);
}

static bool check_support(const dg_session *session)
{
    char *text;
    dg_error err;

    if (!succeeded(dg_session_describe(session, DG_DESCRIBE_REPORT_JSON, &text, &err), &err))
        return false;
    json_t *report = json_loads(text, 0, NULL);
    dg_free(text);
    if (!allocated(report))
        return false;

    size_t count = json_array_size(json_object_get(report, "unsupported"));
    json_decref(report);
    return count == 0 || fail("the target does not support %zu of the model's nodes", count);
}

static bool explain(const request *parsed)
{
    job work = {0};
    dg_description what = chosen_description(parsed);
    char *text;
    dg_error err;
    bool ok = succeeded(dg_options_set(parsed->options, "unsupported", "report", &err), &err) &&
              job_open(&work, parsed) &&
              save(work.session, DG_DESCRIBE_DOT, prints_dot(parsed) ? NULL : parsed->dot) &&
              save(work.session, DG_DESCRIBE_FUSION_RESULT, parsed->fusion_result) &&
              succeeded(dg_session_describe(work.session, what, &text, &err), &err) &&
              print_text(text) && check_support(work.session);

    job_free(&work);
    return ok;
}

const command explain_command = {
    .name = "explain",
    .operand = "MODEL",
    .summary = "Show what each pass did to a model, and why",
    .details = "Each refused rewrite is listed with the guard that refused it, and the reason.",
    .examples = {"model.onnx", "model.onnx --json --fusion-result fusion_result.json",
                 "model.onnx --graph -O0", "model.onnx --dot model.dot"},
    .accepted = FLAG(GRAPH) | FLAG(DOT) | FLAG(FUSION_RESULT) | FLAG(JSON) | SESSION_FLAGS,
    .exclusive = FLAG(GRAPH) | FLAG(JSON),
    .execute = explain,
};

static bool shard(const request *parsed)
{
    char *text;
    dg_error err;
    dg_status status = dg_describe_sharding(parsed->operand, parsed->options,
                                            parsed->given & FLAG(JSON), &text, &err);

    return succeeded(status, &err) && print_text(text);
}

const command shard_command = {
    .name = "shard",
    .operand = "MODEL",
    .summary = "Plan how a model is sharded over a mesh of ranks, and show the cost",
    .details = "Planning needs no MPI. For a language model, it needs only config.json.\n"
               "Each collective is listed with the node that needs it, and the reason.",
    .examples = {"model.onnx --mesh tp=8 --auto --strict",
                 "model.onnx --mesh dp=2,tp=2 --shard 'x=dp,-' --shard 'w1=-,tp' --json",
                 "config.json --mesh pp=2,tp=4 --quantize int4 --context 8192 --sequences 16",
                 "config.json --auto --ranks 8 --rank-memory 256G --link-speed 10G"},
    .accepted = FLAG(JSON) | (TOKEN_FLAGS & ~FLAG(DEPTH)) | SHARDING_FLAGS | SESSION_FLAGS,
    .execute = shard,
};

static bool print_listing(dg_status (*describe)(const char *, char **, dg_error *),
                          const char *name)
{
    char *text;
    dg_error err;

    return succeeded(describe(name, &text, &err), &err) && print_text(text);
}

static bool list_ops(const request *parsed)
{
    return print_listing(dg_describe_ops, parsed->operand);
}

const command ops_command = {
    .name = "ops",
    .operand = "[NAME]",
    .summary = "List the operators, or describe one",
    .details = "A description has the operator's inputs, outputs, dtypes and attributes.",
    .examples = {"Softmax"},
    .execute = list_ops,
};

static bool check_passes(const request *parsed)
{
    char *report;
    dg_error err;
    dg_status status = dg_check_passes(parsed->options, &report, &err);

    if (report)
        print_text(report);
    fflush(stdout); /* so that the verdict follows it */
    return succeeded(status, &err);
}

static bool draw_pass(const request *parsed)
{
    char *dot;
    dg_error err;

    if (!succeeded(dg_options_draw_pass(parsed->options, parsed->operand, &dot, &err), &err))
        return false;
    if (prints_dot(parsed))
        return print_text(dot);

    bool ok = succeeded(dg_write_file(parsed->dot, dot, strlen(dot), &err), &err);
    dg_free(dot);
    return ok;
}

static bool list_passes(const request *parsed)
{
    char *text;
    dg_error err;

    if (parsed->given & FLAG(CHECK))
        return check_passes(parsed);
    if (!parsed->operand && (parsed->dot || parsed->guide))
        return fail("--%s needs the NAME of a pass", parsed->dot ? "dot" : "guide");
    if (parsed->guide)
        return write_guide(parsed);
    if (parsed->dot && !draw_pass(parsed))
        return false;
    return prints_dot(parsed) ||
           (succeeded(dg_options_describe_passes(parsed->options, parsed->operand, &text, &err),
                      &err) &&
            print_text(text));
}

const command passes_command = {
    .name = "passes",
    .operand = "[NAME]",
    .summary = "List the passes, print one's guide, or check a file of your own",
    .details =
        "The list has the names that --passes and --disable take. With --check, NAME is a pass\n"
        "file, and the exit status is 1 if a rule changes results or could not be tried.",
    .examples = {"gelu", "--check passes.json",
                 "hard-swish --pass-file passes.json --guide guides"},
    .accepted =
        FLAG(CHECK) | FLAG(DOT) | FLAG(GUIDE) | FLAG(PASS_FILE) | FLAG(PASSES) | FLAG(TARGET),
    .exclusive = FLAG(CHECK) | FLAG(DOT) | FLAG(GUIDE),
    .execute = list_passes,
};

static bool list_targets(const request *parsed)
{
    return print_listing(dg_describe_targets, parsed->operand);
}

const command targets_command = {
    .name = "targets",
    .operand = "[NAME]",
    .summary = "List the targets, or describe one",
    .details = "NAME is what --target takes: a family, a chip or a JSON file.",
    .examples = {"Ascend950"},
    .execute = list_targets,
};
