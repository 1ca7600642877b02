/* Dropout, as it is outside training: it keeps every element. */
#include "ops/movement.h"
#include "tensor/element.h"

#include <string.h>

enum { DATA, RATIO, TRAINING_MODE };

static bool is_zero(const dg_tensor *scalar)
{
    return dg_load_double(scalar->type.dtype, scalar->data, 0) == 0;
}

static dg_status dropout_infer(const dg_infer *infer)
{
    if (dg_check_one_element(infer, RATIO) != DG_OK ||
        dg_check_one_element(infer, TRAINING_MODE) != DG_OK)
        return infer->err->status;
    infer->out[1].type = *infer->in[DATA].type;
    infer->out[1].type.dtype = DG_BOOL;
    return dg_infer_like_input(infer);
}

static dg_status dropout_reference(const dg_run *run)
{
    const dg_tensor *x = run->in[DATA], *ratio = run->in[RATIO], *training = run->in[TRAINING_MODE];
    dg_tensor *y = run->out[0], *mask = run->out[1];

    if (training && !is_zero(training) && !(ratio && is_zero(ratio)))
        return dg_run_fail(run, DG_ERR_UNSUPPORTED, "training mode is not supported");
    if (y->data != x->data)
        memcpy(y->data, x->data, dg_type_bytes(&x->type));
    if (mask)
        memset(mask->data, true, dg_type_bytes(&mask->type));
    return DG_OK;
}

static void dropout_upgrade(dg_edit *edit, dg_node *node, int opset)
{
    const dg_value *mask = dg_output(node, 1);

    if (opset < 10 && mask && mask->uses)
        dg_edit_fail(edit, DG_ERR_UNSUPPORTED, "the mask is not supported before opset 10");
    if (dg_find_attr(node, "ratio")) /* only training reads it */
        dg_edit_remove_attr(edit, node, "ratio");
}

static const dg_sharding_def sharding = {
    .summary = "ab -> ab,ab, as for any elementwise operator.",
    .build = dg_build_elementwise_rule,
    .parameters = DG_INPUT_BIT(RATIO) | DG_INPUT_BIT(TRAINING_MODE),
    .is_light = true,
};

const dg_op_def dg_op_dropout = {
    .name = "Dropout",
    .summary = "The input, unchanged; training mode is refused",
    .since_opset = 12,
    .oldest_opset = 7,
    .inputs = DG_PORTS({"data", DG_TYPES_FLOAT | DG_TYPES_FP8},
                       {"ratio", DG_TYPES_FLOAT, .flags = DG_OPTIONAL},
                       {"training_mode", DG_TYPE(DG_BOOL), .flags = DG_OPTIONAL}),
    .outputs = DG_PORTS({"output", DG_TYPES_FLOAT | DG_TYPES_FP8, .flags = DG_MAY_REUSE_0},
                        {"mask", DG_TYPE(DG_BOOL), .flags = DG_OPTIONAL}),
    .attrs = DG_ATTRS({DG_INT("seed", 0), DG_NO_DEFAULT}),
    .upgrade = dropout_upgrade,
    .sharding = &sharding,
    .infer = dropout_infer,
    .reference = dropout_reference,
};
