/* The grouped products that split the rows of x among the experts: GroupedMatmul,
 * GroupedMatmulFinalizeRouting and GroupedMatmulSwigluQuantV2. */
#include "ops/moe/grouped.h"

#define F32 DG_TYPE(DG_FLOAT32)
#define F16 DG_TYPE(DG_FLOAT16)
#define BF16 DG_TYPE(DG_BFLOAT16)
#define FLOATS (F32 | F16 | BF16)
#define INT4 DG_TYPE(DG_INT4)
#define INT8 DG_TYPE(DG_INT8)
#define INT32 DG_TYPE(DG_INT32)
#define INT64 DG_TYPE(DG_INT64)
#define BITS64 (INT64 | DG_TYPE(DG_UINT64))
#define E4M3 DG_TYPE(DG_FLOAT8_E4M3FN)
#define FP8 DG_TYPES_FP8
#define HIF8 DG_TYPE(DG_HIFLOAT8)
#define FP4 DG_TYPE(DG_FLOAT4_E2M1)
#define E8M0 DG_TYPE(DG_FLOAT8_E8M0)
#define QUANTISED (INT8 | FP8 | HIF8 | FP4)
#define NONE DG_ABSENT

static const int64_t no_tuning[] = {0};

static dg_weight_order weight_order(const dg_node *node, const char *flag)
{
    return dg_attr_int(node, flag) ? DG_WEIGHT_NK : DG_WEIGHT_KN;
}

/* ---- GroupedMatmul ---- */

// clang-format off
static const dg_grouped_form plain_forms[] = {
    /*                  x     w     y       w's scale          x's scale    bias                   offset */
    {DG_SCALE_NONE,    {F32,  F32,  F32,    NONE,              NONE,        NONE | F32,            NONE}},
    {DG_SCALE_NONE,    {F16,  F16,  F16,    NONE,              NONE,        NONE | F32 | F16,      NONE}},
    {DG_SCALE_NONE,    {BF16, BF16, BF16,   NONE,              NONE,        NONE | F32 | BF16,     NONE}},
    {DG_SCALE_NONE,    {INT8, INT8, INT32,  NONE | F32 | BF16, NONE | F32,  NONE | INT32,          NONE}},
    {DG_SCALE_CHANNEL, {INT8, INT8, FLOATS, F32 | BF16,        NONE | F32,  NONE | FLOATS | INT32, NONE}},
    {DG_SCALE_CHANNEL, {FP8,  FP8,  FLOATS, F32,               NONE | F32,  NONE | FLOATS,         NONE}},
    {DG_SCALE_CHANNEL, {HIF8, HIF8, FLOATS, F32,               NONE | F32,  NONE | FLOATS,         NONE}},
    {DG_SCALE_MX,      {FP8,  FP8,  FLOATS, E8M0,              NONE | E8M0, NONE | FLOATS,         NONE}},
    {DG_SCALE_MX,      {FP4,  FP4,  FLOATS, E8M0,              NONE | E8M0, NONE | FLOATS,         NONE}},
    {DG_SCALE_SLICES,  {INT8, INT4, FLOATS, BITS64,            NONE | F32,  F32,                   NONE | F32}},
};
// clang-format on

static dg_status read_plain_attrs(const dg_infer *infer, dg_grouped *product)
{
    static const dg_dtype outputs[] = {DG_FLOAT16, DG_BFLOAT16, DG_INT32, DG_FLOAT32};
    int64_t code = dg_attr_int(infer->node, "dtype");
    int64_t split_item = dg_attr_int(infer->node, "split_item");

    if (dg_attr_int(infer->node, "group_type") != 0)
        return dg_refuse_attr(infer, "group_type", "0, for groups of rows");
    if (split_item != 2 && split_item != 3)
        return dg_refuse_attr(infer, "split_item", "2 or 3, for a single output");

    product->epilogue = DG_GROUPED_STORE;
    product->weight_order = weight_order(infer->node, "transpose_weight");
    product->weight_scale_first = true;
    product->y_dtype = dg_grouped_input(infer, DG_ROLE_X)->dtype;
    if (dg_dtype_in(product->y_dtype, FLOATS))
        return DG_OK;
    if (code < 0 || code >= (int64_t)DG_COUNT(outputs))
        return dg_refuse_attr(infer, "dtype",
                              "0 (float16), 1 (bfloat16), 2 (int32) or 3 (float32)");
    product->y_dtype = outputs[code];
    return DG_OK;
}

