/* FusedRotary, which lowering makes from a rotary embedding that is spelled out:
 *
 *     X = Transpose(x, perm), which leaves the last axis in its place
 *     y = X * cos + Concat(-second half of X, first half of X) * sin
 *
 * If cos and sin are half as wide as X, both halves share them. */
#include "kernels/attention/rotary.h"
#include "ops/transposed.h"

enum { X, COS, SIN };

#define FLOAT32 DG_TYPE(DG_FLOAT32)

/* The pass has made sure of the last dims. */
static dg_status rotary_infer(const dg_infer *infer)
{
    dg_type *y = &infer->out[0].type;

    if (dg_infer_transposed(infer, "perm", infer->in[X].type, y) != DG_OK)
        return infer->err->status;
    for (int i = COS; i <= SIN; i++) {
        dg_type rows = *infer->in[i].type;
        if (rows.rank > 0)
            rows.dims[rows.rank - 1] = 1;
        if (dg_broadcast_into(infer, y, &rows) != DG_OK)
            return infer->err->status;
    }
    return DG_OK;
}

static dg_rotary describe(const dg_run *run)
{
    const dg_type *x = &run->in[X]->type, *y = &run->out[0]->type;
    const dg_type *cos = &run->in[COS]->type;
    dg_walk view = dg_view_transposed(run->in[X], x->rank, dg_find_attr(run->node, "perm"));
    dg_rotary rotary = {
        .pairing =
            cos->dims[cos->rank - 1] < y->dims[y->rank - 1] ? DG_PAIR_HALVES : DG_PAIR_WIDE_HALVES,
        .width = y->dims[y->rank - 1],
        .pairs = y->dims[y->rank - 1] / 2,
        .x = run->in[X]->data,
        .cos = run->in[COS]->data,
        .sin = run->in[SIN]->data,
        .y = run->out[0]->data,
        .rows = dg_walk_over(y),
    };

    for (int axis = 0; axis < x->rank; axis++)
        rotary.rows.axes[y->rank - x->rank + axis].strides[DG_ROTARY_X] =
            view.axes[axis].strides[0];
    dg_walk_set_dense(&rotary.rows, DG_ROTARY_COS, cos);
    dg_walk_set_dense(&rotary.rows, DG_ROTARY_SIN, &run->in[SIN]->type);
    dg_walk_set_dense(&rotary.rows, DG_ROTARY_Y, y);
    rotary.rows.rank--;
    return rotary;
}

static dg_status rotary_reference(const dg_run *run)
{
    dg_rotary rotary = describe(run);

    dg_rotary_reference(run->machine, &rotary);
    return DG_OK;
}

static dg_status rotary_tuned(const dg_run *run)
{
    dg_rotary rotary = describe(run);

    dg_rotary_run(run->machine, &rotary);
    return DG_OK;
}

static void build_rule(dg_sharding_rule *rule)
{
    const dg_attr *perm = dg_find_attr(rule->node, "perm");
    dg_rule_operand *x = &rule->in[X], *y = rule->out;

    if (x->rank != y->rank)
        return;
    dg_name_axes(y, dg_unit_axes(y->type) | 1U << (y->rank - 1));
    for (int axis = 0; axis < x->rank; axis++) {
        int source = dg_source_axis(perm, axis);
        x->letters[source] = y->letters[axis];
        if (!dg_dims_provably_equal(x->type->dims[source], y->type->dims[axis]))
            dg_rule_pin(rule, y->letters[axis]);
    }
    dg_rule_broadcast_input(rule, COS);
    dg_rule_broadcast_input(rule, SIN);
}

static const dg_sharding_def sharding = {
    .summary = "acb1,c1,c1 -> abc1, through the perm. cos and sin broadcast.",
    .build = build_rule,
    .depends_on = {"perm"},
};

const dg_op_def dg_op_fused_rotary = {
    .name = "FusedRotary",
    .domain = DG_DOMAIN_CPU,
    .summary = "Rotary embedding: x * cos + rotate_half(x) * sin",
    .since_opset = 1,
    .inputs = DG_PORTS({"x", FLOAT32}, {"cos", FLOAT32}, {"sin", FLOAT32}),
    .outputs = DG_PORTS({"y", FLOAT32}),
    .attrs = DG_ATTRS(DG_LIST_ATTR("perm")),
    .sharding = &sharding,
    .infer = rotary_infer,
    .reference = rotary_reference,
    .tuned = rotary_tuned,
};
