#include "ops/attention/packed.h"

#include "ops/rows/rows.h"

/* One sequence's part of a list. */
struct part {
    const dg_row *rows; /* NULL for keys that are not packed */
    int64_t first, count;
};

static struct part part_at(const dg_tensor *list, int64_t first)
{
    struct part part = {(const dg_row *)list->data + first, first};

    while (first + part.count < dg_count_listed(list) &&
           part.rows[part.count].sequence == part.rows->sequence)
        part.count++;
    return part;
}

struct sequence {
    struct part queries, keys;
};

/* The first is at query 0. There are no more when it has no queries. */
static struct sequence sequence_at(const dg_run *run, int64_t query, int64_t unpacked_keys)
{
    const dg_tensor *keys = run->in[DG_FUSED_KEY_ROWS];
    struct sequence found = {part_at(run->in[DG_FUSED_QUERY_ROWS], query),
                             {.count = unpacked_keys}};
    const dg_row *row = found.queries.rows;

    if (keys && found.queries.count > 0)
        found.keys = part_at(keys, dg_find_row(keys, row->index - row->position));
    return found;
}

static struct sequence next_sequence(const dg_run *run, const struct sequence *last)
{
    return sequence_at(run, last->queries.first + last->queries.count, last->keys.count);
}

int64_t dg_count_packed_keys(const dg_run *run)
{
    int64_t pairs = 0;

    for (struct sequence s = sequence_at(run, 0, 0); s.queries.count > 0;
         s = next_sequence(run, &s))
        pairs += s.queries.count * s.keys.count;
    return pairs / dg_count_listed(run->in[DG_FUSED_QUERY_ROWS]);
}

static int64_t position_of(const struct part *part, int64_t index)
{
    return part->rows ? part->rows[index].position : index;
}

static bool has_holes(const struct part *part)
{
    return part->rows && position_of(part, part->count - 1) - position_of(part, 0) >= part->count;
}

/* A matrix of an operand: that of the first head, at this place along the batch. */
static dg_strided_matrix matrix_at(const dg_attention *attention, int operand, int64_t place)
{
    dg_strided_matrix matrix = attention->first.operands[operand];
    dg_strided_matrix batch = {matrix.data, attention->axes[DG_BATCH].strides[operand], 0,
                               matrix.narrow};

    matrix.data = dg_strided_from(batch, place, 0).data;
    return matrix;
}

/* It takes the masks to have no holes. */
static dg_attention_head first_head(const dg_attention *attention, const struct sequence *sequence)
{
    const struct part *queries = &sequence->queries, *keys = &sequence->keys;
    int64_t number = queries->rows->sequence, key_place = keys->rows ? 0 : number;
    dg_attention_head head = attention->first;
    int64_t place = queries->first / head.queries, query = queries->first % head.queries;

    head.queries = queries->count;
    head.keys = keys->count;
    head.q = dg_strided_from(matrix_at(attention, DG_ATTENTION_Q, place), query, 0);
    head.y = dg_strided_from(matrix_at(attention, DG_ATTENTION_Y, place), query, 0);
    head.kt = dg_strided_from(matrix_at(attention, DG_ATTENTION_KT, key_place), 0, keys->first);
    head.v = dg_strided_from(matrix_at(attention, DG_ATTENTION_V, key_place), keys->first, 0);
    for (int i = DG_ATTENTION_MASK; i <= DG_ATTENTION_SELECTOR; i++)
        head.operands[i] = dg_strided_from(matrix_at(attention, i, number), position_of(queries, 0),
                                           position_of(keys, 0));
    return head;
}

/* ---- Masks of sequences with holes ---- */

static void gather_matrix(const struct sequence *sequence, dg_strided_matrix from,
                          dg_strided_matrix to)
{
    const struct part *queries = &sequence->queries, *keys = &sequence->keys;

    for (int64_t query = 0; query < (to.row_stride ? queries->count : 1); query++) {
        for (int64_t key = 0; key < keys->count; key++)
            *dg_strided_at(&to, query, key) =
                *dg_strided_at(&from, position_of(queries, query) - position_of(queries, 0),
                               position_of(keys, key) - position_of(keys, 0));
    }
}

/* Gives every sequence a copy of its own part of one mask. */
static dg_status gather_mask(const dg_run *run, dg_attention *attention, dg_attention_head *heads,
                             int operand)
{
    const dg_attention_head *most = &attention->first;
    int64_t *head_stride = &attention->axes[DG_HEADS].strides[operand];
    int64_t n_heads = *head_stride ? attention->axes[DG_HEADS].extent : 1;
    int64_t row_stride = most->operands[operand].row_stride ? most->keys : 0;
    int64_t size = row_stride ? most->queries * most->keys : most->keys;
    float *copy = dg_run_scratch_matrix(run, attention->axes[DG_BATCH].extent * n_heads,
                                        (size_t)size * sizeof *copy);
    if (!copy)
        return run->err->status;

    for (struct sequence s = sequence_at(run, 0, most->keys); s.queries.count > 0;
         s = next_sequence(run, &s), heads++) {
        dg_strided_matrix from = heads->operands[operand];
        heads->operands[operand] = (dg_strided_matrix){copy, row_stride, 1};
        for (int64_t head = 0; head < n_heads; head++, copy += size) {
            dg_strided_matrix matrix = from;
            matrix.data = (float *)from.data + head * *head_stride;
            gather_matrix(&s, matrix, (dg_strided_matrix){copy, row_stride, 1});
        }
    }
    *head_stride = *head_stride ? size : 0;
    return DG_OK;
}

dg_status dg_split_sequences(const dg_run *run, dg_attention *attention)
{
    const dg_tensor *list = run->in[DG_FUSED_QUERY_ROWS];
    int64_t batch = ((const dg_row *)list->data)[dg_count_listed(list) - 1].sequence + 1;
    dg_attention_head *heads = dg_run_scratch_matrix(run, batch, sizeof *heads);
    int64_t count = 0, most_queries = 0, most_keys = 0;
    bool any_holes = false;

    if (!heads)
        return run->err->status;
    for (struct sequence s = sequence_at(run, 0, attention->first.keys); s.queries.count > 0;
         s = next_sequence(run, &s)) {
        heads[count++] = first_head(attention, &s);
        most_queries = dg_max(most_queries, s.queries.count);
        most_keys = dg_max(most_keys, s.keys.count);
        any_holes |= has_holes(&s.queries) || has_holes(&s.keys);
    }
    attention->sequences = heads;
    attention->axes[DG_BATCH] = (dg_attention_axis){count};
    attention->first.queries = most_queries;
    attention->first.keys = most_keys;

    for (int i = DG_ATTENTION_MASK; any_holes && i <= DG_ATTENTION_SELECTOR; i++) {
        if (attention->first.operands[i].data && gather_mask(run, attention, heads, i) != DG_OK)
            return run->err->status;
    }
    return DG_OK;
}
