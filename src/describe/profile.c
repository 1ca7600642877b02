/* A profile as tables for people, and as a trace for Perfetto. */
#include "describe/describe.h"
#include "describe/json.h"
#include "graph/print.h"

#include <stdlib.h>

enum { SHOWN_NODES = 20 };

/* The steps of one operator, or of one node. */
struct row {
    const void *key;
    const dg_timed_step *first;
    int64_t calls;
    double seconds;
    dg_work work;
};

static int compare_keys(const void *left, const void *right)
{
    const struct row *a = left, *b = right;
    uintptr_t a_key = (uintptr_t)a->key, b_key = (uintptr_t)b->key;

    if (a_key != b_key)
        return a_key < b_key ? -1 : 1;
    return (a->first > b->first) - (a->first < b->first);
}

static int compare_slowest_first(const void *left, const void *right)
{
    const struct row *a = left, *b = right;
    return (a->seconds < b->seconds) - (a->seconds > b->seconds);
}

/* `rows` has room for every step. Returns how many there are, the slowest first. */
static size_t gather_rows(const dg_profile *profile, bool by_node, struct row *rows)
{
    size_t count = 0;

    for (size_t i = 0; i < profile->steps.count; i++) {
        const dg_timed_step *step = &profile->steps.at[i];
        const void *key = by_node ? (const void *)step->node : step->node->op;
        rows[i] = (struct row){key, step, 1, step->own_seconds, step->work};
    }
    qsort(rows, profile->steps.count, sizeof *rows, compare_keys);

    for (size_t i = 0; i < profile->steps.count; i++) {
        if (count == 0 || rows[count - 1].key != rows[i].key) {
            rows[count++] = rows[i];
            continue;
        }
        struct row *sum = &rows[count - 1];
        sum->calls++;
        sum->seconds += rows[i].seconds;
        sum->work.operations += rows[i].work.operations;
        sum->work.bytes += rows[i].work.bytes;
    }
    qsort(rows, count, sizeof *rows, compare_slowest_first);
    return count;
}

static void print_rate(double amount, double seconds, FILE *out)
{
    if (amount > 0 && seconds > 0)
        fprintf(out, " %8.1f", amount / seconds * 1e-9);
    else
        fprintf(out, " %8s", "-");
}

static void print_heading(const char *subject, FILE *out)
{
    fprintf(out, "\n%9s %6s %6s %8s %8s  %s\n", "ms", "share", "calls", "GFLOP/s", "GB/s", subject);
}

static void print_figures(const struct row *row, const dg_profile *profile, FILE *out)
{
    fprintf(out, "%9.3f %5.1f%% %6" PRId64, row->seconds * 1e3,
            row->seconds / profile->seconds * 100, row->calls);
    print_rate(row->work.operations, row->seconds, out);
    print_rate(row->work.bytes, row->seconds, out);
    fputs("  ", out);
}

static void print_operators(const dg_profile *profile, struct row *rows, FILE *out)
{
    size_t count = gather_rows(profile, false, rows);
    double between = profile->seconds;

    print_heading("operator", out);
    for (size_t i = 0; i < count; i++) {
        print_figures(&rows[i], profile, out);
        fprintf(out, "%s\n", rows[i].first->node->op->name);
        between -= rows[i].seconds;
    }
    fprintf(out, "%9.3f %5.1f%% %24s  (between the steps)\n", between * 1e3,
            between / profile->seconds * 100, "");
}

static void print_nodes(const dg_profile *profile, struct row *rows, FILE *out)
{
    size_t count = gather_rows(profile, true, rows);

    print_heading("node", out);
    for (size_t i = 0; i < count && i < SHOWN_NODES; i++) {
        const dg_timed_step *step = rows[i].first;
        print_figures(&rows[i], profile, out);
        dg_print_name(step->node->name, out);
        fprintf(out, " (%s, %s)\n", step->node->op->name, dg_type_text(NULL, &step->result).text);
    }
    if (count > SHOWN_NODES)
        fprintf(out, "%41s  and %zu more, which a trace has too\n", "", count - SHOWN_NODES);
}

bool dg_print_profile(const dg_profile *profile, FILE *out)
{
    struct row *rows = calloc(profile->steps.count + 1, sizeof *rows);
    if (!rows)
        return false;

    fprintf(out, "A run takes %.3f ms, in %zu steps.\n", profile->seconds * 1e3,
            profile->steps.count);
    print_operators(profile, rows, out);
    print_nodes(profile, rows, out);
    free(rows);
    return true;
}

static double count_weight_bytes(const dg_node *node)
{
    double bytes = 0;

    for (int i = 0; i < node->n_inputs; i++) {
        const dg_value *input = dg_input(node, i);
        if (input && input->constant)
            bytes += (double)dg_type_bytes(&input->type);
    }
    return bytes;
}

/* A "complete" event of the Trace Event Format, whose times are in microseconds. */
static json_t *event_json(const dg_timed_step *step)
{
    json_t *args =
        json_pack("{ss ss sf sf sf}", "node", step->node->name, "result",
                  dg_type_text(NULL, &step->result).text, "operations", step->work.operations,
                  "bytes", step->work.bytes, "weight bytes", count_weight_bytes(step->node));

    return json_pack("{ss ss si si sf sf so}", "name", step->node->op->name, "ph", "X", "pid", 1,
                     "tid", 1, "ts", step->start * 1e6, "dur", (step->end - step->start) * 1e6,
                     "args", args);
}

bool dg_print_trace(const dg_profile *profile, FILE *out)
{
    json_t *events = json_array();
    int failures = 0;

    for (size_t i = 0; i < profile->steps.count; i++)
        failures |= json_array_append_new(events, event_json(&profile->steps.at[i]));
    return dg_json_dump(
        dg_json_whole_or_nothing(json_pack("{so}", "traceEvents", events), failures), out);
}
