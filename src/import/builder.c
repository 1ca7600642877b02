#include "import/builder.h"

#include "ops/moe/routed.h"

const char *dg_layer_name(dg_builder *builder, const char *in_folder, const char *in_gguf)
{
    return dg_checkpoint_printf(builder->checkpoint, "%s%s", builder->prefix,
                                dg_spelled(builder->checkpoint, in_folder, in_gguf));
}

const char *dg_module_weight(dg_builder *builder, const char *module)
{
    return dg_checkpoint_printf(builder->checkpoint, "%s.weight", module);
}

/* ---- Nodes ---- */

dg_node *dg_build_node(dg_builder *builder, dg_node_spec *spec)
{
    if (!spec->name)
        spec->name =
            dg_checkpoint_printf(builder->checkpoint, "%s/%s", builder->scope, spec->op->name);
    return dg_checkpoint_ok(builder->checkpoint) ? dg_edit_add_node(&builder->edit, spec) : NULL;
}

dg_value *dg_build_float(dg_builder *builder, double number)
{
    return dg_edit_scalar(&builder->edit, DG_FLOAT32, number);
}

dg_value *dg_build_scaled(dg_builder *builder, dg_value *x, double factor)
{
    return factor == 1 ? x : DG_BUILD(builder, &dg_op_mul, {x, dg_build_float(builder, factor)});
}

dg_value *dg_build_reshape(dg_builder *builder, dg_value *x, const dg_type *shape)
{
    return DG_BUILD(builder, &dg_op_reshape,
                    {x, dg_edit_int64s(&builder->edit, shape->dims, shape->rank)});
}

dg_value *dg_build_concat(dg_builder *builder, dg_value *first, dg_value *second)
{
    return DG_BUILD(builder, &dg_op_concat, {first, second}, {DG_INT("axis", -1)});
}

dg_node *dg_build_split(dg_builder *builder, dg_value *x, int64_t first, int64_t second)
{
    return DG_BUILD_NODE(builder, &dg_op_split,
                         {x, dg_edit_int64s(&builder->edit, (int64_t[]){first, second}, 2)},
                         {DG_INT("axis", -1)}, .n_outputs = 2);
}

dg_value *dg_build_clip(dg_builder *builder, dg_value *x, double limit)
{
    return DG_BUILD(builder, &dg_op_clip,
                    {x, dg_build_float(builder, -limit), dg_build_float(builder, limit)});
}

/* ---- Modules ---- */

dg_value *dg_build_floats(dg_builder *builder, const char *name, const dg_type *shape)
{
    return dg_edit_floats(&builder->edit, dg_take_floats(builder->checkpoint, name, shape), shape,
                          0);
}

dg_value *dg_build_norm(dg_builder *builder, dg_value *x, const char *module, int64_t size,
                        double epsilon)
{
    dg_checkpoint *checkpoint = builder->checkpoint;
    bool lacks_one = dg_has_trait(builder->model, DG_GEMMA) && !checkpoint->is_gguf;
    const dg_stored *weight =
        dg_take_floats(checkpoint, dg_module_weight(builder, module), DG_SHAPE(size));

    return DG_BUILD(builder, &dg_op_rms_normalization,
                    {x, dg_edit_floats(&builder->edit, weight, DG_SHAPE(size), lacks_one)},
                    {DG_FLOAT("epsilon", (float)epsilon)}, .name = module);
}

dg_value *dg_build_product(dg_builder *builder, dg_value *x, const char *module, dg_value *weight,
                           dg_value *bias, double scale)
{
    dg_node_spec spec = {&dg_op_gemm, {x, weight, bias}, {DG_INT("transB", 1)}, .name = module};

    if (scale != 1)
        spec.attrs[1] = (dg_attr)DG_FLOAT("alpha", (float)scale);
    if (scale != 1 && bias)
        spec.attrs[2] = (dg_attr)DG_FLOAT("beta", (float)scale);
    return dg_output(dg_build_node(builder, &spec), 0);
}

