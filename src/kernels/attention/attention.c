/* Shares attention out among threads. A task is some queries of one head; with few queries, it is
 * all of them and a part of the keys. No query's result depends on which others are with it, and
 * the keys are cut by their number alone, so results do not depend on the number of threads. */
#include "kernels/attention/attention.h"

#include <float.h>
#include <math.h>

enum {
    MIN_QUERIES = 24, /* to which tasks shrink, so that every thread has some */
    FEW_QUERIES = 8,
    KEYS_PER_PART = 256,
    TASKS_PER_THREAD = 4,
    WORK_PER_RANGE = 1 << 16, /* in multiply-adds */
    READING_COST = 4,         /* of the keys and values, in queries */
};

/* ---- Heads, and pieces of them ---- */

int64_t dg_attention_count_heads(const dg_attention *attention)
{
    int64_t count = 1;
    for (int axis = 0; axis < attention->rank; axis++)
        count *= attention->axes[axis].extent;
    return count;
}

static void advance(dg_strided_matrix *matrix, int64_t elements)
{
    dg_strided_matrix flat = {matrix->data, 1, 0, matrix->narrow};
    matrix->data = dg_strided_from(flat, elements, 0).data;
}

static int64_t repeats_of(const dg_attention *attention, int operand, int axis)
{
    if (axis < attention->rank - 1 || (operand != DG_ATTENTION_KT && operand != DG_ATTENTION_V))
        return 1;
    return operand == DG_ATTENTION_KT ? attention->key_repeats : attention->value_repeats;
}

dg_attention_head dg_attention_head_at(const dg_attention *attention, int64_t index)
{
    dg_attention_head head = attention->first;
    int64_t position = 0;

    if (attention->sequences)
        head = attention->sequences[index * attention->axes[0].extent /
                                    dg_attention_count_heads(attention)];
    for (int axis = attention->rank - 1; axis >= 0; axis--) {
        const dg_attention_axis *along = &attention->axes[axis];
        position = index % along->extent;
        index /= along->extent;
        for (int i = 0; i < DG_ATTENTION_OPERANDS; i++) {
            int64_t repeats = repeats_of(attention, i, axis);
            int64_t steps = repeats > 1 ? position / repeats : position;
            advance(&head.operands[i], steps * along->strides[i]);
        }
    }
    head.window = attention->windows ? attention->windows[position]
                                     : (dg_key_window){-DG_OPEN_WINDOW, DG_OPEN_WINDOW, head.keys};
    return head;
}

static bool has_query_rows(int operand)
{
    return operand != DG_ATTENTION_KT && operand != DG_ATTENTION_V;
}

static void keep_queries(dg_attention_head *head, int64_t first, int64_t count)
{
    head->queries = dg_min(count, head->queries - first);
    head->window.lowest += first;
    head->window.highest += first;
    for (int i = 0; i < DG_ATTENTION_OPERANDS; i++) {
        if (has_query_rows(i))
            advance(&head->operands[i], first * head->operands[i].row_stride);
    }
}

static void keep_keys(dg_attention_head *head, int64_t begin, int64_t end)
{
    head->keys = dg_max(dg_min(end, head->keys) - begin, 0);
    if (head->keys == 0)
        return;
    head->window.lowest -= begin;
    head->window.highest -= begin;
    head->window.end -= begin;
    advance(&head->kt, begin * head->kt.column_stride);
    advance(&head->v, begin * head->v.row_stride);
    for (int i = DG_ATTENTION_MASK; i < DG_ATTENTION_OPERANDS; i++)
        advance(&head->operands[i], begin * head->operands[i].column_stride);
}

/* ---- Tasks ---- */

struct job {
    const dg_attention *attention;
    const dg_attention_kernels *kernels;
    int64_t group; /* so many heads of one query each are taken as the queries of one head */
    int64_t queries, queries_per_task, tasks_per_head;
    float *scratch;
    int64_t floats_per_worker;

    /* If the keys are cut: [heads, tasks_per_head, queries], and value_depth sums for each. */
    dg_softmax_state *states;
    float *sums;
};

