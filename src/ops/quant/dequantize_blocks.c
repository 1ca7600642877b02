/* DequantizeBlocks: a weight in one of GGUF's types, with the bytes that it has in such a file. */
#include "ops/quant/dequantize_blocks.h"

#include "ops/sharding.h"

const dg_quant_type *dg_attr_quant_type(const dg_node *node, const char *name)
{
    return dg_quant_type_named(dg_attr_string(node, name));
}

dg_value *dg_edit_dequantise(dg_edit *edit, dg_value *records, const dg_quant_type *type,
                             int64_t depth)
{
    dg_node_spec spec = {&dg_op_dequantize_blocks,
                         {records},
                         {DG_STRING("type", type->name), DG_INT("depth", depth)}};
    return dg_edit_add(edit, &spec);
}

static dg_status refuse_type(const dg_infer *infer)
{
    dg_text names = {""};

    for (int i = 0; i < DG_N_QUANT_TYPES; i++)
        dg_text_append(&names, "%s%s", i > 0 ? ", " : "", dg_quant_types[i].name);
    return dg_infer_fail(infer, DG_ERR_UNSUPPORTED, "type \"%s\" is not one of %s",
                         dg_attr_string(infer->node, "type"), names.text);
}

static dg_status blocks_infer(const dg_infer *infer)
{
    const dg_quant_type *type = dg_attr_quant_type(infer->node, "type");
    int64_t depth = dg_attr_int(infer->node, "depth");
    dg_type *y = &infer->out[0].type, needed = *infer->in[0].type;

    if (!type)
        return refuse_type(infer);
    if (depth < 1 || depth > DG_MAX_ELEMENTS)
        return dg_refuse_attr(infer, "depth", "the length of a row");
    y->dtype = DG_FLOAT32;
    if (needed.rank == DG_RANK_UNKNOWN)
        return DG_OK;
    if (dg_check_least_rank(infer, 2) != DG_OK)
        return infer->err->status;

    needed.dims[needed.rank - 2] = dg_ceil_div(depth, type->elements);
    needed.dims[needed.rank - 1] = type->bytes;
    *y = dg_type_make(DG_FLOAT32, needed.rank - 1, needed.dims);
    y->dims[y->rank - 1] = depth;
    return dg_require_shape(infer, 0, needed.rank, needed.dims);
}

static void dequantise_rows(void *context, int64_t begin, int64_t end, int worker)
{
    const dg_run *run = context;
    const dg_quant_type *type = dg_attr_quant_type(run->node, "type");
    int64_t depth = dg_attr_int(run->node, "depth");
    int64_t row_bytes = dg_ceil_div(depth, type->elements) * type->bytes;

    (void)worker;
    for (int64_t row = begin; row < end; row++)
        dg_dequantise_records(type, (const char *)run->in[0]->data + row * row_bytes, depth,
                              (float *)run->out[0]->data + row * depth);
}

static dg_status blocks_reference(const dg_run *run)
{
    enum { GRAIN_ELEMENTS = 4096 };
    int64_t depth = dg_attr_int(run->node, "depth");

    dg_parallel_ranges(&run->machine->team, dg_type_count(&run->out[0]->type) / depth,
                       dg_ceil_div(GRAIN_ELEMENTS, depth), dequantise_rows, (void *)run);
    return DG_OK;
}

static void build_rule(dg_sharding_rule *rule)
{
    int last = rule->out->rank - 1;

    dg_name_axes(rule->in, 1U << (last + 1));
    dg_name_axes(rule->out, 0);
    dg_rule_keep_blocks(rule, rule->out->letters[last], dg_attr_int(rule->node, "depth"),
                        dg_attr_quant_type(rule->node, "type")->elements);
}

static void localise(dg_local_node *local)
{
    dg_edit_set_attr(local->edit, local->node,
                     (dg_attr)DG_INT("depth", local->out.dims[local->out.rank - 1]));
}

static const dg_sharding_def sharding = {
    .summary = "ab1 -> ab. A mesh axis must divide the number of a row's blocks.",
    .build = build_rule,
    .depends_on = {"type", "depth"},
    .is_light = true,
    .localise = localise,
};

const dg_op_def dg_op_dequantize_blocks = {
    .name = "DequantizeBlocks",
    .domain = DG_DOMAIN_DOUGONG,
    .summary = "Dequantises [..., blocks, bytes] in one of GGUF's types to rows of `depth` floats",
    .since_opset = 1,
    .inputs = DG_PORTS({"blocks", DG_TYPE(DG_UINT8)}),
    .outputs = DG_PORTS({"y", DG_TYPE(DG_FLOAT32)}),
    .attrs = DG_ATTRS({DG_STRING("type", ""), DG_REQUIRED}, {DG_INT("depth", 0), DG_REQUIRED}),
    .sharding = &sharding,
    .infer = blocks_infer,
    .reference = blocks_reference,
};