dg_value *dg_build_linear(dg_builder *builder, dg_value *x, const dg_linear *linear)
{
    dg_checkpoint *checkpoint = builder->checkpoint;
    dg_file_weight weight = dg_take_weight(checkpoint, dg_module_weight(builder, linear->module),
                                           DG_SHAPE(linear->rows, linear->depth));
    const char *bias_name = dg_checkpoint_printf(checkpoint, "%s.bias", linear->module);
    dg_value *bias = NULL;

    if (linear->has_bias || (checkpoint->is_gguf && dg_find_stored(checkpoint, bias_name)))
        bias = dg_build_floats(builder, bias_name, DG_SHAPE(linear->rows));
    return dg_build_product(builder, x, linear->module, dg_edit_weight(&builder->edit, &weight, 0),
                            bias, linear->scale == 0 ? 1 : linear->scale);
}

void dg_build_fused(dg_builder *builder, dg_value *x, const char *module, const int64_t *rows,
                    int count, dg_value **products)
{
    dg_checkpoint *checkpoint = builder->checkpoint;
    int64_t total = 0, first = 0;

    for (int i = 0; i < count; i++)
        total += rows[i];
    dg_file_weight whole = dg_take_weight(checkpoint, dg_module_weight(builder, module),
                                          DG_SHAPE(total, builder->model->hidden));
    for (int i = 0; i < count; first += rows[i++]) {
        const char *name = dg_checkpoint_printf(checkpoint, "%s.%d", module, i);
        dg_file_weight part = dg_weight_rows(&whole, first, rows[i]);

        part.name = dg_module_weight(builder, name);
        products[i] =
            dg_build_product(builder, x, name, dg_edit_weight(&builder->edit, &part, 0), NULL, 1);
    }
}

dg_value *dg_build_grouped(dg_builder *builder, dg_value *x, dg_groups groups,
                           const dg_file_weight *weight, bool is_k_by_n, dg_value *bias)
{
    dg_edit *edit = &builder->edit;
    dg_value *product =
        dg_edit_routed_product(edit, &(dg_routed){.counts = groups.sizes}, x,
                               dg_edit_weight(edit, weight, groups.count), !is_k_by_n, bias);

    return dg_edit_name(edit, product, weight->name, "/GroupedMatmul");
}

dg_value *dg_build_gated(dg_builder *builder, dg_value *gate, dg_value *up)
{
    dg_value *active =
        dg_has_trait(builder->model, DG_GEMMA)
            ? DG_BUILD(builder, &dg_op_gelu, {gate}, {DG_STRING("approximate", "tanh")})
            : DG_BUILD(builder, &dg_op_mul, {gate, DG_BUILD(builder, &dg_op_sigmoid, {gate})});
    return DG_BUILD(builder, &dg_op_mul, {active, up});
}

dg_value *dg_build_mlp(dg_builder *builder, dg_value *x, const char *folder_prefix,
                       const char *gguf_suffix, int64_t width)
{
    enum { GATE, UP, DOWN };
    static const char *const roles[] = {"gate", "up", "down"};
    const dg_architecture *model = builder->model;
    dg_checkpoint *checkpoint = builder->checkpoint;
    const char *modules[DG_COUNT(roles)];
    dg_value *halves[2];

    for (size_t i = 0; i < DG_COUNT(roles); i++)
        modules[i] = dg_layer_name(
            builder, dg_checkpoint_printf(checkpoint, "%s.%s_proj", folder_prefix, roles[i]),
            dg_checkpoint_printf(checkpoint, "ffn_%s%s", roles[i], gguf_suffix));
    if (dg_has_trait(model, DG_FUSED)) {
        dg_build_fused(builder, x, dg_layer_name(builder, "mlp.gate_up_proj", "ffn_up"),
                       (int64_t[]){width, width}, 2, halves);
    } else {
        for (int i = GATE; i <= UP; i++)
            halves[i] = dg_build_linear(
                builder, x, &(dg_linear){modules[i], width, model->hidden, model->has_mlp_bias});
    }
    return dg_build_linear(builder, dg_build_gated(builder, halves[GATE], halves[UP]),
                           &(dg_linear){modules[DOWN], model->hidden, width, model->has_mlp_bias,
                                        model->residual_scale});
}
