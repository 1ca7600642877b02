/* Checking a compiled model against the reference, and finding what made it differ.
 *
 * A compilation can be stopped after any number of rewrites, and a program given tuned kernels for
 * any number of its nodes. So the culprit is found by bisecting those two numbers. */
#include "api/session.h"
#include "api/verify/roundings.h"
#include "base/page.h"
#include "graph/print.h"
#include "kernels/quant/quantize.h"
#include "ops/rows/rows.h"
#include "tensor/compare.h"

#include <stdlib.h>
#include <string.h>

static const double quantised_tolerance = 5e-2;

/* One compilation of the model, and its results. */
struct trial {
    dg_session *session;
    dg_array *outputs;
    size_t n_outputs;
    struct skipped_rows {
        int64_t count, of;
    } * skipped;      /* of each output, by skip_padding */
    double tolerance; /* that it is held to */
};

struct verifier {
    const char *path;
    const dg_array *inputs;
    size_t n_inputs;
    struct trial reference;
    dg_roundings *roundings;
    double tolerance;
    double unfollowed_tolerance; /* for a trial that could not follow the reference's roundings */
    dg_error *err;
};

static void end_trial(struct trial *trial)
{
    for (size_t i = 0; i < trial->n_outputs; i++)
        free(trial->outputs[i].data);
    free(trial->outputs);
    free(trial->skipped);
    dg_session_free(trial->session);
    *trial = (struct trial){0};
}

static dg_tensor result_of(const struct trial *trial, size_t index)
{
    const dg_array *array = &trial->outputs[index];
    return (dg_tensor){dg_type_make(array->dtype, array->rank, array->dims), array->data};
}

struct watcher {
    dg_observer roundings;
    const struct trial *reference;
    struct trial *trial;
};

static dg_status watch_roundings(void *context, const dg_run *run)
{
    const dg_observer *roundings = &((const struct watcher *)context)->roundings;
    return roundings->before_step(roundings->context, run);
}

/* The rows that skip_padding leaves at zero become zero in the reference too. That trial is the
 * last. */
static void watch_skipped_rows(void *context, const dg_run *run)
{
    const struct watcher *watcher = context;
    const dg_node *node = run->node;

    if (node->op != &dg_op_unpack_rows)
        return;
    for (const dg_use *use = node->outputs[0]->uses; use; use = use->next) {
        for (size_t i = 0; !use->node && i < watcher->trial->n_outputs; i++) {
            dg_tensor expected = result_of(watcher->reference, i);
            if (strcmp(watcher->trial->outputs[i].name, node->graph->outputs[use->index].name) ==
                    0 &&
                dg_shapes_provably_equal(&expected.type, &run->out[0]->type))
                watcher->trial->skipped[i] = (struct skipped_rows){
                    dg_clear_skipped_rows(run, &expected), dg_type_count(&run->in[2]->type)};
        }
    }
}

static void watch_results(void *context, const dg_run *run)
{
    const struct watcher *watcher = context;

    watcher->roundings.after_step(watcher->roundings.context, run);
    watch_skipped_rows(context, run);
}

/* Ends the trial that was there. */
static dg_status run_trial(const struct verifier *verifier, const dg_options *options,
                           struct trial *trial)
{
    dg_error *err = verifier->err;

    end_trial(trial);
    if (dg_session_open(verifier->path, options, &trial->session, err) != DG_OK)
        return err->status;

    const dg_boundary *outputs = &trial->session->outputs;
    trial->outputs = calloc(outputs->count + 1, sizeof *trial->outputs);
    trial->skipped = calloc(outputs->count + 1, sizeof *trial->skipped);
    if (!trial->outputs || !trial->skipped)
        return dg_out_of_memory(err);
    /* A checkpoint is judged by its logits: its caches' elements may be the bytes of scales. */
    size_t n_judged = trial->session->model->language ? 1 : outputs->count;
    for (size_t i = 0; i < n_judged; i++) {
        /* A graph may list an output twice, but a run gives it once. */
        if (dg_map_get_name(&outputs->by_name, outputs->infos[i].name) == &outputs->infos[i])
            trial->outputs[trial->n_outputs++].name = outputs->infos[i].name;
    }

