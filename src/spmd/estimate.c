#include "spmd/estimate.h"

#include "ops/attention/paged_attention.h"
#include "spmd/pieces.h"
#include "spmd/traffic.h"

#include <math.h>

/* Of the latency: what each further peer of an exchange adds, since its messages overlap. */
static const double LATENCY_PER_PEER = 0.1;

dg_cluster dg_cluster_with_defaults(dg_cluster cluster)
{
    if (cluster.bandwidth == 0)
        cluster.bandwidth = 100e9;
    if (cluster.flops == 0)
        cluster.flops = 2e12;
    if (cluster.link_bits == 0)
        cluster.link_bits = cluster.is_one_machine ? 100e9 : 10e9;
    if (cluster.latency == 0)
        cluster.latency = cluster.is_one_machine ? 1e-6 : 50e-6;
    return cluster;
}

dg_workload dg_workload_of(const dg_sharding_request *request, const dg_model *model)
{
    dg_workload workload = request->workload;

    workload.new_tokens = dg_min(workload.new_tokens, model->language->context);
    workload.prompt_tokens = dg_min(workload.prompt_tokens, model->language->context);
    return workload;
}

/* One run of the graph. */
struct run {
    const dg_sharding_plan *plan;
    dg_cluster cluster;
    const dg_run_sizes *sizes; /* NULL unless it is a decoder graph */
    double sequences, keys;    /* that a token sees in the KV cache */
};

/* ---- The work of a node ---- */

static double elements_of_input(const struct run *run, const dg_node *node, int input)
{
    return dg_block_elements(run->plan, run->sizes, dg_input(node, input),
                             &dg_plan_of_node(run->plan, node)->required[input]);
}

static double elements_of_result(const struct run *run, const dg_node *node)
{
    return dg_block_elements(run->plan, run->sizes, node->outputs[0],
                             &dg_plan_of_value(run->plan, node->outputs[0])->produced);
}

/* How many terms each element of a product's result sums: those of the second operand's axes that
 * the result lacks. 0 if the node is no product. */
static double count_terms(const struct run *run, const dg_node *node)
{
    const dg_node_plan *entry = dg_plan_of_node(run->plan, node);
    const dg_sharding_rule *rule = &entry->rule;
    int input = rule->groups.list ? rule->groups.weight_input : 1;
    bool sums = false;
    double terms = 1;

    for (int axis = 0; input < node->n_inputs && axis < rule->in[input].rank; axis++) {
        char letter = rule->in[input].letters[axis];
        if (letter != DG_WHOLE && (dg_axis_with_letter(rule->out, letter) >= 0 ||
                                   (rule->groups.list && letter == rule->groups.letter)))
            continue;
        sums |= letter != DG_WHOLE && rule->factors[dg_factor_index(letter)].is_reduced;
        terms *= dg_block_extent(run->plan, run->sizes, dg_input(node, input),
                                 &entry->required[input], axis);
    }
    if (sums)
        return terms;
    if (!node->op->weight_layout || rule->in[0].rank == 0)
        return 0;
    /* The rule does not say which axes are summed, but they lie within a row of the first operand.
     */
    return fmin(terms,
                elements_of_input(run, node, 0) /
                    dg_block_extent(run->plan, run->sizes, dg_input(node, 0), entry->required, 0));
}

/* Of `count` things that fall on `parts` ranks by chance, about as many as the busiest gets. */
static double busiest_share(double count, double parts)
{
    double mean = count / parts, deviations = log(1.6 * parts - 0.6) / 1.7;
    return fmin(fmax(mean + deviations * sqrt(mean), 1), count);
}

/* Only the experts that some token chooses are read, and all ranks wait for the busiest. */
static void count_chosen_experts(const struct run *run, const dg_node *node, dg_work *work)
{
    const dg_node_plan *entry = dg_plan_of_node(run->plan, node);
    const dg_expert_groups *groups = &entry->rule.groups;
    int8_t mesh_axis = entry->merged.mesh_axes[dg_factor_index(groups->letter)];
    double parts = mesh_axis == DG_UNCUT ? 1 : run->plan->mesh.sizes[mesh_axis];
    double experts = fmax(dg_nominal_size(run->plan, NULL, groups->n_experts), 1);
    double rows = fmax(dg_nominal_size(run->plan, run->sizes, dg_input(node, 0)->type.dims[0]), 1);
    double tokens = run->sizes ? fmin((double)run->sizes->tokens, rows) : rows;
    double chosen = experts * (1 - pow(1 - fmin(rows / tokens / experts, 1), tokens));

    work->bytes *= fmin(busiest_share(chosen, parts) / ceil(experts / parts), 1);
    work->operations *= busiest_share(rows, parts) / rows;
}