static const dg_grouped_variant plain = {
    .roles = {DG_ROLE_X, DG_ROLE_WEIGHT, DG_ROLE_BIAS, DG_ROLE_WEIGHT_SCALE, DG_ROLE_OFFSET,
              DG_ROLE_REFUSED, DG_ROLE_REFUSED, DG_ROLE_GROUP_LIST, DG_ROLE_X_SCALE},
    .fixed = {"transpose_x", "act_type"},
    .takes_pairs = true,
    .forms = plain_forms,
    .n_forms = DG_COUNT(plain_forms),
    .read_attrs = read_plain_attrs,
    .read_shapes = dg_grouped_read_row_shapes,
};

static const dg_sharding_def plain_sharding = {
    .summary = "tk,ekn -> 1n sum(e,k). The rows of another rank's experts give zeros. With scales, "
               "k is whole. Latent attention's equal groups are sharded with their rows.",
    .build = dg_build_grouped_rule,
    .parameters = DG_INPUT_BIT(7),
    .depends_on = {"transpose_weight"},
    .localise = dg_localise_grouped,
};

const dg_op_def dg_op_grouped_matmul = {
    .name = "GroupedMatmul",
    .domain = DG_DOMAIN_DOUGONG,
    .summary = "Multiplies each group of rows by its own expert's weight",
    .since_opset = 1,
    .inputs = DG_PORTS({"x", FLOATS | QUANTISED},
                       {"weight", FLOATS | QUANTISED | INT4, .flags = DG_TAKES_NZ},
                       {"bias", FLOATS | INT32, .flags = DG_OPTIONAL},
                       {"scale", F32 | BF16 | E8M0 | BITS64, .flags = DG_OPTIONAL},
                       {"offset", F32, .flags = DG_OPTIONAL}, DG_REFUSED_PORT("antiquant_scale"),
                       DG_REFUSED_PORT("antiquant_offset"), {"group_list", INT64},
                       {"per_token_scale", F32 | E8M0, .flags = DG_OPTIONAL}),
    .outputs = DG_PORTS({"y", FLOATS | INT32}),
    .attrs = DG_ATTRS({DG_INT("split_item", 0)}, {DG_INT("dtype", 0)},
                      {DG_INT("transpose_weight", 0)}, {DG_INT("transpose_x", 0)},
                      {DG_INT("group_type", -1)}, {DG_INT("group_list_type", DG_LIST_OF_ENDS)},
                      {DG_INT("act_type", 0)}, {DG_INTS("tuning_config", no_tuning, 1)}),
    .variant = &plain,
    .sharding = &plain_sharding,
    .infer = dg_grouped_infer,
    .reference = dg_grouped_op_reference,
    .tuned = dg_grouped_op_tuned,
    .count_work = dg_count_grouped,
    .weight_layout = dg_grouped_weight_layout,
};

/* ---- GroupedMatmulFinalizeRouting ---- */

// clang-format off
static const dg_grouped_form routing_forms[] = {
    /*                  x     w     y    w's scale   x's scale    bias               offset */
    {DG_SCALE_CHANNEL, {INT8, INT8, F32, F32 | BF16, NONE | F32,  NONE | F32 | BF16, NONE}},
    {DG_SCALE_CHANNEL, {E4M3, E4M3, F32, F32 | BF16, NONE | F32,  NONE | F32 | BF16, NONE}},
    {DG_SCALE_CHANNEL, {HIF8, HIF8, F32, F32 | BF16, NONE | F32,  NONE | F32 | BF16, NONE}},
    {DG_SCALE_MX,      {FP8,  FP8,  F32, E8M0,       NONE | E8M0, NONE | F32 | BF16, NONE}},
    {DG_SCALE_MX,      {FP4,  FP4,  F32, E8M0,       NONE | E8M0, NONE | F32 | BF16, NONE}},
    {DG_SCALE_SLICES,  {INT8, INT4, F32, BITS64,     NONE | F32,  F32,               NONE | F32}},
};
// clang-format on

static dg_status read_routing_attrs(const dg_infer *infer, dg_grouped *product)
{
    product->epilogue = DG_GROUPED_COMBINE;
    product->weight_order = weight_order(infer->node, "transpose_w");
    product->y_dtype = DG_FLOAT32;
    product->combine.shared_weight = dg_attr_float(infer->node, "shared_input_weight");
    return DG_OK;
}