/* With one query, heads that share their keys and values read them together. */
static int64_t choose_group(const dg_attention *attention)
{
    const dg_attention_axis *last = &attention->axes[attention->rank - 1];
    int64_t keys = last->strides[DG_ATTENTION_KT] ? attention->key_repeats : last->extent;
    int64_t values = last->strides[DG_ATTENTION_V] ? attention->value_repeats : last->extent;
    bool has_one_window = attention->rank > 1 || !attention->windows;

    return attention->first.queries == 1 && keys == values && has_one_window ? keys : 1;
}

/* A head, or a group of them, without the keys that none of its queries sees. */
static dg_attention_head head_at(const struct job *job, int64_t index)
{
    const dg_attention *attention = job->attention;
    dg_attention_head head = dg_attention_head_at(attention, index * job->group);
    dg_key_range seen = dg_keys_in_window(&head, 0, head.queries - 1);

    keep_keys(&head, seen.begin, seen.end);
    head.has_few_queries = job->queries <= FEW_QUERIES;
    if (job->group == 1)
        return head;

    head.queries = job->group;
    head.window = (dg_key_window){-DG_OPEN_WINDOW, DG_OPEN_WINDOW, head.keys};
    for (int i = 0; i < DG_ATTENTION_OPERANDS; i++) {
        if (has_query_rows(i))
            head.operands[i].row_stride = attention->axes[attention->rank - 1].strides[i];
    }
    return head;
}

/* What probabilities that are all 0 give: 0, unless a value is not finite. */
static void write_unweighted(const dg_attention_head *head, int64_t query)
{
    for (int64_t column = 0; column < head->value_depth; column++) {
        float sum = 0;
        for (int64_t key = 0; key < head->keys; key++)
            sum += 0 * dg_strided_get(&head->v, key, column);
        *dg_strided_at(&head->y, query, column) = sum;
    }
}

/* Scales a result down to the probability that its sink leaves to the keys. */
static void apply_sink(const dg_attention_head *head, int64_t query, dg_softmax_state state)
{
    if (!head->sink.data)
        return;

    float weight = expf(*dg_strided_at(&head->sink, query, 0) - state.largest);
    float share = state.total / (state.total + weight);
    for (int64_t i = 0; i < head->value_depth; i++)
        *dg_strided_at(&head->y, query, i) *= share;
}

static void attend_queries(void *context, int64_t begin, int64_t end, int worker)
{
    const struct job *job = context;
    dg_softmax_state states[DG_MAX_TASK_QUERIES];

    for (int64_t task = begin; task < end; task++) {
        dg_attention_head whole = head_at(job, task / job->tasks_per_head);
        dg_attention_head head = whole;
        int64_t first = task % job->tasks_per_head * job->queries_per_task;

        if (first >= head.queries) /* of a shorter sequence */
            continue;
        keep_queries(&head, first, job->queries_per_task);
        if (head.keys > 0)
            job->kernels->attend(&head, true, states,
                                 job->scratch + worker * job->floats_per_worker);
        for (int64_t query = 0; query < head.queries; query++) {
            float total = head.keys > 0 ? states[query].total : 0;
            if (!(total > 0) && dg_attention_zeroes_row(&whole, first + query, total))
                write_unweighted(&head, query);
            else if (head.keys > 0)
                apply_sink(&head, query, states[query]);
        }
    }
}

static void attend_parts(void *context, int64_t begin, int64_t end, int worker)
{
    const struct job *job = context;

    for (int64_t task = begin; task < end; task++) {
        dg_attention_head head = head_at(job, task / job->tasks_per_head);
        int64_t first_key = task % job->tasks_per_head * KEYS_PER_PART;
        int64_t first_row = task * job->queries;

        keep_keys(&head, first_key, first_key + KEYS_PER_PART);
        head.y = (dg_strided_matrix){job->sums + first_row * head.value_depth, head.value_depth, 1};
        if (head.keys > 0)
            job->kernels->attend(&head, false, job->states + first_row,
                                 job->scratch + worker * job->floats_per_worker);
    }
}

