/* Transpose and TransposeD. Without `perm` the axes are reversed. */
#include "ops/movement.h"

static int source_axis(const dg_attr *perm, int rank, int axis)
{
    return perm ? (int)perm->ints[axis] : rank - 1 - axis;
}

bool dg_is_permutation(const dg_attr *perm, int rank)
{
    unsigned seen = 0;

    for (int i = 0; i < perm->count; i++) {
        if (perm->ints[i] >= 0 && perm->ints[i] < rank)
            seen |= 1U << perm->ints[i];
    }
    return perm->count == rank && seen == (1U << rank) - 1;
}

static dg_status transpose_infer(const dg_infer *infer)
{
    const dg_type *x = infer->in[0].type;
    const dg_attr *perm = dg_find_attr(infer->node, "perm");
    dg_type *y = &infer->out[0].type;
    int rank = x->rank == DG_RANK_UNKNOWN && perm ? perm->count : x->rank;

    if (dg_check_rank_limit(infer, rank) != DG_OK)
        return infer->err->status;
    if (perm && !dg_is_permutation(perm, rank))
        return dg_infer_fail(infer, DG_ERR_SHAPE, "perm %s is not a permutation of %d axes",
                             dg_dims_text(NULL, perm->ints, perm->count).text, rank);
    *y = dg_type_of_rank(x->dtype, rank);
    for (int axis = 0; axis < x->rank; axis++)
        y->dims[axis] = x->dims[source_axis(perm, rank, axis)];
    return dg_move_ints(infer);
}

static dg_status transpose_reference(const dg_run *run)
{
    const dg_tensor *x = run->in[0];
    const dg_attr *perm = dg_find_attr(run->node, "perm");
    dg_copy copy = dg_copy_filling(run->out[0], x->data);
    int64_t strides[DG_MAX_RANK];

    dg_type_strides(&x->type, strides);
    for (int axis = 0; axis < x->type.rank; axis++)
        copy.walk.axes[axis].strides[DG_COPY_FROM] = strides[source_axis(perm, x->type.rank, axis)];
    dg_copy_strided(&run->machine->team, &copy);
    return DG_OK;
}

static void build_rule(dg_sharding_rule *rule)
{
    const dg_attr *perm = dg_find_attr(rule->node, "perm");
    dg_rule_operand *x = rule->in;

    dg_name_axes(x, 0);
    for (int axis = 0; axis < x->rank; axis++)
        rule->out->letters[axis] = x->letters[source_axis(perm, x->rank, axis)];
}

static const dg_sharding_def sharding = {
    .summary = "abc -> cab, for perm [2, 0, 1]. Each axis keeps its sharding as it moves.",
    .build = build_rule,
    .depends_on = {"perm"},
    .is_light = true,
};

const dg_op_def dg_op_transpose = {
    .name = "Transpose",
    .summary = "Permutes the axes",
    .since_opset = 1,
    .inputs = DG_PORTS({"data", DG_TYPES_ALL, .flags = DG_TAKES_NZ}),
    .outputs = DG_PORTS({"transposed", DG_TYPES_ALL}),
    .attrs = DG_ATTRS(DG_LIST_ATTR("perm")),
    .flags = DG_OP_LINEAR,
    .sharding = &sharding,
    .infer = transpose_infer,
    .reference = transpose_reference,
};

const dg_op_def dg_op_transpose_d = {
    .name = "TransposeD",
    .domain = DG_DOMAIN_DOUGONG,
    .summary = "Permutes the axes, as Transpose does",
    .since_opset = 1,
    .inputs = DG_PORTS({"x", DG_TYPES_ALL, .flags = DG_TAKES_NZ}),
    .outputs = DG_PORTS({"y", DG_TYPES_ALL}),
    .attrs = DG_ATTRS({{"perm", DG_ATTR_INTS}, DG_REQUIRED}),
    .sharding = &sharding,
    .infer = transpose_infer,
    .reference = transpose_reference,
};
