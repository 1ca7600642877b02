#include "import/decoder.h"

#include "import/builder.h"
#include "import/decoder_graph.h"

#include <stdlib.h>

/* How the names of a text model's tensors start, and its head's module. */
struct root {
    const char *prefix, *head;
};

static const struct root folder_roots[] = {
    {"model.", "lm_head"},
    {"language_model.model.", "language_model.lm_head"},
    {"model.language_model.", "lm_head"},
    {"", "lm_head"},
};
static const struct root gguf_root = {"", "output"};

static const struct root *find_root(dg_checkpoint *checkpoint)
{
    for (size_t i = 0; i < DG_COUNT(folder_roots); i++) {
        if (dg_find_stored(checkpoint, dg_checkpoint_printf(checkpoint, "%sembed_tokens.weight",
                                                            folder_roots[i].prefix)))
            return &folder_roots[i];
    }
    return checkpoint->is_gguf ? &gguf_root : folder_roots;
}

static const char *layer_prefix(dg_checkpoint *checkpoint, const struct root *root, int64_t layer)
{
    return dg_checkpoint_printf(checkpoint, "%s%s.%" PRId64 ".", root->prefix,
                                dg_spelled(checkpoint, "layers", "blk"), layer);
}

/* ---- A layer ---- */

static dg_value *normalise(dg_builder *builder, dg_value *x, const char *in_folder,
                           const char *in_gguf)
{
    return dg_build_norm(builder, x, dg_layer_name(builder, in_folder, in_gguf),
                         builder->model->hidden, builder->model->epsilon);
}

static dg_value *wanted_rows(dg_builder *builder, dg_value *x)
{
    return DG_BUILD(builder, &dg_op_gather,
                    {x, dg_decoder_input(builder->edit.graph, DG_DECODER_LOGIT_ROWS)});
}

static dg_value *add_attention(dg_builder *builder, dg_value *x)
{
    const dg_architecture *model = builder->model;
    const dg_attention_shape *attention = &model->attention;
    dg_value *y =
        dg_build_attention(builder, normalise(builder, x, "input_layernorm", "attn_norm"));

    if (builder->layer == model->layers - 1) { /* the other tokens have filled the cache */
        x = wanted_rows(builder, x);
        y = wanted_rows(builder, y);
    }
    y = dg_build_linear(builder, y,
                        &(dg_linear){dg_layer_name(builder, "self_attn.o_proj", "attn_output"),
                                     model->hidden, attention->heads * attention->value_size,
                                     attention->has_output_bias, model->residual_scale});
    if (dg_has_trait(model, DG_GEMMA))
        y = normalise(builder, y, "post_attention_layernorm", "post_attention_norm");
    return DG_BUILD(builder, &dg_op_add, {x, y});
}

static dg_value *add_feed_forward(dg_builder *builder, dg_value *x)
{
    const dg_architecture *model = builder->model;
    bool is_gemma = dg_has_trait(model, DG_GEMMA);
    dg_value *y =
        normalise(builder, x, is_gemma ? "pre_feedforward_layernorm" : "post_attention_layernorm",
                  dg_has_trait(model, DG_CLAMPED_EXPERTS) ? "post_attention_norm" : "ffn_norm");

    builder->scope = dg_layer_name(builder, "mlp", "ffn");
    y = model->is_sparse[builder->layer] ? dg_build_experts(builder, y)
                                         : dg_build_mlp(builder, y, "mlp", "", model->mlp_width);
    if (is_gemma)
        y = normalise(builder, y, "post_feedforward_layernorm", "post_ffw_norm");
    return DG_BUILD(builder, &dg_op_add, {x, y});
}

/* ---- The model ---- */

/* Some tied checkpoints store the head all the same. If it differs, transformers uses it. */
static dg_value *head_weight(dg_builder *builder, const dg_file_weight *embedding, dg_value *table)
{
    const dg_architecture *model = builder->model;
    const char *name = dg_module_weight(builder, builder->scope);

    if (model->is_tied && !dg_has_weight(builder->checkpoint, name))
        return table;
    dg_file_weight head =
        dg_take_weight(builder->checkpoint, name, DG_SHAPE(model->vocabulary, model->hidden));
    if (model->is_tied && dg_weights_are_equal(&head, embedding))
        return table;
    return dg_edit_weight(&builder->edit, &head, 0);
}

