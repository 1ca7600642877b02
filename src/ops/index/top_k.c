/* TopK. Equal elements keep their order, NaN is above every number, and the result is always
 * sorted. */
#include "kernels/rows/reduce.h"
#include "ops/index/ranking.h"

enum { X, K };
enum { VALUES, INDICES };
enum { LINE, BEST }; /* the operands of the walk over the lines */

enum {
    ELEMENTS_PER_TASK = 4096,
    HEAP_RATIO = 128,   /* in a line so many times longer than k, a heap soon skips most blocks */
    COUNTING_RATIO = 4, /* in a line no more times longer than k, a tournament saves little */
    MOST_SEARCHES = 12,
    LONGEST_SEARCHED_LINE = 4096,
    LONGEST_SEARCHED_ROW = 2048, /* a heap goes through a longer one sooner */
    LONGEST_WIDE_ROW = 128,      /* the same, for elements of 8 bytes */
    LEAST_SEARCHED_LINES = 16,
    LONGEST_TURNED_LINE = 64,
    BLOCK_BYTES = 64 << 10,
    MOST_BLOCK_LINES = 500, /* not a power of two, whose strides would share cache sets */
};

static void top_k_upgrade(dg_edit *edit, dg_node *node, int opset)
{
    const dg_attr *k = dg_find_attr(node, "k");

    if (opset < 10 && k && k->kind == DG_ATTR_INT) {
        dg_edit_set_input(edit, node, K, dg_edit_int64(edit, k->i));
        dg_edit_remove_attr(edit, node, "k");
    }
}

static dg_status top_k_infer(const dg_infer *infer)
{
    const dg_type *x = infer->in[X].type;
    int axis;

    infer->out[INDICES].type.dtype = DG_INT64;
    if (dg_check_one_element(infer, K) != DG_OK)
        return infer->err->status;
    if (x->rank == DG_RANK_UNKNOWN)
        return DG_OK;
    if (dg_resolve_axis(infer, dg_attr_int(infer->node, "axis"), x->rank, &axis) != DG_OK)
        return infer->err->status;

    dg_dim k = dg_operand_int(infer, K, 0);
    dg_dim size = x->dims[axis];
    if (dg_dim_is_number(k) && (k < 0 || (dg_dim_is_number(size) && k > size)))
        return dg_infer_fail(infer, DG_ERR_VALUE,
                             "K %" PRId64 " is out of range for axis %d of size %s", k, axis,
                             dg_dim_text(infer->symbols, size).text);
    for (int i = VALUES; i <= INDICES; i++) {
        infer->out[i].type = dg_type_make(infer->out[i].type.dtype, x->rank, x->dims);
        infer->out[i].type.dims[axis] = k;
    }
    return DG_OK;
}

/* ---- A line at a time ---- */

struct job {
    dg_top_k top;
    const dg_run *run;
    size_t element_bytes;
    dg_walk lines;
    dg_select_fn *select;
    dg_keyed *candidates;
    int64_t candidates_per_worker;

    /* For searches. */
    int64_t block_lines;
    size_t block_bytes;
    char *blocks;
    dg_reduce_workspace *workspaces;
};

static const int64_t *line_steps(const struct job *job)
{
    return job->lines.axes[job->lines.rank - 1].strides;
}

static void select_lines(void *context, const int64_t *offsets, int64_t count, int worker)
{
    const struct job *job = context;
    const dg_top_k *top = &job->top;
    dg_tensor *const *out = job->run->out;
    dg_keyed *best = job->candidates + worker * job->candidates_per_worker;

    for (int64_t line = 0; line < count; line++) {
        int64_t start = offsets[LINE] + line * line_steps(job)[LINE];
        int64_t to = offsets[BEST] + line * line_steps(job)[BEST];
        job->select(top, start, best, worker);
        if (dg_watch_has_stopped(top->watch, worker))
            return;
        for (int64_t i = 0; i < top->k; i++, to += top->inner) {
            dg_copy_element(out[VALUES]->data, to, top->x->data, start + best[i].index * top->inner,
                            job->element_bytes);
            ((int64_t *)out[INDICES]->data)[to] = best[i].index;
        }
    }
}

/* ---- For a small k: k vector searches of a copy, each of which strikes out what it finds ---- */

/* Some neighbouring lines. Short ones lie across the copy, so that they fill the vectors. */
struct block {
    const int64_t *offsets;
    int64_t n_lines, line_step, element_step;
    dg_tensor copy;
    unsigned axes; /* the one that is searched */
};

