#include "describe/sharding_cost.h"

#include "graph/print.h"

#include <stdlib.h>

enum { MOST_ROWS_SHOWN = 8 }; /* of each verdict */

static const char *plural(int64_t count)
{
    return count == 1 ? "" : "s";
}

/* ---- Stages ---- */

static dg_text figures_of(const dg_stage_cost *cost)
{
    const double figures[] = {cost->memory,          cost->weights,          cost->cache,
                              cost->cache_per_token, cost->sent_in_decoding, cost->sent_in_prefill};
    dg_text text = {0};

    for (size_t i = 0; i < DG_COUNT(figures); i++)
        dg_text_append(&text, "%12s", dg_bytes_text(figures[i]).text);
    return text;
}

/* "1-3, 5": the stages from `first` on whose rows are the same. It empties the later ones. */
static dg_text take_alike(dg_text *rows, int count, int first)
{
    const dg_text row = rows[first];
    dg_text list = {0};

    for (int begin = first, end; begin < count; begin = end + 1) {
        for (end = begin; end < count && strcmp(rows[end].text, row.text) == 0; end++)
            rows[end].text[0] = '\0';
        if (end > begin)
            dg_text_append(&list, "%s%d", begin > first ? ", " : "", begin);
        if (end > begin + 1)
            dg_text_append(&list, "-%d", end - 1);
    }
    rows[first] = row;
    return list;
}

static void print_rows(dg_text *rows, int count, FILE *out)
{
    fprintf(out, "%12s%12s%12s%12s%24s\n", "", "", "KV cache", "KV cache", "Sent a token in");
    fprintf(out, "%12s%12s%12s%12s%12s%12s%s\n", "Memory", "Weights", "in all", "a token",
            "decoding", "prefill", count > 1 ? "  Stages" : "");
    for (int stage = 0; stage < count; stage++) {
        if (!*rows[stage].text)
            continue;
        dg_text stages = take_alike(rows, count, stage);
        fprintf(out, "%s%s%s\n", rows[stage].text, count > 1 ? "  " : "",
                count > 1 ? stages.text : "");
    }
}

bool dg_print_stage_costs(const dg_sharding_plan *plan, const dg_sharding_request *request,
                          double whole_weight_bytes, FILE *out)
{
    const dg_model *model = plan->graph->model;
    dg_workload workload = dg_workload_of(request, model);
    dg_text *rows = calloc((size_t)plan->n_stages, sizeof *rows);
    dg_stage_cost cost;
    bool ok = rows;

    for (int stage = 0; ok && stage < plan->n_stages; stage++) {
        ok = dg_cost_stage(plan, request, stage, &cost);
        rows[stage] = ok ? figures_of(&cost) : (dg_text){0};
    }
    if (ok)
        print_rows(rows, plan->n_stages, out);
    free(rows);
    fprintf(out,
            "All weights are %s. The KV cache holds %" PRId64 " sequence%s of %" PRId64
            " tokens, and a prompt has %" PRId64 ".\n",
            dg_bytes_text(whole_weight_bytes).text, workload.sequences, plural(workload.sequences),
            model->language->context, dg_max(workload.prompt_tokens, 1));
    return ok;
}

/* ---- Candidates ---- */

static dg_text seconds_text(double seconds)
{
    dg_text text = {0};

    if (seconds < 1e-3)
        dg_text_append(&text, "%.4g us", 1e6 * seconds);
    else if (seconds < 1)
        dg_text_append(&text, "%.4g ms", 1e3 * seconds);
    else
        dg_text_append(&text, "%.1f s", seconds);
    return text;
}

static void print_assumptions(const dg_sharding_request *request, const dg_model *model, FILE *out)
{
    dg_cluster cluster = dg_cluster_with_defaults(request->cluster);

    fprintf(out,
            "\nEstimates, for ranks of %s%s%g GB/s and %g TFLOP/s, and links of %g Gbit/s and %s\n",
            cluster.memory ? dg_bytes_text((double)cluster.memory).text : "",
            cluster.memory ? ", " : "", cluster.bandwidth / 1e9, cluster.flops / 1e12,
            cluster.link_bits / 1e9, seconds_text(cluster.latency).text);
    fprintf(out, "  %-20s%12s", "Mesh", "Memory");
    if (!model->language) {
        fprintf(out, "%12s\n", "A run");
        return;
    }
    dg_workload workload = dg_workload_of(request, model);
    fprintf(out, "%14s%14s  %" PRId64 " x (%" PRId64 " + %" PRId64 ") tokens\n", "Decoding/s",
            "Prefill/s", workload.sequences, workload.prompt_tokens, workload.new_tokens);
}

static void print_candidate(const dg_candidate *candidate, const dg_model *model, FILE *out)
{
    const dg_estimate *estimate = &candidate->estimate;

    fprintf(out, "  %-20s", dg_mesh_text(&candidate->mesh).text);
    if (candidate->verdict == DG_MESH_HAS_NO_PLAN) {
        fputs("dropped: ", out);
        dg_print_name(candidate->remark.text, out);
        fputc('\n', out);
        return;
    }
    fprintf(out, "%12s", dg_bytes_text(estimate->memory).text);
    if (model->language)
        fprintf(out, "%14.1f%14.0f", estimate->decode_rate, estimate->prefill_rate);
    fprintf(out, "%12s%s\n", seconds_text(estimate->seconds).text,
            candidate->verdict == DG_MESH_IS_TOO_LARGE ? "  does not fit" : "");
    if (*candidate->remark.text)
        fprintf(out, "      %s\n", candidate->remark.text);
}

void dg_print_candidates(const dg_candidates *candidates, const dg_sharding_request *request,
                         const dg_model *model, FILE *out)
{
    static const char *const others[] = {
        [DG_MESH_FITS] = "slower",
        [DG_MESH_IS_TOO_LARGE] = "too large",
        [DG_MESH_HAS_NO_PLAN] = "dropped",
    };
    const dg_candidate *end = candidates->at + candidates->count;

    if (candidates->count > 0)
        print_assumptions(request, model, out);
    for (const dg_candidate *first = candidates->at, *each = first; first < end; first = each) {
        for (; each < end && each->verdict == first->verdict; each++) {
            if (each - first < MOST_ROWS_SHOWN)
                print_candidate(each, model, out);
        }
        if (each - first > MOST_ROWS_SHOWN)
            fprintf(out, "  ... and %td more, %s\n", each - first - MOST_ROWS_SHOWN,
                    others[first->verdict]);
    }
}