    dg_observer roundings = trial == &verifier->reference
                                ? dg_record_roundings(verifier->roundings)
                                : dg_follow_roundings(verifier->roundings, verifier->tolerance);
    struct watcher watcher = {roundings, &verifier->reference, trial};
    dg_observer observer = {watch_roundings, watch_results, &watcher};
    dg_watch watch;
    dg_status status = dg_session_run_observed(
        trial->session, &observer,
        dg_watch_start(&watch, options->report_progress, options->progress_context),
        verifier->inputs, verifier->n_inputs, trial->outputs, trial->n_outputs, err);
    trial->tolerance = dg_met_all_roundings(verifier->roundings) ? verifier->tolerance
                                                                 : verifier->unfollowed_tolerance;
    return status;
}

/* ---- Comparing ---- */

/* Whether it is an Ascend operator that gives narrow codes, most with their scales. The least
 * change to an element may then flip its code. */
static bool quantises(const dg_node *node)
{
    if (node->op == &dg_op_ascend_quant_v2 || node->op == &dg_op_quant_update_scatter)
        return true;
    return dg_dtype_in(node->outputs[0]->type.dtype, DG_TYPES_ROW_QUANT | DG_TYPES_4BIT) &&
           dg_dtype_in(node->outputs[node->n_outputs - 1]->type.dtype,
                       DG_TYPE(DG_FLOAT32) | DG_TYPE(DG_FLOAT8_E8M0));
}

/* Fusion moves roundings, so the least precise type that the graph computes in sets the bound. */
static double tolerance_for(const dg_graph *graph)
{
    dg_dtype_set used = 0;
    bool is_quantised = false;

    for (const dg_node *node = graph->first; node; node = node->next) {
        used |= DG_TYPE(node->outputs[0]->type.dtype);
        is_quantised |= quantises(node) || node->op == &dg_op_dynamic_quantize_lstm;
    }
    if (graph->model->language) {
        dg_dtype cache = graph->inputs[graph->n_inputs - 1].value->type.dtype;
        used |= DG_TYPE(cache);
        is_quantised |= cache == DG_INT8;
    }
    if (is_quantised || used & DG_TYPE(DG_BFLOAT16))
        return quantised_tolerance;
    return used & DG_TYPE(DG_FLOAT16) ? 1e-2 : 1e-4;
}

static double error_of(const struct verifier *verifier, const struct trial *trial, size_t index)
{
    dg_tensor actual = result_of(trial, index), expected = result_of(&verifier->reference, index);
    return dg_compare_tensors(&actual, &expected).error;
}

static dg_status compare(const struct verifier *verifier, const struct trial *trial)
{
    for (size_t i = 0; i < trial->n_outputs; i++) {
        dg_tensor actual = result_of(trial, i), expected = result_of(&verifier->reference, i);
        dg_difference difference = dg_compare_tensors(&actual, &expected);
        if (difference.error > trial->tolerance)
            return dg_fail(verifier->err, DG_ERR_MISMATCH,
                           "output \"%s\" differs from the reference by more than %g: %s",
                           trial->outputs[i].name, trial->tolerance,
                           dg_difference_text(&actual, &expected, difference).text);
    }
    return DG_OK;
}

/* The reference ran, so a trial that does not is as wrong as one that differs. */
static dg_status judge(const struct verifier *verifier, const dg_options *options,
                       struct trial *trial)
{
    dg_status status = run_trial(verifier, options, trial);

    if (status == DG_OK)
        return compare(verifier, trial);
    if (status == DG_ERR_MEMORY || status == DG_ERR_IO || status == DG_ERR_STOPPED)
        return status;
    verifier->err->status = DG_ERR_MISMATCH;
    return dg_fail_within(verifier->err, "the model fails where the reference does not");
}

