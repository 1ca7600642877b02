/* Grouped products of floats with the step that follows them, as lowering gathers them. */
#include "ops/moe/grouped.h"

#define F32 DG_TYPE(DG_FLOAT32)

static const dg_grouped_form float_form = {
    DG_SCALE_NONE, {F32, F32, F32, DG_ABSENT, DG_ABSENT, DG_ABSENT, DG_ABSENT}};

static dg_status read_attrs(const dg_infer *infer, dg_grouped *product)
{
    bool sums = dg_grouped_input(infer, DG_ROLE_ROW_INDEX);

    product->epilogue = sums ? DG_GROUPED_COMBINE : DG_GROUPED_SWIGLU;
    product->swiglu.output = DG_SWIGLU_FLOAT;
    product->weight_order =
        dg_attr_int(infer->node, "transpose_weight") ? DG_WEIGHT_NK : DG_WEIGHT_KN;
    product->y_dtype = DG_FLOAT32;
    return DG_OK;
}

static const dg_grouped_variant swiglu = {
    .roles = {DG_ROLE_X, DG_ROLE_WEIGHT, DG_ROLE_GROUP_LIST},
    .forms = &float_form,
    .n_forms = 1,
    .read_attrs = read_attrs,
    .read_shapes = dg_grouped_read_row_shapes,
};

const dg_op_def dg_op_fused_grouped_swiglu = {
    .name = "FusedGroupedSwiglu",
    .domain = DG_DOMAIN_CPU,
    .summary = "A grouped product, and SiLU of its first half times its second",
    .since_opset = 1,
    .inputs = {{"x", F32}, {"weight", F32}, {"group_list", DG_TYPE(DG_INT64)}},
    .outputs = {{"y", F32}},
    .attrs = {{DG_INT("transpose_weight", 0)}, {DG_INT("group_list_type", DG_LIST_OF_SIZES)}},
    .variant = &swiglu,
    .infer = dg_grouped_infer,
    .reference = dg_grouped_op_reference,
    .tuned = dg_grouped_op_tuned,
    .count_work = dg_count_grouped,
    .weight_layout = dg_grouped_weight_layout,
};

static const dg_grouped_variant sum = {
    .roles = {DG_ROLE_X, DG_ROLE_WEIGHT, DG_ROLE_GROUP_LIST, DG_ROLE_FACTORS, DG_ROLE_ROW_INDEX,
              DG_ROLE_OUTPUT_ROWS},
    .forms = &float_form,
    .n_forms = 1,
    .read_attrs = read_attrs,
    .read_shapes = dg_grouped_read_routing_shapes,
};

const dg_op_def dg_op_fused_grouped_sum = {
    .name = "FusedGroupedSum",
    .domain = DG_DOMAIN_CPU,
    .summary = "GroupedMatmulFinalizeRouting for float32 operands",
    .since_opset = 1,
    .inputs = {{"x", F32},
               {"weight", F32},
               {"group_list", DG_TYPE(DG_INT64)},
               {"factors", F32},
               {"row_index", DG_TYPES_INDEX},
               {"output_rows", DG_TYPE(DG_INT64)}},
    .outputs = {{"y", F32}},
    .attrs = {{DG_INT("transpose_weight", 0)},
              {DG_INT("group_list_type", DG_LIST_OF_SIZES)},
              {DG_INT("output_bs", 0)}},
    .variant = &sum,
    .infer = dg_grouped_infer,
    .reference = dg_grouped_op_reference,
    .tuned = dg_grouped_op_tuned,
    .count_work = dg_count_grouped,
    .weight_layout = dg_grouped_weight_layout,
};