static void count_cached_keys(const struct run *run, const dg_node *node, dg_work *work)
{
    const dg_sharding *cache = &dg_plan_of_node(run->plan, node)->required[DG_PAGED_CACHE];
    double window = (double)dg_attr_int(node, "window");
    double keys = window > 0 ? fmin(run->keys, window) : run->keys;

    work->bytes += dg_block_bytes(run->plan, dg_input(node, DG_PAGED_CACHE), cache) /
                   DG_PAGE_TOKENS * keys * run->sequences;
    work->operations +=
        2 * keys * (elements_of_input(run, node, DG_PAGED_QUERY) + elements_of_result(run, node));
}

/* A node reads its weights and writes its result. Its other inputs are in the processor's cache. */
static dg_work work_of(const struct run *run, const dg_node *node)
{
    const dg_sharding_plan *plan = run->plan;
    const dg_node_plan *entry = dg_plan_of_node(plan, node);
    const dg_value_plan *result = dg_plan_of_value(plan, node->outputs[0]);
    dg_work work = {2 * count_terms(run, node) * elements_of_result(run, node)};

    for (int i = 0; node->op->count_work != dg_count_selection && i < node->n_inputs; i++) {
        const dg_value *value = dg_input(node, i);
        if (value && dg_plan_of_value(plan, value)->is_weight)
            work.bytes += dg_kept_bytes(plan, value, &entry->required[i]);
    }
    if (entry->rule.groups.list)
        count_chosen_experts(run, node, &work);
    if (node->op == &dg_op_paged_attention)
        count_cached_keys(run, node, &work);
    work.bytes += dg_block_bytes_at(plan, run->sizes, result->value, &result->produced);
    return work;
}

/* ---- Time ---- */

static double seconds_to_send(const struct run *run, double bytes)
{
    return 8 * bytes / run->cluster.link_bits;
}

static double seconds_of_stage(const struct run *run, int stage)
{
    const dg_sharding_plan *plan = run->plan;
    const dg_cluster *cluster = &run->cluster;
    double seconds = seconds_to_send(run, dg_bytes_to_next_stage(plan, run->sizes, stage));

    for (const dg_node *node = plan->graph->first; node; node = node->next) {
        if (!dg_stage_computes(plan, stage, node) || node->op->flags & DG_OP_VIEW ||
            dg_plan_of_value(plan, node->outputs[0])->is_weight)
            continue;
        dg_work work = work_of(run, node);
        seconds += fmax(work.bytes / cluster->bandwidth, work.operations / cluster->flops);
    }
    for (dg_collective each = {run->sizes}; dg_next_collective(plan, &each);) {
        int peers = dg_count_step_ranks(&plan->mesh, &each.step) - 1;
        if (dg_stage_has_collective(plan, stage, &each))
            seconds += seconds_to_send(run, each.bytes_sent) +
                       each.n_exchanges * cluster->latency * (1 + LATENCY_PER_PEER * (peers - 1));
    }
    return seconds;
}

/* The first run passes through every stage, and each further one ends a slowest stage later. */
static double seconds_of_runs(const struct run *run, int64_t n_runs)
{
    double sum = 0, slowest = 0;

    for (int stage = 0; stage < run->plan->n_stages; stage++) {
        double seconds = seconds_of_stage(run, stage);
        sum += seconds + (stage > 0 ? run->cluster.latency : 0);
        slowest = fmax(slowest, seconds);
    }
    return sum + (double)(n_runs - 1) * slowest;
}

/* The last stage takes part in every round. */
static double seconds_to_broadcast(const struct run *run)
{
    int n_stages = run->plan->n_stages;
    return seconds_to_send(run, dg_bytes_broadcast(run->plan, run->sizes, n_stages - 1)) +
           ceil(log2(n_stages)) * run->cluster.latency;
}

