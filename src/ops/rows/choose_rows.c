/* MarkRows, KeptRows and PickedRows: which rows a run computes. */
#include "ops/rows/rows.h"
#include "tensor/element.h"

#include <math.h>
#include <string.h>

enum { MARKS, X };
enum { ROW_WORDS = sizeof(dg_row) / sizeof(int64_t), GRAIN_BYTES = 1 << 16 };

/* Far above any embedding, and far below what could overflow in a layer or outweigh a mask. */
static const double largest_tame = 0x1p10;

uint8_t *dg_begin_marking(const dg_run *run)
{
    return memmove(run->out[0]->data, run->in[MARKS]->data, dg_type_bytes(&run->out[0]->type));
}

/* ---- MarkRows ---- */

struct marking {
    uint8_t *marks;
    int64_t length;
    dg_row_view rows;
    dg_dtype dtype;
    dg_row_test test;
};

static bool piece_meets_test(const struct marking *job, const void *piece, int64_t count)
{
    for (int64_t i = 0; i < count; i++) {
        double element = dg_load_real(job->dtype, piece, i);
        if (job->test == DG_WILD_IF_LARGE ? !(fabs(element) <= largest_tame)
                                          : (element == 0) == (job->test == DG_READ_IF_ZERO))
            return true;
    }
    return false;
}

static void mark_some_rows(void *context, int64_t begin, int64_t end, int worker)
{
    const struct marking *job = context;
    int64_t count = job->rows.piece_bytes / (int64_t)dg_dtype_bytes(job->dtype, 1);
    int mark = job->test == DG_WILD_IF_LARGE ? DG_TOKEN_WILD : DG_TOKEN_READ;

    (void)worker;
    for (int64_t i = begin; i < end; i++) {
        /* A row that is computed anyway needs no look. */
        for (int64_t piece = 0; piece < job->rows.n_pieces &&
                                !(job->marks[i] & (DG_TOKEN_SEEN | DG_TOKEN_READ | mark));
             piece++) {
            const char *data = dg_piece_of_row(&job->rows, i / job->length, i % job->length, piece);
            job->marks[i] |= piece_meets_test(job, data, count) ? mark : 0;
        }
    }
}

/* -1 if it is out of range, which is for the node that gathers to report. */
static int64_t index_at(const dg_tensor *indices, int64_t place, int64_t extent)
{
    int64_t index = dg_load_int(indices->type.dtype, indices->data, place);
    return index < -extent || index >= extent ? -1 : index < 0 ? index + extent : index;
}

static void mark_indexed_rows(const dg_run *run, dg_row_test test)
{
    const dg_tensor *indices = run->in[X];
    int64_t batch = run->in[MARKS]->type.dims[0], length = run->in[MARKS]->type.dims[1];
    int64_t count = dg_type_count(&indices->type);
    uint8_t *marks = dg_begin_marking(run);

    for (int64_t i = 0; i < count; i++) {
        int64_t sequence = test == DG_READ_BY_PAIRS      ? index_at(indices, i++, batch)
                           : test == DG_READ_BY_POSITION ? i / (count / batch)
                                                         : 0;
        int64_t position = index_at(indices, i, test == DG_READ_BY_INDEX ? batch * length : length);
        if (sequence >= 0 && position >= 0)
            marks[sequence * length + position] |= DG_TOKEN_READ;
    }
}

static void mark_tested_rows(const dg_run *run, dg_row_test test)
{
    const dg_type *marks = &run->in[MARKS]->type;
    struct marking job = {
        .marks = dg_begin_marking(run),
        .length = marks->dims[1],
        .rows = dg_view_rows(run->node, run->in[X], marks->dims[1]),
        .dtype = run->in[X]->type.dtype,
        .test = test,
    };
    int64_t grain = GRAIN_BYTES / (job.rows.n_pieces * job.rows.piece_bytes + 1) + 1;

    dg_parallel_ranges(&run->machine->team, dg_type_count(marks), grain, mark_some_rows, &job);
}

static dg_status mark_rows(const dg_run *run)
{
    dg_row_test test = (dg_row_test)dg_attr_int(run->node, "test");

    (test >= DG_READ_BY_INDEX ? mark_indexed_rows : mark_tested_rows)(run, test);
    return DG_OK;
}

const dg_op_def dg_op_mark_rows = {
    .name = "MarkRows",
    .domain = DG_DOMAIN_CPU,
    .summary = "Marks the tokens that x indexes, or those whose rows in x are zero, non-zero or "
               "very large",
    .since_opset = 1,
    .inputs = DG_PORTS({"marks", DG_TYPE(DG_UINT8)}, {"x", DG_TYPES_ORDINARY}),
    .outputs = DG_PORTS({"y", DG_TYPE(DG_UINT8), .flags = DG_MAY_REUSE_0}),
    .attrs = DG_ATTRS(DG_ROW_AXES_DEFS, {DG_INT("test", DG_READ_UNLESS_ZERO)}),
    .infer = dg_infer_like_input,
    .reference = mark_rows,
};

/* ---- Lists ---- */

