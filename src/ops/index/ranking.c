#include "ops/index/ranking.h"

#include "kernels/rows/fold.h"

enum { BLOCK = 16 };

static inline dg_keyed candidate_at(const dg_top_k *top, int64_t start, int64_t index)
{
    return (dg_keyed){dg_order_key(top->x, start + index * top->inner) ^ top->flip, index};
}

static inline bool beats(dg_keyed a, dg_keyed b)
{
    return (a.key > b.key) | ((a.key == b.key) & (a.index < b.index));
}

/* One line can take seconds, so long loops ask the watch now and then. */
static inline bool goes_on(const dg_top_k *top, int worker, int64_t turn)
{
    return (turn + 1) % 4096 != 0 || !dg_watch_has_stopped(top->watch, worker);
}

static int compare_candidates(const void *first, const void *second, void *context)
{
    const dg_keyed *a = first, *b = second;

    (void)context;
    return beats(*b, *a) - beats(*a, *b);
}

void dg_select_by_sorting(const dg_top_k *top, int64_t start, dg_keyed *best, int worker)
{
    for (int64_t i = 0; i < top->length; i++)
        best[i] = candidate_at(top, start, i);
    dg_sort(&(dg_sorter){sizeof *best, compare_candidates, NULL, best + top->length, top->watch,
                         worker},
            best, (size_t)top->length);
}

/* Its key and its index in one word. */
static inline uint64_t packed_candidate(const dg_top_k *top, int64_t start, int64_t index)
{
    return (candidate_at(top, start, index).key | DG_INDEX_MASK) - (uint64_t)index;
}

void dg_select_by_counting(const dg_top_k *top, int64_t start, dg_keyed *best, int worker)
{
    _Static_assert(DG_MOST_COUNTED % DG_RANK_MULTIPLE == 0, "the kernel needs whole vectors");
    dg_wide words[DG_MOST_COUNTED] = {0}, ranks[DG_MOST_COUNTED];

    (void)worker;
    for (int64_t i = 0; i < top->length; i++)
        words[i].whole = (int64_t)packed_candidate(top, start, i) ^ INT64_MIN;
    top->kernels->fold->rank(words, top->length, ranks);
    for (int64_t i = 0; i < top->length; i++)
        best[ranks[i].whole].index = i;
}

static inline uint64_t winner_of(uint64_t a, uint64_t b)
{
    return a > b ? a : b;
}

/* Unlike a heap, a tournament has no branch that depends on the data. Its tree lies after the first
 * k candidates. */
void dg_select_by_tournament(const dg_top_k *top, int64_t start, dg_keyed *best, int worker)
{
    uint64_t *tree = (uint64_t *)(best + top->k);
    int64_t length = top->length;

    for (int64_t i = 0; i < length; i++)
        tree[length + i] = packed_candidate(top, start, i);
    for (int64_t node = length - 1; node > 0; node--)
        tree[node] = winner_of(tree[2 * node], tree[2 * node + 1]);

    for (int64_t place = 0; place < top->k && goes_on(top, worker, place); place++) {
        uint64_t winner = 0; /* it loses every match, so it takes the last winner's place */
        best[place].index = (int64_t)(~tree[1] & DG_INDEX_MASK);
        for (int64_t node = length + best[place].index; node > 1; node >>= 1) {
            tree[node] = winner;
            winner = winner_of(winner, tree[node ^ 1]);
        }
        tree[1] = winner;
    }
}

/* Puts `newcomer` in place of the root of a heap whose worst candidate is on top. */
static inline void sift_down(dg_keyed *heap, int64_t size, int64_t root, dg_keyed newcomer)
{
    for (int64_t child = 2 * root + 1; child < size; root = child, child = 2 * root + 1) {
        child += child + 1 < size && beats(heap[child], heap[child + 1]);
        if (beats(heap[child], newcomer))
            break;
        heap[root] = heap[child];
    }
    heap[root] = newcomer;
}

/* NULL unless the line is of contiguous floats. */
static const float *plain_line(const dg_top_k *top, int64_t start)
{
    bool is_plain = top->x->type.dtype == DG_FLOAT32 && top->inner == 1;
    return is_plain ? (const float *)top->x->data + start : NULL;
}

