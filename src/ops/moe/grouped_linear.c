/* GroupedLinear: what lowering makes of a grouped product of float32 rows. Its weight may be
 * 16-bit, codes in blocks, or records. It may end in SwiGLU.
 *
 * Given the tokens' choices of experts instead of a group list, it does the routing too. Without
 * factors, x is then the tokens and y their sorted rows. With them, x is those rows, and y has
 * their weighted sum for each token. */
#include "ops/moe/grouped.h"
#include "ops/quant/dequantize_blocks.h"

#define F32 DG_TYPE(DG_FLOAT32)
#define INTEGERS (DG_TYPES_8BIT_INT | DG_TYPES_NIBBLE_INT)
#define SCALES (DG_TYPES_AS_FLOAT32 | DG_TYPE(DG_FLOAT8_E8M0))

static const dg_grouped_form forms[] = {
    {DG_SCALE_NONE,
     {F32, DG_TYPES_AS_FLOAT32 | DG_TYPE(DG_UINT8), F32, DG_ABSENT, DG_ABSENT, DG_ABSENT | F32,
      DG_ABSENT}},
    {DG_SCALE_BLOCKS,
     {F32, DG_TYPES_WEIGHT_CODES, F32, SCALES, DG_ABSENT, DG_ABSENT | F32, DG_ABSENT | INTEGERS}},
};

static dg_status read_attrs(const dg_infer *infer, dg_grouped *product)
{
    if (dg_grouped_input(infer, DG_ROLE_FACTORS))
        product->epilogue = DG_GROUPED_COMBINE;
    else if (dg_attr_int(infer->node, "swiglu"))
        product->epilogue = DG_GROUPED_SWIGLU;
    product->swiglu.output = DG_SWIGLU_FLOAT;
    product->weight_order =
        dg_attr_int(infer->node, "transpose_weight") ? DG_WEIGHT_NK : DG_WEIGHT_KN;
    product->block_depth = dg_attr_int(infer->node, "block_size");
    product->weight.quant = dg_attr_quant_type(infer->node, "type");
    if (dg_attr_int(infer->node, "quantize_a"))
        product->x_rounded_to = product->weight.quant ? DG_INT8 : DG_BFLOAT16;
    product->y_dtype = DG_FLOAT32;
    return DG_OK;
}

static dg_status read_shapes(const dg_infer *infer, dg_grouped *product)
{
    if (dg_grouped_read_row_shapes(infer, product) != DG_OK)
        return infer->err->status;
    if (!dg_grouped_input(infer, DG_ROLE_CHOICES))
        return DG_OK;

    dg_dim choices[] = {dg_grouped_dim(infer, DG_ROLE_CHOICES, 0),
                        dg_grouped_dim(infer, DG_ROLE_CHOICES, 1), 1};
    bool combines = product->epilogue == DG_GROUPED_COMBINE;

    product->m = dg_dim_mul(infer->symbols, choices[0], choices[1]);
    product->combine.rows = choices[0];
    if (dg_dim_is_number(product->m) && product->m > INT32_MAX)
        return dg_infer_fail(infer, DG_ERR_SHAPE, "%" PRId64 " rows are too many for an int32",
                             product->m);
    if (dg_require_shape(infer, DG_GROUPED_FACTORS, 3, choices) != DG_OK)
        return infer->err->status;
    return dg_require_shape(infer, DG_GROUPED_X, 2,
                            (const dg_dim[]){combines ? product->m : choices[0], product->k});
}

static const dg_grouped_variant variant = {
    .roles = {[DG_GROUPED_X] = DG_ROLE_X,
              [DG_GROUPED_B] = DG_ROLE_WEIGHT,
              [DG_GROUPED_LIST] = DG_ROLE_GROUP_LIST,
              [DG_GROUPED_CHOICES] = DG_ROLE_CHOICES,
              [DG_GROUPED_FACTORS] = DG_ROLE_FACTORS,
              [DG_GROUPED_SCALES] = DG_ROLE_WEIGHT_SCALE,
              [DG_GROUPED_ZERO_POINTS] = DG_ROLE_OFFSET,
              [DG_GROUPED_BIAS] = DG_ROLE_BIAS},
    .takes_pairs = true,
    .forms = forms,
    .n_forms = DG_COUNT(forms),
    .read_attrs = read_attrs,
    .read_shapes = read_shapes,
};

const dg_op_def dg_op_grouped_linear = {
    .name = "GroupedLinear",
    .domain = DG_DOMAIN_CPU,
    .summary = "A grouped matmul with a weight of any format, followed by SwiGLU or the weighted "
               "sum over each token's experts",
    .since_opset = 1,
    .inputs = DG_PORTS(
        {"x", F32}, {"weight", DG_TYPES_AS_FLOAT32 | DG_TYPES_WEIGHT_CODES},
        {"group_list", DG_TYPE(DG_INT64), .flags = DG_OPTIONAL},
        {"expert_idx", DG_TYPES_INDEX, .flags = DG_OPTIONAL},
        {"factors", F32, .flags = DG_OPTIONAL}, {"scales", SCALES, .flags = DG_OPTIONAL},
        {"zero_points", INTEGERS, .flags = DG_OPTIONAL}, {"bias", F32, .flags = DG_OPTIONAL}),
    .outputs = DG_PORTS({"y", F32}),
    .attrs =
        DG_ATTRS({DG_INT("transpose_weight", 0)}, {DG_INT("group_list_type", DG_LIST_OF_SIZES)},
                 {DG_INT("swiglu", 0)}, {DG_INT("block_size", 0)}, {DG_STRING("type", "")},
                 {DG_INT("K", 0)}, {DG_INT("quantize_a", 0)}),
    .variant = &variant,
    .infer = dg_grouped_infer,
    .reference = dg_grouped_op_reference,
    .tuned = dg_grouped_op_tuned,
    .count_work = dg_count_grouped,
    .weight_layout = dg_grouped_weight_layout,
};