/* `row` is the query's in the first part, which collects the sums. */
static void join_query(const struct job *job, const dg_attention_head *head, int64_t query,
                       int64_t row)
{
    int64_t end = row + dg_ceil_div(head->keys, KEYS_PER_PART) * job->queries;
    int64_t width = head->value_depth;
    float *sums = job->sums + row * width;
    float largest = -FLT_MAX;
    float total = 0;

    for (int64_t part = row; part < end; part += job->queries)
        largest = fmaxf(largest, job->states[part].largest);
    for (int64_t part = row; part < end; part += job->queries) {
        float factor = expf(job->states[part].largest - largest);
        total += factor * job->states[part].total;
        for (int64_t i = 0; i < width; i++)
            sums[i] = (part > row ? sums[i] : 0) + factor * job->sums[part * width + i];
    }

    if (dg_attention_zeroes_row(head, query, total)) {
        write_unweighted(head, query);
        return;
    }
    for (int64_t i = 0; i < width; i++)
        *dg_strided_at(&head->y, query, i) = sums[i] / total;
    apply_sink(head, query, (dg_softmax_state){largest, total});
}

static void join_parts(void *context, int64_t begin, int64_t end, int worker)
{
    const struct job *job = context;

    (void)worker;
    for (int64_t index = begin; index < end; index++) {
        dg_attention_head head = head_at(job, index);
        for (int64_t query = 0; query < head.queries; query++)
            join_query(job, &head, query, index * job->tasks_per_head * job->queries + query);
    }
}

/* ---- Planning ---- */

static int64_t choose_queries_per_task(int64_t queries, int64_t heads, int64_t threads)
{
    int64_t wanted = threads > 1 ? dg_ceil_div(threads * TASKS_PER_THREAD, heads) : 1;
    int64_t parts = dg_min(wanted, queries / MIN_QUERIES);

    return dg_ceil_div(queries, dg_max(parts, dg_ceil_div(queries, DG_MAX_TASK_QUERIES)));
}

/* How many tasks of this many multiply-adds are worth handing to another thread. */
static int64_t choose_grain(double work)
{
    return (int64_t)(WORK_PER_RANGE / work) + 1;
}

/* Runs the tasks, of which none has more keys than this. */
static bool run_tasks(const dg_machine *machine, struct job *job, int64_t heads, int64_t keys,
                      dg_range_fn *attend)
{
    dg_attention_head largest = job->attention->first;
    double work = (double)(job->queries_per_task + READING_COST) * (double)(keys + 1) *
                  (double)(largest.depth + largest.value_depth);

    largest.queries = job->queries_per_task;
    job->floats_per_worker = job->kernels->scratch_floats(&largest);
    job->scratch = dg_scratch_take(
        machine->scratch, (size_t)(machine->team.size * job->floats_per_worker) * sizeof(float));
    if (!job->scratch)
        return false;
    dg_parallel_ranges(&machine->team, heads * job->tasks_per_head, choose_grain(work), attend,
                       job);
    return true;
}

static bool run_in_parts(const dg_machine *machine, struct job *job, int64_t heads)
{
    const dg_attention_head *first = &job->attention->first;

    job->queries_per_task = job->queries;
    job->tasks_per_head = dg_ceil_div(first->keys, KEYS_PER_PART);

    size_t rows = (size_t)(heads * job->tasks_per_head * job->queries);
    job->states = dg_scratch_take(machine->scratch, rows * sizeof *job->states);
    job->sums =
        dg_scratch_take(machine->scratch, rows * (size_t)first->value_depth * sizeof(float));
    if (!job->states || !job->sums || !run_tasks(machine, job, heads, KEYS_PER_PART, attend_parts))
        return false;

    double work = (double)(job->tasks_per_head * job->queries) * (double)first->value_depth;
    dg_parallel_ranges(&machine->team, heads, choose_grain(work * READING_COST), join_parts, job);
    return true;
}

bool dg_attention_run(const dg_machine *machine, const dg_attention *attention)
{
    const dg_attention_head *first = &attention->first;
    int64_t heads = dg_attention_count_heads(attention);

    if (heads == 0 || first->queries == 0 || first->value_depth == 0)
        return true;

    struct job job = {attention, machine->kernels->attention, choose_group(attention)};
    job.queries = first->queries * job.group;
    heads /= job.group;
    if (first->queries <= FEW_QUERIES && job.queries <= DG_MAX_TASK_QUERIES &&
        first->keys > KEYS_PER_PART)
        return run_in_parts(machine, &job, heads);

    job.queries_per_task = choose_queries_per_task(job.queries, heads, machine->team.size);
    job.tasks_per_head = dg_ceil_div(job.queries, job.queries_per_task);
    return run_tasks(machine, &job, heads, first->keys, attend_queries);
}