/* `run` is for a whole step, which the decoder cuts into pieces. */
static double seconds_of_step(struct run run)
{
    dg_run_sizes step = *run.sizes;
    double seconds = seconds_to_broadcast(&run);
    int64_t tokens = dg_tokens_per_run(step.tokens, run.plan->n_stages, dg_run_overhead(run.plan));
    int64_t n_runs = dg_ceil_div(step.tokens, tokens);
    dg_run_sizes piece = {dg_ceil_div(step.tokens, n_runs), dg_ceil_div(step.wanted, n_runs)};

    run.sizes = &piece;
    run.sequences = (double)piece.wanted;
    return seconds + seconds_of_runs(&run, n_runs);
}

/* ---- A language model ---- */

static dg_run_sizes decoding(const dg_workload *workload)
{
    return (dg_run_sizes){workload->sequences, workload->sequences};
}

static dg_run_sizes prefill(const dg_workload *workload)
{
    return (dg_run_sizes){dg_max(workload->prompt_tokens, 1), 1};
}

static void time_workload(struct run run, const dg_workload *workload, dg_estimate *estimate)
{
    dg_run_sizes prompt = prefill(workload), token = decoding(workload);

    run.sizes = &prompt;
    run.keys = (double)prompt.tokens / 2;
    estimate->prefill_rate = (double)prompt.tokens / seconds_of_step(run);
    run.sizes = &token;
    run.keys = (double)prompt.tokens + (double)workload->new_tokens / 2;
    estimate->decode_rate = (double)token.tokens / seconds_of_step(run);
    estimate->seconds =
        (double)workload->sequences * ((double)workload->prompt_tokens / estimate->prefill_rate +
                                       (double)workload->new_tokens / estimate->decode_rate);
}

static bool cost_memory(const dg_sharding_plan *plan, const dg_sharding_request *request, int stage,
                        dg_stage_cost *cost)
{
    const dg_language_info *language = plan->graph->model->language;
    int64_t sequences = request->workload.sequences;
    dg_run_sizes largest = {DG_MOST_RUN_TOKENS, dg_min(sequences, DG_MOST_RUN_TOKENS)};
    double pages = language ? (double)dg_ceil_div(language->context, DG_PAGE_TOKENS) : 0;
    dg_plan_totals totals;

    if (!dg_total_stage(plan, language ? &largest : NULL, stage, &totals))
        return false;
    *cost = (dg_stage_cost){totals.weight_bytes, totals.state_bytes / DG_PAGE_TOKENS,
                            totals.state_bytes * pages * (double)sequences};
    cost->memory = totals.peak_bytes + cost->cache;
    return true;
}

bool dg_cost_stage(const dg_sharding_plan *plan, const dg_sharding_request *request, int stage,
                   dg_stage_cost *cost)
{
    dg_workload workload = dg_workload_of(request, plan->graph->model);
    dg_run_sizes prompt = prefill(&workload), token = decoding(&workload);

    if (!cost_memory(plan, request, stage, cost))
        return false;
    cost->sent_in_decoding = dg_bytes_sent(plan, &token, stage) / (double)token.tokens;
    cost->sent_in_prefill = dg_bytes_sent(plan, &prompt, stage) / (double)prompt.tokens;
    return true;
}

bool dg_estimate_plan(const dg_sharding_plan *plan, const dg_sharding_request *request,
                      dg_estimate *estimate)
{
    struct run run = {plan, dg_cluster_with_defaults(request->cluster), .sequences = 1, .keys = 1};
    dg_stage_cost cost;

    *estimate = (dg_estimate){0};
    for (int stage = 0; stage < plan->n_stages; stage++) {
        if (!cost_memory(plan, request, stage, &cost))
            return false;
        estimate->memory = fmax(estimate->memory, cost.memory);
    }
    if (plan->graph->model->language) {
        dg_workload workload = dg_workload_of(request, plan->graph->model);
        time_workload(run, &workload, estimate);
    } else {
        estimate->seconds = seconds_of_runs(&run, 1) + seconds_to_broadcast(&run);
    }
    return true;
}