int64_t dg_find_row(const dg_tensor *list, int64_t index)
{
    const dg_row *rows = list->data;
    int64_t low = 0;

    for (int64_t high = dg_count_listed(list); low < high;) {
        int64_t middle = low + (high - low) / 2;
        if (rows[middle].index < index)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

dg_span dg_picked_span(const int64_t bounds[2], int64_t length)
{
    int64_t ends[2];

    for (int i = 0; i < 2; i++)
        ends[i] = bounds[i] < 0 ? dg_max(bounds[i] + length, 0) : dg_min(bounds[i], length);
    return (dg_span){ends[0], dg_max(ends[0], ends[1])};
}

static dg_row row_at(int64_t sequence, int64_t position, int64_t length)
{
    return (dg_row){sequence, position, sequence * length + position};
}

static dg_status picked_infer(const dg_infer *infer)
{
    const dg_dim *dims = infer->in[MARKS].type->dims;
    dg_dim count = DG_DIM_UNKNOWN;

    if (dg_dim_is_number(dims[1])) {
        dg_span span = dg_picked_span(dg_get_attr(infer->node, "picks")->ints, dims[1]);
        count = span.end - span.begin;
    }
    infer->out[0].type = (dg_type){DG_INT64, 3, {dims[0], count, ROW_WORDS}};
    return DG_OK;
}

static dg_status list_picked_rows(const dg_run *run)
{
    const dg_dim *dims = run->in[MARKS]->type.dims;
    dg_span span = dg_picked_span(dg_get_attr(run->node, "picks")->ints, dims[1]);
    dg_row *next = run->out[0]->data;

    for (int64_t sequence = 0; sequence < dims[0]; sequence++) {
        for (int64_t position = span.begin; position < span.end; position++)
            *next++ = row_at(sequence, position, dims[1]);
    }
    return DG_OK;
}

const dg_op_def dg_op_picked_rows = {
    .name = "PickedRows",
    .domain = DG_DOMAIN_CPU,
    .summary = "Lists the rows at the same few positions of each sequence",
    .since_opset = 1,
    .inputs = DG_PORTS({"marks", DG_TYPE(DG_UINT8)}),
    .outputs = DG_PORTS({"rows", DG_TYPE(DG_INT64)}),
    .attrs = DG_ATTRS({DG_INTS("picks", NULL, 0)}),
    .infer = picked_infer,
    .reference = list_picked_rows,
};

static dg_status kept_infer(const dg_infer *infer)
{
    const dg_dim *dims = infer->in[MARKS].type->dims;
    dg_dim most = infer->symbols ? DG_DIM_UNKNOWN : dg_dim_mul(NULL, dims[0], dims[1]);

    infer->out[0].type = (dg_type){DG_INT64, 3, {1, most, ROW_WORDS}};
    return DG_OK;
}

static bool is_needed(uint8_t mark)
{
    return mark & (DG_TOKEN_SEEN | DG_TOKEN_READ);
}

/* Whether the rows that are not needed could still reach one that is. */
static bool hidden_rows_count(const uint8_t *marks, int64_t length, bool is_exact)
{
    for (int64_t i = 0; i < length; i++) {
        if (is_needed(marks[i]) ? marks[i] & DG_TOKEN_BLIND : is_exact && marks[i] & DG_TOKEN_WILD)
            return true;
    }
    return false;
}

static dg_status list_kept_rows(const dg_run *run)
{
    const dg_attr *picks = dg_get_attr(run->node, "picks");
    const uint8_t *given = run->in[MARKS]->data;
    int64_t batch = run->in[MARKS]->type.dims[0], length = run->in[MARKS]->type.dims[1], count = 0;
    bool is_exact = dg_attr_int(run->node, "exact");
    dg_row *rows = run->out[0]->data;
    uint8_t *marks = dg_run_scratch(run, (size_t)length);

    if (!marks)
        return run->err->status;
    for (int64_t sequence = 0; sequence < batch; sequence++) {
        memcpy(marks, given + sequence * length, (size_t)length);
        for (int i = 0; i < picks->count; i += 2) {
            for (dg_span left = dg_picked_span(picks->ints + i, length); left.begin < left.end;)
                marks[left.begin++] |= DG_TOKEN_READ;
        }

        bool keeps_all = hidden_rows_count(marks, length, is_exact);
        for (int64_t position = 0; position < length; position++) {
            if (keeps_all || is_needed(marks[position]))
                rows[count++] = row_at(sequence, position, length);
        }
    }
    run->out[0]->type.dims[1] = count;
    return DG_OK;
}

const dg_op_def dg_op_kept_rows = {
    .name = "KeptRows",
    .domain = DG_DOMAIN_CPU,
    .summary = "Lists the rows that are attended to or read, and every row of a sequence that must "
               "be computed in full",
    .since_opset = 1,
    .inputs = DG_PORTS({"marks", DG_TYPE(DG_UINT8)}),
    .outputs = DG_PORTS({"rows", DG_TYPE(DG_INT64)}),
    .attrs = DG_ATTRS({DG_INTS("picks", NULL, 0)}, {DG_INT("exact", 1)}),
    .flags = DG_OP_BOUNDED,
    .infer = kept_infer,
    .reference = list_kept_rows,
};
