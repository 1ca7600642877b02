#include "check/check.h"

#include "base/page.h"
#include "base/watch.h"
#include "check/judge.h"
#include "check/search.h"
#include "graph/print.h"
#include "passes/cann/device_forms.h"
#include "rewrite/driver.h"
#include "rewrite/function.h"
#include "rewrite/match.h"
#include "target/document.h"

#include <stdlib.h>

/* A rule is tried until it has been compared on so many graphs, or the search has cost enough. */
enum { ENOUGH_GRAPHS = 1000, MOST_ATTEMPTS = 100000 };
enum { MOST_ELEMENTS_SHOWN = 64 };

/* One rule's way through its graphs. */
struct check {
    dg_checker *checker;
    const dg_pass *pass;
    dg_pass alone; /* with only this rule */
    dg_template template;
    dg_error *err;

    int n_compared, n_attempts;
    dg_search search;
    int progress;     /* of the graph that is being tried */
    dg_text obstacle; /* what stopped the one that got furthest */
    int obstacle_progress;
    char *finding; /* the smallest so far, as it is printed */
    int64_t finding_size;
};

/* How far a graph has come. A refusal adds the guards before its own. */
enum { NOT_BUILT = 1, BUILT, REFUSED, MATCHED = REFUSED + DG_MAX_GUARDS + 1, COMPARED };

DG_PRINTF(3, 4)
static void note_obstacle(struct check *check, int progress, const char *format, ...)
{
    va_list args;

    check->progress = (int)dg_max(check->progress, progress);
    if (progress <= check->obstacle_progress)
        return;
    check->obstacle_progress = progress;
    check->obstacle = (dg_text){""};
    va_start(args, format);
    dg_text_vappend(&check->obstacle, format, args);
    va_end(args);
}

static void note_refusal(struct check *check, const dg_decision *refusal)
{
    const dg_guard *const *guards = check->alone.rules->guards;
    int passed = 0;

    while (passed < DG_MAX_GUARDS && guards[passed] && guards[passed]->name != refusal->guard)
        passed++;
    note_obstacle(check, strcmp(refusal->guard, "pattern") == 0 ? BUILT : REFUSED + passed,
                  "each graph was refused, as by [%s] %s", refusal->guard, refusal->reason);
}

/* Any other failure belongs to one graph. */
static dg_status only_fatal(dg_status status)
{
    return status == DG_ERR_MEMORY || status == DG_ERR_STOPPED ? status : DG_OK;
}

/* ---- Findings ---- */

/* Of two graphs with as many elements, the plainer is the smaller. */
static int64_t size_of(const dg_graph *graph)
{
    int64_t size = graph->n_outputs;

    for (const dg_node *node = graph->first; node; node = node->next) {
        size += node->n_attrs;
        for (int i = 0; i < node->n_inputs; i++) {
            const dg_type *type = dg_input(node, i) ? &dg_input(node, i)->type : NULL;
            if (type && dg_type_is_static(type))
                size += 16 * dg_type_count(type) + abs(type->rank - 1) +
                        4 * (type->dtype != DG_FLOAT32);
        }
    }
    return size;
}

static void print_data(const char *name, const dg_tensor *tensor, FILE *out)
{
    if (dg_type_count(&tensor->type) > MOST_ELEMENTS_SHOWN)
        return;
    fprintf(out, "    %s: %s = ", name, dg_type_text(NULL, &tensor->type).text);
    dg_print_elements(tensor, out);
    fputc('\n', out);
}

/* The inputs, and the constants that the graph's text shows only by name. */
static void print_all_data(const dg_sample *sample, FILE *out)
{
    const dg_graph *graph = sample->model->graph;

    for (int i = 0; i < graph->n_inputs; i++)
        print_data(graph->inputs[i].value->name, &sample->inputs[i], out);
    for (const dg_node *node = graph->first; node; node = node->next) {
        for (const dg_use *use = node->inputs; use < node->inputs + node->n_inputs; use++) {
            const dg_tensor *tensor = dg_value_tensor(use->value);
            if (tensor && use == use->value->uses && !dg_is_spelled_out(tensor))
                print_data(use->value->name, tensor, out);
        }
    }
}

/* `after` is NULL if the rewrite failed. */
static dg_status keep_finding(struct check *check, const dg_sample *sample, const dg_graph *after,
                              const char *what)
{
    const dg_graph *before = sample->model->graph;
    dg_page page;

    if (!dg_page_open(&page))
        return dg_out_of_memory(check->err);
    fprintf(page.out, "%s\n  before\n", after ? "CHANGES RESULTS" : "FAILS");
    dg_graph_print_indented(before, 4, page.out);
    if (after) {
        fputs("  after\n", page.out);
        dg_graph_print_indented(after, 4, page.out);
        fputs("  with\n", page.out);
        print_all_data(sample, page.out);
    }
    fputs("  ", page.out);
    dg_print_name(what, page.out);

    free(check->finding);
    check->finding = NULL;
    check->finding_size = size_of(before);
    return dg_page_close(&page, true, &check->finding, check->err);
}