static struct block copy_block(const struct job *job, const int64_t *offsets, int64_t n_lines,
                               int worker)
{
    const dg_top_k *top = &job->top;
    dg_dtype dtype = top->x->type.dtype;
    char *data = job->blocks + (size_t)worker * job->block_bytes;
    struct block block = {
        offsets, n_lines, top->length, 1, {{dtype, 2, {n_lines, top->length}}, data}, 2};

    if (top->inner > 1 || top->length <= LONGEST_TURNED_LINE)
        block = (struct block){
            offsets, n_lines, 1, n_lines, {{dtype, 2, {top->length, n_lines}}, data}, 1};

    dg_walk walk = {2,
                    {{n_lines, {block.line_step, line_steps(job)[LINE]}},
                     {top->length, {block.element_step, top->inner}}}};
    dg_copy_strided(&(dg_team){1}, &(dg_copy){dtype, data, top->x->data, 0, offsets[LINE], walk});
    return block;
}

static void take_winners(const struct job *job, const struct block *block, int64_t place,
                         const int64_t *found, const uint64_t *struck_out)
{
    void *values = job->run->out[VALUES]->data, *copy = block->copy.data;
    int64_t *indices = job->run->out[INDICES]->data;
    int64_t to = block->offsets[BEST] + place * job->top.inner, step = line_steps(job)[BEST];
    size_t bytes = job->element_bytes;

    for (int64_t line = 0; line < block->n_lines; line++, to += step) {
        int64_t at = line * block->line_step + found[line] * block->element_step;
        indices[to] = found[line];
        dg_copy_element(values, to, copy, at, bytes);
        dg_copy_element(copy, at, struck_out, 0, bytes);
    }
}

/* A search can't tell the worst number from one that was struck out, and takes NaN for the
 * smallest too. */
static bool is_doubtful(const struct job *job, int64_t best, uint64_t struck_out)
{
    const dg_tensor *values = job->run->out[VALUES];
    uint64_t last = 0;

    dg_copy_element(&last, 0, values->data, best + (job->top.k - 1) * job->top.inner,
                    job->element_bytes);
    return last == struck_out || (job->top.flip && dg_order_key(values, best) == UINT64_MAX);
}

static void search_block(struct job *job, const struct block *block, int worker)
{
    const dg_top_k *top = &job->top;
    int64_t found[MOST_BLOCK_LINES];
    uint64_t struck_out = 0;
    dg_reduction search = {top->flip ? DG_REDUCE_MIN : DG_REDUCE_MAX, &block->copy, block->axes,
                           .indices = found};

    dg_store_double(top->x->type.dtype, &struck_out, 0, top->flip ? INFINITY : -INFINITY);
    for (int64_t place = 0; place < top->k; place++) {
        dg_reduce_in_task(job->run->machine->kernels, &search, job->workspaces, worker);
        take_winners(job, block, place, found, &struck_out);
    }
    for (int64_t line = 0; line < block->n_lines; line++) {
        int64_t at[] = {block->offsets[LINE] + line * line_steps(job)[LINE],
                        block->offsets[BEST] + line * line_steps(job)[BEST]};
        if (is_doubtful(job, at[BEST], struck_out))
            select_lines(job, at, 1, worker);
    }
}

static void search_lines(void *context, const int64_t *offsets, int64_t count, int worker)
{
    struct job *job = context;

    for (int64_t line = 0; line < count; line += job->block_lines) {
        int64_t at[] = {offsets[LINE] + line * line_steps(job)[LINE],
                        offsets[BEST] + line * line_steps(job)[BEST]};
        struct block block = copy_block(job, at, dg_min(job->block_lines, count - line), worker);
        search_block(job, &block, worker);
    }
}

static bool prepare_searches(struct job *job)
{
    const dg_machine *machine = job->run->machine;
    int64_t line_bytes = job->top.length * (int64_t)job->element_bytes;
    int64_t least = (int64_t)LEAST_SEARCHED_LINES * (job->top.inner > 1 ? 2 : 1);

    job->block_lines = dg_min(dg_max(BLOCK_BYTES / line_bytes, least), MOST_BLOCK_LINES);
    job->block_bytes = (size_t)dg_round_up(job->block_lines * line_bytes, DG_CACHE_LINE);
    job->blocks = dg_scratch_take(machine->scratch, (size_t)machine->team.size * job->block_bytes);
    job->workspaces = dg_take_reduce_workspaces(machine);
    return job->blocks && job->workspaces;
}

/* ---- Execution ---- */