/* Whether a block of such a line is sure to hold nothing better than its element `worst`. */
static inline bool can_skip(const dg_top_k *top, const float *line, int64_t begin, int64_t worst)
{
    float sign = top->flip ? -1.0F : 1.0F;
    int n_outclassed = 0;

    if (!line || begin + BLOCK > top->length)
        return false;
#pragma GCC unroll 4
    for (int i = 0; i < BLOCK; i++)
        n_outclassed += line[begin + i] * sign <= line[worst] * sign;
    return n_outclassed == BLOCK;
}

/* The first element from `i` on that may be better than the element `worst`; or the length. */
static int64_t find_contender(const dg_top_k *top, int64_t start, int64_t i, int64_t worst)
{
    const float *line = plain_line(top, start);

    if (line) {
        float sign = top->flip ? -1.0F : 1.0F;
        while (can_skip(top, line, i, worst))
            i += BLOCK;
        while (i < top->length && line[i] * sign <= line[worst] * sign)
            i++;
    } else if (top->x->type.dtype == DG_INT64) {
        const int64_t *x = (const int64_t *)top->x->data + start, flip = (int64_t)top->flip;
        while (i < top->length && (x[i * top->inner] ^ flip) <= (x[worst * top->inner] ^ flip))
            i++;
    }
    return i;
}

void dg_select_with_heap(const dg_top_k *top, int64_t start, dg_keyed *heap, int worker)
{
    int64_t k = top->k;

    for (int64_t i = k - 1; i >= 0; i--)
        sift_down(heap, k, i, candidate_at(top, start, i));
    for (int64_t i = k - 1, turn = 0; goes_on(top, worker, turn); turn++) {
        i = find_contender(top, start, i + 1, heap[0].index);
        if (i == top->length)
            break;
        dg_keyed next = candidate_at(top, start, i);
        if (next.key > heap[0].key)
            sift_down(heap, k, 0, next);
    }
    for (int64_t size = k - 1; size > 0 && goes_on(top, worker, size); size--) {
        dg_keyed worst = heap[0];
        sift_down(heap, size, 0, heap[size]);
        heap[size] = worst;
    }
}

/* Sorts `count` candidates, of which those from `first` on lack their keys, and keeps the best k.
 * The keys are inverted, so that the best come first. */
static void keep_best(const dg_top_k *top, int64_t start, dg_keyed *pool, int64_t first,
                      int64_t count, int worker)
{
    for (int64_t i = first; i < count; i++)
        pool[i].key = ~candidate_at(top, start, pool[i].index).key;
    memmove(pool, dg_sort_by_key(pool, pool + count, count, top->watch, worker),
            (size_t)top->k * sizeof *pool);
}

/* Adds to the best k what may beat the last of them, from `*next` on. Gives the new count. */
static int64_t gather_round(const dg_top_k *top, int64_t start, dg_keyed *pool, int64_t *next)
{
    const float *line = plain_line(top, start);
    const dg_keyed worst = pool[top->k - 1];
    float sign = top->flip ? -1.0F : 1.0F, limit = line ? line[worst.index] * sign : 0;
    int64_t count = top->k, begin = *next, length = top->length, room = dg_round_size(top);
    /* Early on, too many blocks hold a contender for a test of each to pay. */
    bool skips = begin / (2 * BLOCK) > top->k;

    for (; begin < length && count + BLOCK <= room; begin += BLOCK) {
        if (skips && can_skip(top, line, begin, worst.index))
            continue;
        for (int64_t i = begin, end = dg_min(begin + BLOCK, length); i < end; i++) {
            pool[count].index = i;
            count +=
                line ? !(line[i] * sign <= limit) : ~candidate_at(top, start, i).key < worst.key;
        }
    }
    *next = begin;
    return count;
}

void dg_select_in_rounds(const dg_top_k *top, int64_t start, dg_keyed *pool, int worker)
{
    int64_t next = dg_round_size(top);

    for (int64_t i = 0; i < next; i++)
        pool[i].index = i;
    keep_best(top, start, pool, 0, next, worker);
    while (next < top->length && !dg_watch_has_stopped(top->watch, worker))
        keep_best(top, start, pool, top->k, gather_round(top, start, pool, &next), worker);
}
