/* Diag: a tensor's elements along the diagonal of one with twice its rank. */
#include "ops/movement.h"

#include <string.h>

enum { MAX_RANK = 4 };

#define TYPES (DG_TYPES_FLOAT | DG_TYPES_INDEX | DG_TYPES_COMPLEX)

struct diagonal {
    const char *from;
    char *to;
    size_t element_bytes, row_bytes;
};

static dg_status diag_infer(const dg_infer *infer)
{
    const dg_type *x = infer->in[0].type;
    dg_type *y = &infer->out[0].type;

    if (x->rank == DG_RANK_UNKNOWN)
        return DG_OK;
    if (x->rank == 0 || x->rank > MAX_RANK)
        return dg_infer_fail(infer, DG_ERR_SHAPE, "x has rank %d, but must have rank 1 to %d",
                             x->rank, MAX_RANK);

    y->rank = 2 * x->rank;
    for (int axis = 0; axis < y->rank; axis++)
        y->dims[axis] = x->dims[axis % x->rank];
    return DG_OK;
}

static void fill_rows(void *context, int64_t begin, int64_t end, int worker)
{
    const struct diagonal *diagonal = context;
    size_t size = diagonal->element_bytes;

    (void)worker;
    for (size_t i = (size_t)begin; i < (size_t)end; i++) {
        char *row = diagonal->to + i * diagonal->row_bytes;
        memset(row, 0, diagonal->row_bytes);
        memcpy(row + i * size, diagonal->from + i * size, size);
    }
}

static dg_status diag_reference(const dg_run *run)
{
    const dg_type *x = &run->in[0]->type;
    struct diagonal diagonal = {run->in[0]->data, run->out[0]->data, dg_dtype_bytes(x->dtype, 1),
                                dg_type_bytes(x)};
    int64_t grain = dg_ceil_div(DG_COPY_GRAIN_BYTES, (int64_t)diagonal.row_bytes);

    dg_parallel_ranges(&run->machine->team, dg_type_count(x), grain, fill_rows, &diagonal);
    return DG_OK;
}

static void build_rule(dg_sharding_rule *rule)
{
    dg_rule_pass_other_axes(rule, dg_axes_from(0, rule->in->rank));
}

static const dg_sharding_def sharding = {
    .summary = "a -> 11. Each axis of x lies along two of y, and a mesh axis can shard only one.",
    .build = build_rule,
};

const dg_op_def dg_op_diag = {
    .name = "Diag",
    .domain = DG_DOMAIN_DOUGONG,
    .summary = "Puts x on the diagonal of a tensor whose shape is x's shape repeated twice",
    .since_opset = 1,
    .inputs = DG_PORTS({"x", TYPES}),
    .outputs = DG_PORTS({"y", TYPES}),
    .sharding = &sharding,
    .infer = diag_infer,
    .reference = diag_reference,
};
