/* PackRows, UnpackRows and ReshapeRows. */
#include "ops/movement.h"
#include "ops/rows/rows.h"

#include <string.h>

enum { X, ROWS, MARKS, HELD };

static dg_row_axes axes_of(const dg_node *node)
{
    return (dg_row_axes){(int)dg_attr_int(node, "batch_axis"),
                         (int)dg_attr_int(node, "token_axis")};
}

dg_row_view dg_view_rows(const dg_node *node, const dg_tensor *tensor, int64_t length)
{
    const dg_type *type = &tensor->type;
    dg_row_axes axes = axes_of(node);
    int first = axes.batch == DG_NO_AXIS ? axes.token : (int)dg_min(axes.batch, axes.token);
    int last = (int)dg_max(axes.batch, axes.token);
    int64_t size = (int64_t)dg_dtype_bytes(type->dtype, 1);
    dg_row_view view = {
        .data = tensor->data,
        .token_stride = size * dg_type_count_axes(type, axes.token + 1, type->rank),
        .piece_bytes = size * dg_type_count_axes(type, last + 1, type->rank),
        .n_between = first < last ? dg_type_count_axes(type, first + 1, last) : 1,
        .between_stride = size * dg_type_count_axes(type, last, type->rank),
        .before_stride = size * dg_type_count_axes(type, first, type->rank),
    };

    view.n_pieces = view.n_between * dg_type_count_axes(type, 0, first);
    if (axes.batch == axes.token)
        view.batch_stride = length * view.token_stride;
    else if (axes.batch != DG_NO_AXIS)
        view.batch_stride = size * dg_type_count_axes(type, axes.batch + 1, type->rank);
    return view;
}

/* Gives the output's axes of rows the first two extents of an input. */
static void set_rows(const dg_infer *infer, int input)
{
    const dg_dim *extents = infer->in[input].type->dims;
    dg_dim *dims = infer->out[0].type.dims;
    dg_row_axes axes = axes_of(infer->node);

    if (axes.batch != DG_NO_AXIS)
        dims[axes.batch] = extents[0];
    dims[axes.token] =
        axes.batch == axes.token ? dg_dim_mul(infer->symbols, extents[0], extents[1]) : extents[1];
}

/* ---- Moving rows ---- */

struct move {
    dg_row_view from, to;
    const dg_run *run;
    int64_t length; /* of the sequences of `to` */
    bool shows_only_seen;
};

static void copy_row(const struct move *job, int64_t index, int64_t sequence, int64_t position)
{
    for (int64_t piece = 0; piece < job->to.n_pieces; piece++)
        memcpy(dg_piece_of_row(&job->to, index / job->length, index % job->length, piece),
               dg_piece_of_row(&job->from, sequence, position, piece), (size_t)job->to.piece_bytes);
}

static void clear_row(const struct move *job, int64_t index)
{
    for (int64_t piece = 0; piece < job->to.n_pieces; piece++)
        memset(dg_piece_of_row(&job->to, index / job->length, index % job->length, piece), 0,
               (size_t)job->to.piece_bytes);
}

/* `from` and `to` are the inputs that give the extents of each side's rows. */
static struct move describe_move(const dg_run *run, int from, int to, const dg_tensor *result)
{
    return (struct move){
        .from = dg_view_rows(run->node, run->in[X], run->in[from]->type.dims[1]),
        .to = dg_view_rows(run->node, result, run->in[to]->type.dims[1]),
        .run = run,
        .length = run->in[to]->type.dims[1],
    };
}

static void run_move(struct move *job, dg_range_fn *move)
{
    int64_t row_bytes = job->to.n_pieces * job->to.piece_bytes;
    int64_t count = (int64_t)dg_type_bytes(&job->run->out[0]->type) / row_bytes;

    dg_parallel_ranges(&job->run->machine->team, count, DG_COPY_GRAIN_BYTES / row_bytes + 1, move,
                       job);
}

static dg_status pack_infer(const dg_infer *infer)
{
    infer->out[0].type = *infer->in[X].type;
    set_rows(infer, ROWS);
    return DG_OK;
}

static void pack_some(void *context, int64_t begin, int64_t end, int worker)
{
    const struct move *job = context;
    const dg_tensor *held = job->run->in[HELD];
    const dg_row *rows = job->run->in[ROWS]->data;

    (void)worker;
    for (int64_t i = begin; i < end; i++) {
        if (held)
            copy_row(job, i, 0, dg_find_row(held, rows[i].index));
        else
            copy_row(job, i, rows[i].sequence, rows[i].position);
    }
}