/* ---- One graph ---- */

/* NULL if memory is short. */
static dg_model *create_model(const struct check *check)
{
    dg_model *model = dg_model_create();

    if (model)
        model->target = dg_target_share(check->checker->target);
    return model;
}

/* Gives a rewritten copy of the graph, or NULL if the pass leaves it as it is. */
static dg_status rewrite(struct check *check, const dg_pass *pass, const dg_graph *graph,
                         dg_graph **copy)
{
    if (!(*copy = dg_graph_clone(graph)))
        return dg_out_of_memory(check->err);

    dg_edit edit = dg_edit_begin(*copy, check->err);
    dg_report report = {0};
    int64_t rewrites_left = INT64_MAX;
    dg_pass_run run = {pass,    &edit,         check->checker->settings, check->checker->machine,
                       &report, &rewrites_left};
    bool changed;

    dg_status status = dg_apply_pass(&run, &changed);
    if (!changed && report.decisions.count > 0)
        note_refusal(check, &report.decisions.at[0]);
    dg_report_free(&report);
    if (!changed)
        *copy = NULL;
    if (status != DG_OK || !changed)
        return status;
    return dg_graph_sort(*copy, DG_DATA_EDGES, check->err) ? check->err->status
                                                           : dg_graph_infer(*copy, check->err);
}

/* A program of a copy, in a model of its own: packing frees the constants that it does not need. */
struct runnable {
    dg_model *model;
    dg_program *program;
};

static dg_status prepare(const struct check *check, const dg_graph *graph,
                         struct runnable *runnable)
{
    const dg_machine *machine = check->checker->machine;
    dg_model *model = runnable->model = create_model(check);
    dg_graph *copy = model ? dg_graph_clone_into(model, graph) : NULL;
    dg_error *err = check->err;

    if (!copy)
        return dg_out_of_memory(err);
    model->graph = copy;
    if (dg_graph_infer(copy, err) || dg_spell_out_functions(copy, NULL, err) ||
        dg_leave_device_forms(copy, machine, err) ||
        dg_program_schedule(copy, &runnable->program, err))
        return err->status;
    return dg_program_pack(runnable->program, machine, 0, err);
}

static dg_status judge(struct check *check, const dg_sample *sample, const dg_graph *after,
                       dg_verdict *verdict, dg_text *difference)
{
    struct runnable both[2] = {0};
    dg_status status = prepare(check, sample->model->graph, &both[0]);

    *verdict = DG_NO_VERDICT;
    if (status == DG_OK)
        status = prepare(check, after, &both[1]);
    if (status == DG_OK)
        status = dg_judge_programs(sample, both[0].program, both[1].program, verdict, difference,
                                   check->err);
    for (int i = 0; i < 2; i++) {
        dg_program_release(both[i].program);
        dg_model_free(both[i].model);
    }
    if (*verdict != DG_NO_VERDICT) {
        check->n_compared++;
        check->progress = COMPARED;
    }
    note_obstacle(check, MATCHED, "no graph that it matched ran, and gave finite results");
    return only_fatal(status);
}

static dg_status compare(struct check *check, const dg_sample *sample, const dg_graph *after)
{
    dg_verdict verdict;
    dg_text difference;
    dg_status status = judge(check, sample, after, &verdict, &difference);

    if (status != DG_OK || verdict != DG_OTHER_RESULTS)
        return status;
    return keep_finding(check, sample, after, difference.text);
}

/* A rewrite that fails is no fault if the graph itself cannot run. */
static dg_status blame_failure(struct check *check, const dg_sample *sample)
{
    dg_error failure = *check->err;
    dg_verdict verdict;
    if (only_fatal(failure.status) != DG_OK)
        return failure.status;

    dg_status status = judge(check, sample, sample->model->graph, &verdict, &(dg_text){""});
    return verdict == DG_SAME_RESULTS ? keep_finding(check, sample, NULL, failure.message) : status;
}