static dg_status read_output_rows_input(const dg_infer *infer, dg_dim *rows)
{
    const dg_operand *given = &infer->in[dg_grouped_port(infer->node->op, DG_ROLE_OUTPUT_ROWS)];

    if (given->type->rank > 0)
        return dg_infer_fail(infer, DG_ERR_SHAPE, "output_rows has shape %s, but must be a scalar",
                             dg_shape_text(infer->symbols, given->type).text);
    *rows = given->ints ? given->ints->at[0] : DG_DIM_UNKNOWN;
    if (given->tensor)
        *rows = *(const int64_t *)given->tensor->data;
    if (*rows < 0 && (given->tensor || dg_dim_is_number(*rows)))
        return dg_infer_fail(infer, DG_ERR_VALUE,
                             "output_rows is %" PRId64 ", but must not be negative", *rows);
    return DG_OK;
}

static dg_status read_output_rows(const dg_infer *infer, dg_dim *rows)
{
    bool has_input = dg_grouped_input(infer, DG_ROLE_OUTPUT_ROWS);

    *rows = dg_attr_int(infer->node, "output_bs");
    if (has_input ? *rows != 0 : *rows <= 0)
        return dg_infer_fail(infer, DG_ERR_MODEL,
                             "output_bs is %" PRId64
                             ", but must be positive, or else 0 with the input output_rows",
                             *rows);
    return has_input ? read_output_rows_input(infer, rows) : DG_OK;
}

static dg_status read_shared_input(const dg_infer *infer, dg_grouped *product)
{
    const dg_type *shared = dg_grouped_input(infer, DG_ROLE_SHARED);
    if (!shared)
        return DG_OK;

    int64_t offset = dg_attr_int(infer->node, "shared_input_offset");
    dg_dim count = dg_grouped_dim(infer, DG_ROLE_SHARED, 0);
    dg_dim rows = product->combine.rows;
    bool are_known = dg_dim_is_number(count) && dg_dim_is_number(rows);

    product->combine.shared_dtype = shared->dtype;
    product->combine.shared_offset = offset;
    product->combine.shared_rows = count;
    if (dg_grouped_expect(infer, product, DG_ROLE_SHARED, "SN") != DG_OK)
        return infer->err->status;
    if (offset < 0 || (are_known && offset > rows - count))
        return dg_infer_fail(infer, DG_ERR_SHAPE,
                             "shared_input's %s rows, from shared_input_offset = %" PRId64
                             ", do not lie within the output's %s",
                             dg_dim_text(infer->symbols, count).text, offset,
                             dg_dim_text(infer->symbols, rows).text);
    return DG_OK;
}

static dg_status read_routing_shapes(const dg_infer *infer, dg_grouped *product)
{
    if (dg_grouped_read_row_shapes(infer, product) != DG_OK ||
        dg_grouped_expect(infer, product, DG_ROLE_FACTORS, "M") != DG_OK ||
        dg_grouped_expect(infer, product, DG_ROLE_ROW_INDEX, "M") != DG_OK ||
        read_output_rows(infer, &product->combine.rows) != DG_OK)
        return infer->err->status;
    return read_shared_input(infer, product);
}

static const dg_grouped_variant routing = {
    .roles = {DG_ROLE_X, DG_ROLE_WEIGHT, DG_ROLE_WEIGHT_SCALE, DG_ROLE_BIAS, DG_ROLE_X_SCALE,
              DG_ROLE_GROUP_LIST, DG_ROLE_SHARED, DG_ROLE_FACTORS, DG_ROLE_ROW_INDEX,
              DG_ROLE_OFFSET, DG_ROLE_OUTPUT_ROWS},
    .fixed = {"dtype", "transpose_x"},
    .forms = routing_forms,
    .n_forms = DG_COUNT(routing_forms),
    .read_attrs = read_routing_attrs,
    .read_shapes = read_routing_shapes,
};

static const dg_sharding_def routing_sharding = {
    .summary = "tk,ekn,en -> 1n sum(e). The rows of another rank's experts add nothing, and only "
               "one part of a partial sum holds shared_input.",
    .build = dg_build_grouped_rule,
    .parameters = DG_INPUT_BIT(5) | DG_INPUT_BIT(10),
    .depends_on = {"transpose_w"},
    .localise = dg_localise_grouped,
};