static struct job describe(const dg_run *run)
{
    const dg_type *x = &run->in[X]->type, *y = &run->out[VALUES]->type;
    int axis = dg_wrap_axis(dg_attr_int(run->node, "axis"), x->rank);
    dg_top_k top = {
        .x = run->in[X],
        .watch = run->machine->team.watch,
        .kernels = run->machine->kernels,
        .length = x->dims[axis],
        .inner = dg_type_count_axes(x, axis + 1, x->rank),
        .k = y->dims[axis],
        .flip = dg_attr_int(run->node, "largest") ? 0 : UINT64_MAX,
    };
    struct job job = {top, run, dg_dtype_bytes(x->dtype, 1), dg_walk_over(x)};

    dg_walk_set_dense(&job.lines, LINE, x);
    dg_walk_set_dense(&job.lines, BEST, y);
    job.lines.axes[axis].extent = 1;
    dg_walk_simplify(&job.lines);
    return job;
}

/* `select` needs the room of `n_candidates`. */
static dg_status visit_lines(struct job *job, dg_walk_fn *visit, dg_select_fn *select,
                             int64_t n_candidates)
{
    const dg_team *team = &job->run->machine->team;

    job->select = select;
    job->candidates_per_worker = dg_round_up(n_candidates, DG_CACHE_LINE / sizeof(dg_keyed));
    job->candidates = dg_run_scratch(job->run, (size_t)(team->size * job->candidates_per_worker) *
                                                   sizeof(dg_keyed));
    if (!job->candidates)
        return job->run->err->status;

    int64_t grain = dg_max(dg_ceil_div(ELEMENTS_PER_TASK, job->top.length), job->block_lines / 2);
    dg_walk_parallel(&job->lines, team, grain, visit, job);
    return DG_OK;
}

static dg_status top_k_reference(const dg_run *run)
{
    struct job job = describe(run);
    return visit_lines(&job, select_lines, dg_select_by_sorting,
                       job.top.length + job.top.length / 2);
}

static dg_status top_k_tuned(const dg_run *run)
{
    struct job job = describe(run);
    int64_t k = job.top.k, length = job.top.length;
    bool fits_a_word =
        dg_dtype_in(run->in[X]->type.dtype, DG_TYPES_AS_FLOAT32) && length < DG_INDEX_MASK;
    int64_t longest_row = job.element_bytes > 4 ? LONGEST_WIDE_ROW : LONGEST_SEARCHED_ROW;
    int64_t longest = job.top.inner > 1 ? LONGEST_SEARCHED_LINE : longest_row;

    if (k <= MOST_SEARCHES && length <= longest &&
        job.lines.axes[job.lines.rank - 1].extent >= LEAST_SEARCHED_LINES)
        return prepare_searches(&job) ? visit_lines(&job, search_lines, dg_select_with_heap, k)
                                      : dg_run_lacks_scratch(run);
    if (fits_a_word && length <= dg_min(COUNTING_RATIO * k, DG_MOST_COUNTED))
        return visit_lines(&job, select_lines, dg_select_by_counting, length);
    if (k >= DG_LEAST_ROUND_K)
        return visit_lines(&job, select_lines, dg_select_in_rounds, 2 * dg_round_size(&job.top));
    if (fits_a_word && length <= HEAP_RATIO * k)
        return visit_lines(&job, select_lines, dg_select_by_tournament, k + length);
    return visit_lines(&job, select_lines, dg_select_with_heap, k);
}

static const dg_sharding_def sharding = {
    .summary = "ab -> a1,a1. The searched axis is whole.",
    .own_axes = "searched",
    .build = dg_build_axis_rule,
    .parameters = DG_INPUT_BIT(K),
    .depends_on = {"axis"},
};

const dg_op_def dg_op_top_k = {
    .name = "TopK",
    .summary = "The k largest or smallest elements along an axis, and their indices",
    .since_opset = 11,
    .oldest_opset = 1,
    .inputs = DG_PORTS({"X", DG_TYPES_NUMBER}, {"K", DG_TYPE(DG_INT64)}),
    .outputs = DG_PORTS({"Values", DG_TYPES_NUMBER}, {"Indices", DG_TYPE(DG_INT64)}),
    .attrs = DG_ATTRS({DG_INT("axis", -1)}, {DG_INT("largest", 1)}, {DG_INT("sorted", 1)}),
    .upgrade = top_k_upgrade,
    .sharding = &sharding,
    .infer = top_k_infer,
    .reference = top_k_reference,
    .tuned = top_k_tuned,
};
