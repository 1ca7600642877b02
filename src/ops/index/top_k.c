/* TopK. Equal elements keep their order, NaN is above every number, and the result is always
 * sorted. */
#include "base/sort.h"
#include "ops/movement.h"
#include "tensor/element.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { X, K };
enum { VALUES, INDICES };
enum { BLOCK = 16, ELEMENTS_PER_TASK = 4096 };

/* The key of a float32 leaves this many low bits without meaning. */
enum { INDEX_MASK = (1 << 29) - 1 };
/* In a line so many times longer than k, a heap soon skips most blocks. */
enum { HEAP_RATIO = 128 };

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

/* ---- Ranking ---- */

struct candidate {
    uint64_t key; /* the higher, the better */
    int64_t index;
};

struct top_k;

/* Leaves the best k of the line that begins at element `start` in `best`, in order. */
typedef void select_fn(const struct top_k *top, int64_t start, struct candidate *best, int worker);

struct top_k {
    const dg_tensor *x;
    dg_tensor *const *out;
    int64_t length, inner, k;
    uint64_t flip; /* all ones to prefer the smallest */
    select_fn *select;
    dg_watch *watch;
    struct candidate *candidates;
    int64_t candidates_per_worker;
};

static inline uint64_t real_key(double value)
{
    uint64_t bits;

    value += 0.0; /* -0 equals 0 */
    memcpy(&bits, &value, sizeof bits);
    return isnan(value) ? UINT64_MAX : bits ^ (-(bits >> 63) | (uint64_t)1 << 63);
}

static inline struct candidate candidate_at(const struct top_k *top, int64_t start, int64_t index)
{
    dg_dtype dtype = top->x->type.dtype;
    int64_t at = start + index * top->inner;
    uint64_t key;

    if (dtype == DG_FLOAT32)
        key = real_key(((const float *)top->x->data)[at]);
    else if (dg_dtype_in(dtype, DG_TYPES_FLOAT))
        key = real_key(dg_load_double(dtype, top->x->data, at));
    else
        key = (uint64_t)dg_load_int(dtype, top->x->data, at) ^ (uint64_t)(dtype != DG_UINT64) << 63;
    return (struct candidate){key ^ top->flip, index};
}

static inline bool beats(struct candidate a, struct candidate b)
{
    return (a.key > b.key) | ((a.key == b.key) & (a.index < b.index));
}

/* One line can take seconds, so long loops ask the watch now and then. */
static inline bool goes_on(const struct top_k *top, int worker, int64_t turn)
{
    return (turn + 1) % 4096 != 0 || !dg_watch_has_stopped(top->watch, worker);
}

static int compare_candidates(const void *first, const void *second, void *context)
{
    const struct candidate *a = first, *b = second;

    (void)context;
    return beats(*b, *a) - beats(*a, *b);
}

static void select_by_sorting(const struct top_k *top, int64_t start, struct candidate *best,
                              int worker)
{
    for (int64_t i = 0; i < top->length; i++)
        best[i] = candidate_at(top, start, i);
    dg_sort(&(dg_sorter){sizeof *best, compare_candidates, NULL, best + top->length, top->watch,
                         worker},
            best, (size_t)top->length);
}

static inline uint64_t winner_of(uint64_t a, uint64_t b)
{
    return a > b ? a : b;
}

/* For floats of up to 32 bits, where a key and an index fit one word. Unlike a heap, a tournament
 * has no branch that depends on the data. Its tree lies after the first k candidates. */
static void select_by_tournament(const struct top_k *top, int64_t start, struct candidate *best,
                                 int worker)
{
    uint64_t *tree = (uint64_t *)(best + top->k);
    int64_t length = top->length;

    for (int64_t i = 0; i < length; i++)
        tree[length + i] = (candidate_at(top, start, i).key | INDEX_MASK) - (uint64_t)i;
    for (int64_t node = length - 1; node > 0; node--)
        tree[node] = winner_of(tree[2 * node], tree[2 * node + 1]);

    for (int64_t place = 0; place < top->k && goes_on(top, worker, place); place++) {
        uint64_t winner = 0; /* it loses every match, so it takes the last winner's place */
        best[place].index = (int64_t)(~tree[1] & INDEX_MASK);
        for (int64_t node = length + best[place].index; node > 1; node >>= 1) {
            tree[node] = winner;
            winner = winner_of(winner, tree[node ^ 1]);
        }
        tree[1] = winner;
    }
}

/* Puts `newcomer` in place of the root of a heap whose worst candidate is on top. */
static inline void sift_down(struct candidate *heap, int64_t size, int64_t root,
                             struct candidate newcomer)
{
    for (int64_t child = 2 * root + 1; child < size; root = child, child = 2 * root + 1) {
        child += child + 1 < size && beats(heap[child], heap[child + 1]);
        if (beats(heap[child], newcomer))
            break;
        heap[root] = heap[child];
    }
    heap[root] = newcomer;
}