const dg_op_def dg_op_grouped_matmul_finalize_routing = {
    .name = "GroupedMatmulFinalizeRouting",
    .domain = DG_DOMAIN_DOUGONG,
    .summary = "A grouped matmul whose rows are weighted and added to their tokens",
    .since_opset = 1,
    .inputs =
        DG_PORTS({"x", QUANTISED}, {"w", QUANTISED | INT4, .flags = DG_TAKES_NZ},
                 {"scale", F32 | BF16 | E8M0 | BITS64}, {"bias", F32 | BF16, .flags = DG_OPTIONAL},
                 {"pertoken_scale", F32 | E8M0, .flags = DG_OPTIONAL}, {"group_list", INT64},
                 {"shared_input", BF16, .flags = DG_OPTIONAL}, {"logit", F32, .flags = DG_OPTIONAL},
                 {"row_index", DG_TYPES_INDEX}, {"offset", F32, .flags = DG_OPTIONAL},
                 /* Not CANN's: an attribute cannot follow the number of tokens. */
                 {"output_rows", INT64, .flags = DG_OPTIONAL}),
    .outputs = DG_PORTS({"y", F32}),
    .attrs = DG_ATTRS({DG_INT("dtype", 0)}, {DG_FLOAT("shared_input_weight", 1)},
                      {DG_INT("shared_input_offset", 0)}, {DG_INT("transpose_x", 0)},
                      {DG_INT("transpose_w", 0)}, {DG_INT("output_bs", 0)},
                      {DG_INT("group_list_type", DG_LIST_OF_SIZES)},
                      {DG_INTS("tuning_config", no_tuning, 1)}),
    .variant = &routing,
    .sharding = &routing_sharding,
    .infer = dg_grouped_infer,
    .reference = dg_grouped_op_reference,
    .tuned = dg_grouped_op_tuned,
    .count_work = dg_count_grouped,
    .weight_layout = dg_grouped_weight_layout,
};

/* ---- GroupedMatmulSwigluQuantV2 ---- */

enum { MODE_PLAIN, MODE_SLICES, MODE_MX }; /* of dequant_mode, and of quant_mode */
enum { CODE_UNDEFINED = 28 };

// clang-format off
static const dg_grouped_form swiglu_forms[] = {
    /*                  x     w     y          w's scale   x's scale bias  offset */
    {DG_SCALE_CHANNEL, {INT8, INT8, INT8,      FLOATS,     F32,      NONE, NONE}},
    {DG_SCALE_CHANNEL, {FP8,  FP8,  FP8,       F32 | BF16, F32,      NONE, NONE}},
    {DG_SCALE_CHANNEL, {HIF8, HIF8, HIF8,      F32 | BF16, F32,      NONE, NONE}},
    {DG_SCALE_MX,      {FP8,  FP8,  FP8,       E8M0,       E8M0,     NONE, NONE}},
    {DG_SCALE_MX,      {FP4,  FP4,  FP8 | FP4, E8M0,       E8M0,     NONE, NONE}},
    {DG_SCALE_SLICES,  {INT8, INT4, INT8,      BITS64,     F32,      F32,  NONE}},
};
// clang-format on

/* The dtypes choose the form; the two modes only have to agree with them. */
static dg_status check_swiglu_modes(const dg_infer *infer, bool is_mx)
{
    int64_t dequant_mode = dg_attr_int(infer->node, "dequant_mode");
    bool may_have_slices = dg_grouped_input(infer, DG_ROLE_WEIGHT)->dtype == DG_INT4;
    int64_t expected = is_mx ? MODE_MX : MODE_PLAIN;
    const char *choices = is_mx ? "2 with float8_e8m0 scales" : "0 with these dtypes";

    if (dequant_mode != expected && !(dequant_mode == MODE_SLICES && may_have_slices))
        return dg_refuse_attr(infer, "dequant_mode", may_have_slices ? "0 or 1" : choices);
    if (dg_attr_int(infer->node, "quant_mode") != expected)
        return dg_refuse_attr(infer, "quant_mode", choices);
    return DG_OK;
}

