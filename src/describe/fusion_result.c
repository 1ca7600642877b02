/* The report as CANN's fusion_result.json, in which the counts are strings. */
#include "describe/describe.h"
#include "describe/json.h"

#include <string.h>

/* A pass's whole pattern was there, whether or not a guard then refused. */
static bool is_match(const dg_decision *decision)
{
    return decision->applied || (decision->node && strcmp(decision->guard, "pattern") != 0);
}

static json_t *count_json(size_t count)
{
    return json_sprintf("%zu", count);
}

/* Nonzero if memory is short. As in CANN's file, a pass that matched nothing is left out. */
static int add_pass(json_t *passes, const dg_pass *pass, const dg_report *report)
{
    const char *cann_name = dg_cann_name(pass, 0);
    size_t n_matches = 0, n_effects = 0;

    for (size_t i = 0; i < report->decisions.count; i++) {
        const dg_decision *decision = &report->decisions.at[i];
        if (decision->pass == pass->name) {
            n_matches += is_match(decision);
            n_effects += decision->applied;
        }
    }
    if (n_matches == 0)
        return 0;
    return json_object_set_new(passes, cann_name ? cann_name : pass->name,
                               json_pack("{so so}", "effect_times", count_json(n_effects),
                                         "match_times", count_json(n_matches)));
}

bool dg_print_fusion_result(const dg_report *report, FILE *out)
{
    json_t *passes = json_object();
    int failures = 0;

    for (const dg_pass *pass = dg_next_pass(report->pipeline, NULL); pass;
         pass = dg_next_pass(report->pipeline, pass))
        failures |= add_pass(passes, pass, report);

    json_t *file = json_pack("{s{so}}", "session_and_graph_id_0_0", "graph_fusion",
                             dg_json_whole_or_nothing(passes, failures));
    bool ok = file && json_dumpf(file, out, JSON_INDENT(4) | JSON_SORT_KEYS) == 0;
    json_decref(file);
    fputc('\n', out);
    return ok;
}