static dg_status try_sample(struct check *check, dg_sample *sample, const dg_recipe *recipe)
{
    dg_error *err = check->err;
    dg_graph *after, *after_all_rules;

    if (dg_make_sample(sample, &check->template, recipe, err) != DG_OK) {
        note_obstacle(check, NOT_BUILT, "no graph could be built: %s", err->message);
        return only_fatal(err->status);
    }

    const dg_graph *before = sample->model->graph;
    if (check->finding && size_of(before) >= check->finding_size)
        return DG_OK;
    note_obstacle(check, BUILT, "no graph met the pattern and its conditions");
    /* Each of two rules may settle, and yet undo the other. */
    if (rewrite(check, &check->alone, before, &after) != DG_OK ||
        (after && check->pass->n_rules > 1 &&
         rewrite(check, check->pass, before, &after_all_rules) != DG_OK))
        return blame_failure(check, sample);
    return after ? compare(check, sample, after) : DG_OK;
}

static dg_status try_next(struct check *check, int n_tried)
{
    dg_sample sample = {create_model(check)};
    if (!sample.model)
        return dg_out_of_memory(check->err);

    /* While fresh graphs often reach the rule, they are the more varied. */
    dg_recipe recipe =
        dg_search_next(&check->search, &check->template.pattern, 4 * check->n_compared < n_tried);
    check->progress = 0;
    dg_status status = try_sample(check, &sample, &recipe);
    if (check->progress > NOT_BUILT)
        dg_search_note(&check->search, &recipe, check->progress);
    check->n_attempts += sample.n_attempts;
    dg_model_free(sample.model);
    return status;
}

/* ---- Rules and passes ---- */

static void print_verdict(const struct check *check)
{
    dg_checker *checker = check->checker;
    FILE *out = checker->out;

    fprintf(out, "%s/%s: ", check->pass->name, check->alone.rules->name);
    if (check->finding) {
        fputs(check->finding, out);
        checker->n_unsound++;
    } else if (check->n_compared == 0) {
        fputs("NOT TRIED: ", out);
        dg_print_name(check->obstacle.text, out);
        checker->n_untried++;
    } else {
        fprintf(out, "ok on %d graph%s", check->n_compared, check->n_compared > 1 ? "s" : "");
        checker->n_sound++;
    }
    fputc('\n', out);
}

static bool should_go_on(const struct check *check, int n_tried)
{
    return n_tried < check->checker->most_seeds && check->n_compared < ENOUGH_GRAPHS &&
           check->n_attempts < MOST_ATTEMPTS;
}

/* The sample's conditions point into `json`. */
static dg_status read_template(struct check *check, json_t **json, dg_arena *arena)
{
    dg_template *template = &check->template;
    const dg_rule *rule = template->rule;
    dg_error *err = check->err;

    if (rule->sample && (dg_json_parse(rule->sample, strlen(rule->sample), json, err) ||
                         dg_read_needs(*json, arena, &template->sample, err)))
        return err->status;
    return dg_pattern_parse_with(&template->pattern, rule->pattern, check->pass->own_ops, err);
}

static dg_status check_rule(dg_checker *checker, const dg_pass *pass, const dg_rule *rule,
                            dg_error *err)
{
    struct check check = {checker, pass, *pass, .template.rule = rule, .err = err};
    json_t *json = NULL;
    dg_arena arena = {0};

    check.alone.rules = rule;
    check.alone.n_rules = 1;
    dg_status status = read_template(&check, &json, &arena);
    for (int n_tried = 0; status == DG_OK && should_go_on(&check, n_tried); n_tried++)
        status = try_next(&check, n_tried);
    if (status == DG_OK)
        print_verdict(&check);
    free(check.finding);
    json_decref(json);
    dg_arena_free(&arena);
    return status;
}

/* Empty if there is none. */
static dg_text reason_to_skip(const dg_checker *checker, const dg_pass *pass)
{
    dg_match match = {pass, checker->settings};

    if (pass->n_rules == 0)
        return (dg_text){"it has no patterns"};
    if (pass->loss_is_wanted)
        return (dg_text){"it is meant to change results"};

    const dg_guard *const *refusing = dg_first_refusal(&match, pass->preconditions);
    if (refusing && !match.reason.text[0])
        return (dg_text){"a precondition does not hold"};
    return refusing ? match.reason : (dg_text){""};
}

dg_status dg_check_pass(dg_checker *checker, const dg_pass *pass, dg_error *err)
{
    dg_text reason = reason_to_skip(checker, pass);

    if (reason.text[0]) {
        fprintf(checker->out, "%s: skipped: %s\n", pass->name, reason.text);
        return DG_OK;
    }
    for (size_t i = 0; i < pass->n_rules; i++) {
        if (dg_watch_note(checker->machine->team.watch, "checking rules", (int64_t)i,
                          (int64_t)pass->n_rules, err) != DG_OK ||
            check_rule(checker, pass, &pass->rules[i], err) != DG_OK)
            return err->status;
    }
    return DG_OK;
}