static dg_status read_swiglu_attrs(const dg_infer *infer, dg_grouped *product)
{
    const dg_node *node = infer->node;
    bool is_mx = dg_grouped_input(infer, DG_ROLE_WEIGHT_SCALE)->dtype == DG_FLOAT8_E8M0;

    product->epilogue = DG_GROUPED_SWIGLU;
    product->weight_order = weight_order(node, "transpose_weight");
    product->y_dtype = DG_INT8;
    product->swiglu.output = is_mx ? DG_SWIGLU_MX_QUANT : DG_SWIGLU_ROW_QUANT;
    product->swiglu.rounded_to = DG_FLOAT32;

    if (dg_attr_int(node, "quant_dtype") != 0 &&
        dg_read_cann_dtype(infer, "quant_dtype", QUANTISED, &product->y_dtype) != DG_OK)
        return infer->err->status;
    if (dg_attr_int(node, "dequant_dtype") != CODE_UNDEFINED &&
        dg_read_cann_dtype(infer, "dequant_dtype", FLOATS, &product->swiglu.rounded_to) != DG_OK)
        return infer->err->status;
    return check_swiglu_modes(infer, is_mx);
}

static dg_status read_swiglu_shapes(const dg_infer *infer, dg_grouped *product)
{
    if (dg_grouped_read_row_shapes(infer, product) != DG_OK)
        return infer->err->status;
    if (dg_dim_is_number(product->n) && product->n % 2 != 0)
        return dg_infer_fail(infer, DG_ERR_SHAPE,
                             "the weight has N = %" PRId64 " columns, but SwiGLU needs two halves",
                             product->n);
    return DG_OK;
}

static const dg_grouped_variant swiglu = {
    .roles = {DG_ROLE_X, DG_ROLE_X_SCALE, DG_ROLE_GROUP_LIST, DG_ROLE_WEIGHT, DG_ROLE_WEIGHT_SCALE,
              DG_ROLE_BIAS, DG_ROLE_REFUSED, DG_ROLE_REFUSED},
    .fixed = {"swiglu_mode", "round_mode", "scale_alg"},
    .forms = swiglu_forms,
    .n_forms = DG_COUNT(swiglu_forms),
    .read_attrs = read_swiglu_attrs,
    .read_shapes = read_swiglu_shapes,
};

static const dg_sharding_def swiglu_sharding = {
    .summary = "tk,1,ekn,en -> 11,1 sum(e). The rows of another rank's experts give zeros.",
    .build = dg_build_grouped_rule,
    .parameters = DG_INPUT_BIT(2),
    .depends_on = {"transpose_weight"},
    .localise = dg_localise_grouped,
};

const dg_op_def dg_op_grouped_matmul_swiglu_quant_v2 = {
    .name = "GroupedMatmulSwigluQuantV2",
    .domain = DG_DOMAIN_DOUGONG,
    .summary = "A grouped matmul, followed by SwiGLU and quantisation",
    .since_opset = 1,
    .inputs = DG_PORTS({"x", QUANTISED}, {"x_scale", F32 | E8M0}, {"group_list", INT64},
                       {"weight", QUANTISED | INT4, .flags = DG_TAKES_NZ},
                       {"weight_scale", FLOATS | E8M0 | BITS64},
                       {"weight_assist_matrix", F32, .flags = DG_OPTIONAL}, DG_REFUSED_PORT("bias"),
                       DG_REFUSED_PORT("smooth_scale")),
    .outputs = DG_PORTS({"y", QUANTISED}, {"y_scale", F32 | E8M0}),
    .attrs = DG_ATTRS({DG_INT("dequant_mode", MODE_PLAIN)}, {DG_INT("dequant_dtype", 0)},
                      {DG_INT("quant_mode", MODE_PLAIN)}, {DG_INT("quant_dtype", 0)},
                      {DG_INT("transpose_weight", 0)}, {DG_INT("group_list_type", DG_LIST_OF_ENDS)},
                      {DG_INTS("tuning_config", no_tuning, 1)}, {DG_INT("swiglu_mode", 0)},
                      {DG_STRING("round_mode", "rint")}, {DG_INT("scale_alg", 0)},
                      /* These serve only values of swiglu_mode and scale_alg that are refused. */
                      {{"clamp_limit", DG_ATTR_FLOAT}, DG_NO_DEFAULT},
                      {{"glu_alpha", DG_ATTR_FLOAT}, DG_NO_DEFAULT},
                      {{"glu_bias", DG_ATTR_FLOAT}, DG_NO_DEFAULT},
                      {{"dst_type_max", DG_ATTR_FLOAT}, DG_NO_DEFAULT}),
    .variant = &swiglu,
    .sharding = &swiglu_sharding,
    .infer = dg_grouped_infer,
    .reference = dg_grouped_op_reference,
    .tuned = dg_grouped_op_tuned,
    .count_work = dg_count_grouped,
    .weight_layout = dg_grouped_weight_layout,
};