static dg_value *build_logits(dg_builder *builder, const struct root *root)
{
    dg_checkpoint *checkpoint = builder->checkpoint;
    const dg_architecture *model = builder->model;
    double cap = model->logit_cap;

    dg_build_angles(builder);
    builder->prefix = root->prefix;
    builder->scope = dg_layer_name(builder, "embed_tokens", "token_embd");
    dg_file_weight embedding = dg_take_weight(checkpoint, dg_module_weight(builder, builder->scope),
                                              DG_SHAPE(model->vocabulary, model->hidden));
    dg_value *table = dg_edit_weight(&builder->edit, &embedding, 0);
    dg_value *x = DG_BUILD(builder, &dg_op_gather,
                           {table, dg_decoder_input(builder->edit.graph, DG_DECODER_TOKENS)},
                           .name = builder->scope);

    x = dg_build_scaled(builder, x, model->embedding_scale);
    for (; x && builder->layer < model->layers; builder->layer++) {
        builder->prefix = layer_prefix(checkpoint, root, builder->layer);
        x = add_feed_forward(builder, add_attention(builder, x));
    }

    builder->prefix = root->prefix;
    builder->scope = root->head;
    x = normalise(builder, x, "norm", "output_norm");
    x = dg_build_product(builder, x, root->head, head_weight(builder, &embedding, table), NULL,
                         model->logit_scale / (cap > 0 ? cap : 1));
    return cap > 0 ? dg_build_scaled(builder, DG_BUILD(builder, &dg_op_tanh, {x}), cap) : x;
}

/* ---- What is left over ---- */

static bool starts_with(const char *text, const char *start)
{
    return strncmp(text, start, strlen(start)) == 0;
}

/* Whether transformers does without it when it generates text. */
static bool is_spare(const char *name, const dg_architecture *model, const struct root *root)
{
    static const char layers[] = "layers.";
    const char *within = starts_with(name, root->prefix) ? name + strlen(root->prefix) : name;
    long layer = starts_with(within, layers) ? strtol(within + strlen(layers), NULL, 10) : -1;

    if (layer >= model->layers && layer < model->layers + model->extra_layers)
        return true;
    if (dg_has_trait(model, DG_GEMMA) &&
        (strstr(name, "vision_tower.") || strstr(name, "multi_modal_projector.")))
        return true;
    return strstr(name, "rotary_emb.inv_freq");
}

static void refuse_leftovers(dg_checkpoint *checkpoint, const dg_architecture *model,
                             const struct root *root)
{
    for (size_t i = 0; i < checkpoint->tensors.count && dg_checkpoint_ok(checkpoint); i++) {
        const dg_stored *tensor = checkpoint->tensors.at[i];
        if (!tensor->is_taken && !is_spare(tensor->name, model, root))
            dg_checkpoint_fail(checkpoint, DG_ERR_UNSUPPORTED,
                               "tensor \"%s\" has no place in a %s model with these settings",
                               tensor->name, model->family->name);
    }
}

static dg_dtype default_cache_dtype(const dg_checkpoint *checkpoint)
{
    if (checkpoint->declared.code_dtype || dg_dtype_in(checkpoint->declared.dtype, DG_TYPES_HALF))
        return DG_FLOAT16;
    for (size_t i = 0; i < checkpoint->tensors.count; i++) {
        const dg_stored *tensor = checkpoint->tensors.at[i];
        if (tensor->quant || (tensor->type.dtype != DG_FLOAT32 && tensor->type.dtype != DG_INT64))
            return DG_FLOAT16;
    }
    return DG_FLOAT32;
}

void dg_build_decoder(dg_checkpoint *checkpoint, const dg_architecture *architecture,
                      const dg_language_request *request, dg_language_info *info)
{
    if (!dg_checkpoint_ok(checkpoint))
        return;

    int64_t switch_length = architecture->attention.rope.switch_length;
    info->family = architecture->family->name;
    info->vocabulary = architecture->vocabulary;
    info->context = request->context ? request->context : architecture->context;
    info->rope_switch = info->context > switch_length ? switch_length : 0;
    if (!dg_checkpoint_require_memory(
            checkpoint,
            dg_decoder_graph_create(checkpoint->model, info, (int)architecture->layers)))
        return;

    dg_error fault; /* a failure of the checkpoint's causes others here, and comes first */
    dg_builder builder = {checkpoint, architecture, dg_edit_begin(checkpoint->model->graph, &fault),
                          request->cache_dtype ? request->cache_dtype
                                               : default_cache_dtype(checkpoint)};
    const struct root *root = find_root(checkpoint);
    dg_value *logits = build_logits(&builder, root);

    if (logits)
        dg_decoder_set_logits(checkpoint->model->graph, logits);
    if (dg_edit_commit(&builder.edit) != DG_OK)
        dg_checkpoint_fail(checkpoint, fault.status, "%s", fault.message);
    refuse_leftovers(checkpoint, architecture, root);
}