/* ---- Finding the culprit ---- */

/* `limit` is a field of `options`: 0 agrees with the reference and `guilty` does not. Sets it to a
 * value that differs while the one before agrees, and leaves that value's trial and failure. */
static dg_status bisect(const struct verifier *verifier, dg_options *options, int64_t *limit,
                        int64_t guilty, struct trial *trial)
{
    for (int64_t innocent = 0; guilty - innocent > 1;) {
        *limit = innocent + (guilty - innocent) / 2;
        dg_status status = judge(verifier, options, trial);
        if (status == DG_OK)
            innocent = *limit;
        else if (status == DG_ERR_MISMATCH)
            guilty = *limit;
        else
            return status;
    }
    *limit = guilty;
    return judge(verifier, options, trial);
}

static dg_status blame_rewrite(const struct verifier *verifier, dg_options options,
                               const dg_report *report, struct trial *trial)
{
    int64_t n_rewrites = 0;
    for (size_t i = 0; i < report->decisions.count; i++)
        n_rewrites += report->decisions.at[i].applied;

    dg_status status = bisect(verifier, &options, &options.most_rewrites, n_rewrites, trial);
    int64_t seen = 0;
    for (size_t i = 0; status == DG_ERR_MISMATCH && i < report->decisions.count; i++) {
        const dg_decision *decision = &report->decisions.at[i];
        if (decision->applied && ++seen == options.most_rewrites)
            dg_fail_append(verifier->err,
                           ". The first rewrite that causes it is by pass %s (%s) at node \"%s\"",
                           decision->pass, decision->rule, decision->node ? decision->node : "");
    }
    return status;
}

static dg_status blame_kernel(const struct verifier *verifier, dg_options options,
                              const dg_program *program, struct trial *trial)
{
    dg_status status =
        bisect(verifier, &options, &options.most_tuned_nodes, program->n_instructions, trial);
    if (status != DG_ERR_MISMATCH || options.most_tuned_nodes == 0)
        return status;

    const dg_node *node = program->instructions[options.most_tuned_nodes - 1].node;
    return dg_fail_append(verifier->err,
                          ". No pass is at fault: the first tuned kernel that causes it is %s's, "
                          "for %s, at node \"%s\"",
                          node->op->name, program->kernels->name, node->name);
}

static dg_status find_culprit(const struct verifier *verifier, dg_options options,
                              const dg_session *session)
{
    const dg_program *general = atomic_load(&session->general.program);
    struct trial trial = {0};

    options.most_tuned_nodes = 0;
    dg_status status = judge(verifier, &options, &trial);
    if (status == DG_ERR_MISMATCH)
        status = blame_rewrite(verifier, options, &session->report, &trial);
    else if (status == DG_OK)
        status = blame_kernel(verifier, options, general ? general : session->program, &trial);
    end_trial(&trial);

    if (status == DG_OK)
        return dg_fail(
            verifier->err, DG_ERR_MISMATCH,
            "the result differed from the reference, but not when it was computed again");
    return status;
}

/* ---- The whole check ---- */

/* The lossy passes that the options or the exact program ask for; empty if there are none. */
static dg_text wanted_losses(const dg_options *options, const dg_graph *exact)
{
    dg_text names = {""};

    for (const dg_pass *pass = dg_next_pass(options->pipeline, NULL); pass;
         pass = dg_next_pass(options->pipeline, pass)) {
        if (pass->loss_is_wanted && pass->loss_is_wanted(&options->settings, exact))
            dg_text_append(&names, "%s%s", names.text[0] ? " and " : "", pass->name);
    }
    return names;
}