static dg_status pack(const dg_run *run)
{
    struct move job = describe_move(run, MARKS, ROWS, run->out[0]);

    run_move(&job, pack_some);
    return DG_OK;
}

const dg_op_def dg_op_pack_rows = {
    .name = "PackRows",
    .domain = DG_DOMAIN_CPU,
    .summary = "Selects the listed rows, from a full tensor or from one that holds the rows that "
               "KeptRows lists",
    .since_opset = 1,
    .inputs =
        DG_PORTS({"x", DG_TYPES_BYTES}, {"rows", DG_TYPE(DG_INT64)}, {"marks", DG_TYPE(DG_UINT8)},
                 {"held", DG_TYPE(DG_INT64), .flags = DG_OPTIONAL}),
    .outputs = DG_PORTS({"y", DG_TYPES_BYTES}),
    .attrs = DG_ATTRS(DG_ROW_AXES_DEFS),
    .infer = pack_infer,
    .reference = pack,
    .count_work = dg_count_selection,
};

static dg_status unpack_infer(const dg_infer *infer)
{
    infer->out[0].type = *infer->in[X].type;
    set_rows(infer, MARKS);
    return DG_OK;
}

static struct move describe_unpacking(const dg_run *run, const dg_tensor *result)
{
    struct move job = describe_move(run, ROWS, MARKS, result);

    job.shows_only_seen = dg_attr_int(run->node, "only_seen");
    return job;
}

/* The place of a token's row in the packed tensor; -1 if it is to be zero. */
static int64_t source_of(const struct move *job, int64_t index)
{
    const dg_tensor *list = job->run->in[ROWS];
    const uint8_t *marks = job->run->in[MARKS]->data;

    if (job->shows_only_seen && !(marks[index] & DG_TOKEN_SEEN))
        return -1;

    int64_t place = dg_find_row(list, index);
    bool is_listed = place < dg_count_listed(list) && ((dg_row *)list->data)[place].index == index;
    return is_listed ? place : -1;
}

static void unpack_some(void *context, int64_t begin, int64_t end, int worker)
{
    const struct move *job = context;

    (void)worker;
    for (int64_t i = begin; i < end; i++) {
        int64_t place = source_of(job, i);
        if (place < 0)
            clear_row(job, i);
        else
            copy_row(job, i, 0, place);
    }
}

static dg_status unpack(const dg_run *run)
{
    struct move job = describe_unpacking(run, run->out[0]);

    run_move(&job, unpack_some);
    return DG_OK;
}

int64_t dg_clear_skipped_rows(const dg_run *run, const dg_tensor *tensor)
{
    struct move job = describe_unpacking(run, tensor);
    int64_t n_cleared = 0;

    for (int64_t i = 0; i < dg_type_count(&run->in[MARKS]->type); i++) {
        if (source_of(&job, i) < 0) {
            clear_row(&job, i);
            n_cleared++;
        }
    }
    return n_cleared;
}

const dg_op_def dg_op_unpack_rows = {
    .name = "UnpackRows",
    .domain = DG_DOMAIN_CPU,
    .summary =
        "Puts the rows that KeptRows lists back in their places, with zeros in the other rows",
    .since_opset = 1,
    .inputs =
        DG_PORTS({"x", DG_TYPES_BYTES}, {"rows", DG_TYPE(DG_INT64)}, {"marks", DG_TYPE(DG_UINT8)}),
    .outputs = DG_PORTS({"y", DG_TYPES_BYTES}),
    .attrs = DG_ATTRS(DG_ROW_AXES_DEFS, {DG_INT("only_seen", 0)}),
    .infer = unpack_infer,
    .reference = unpack,
};

/* ---- ReshapeRows. A Reshape would need the number of rows as data, or a -1 beside a 0. ---- */

static dg_status reshape_infer(const dg_infer *infer)
{
    const dg_attr *shape = dg_get_attr(infer->node, "shape");

    infer->out[0].type = dg_type_make(infer->in[X].type->dtype, shape->count, shape->ints);
    set_rows(infer, ROWS);
    return DG_OK;
}

const dg_op_def dg_op_reshape_rows = {
    .name = "ReshapeRows",
    .domain = DG_DOMAIN_CPU,
    .summary = "The same packed rows in another shape",
    .since_opset = 1,
    .inputs = DG_PORTS({"x", DG_TYPES_BYTES}, {"rows", DG_TYPE(DG_INT64)}),
    .outputs = DG_PORTS({"y", DG_TYPES_BYTES}),
    .attrs = DG_ATTRS(DG_ROW_AXES_DEFS, {DG_INTS("shape", NULL, 0)}),
    .flags = DG_OP_VIEW,
    .infer = reshape_infer,
};