/* Whether a block of contiguous floats is sure to hold nothing better than `worst`. */
static inline bool is_outclassed(const float *block, float worst, bool prefers_smallest)
{
    float sign = prefers_smallest ? -1.0F : 1.0F;
    int n_outclassed = 0;

    for (int i = 0; i < BLOCK; i++)
        n_outclassed += block[i] * sign <= worst * sign;
    return n_outclassed == BLOCK;
}

static void select_with_heap(const struct top_k *top, int64_t start, struct candidate *heap,
                             int worker)
{
    bool is_plain = top->x->type.dtype == DG_FLOAT32 && top->inner == 1;
    const float *line = is_plain ? (const float *)top->x->data + start : NULL;
    int64_t k = top->k;

    for (int64_t i = k - 1; i >= 0; i--)
        sift_down(heap, k, i, candidate_at(top, start, i));
    for (int64_t begin = k; begin < top->length && goes_on(top, worker, begin / BLOCK);
         begin += BLOCK) {
        int64_t end = dg_min(begin + BLOCK, top->length);
        if (line && end - begin == BLOCK &&
            is_outclassed(line + begin, line[heap[0].index], top->flip))
            continue;
        for (int64_t i = begin; i < end; i++) {
            struct candidate next = candidate_at(top, start, i);
            if (next.key > heap[0].key)
                sift_down(heap, k, 0, next);
        }
    }
    for (int64_t size = k - 1; size > 0 && goes_on(top, worker, size); size--) {
        struct candidate worst = heap[0];
        sift_down(heap, size, 0, heap[size]);
        heap[size] = worst;
    }
}

/* ---- Execution ---- */

static void select_lines(void *context, int64_t begin, int64_t end, int worker)
{
    const struct top_k *top = context;
    struct candidate *best = top->candidates + worker * top->candidates_per_worker;
    int64_t inner = top->inner;
    size_t bytes = dg_dtype_bytes(top->x->type.dtype, 1);

    for (int64_t line = begin; line < end; line++) {
        int64_t start = line / inner * top->length * inner + line % inner;
        int64_t to = line / inner * top->k * inner + line % inner;
        top->select(top, start, best, worker);
        if (dg_watch_has_stopped(top->watch, worker))
            return;
        for (int64_t i = 0; i < top->k; i++, to += inner) {
            int64_t from = start + best[i].index * inner;
            memcpy((char *)top->out[VALUES]->data + (size_t)to * bytes,
                   (const char *)top->x->data + (size_t)from * bytes, bytes);
            ((int64_t *)top->out[INDICES]->data)[to] = best[i].index;
        }
    }
}

static struct top_k describe(const dg_run *run)
{
    const dg_type *x = &run->in[X]->type;
    int axis = dg_wrap_axis(dg_attr_int(run->node, "axis"), x->rank);

    return (struct top_k){
        .x = run->in[X],
        .out = run->out,
        .watch = run->machine->team.watch,
        .length = x->dims[axis],
        .inner = dg_type_count_axes(x, axis + 1, x->rank),
        .k = run->out[VALUES]->type.dims[axis],
        .flip = dg_attr_int(run->node, "largest") ? 0 : UINT64_MAX,
    };
}

/* `select` needs the room of `n_candidates`. */
static dg_status select_all(const dg_run *run, struct top_k *top, select_fn *select,
                            int64_t n_candidates)
{
    const dg_team *team = &run->machine->team;
    int64_t n_lines = dg_type_count(&top->x->type) / top->length;

    top->select = select;
    top->candidates_per_worker = dg_round_up(n_candidates, DG_CACHE_LINE / sizeof *top->candidates);
    top->candidates = dg_run_scratch(run, (size_t)(team->size * top->candidates_per_worker) *
                                              sizeof *top->candidates);
    if (!top->candidates)
        return run->err->status;
    dg_parallel_ranges(team, n_lines, dg_ceil_div(ELEMENTS_PER_TASK, top->length), select_lines,
                       top);
    return DG_OK;
}

static dg_status top_k_reference(const dg_run *run)
{
    struct top_k top = describe(run);
    return select_all(run, &top, select_by_sorting, top.length + top.length / 2);
}

static dg_status top_k_tuned(const dg_run *run)
{
    struct top_k top = describe(run);
    bool fits_a_word =
        dg_dtype_in(top.x->type.dtype, DG_TYPES_AS_FLOAT32) && top.length < INDEX_MASK;

    if (fits_a_word && top.length <= HEAP_RATIO * top.k)
        return select_all(run, &top, select_by_tournament, top.k + top.length);
    return select_all(run, &top, select_with_heap, top.k);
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
    .inputs = {{"X", DG_TYPES_NUMBER}, {"K", DG_TYPE(DG_INT64)}},
    .outputs = {{"Values", DG_TYPES_NUMBER}, {"Indices", DG_TYPE(DG_INT64)}},
    .attrs = {{DG_INT("axis", -1)}, {DG_INT("largest", 1)}, {DG_INT("sorted", 1)}},
    .upgrade = top_k_upgrade,
    .sharding = &sharding,
    .infer = top_k_infer,
    .reference = top_k_reference,
    .tuned = top_k_tuned,
};