/* Compiles with the lossy passes, and says what they change. */
static dg_status print_losses(const struct verifier *verifier, const dg_options *options,
                              const dg_graph *exact, struct trial *trial, FILE *out)
{
    dg_text losses = wanted_losses(options, exact);

    if (!losses.text[0])
        return DG_OK;
    if (run_trial(verifier, options, trial) != DG_OK)
        return verifier->err->status;
    for (size_t i = 0; i < trial->n_outputs; i++) {
        dg_tensor actual = result_of(trial, i), expected = result_of(&verifier->reference, i);
        fprintf(out, "with %s, ", losses.text);
        dg_print_name(trial->outputs[i].name, out);
        if (trial->skipped[i].of > 0)
            fprintf(out, ": %" PRId64 " of %" PRId64 " rows are padding, and zero; in the others",
                    trial->skipped[i].count, trial->skipped[i].of);
        fprintf(out, ": %s\n", dg_loss_text(&actual, &expected).text);
    }
    return DG_OK;
}

/* Of each lossy option, if there are several, and then of them all. */
static dg_status print_each_loss(const struct verifier *verifier, const dg_options *options,
                                 const dg_graph *exact, FILE *out)
{
    dg_settings lossless = options->settings, untried = options->settings;
    dg_options alone = *options;
    struct trial trial = {0};
    dg_status status = DG_OK;
    int count = 0;

    while (dg_move_lossy_option(&lossless, &(dg_settings){0}))
        count++;
    for (int i = 0; count > 1 && i < count && status == DG_OK; i++) {
        alone.settings = lossless;
        dg_move_lossy_option(&untried, &alone.settings);
        status = print_losses(verifier, &alone, exact, &trial, out);
    }
    if (status == DG_OK)
        status = print_losses(verifier, options, exact, &trial, out);
    end_trial(&trial);
    return status;
}

static dg_status summarize(const struct verifier *verifier, const dg_options *options,
                           const struct trial *trial, char **summary)
{
    dg_page page;
    if (!dg_page_open(&page))
        return dg_out_of_memory(verifier->err);

    for (size_t i = 0; i < trial->n_outputs; i++) {
        fputs("verified ", page.out);
        dg_print_name(trial->outputs[i].name, page.out);
        fprintf(page.out, ": relative error %.2g, within %g\n", error_of(verifier, trial, i),
                trial->tolerance);
    }
    if (print_each_loss(verifier, options, trial->session->program->graph, page.out) != DG_OK) {
        dg_page_discard(&page);
        return verifier->err->status;
    }
    return dg_page_close(&page, true, summary, verifier->err);
}

static dg_status verify(struct verifier *verifier, const dg_options *options, char **summary)
{
    dg_options exact = *options;
    exact.passes.only_exact = true;

    dg_options plain = exact;
    plain.passes.none = true;
    plain.most_tuned_nodes = 0;
    plain.sharding = (dg_sharding_request){0};
    plain.ranks = NULL;
    if (run_trial(verifier, &plain, &verifier->reference) != DG_OK)
        return verifier->err->status;
    verifier->tolerance = options->verify_tolerance > 0
                              ? options->verify_tolerance
                              : tolerance_for(verifier->reference.session->model->graph);
    verifier->unfollowed_tolerance =
        options->verify_tolerance > 0 ? options->verify_tolerance : quantised_tolerance;

    struct trial compiled = {0};
    dg_status status = judge(verifier, &exact, &compiled);
    if (status == DG_OK)
        status = summarize(verifier, options, &compiled, summary);
    else if (status == DG_ERR_MISMATCH && compiled.session &&
             !options->ranks) /* ranks differ in their rewrites */
        status = find_culprit(verifier, exact, compiled.session);
    end_trial(&compiled);
    return status;
}

dg_status dg_verify(const char *path, const dg_options *options, const dg_array *inputs,
                    size_t n_inputs, char **summary, dg_error *err)
{
    dg_options seeded = options ? *options : dg_default_options();
    dg_roundings roundings = {0};
    struct verifier verifier = {path, inputs, n_inputs, .roundings = &roundings, .err = err};

    seeded.seed = 1; /* so that every trial draws the same numbers */
    dg_status status = verify(&verifier, &seeded, summary);
    end_trial(&verifier.reference);
    dg_roundings_free(&roundings);
    return status;
}
