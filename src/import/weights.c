#include "import/weights.h"

#include "graph/declared.h"
#include "graph/transaction.h"
#include "import/declare.h"
#include "ops/quant/dequantize_blocks.h"
#include "tensor/element.h"

enum { MX_BLOCK = 32 };

/* A checkpoint that lacks its weights declares it first, as `usual`. */
static const dg_stored *take_typed(dg_checkpoint *checkpoint, const char *name,
                                   const dg_type *shape, dg_dtype_set dtypes, dg_dtype usual)
{
    if (dg_lacks_weights(checkpoint))
        dg_declare_tensor(checkpoint, name, shape, usual);
    const dg_stored *tensor = dg_take_stored(checkpoint, name, shape);

    if (!tensor || dg_dtype_in(tensor->type.dtype, dtypes))
        return tensor;
    dg_checkpoint_fail(checkpoint, DG_ERR_UNSUPPORTED, "tensor \"%s\" is %s, not %s", name,
                       dg_dtype_name(tensor->type.dtype), dg_dtype_set_text(dtypes).text);
    return NULL;
}

/* ---- fp8, with a scale for each block of rows and columns ---- */

/* Gives each row the scales of its block. */
struct repeated {
    dg_derivation derivation;
    dg_source scales;
    size_t row_bytes, matrix_rows, block_rows;
};

static void read_repeated(const dg_derivation *self, size_t offset, size_t size, void *to)
{
    const struct repeated *job = (const struct repeated *)self;
    size_t blocks = (job->matrix_rows + job->block_rows - 1) / job->block_rows;

    for (size_t done = 0, length; done < size; done += length) {
        size_t row = (offset + done) / job->row_bytes, column = (offset + done) % job->row_bytes;
        size_t matrix = row / job->matrix_rows, within = row % job->matrix_rows;
        char *place = (char *)to + done;

        length = (size_t)dg_min((int64_t)(size - done), (int64_t)(job->row_bytes - column));
        if (within % job->block_rows != 0 && done >= job->row_bytes) /* spares a system call */
            memcpy(place, place - job->row_bytes, length);
        else
            dg_source_read_bytes(&job->scales,
                                 (matrix * blocks + within / job->block_rows) * job->row_bytes +
                                     column,
                                 length, place);
    }
}

static bool take_fp8_scales(dg_checkpoint *checkpoint, const dg_type *shape, dg_file_weight *weight)
{
    dg_type blocks = *shape;
    int rows_axis = shape->rank - 2;

    for (int i = 0; i < 2; i++)
        blocks.dims[rows_axis + i] =
            dg_ceil_div(shape->dims[rows_axis + i], checkpoint->fp8_block[i]);
    const dg_stored *scales =
        take_typed(checkpoint, dg_checkpoint_printf(checkpoint, "%s_scale_inv", weight->name),
                   &blocks, DG_TYPES_AS_FLOAT32 | DG_TYPE(DG_FLOAT8_E8M0), DG_FLOAT32);
    struct repeated *job = dg_arena_alloc(&checkpoint->model->arena, 1, sizeof *job);
    if (!scales || !dg_checkpoint_require_memory(checkpoint, job))
        return false;

    *job = (struct repeated){{read_repeated},
                             scales->source,
                             dg_dtype_bytes(scales->type.dtype, blocks.dims[rows_axis + 1]),
                             (size_t)shape->dims[rows_axis],
                             (size_t)checkpoint->fp8_block[0]};
    weight->block = checkpoint->fp8_block[1];
    weight->scale_dtype = scales->type.dtype;
    weight->scales =
        (dg_source){.derivation = &job->derivation, .size = (size_t)weight->rows * job->row_bytes};
    return true;
}

/* ---- Taking ---- */

static const char *mx_name(dg_checkpoint *checkpoint, const char *name, const char *part)
{
    return dg_checkpoint_printf(checkpoint, "%s_%s", name, part);
}

static dg_file_weight take_mxfp4(dg_checkpoint *checkpoint, const char *name, const dg_type *shape)
{
    int64_t depth = shape->dims[shape->rank - 1];
    dg_type blocks = *shape;

    if (depth % MX_BLOCK != 0)
        dg_checkpoint_fail(checkpoint, DG_ERR_MODEL,
                           "\"%s\" has rows of %" PRId64 ", but MXFP4 has blocks of %d", name,
                           depth, MX_BLOCK);
    blocks.dims[blocks.rank - 1] = depth / MX_BLOCK;
    const dg_stored *scales = take_typed(checkpoint, mx_name(checkpoint, name, "scales"), &blocks,
                                         DG_TYPE(DG_UINT8) | DG_TYPE(DG_FLOAT8_E8M0), DG_UINT8);
    blocks.dims[blocks.rank++] = MX_BLOCK / 2;
    const dg_stored *codes = take_typed(checkpoint, mx_name(checkpoint, name, "blocks"), &blocks,
                                        DG_TYPE(DG_UINT8), DG_UINT8);
    if (!scales || !codes)
        return (dg_file_weight){0};

    return (dg_file_weight){name,
                            dg_type_count_axes(shape, 0, shape->rank - 1),
                            depth,
                            DG_FLOAT4_E2M1,
                            .codes = codes->source,
                            .block = MX_BLOCK,
                            .scale_dtype = DG_FLOAT8_E8M0,
                            .scales = scales->source};
}

static bool is_mxfp4(dg_checkpoint *checkpoint, const char *name)
{
    return !dg_find_stored(checkpoint, name) &&
           dg_find_stored(checkpoint, mx_name(checkpoint, name, "blocks"));
}

bool dg_has_weight(dg_checkpoint *checkpoint, const char *name)
{
    return dg_find_stored(checkpoint, name) || is_mxfp4(checkpoint, name);
}

dg_file_weight dg_take_weight(dg_checkpoint *checkpoint, const char *name, const dg_type *shape)
{
    dg_dtype usual = dg_declared_weight_dtype(checkpoint, name);

    if (usual == DG_FLOAT4_E2M1 || is_mxfp4(checkpoint, name))
        return take_mxfp4(checkpoint, name, shape);

    dg_dtype_set fp8 = checkpoint->fp8_block[0] ? DG_TYPE(DG_FLOAT8_E4M3FN) : 0;
    const dg_stored *tensor = take_typed(checkpoint, name, shape, DG_TYPES_AS_FLOAT32 | fp8, usual);
    if (!tensor)
        return (dg_file_weight){0};

    dg_file_weight weight = {tensor->name,
                             dg_type_count_axes(shape, 0, shape->rank - 1),
                             shape->dims[shape->rank - 1],
                             tensor->type.dtype,
                             tensor->quant,
                             tensor->source};
    if (weight.dtype == DG_FLOAT8_E4M3FN && !take_fp8_scales(checkpoint, shape, &weight))
        return (dg_file_weight){0};
    return weight;
}

/* ---- Cutting and joining ---- */

static dg_source source_rows(const dg_source *source, int64_t rows, int64_t first, int64_t count)
{
    size_t row_bytes = source->size / (size_t)rows;
    return dg_source_part(source, (size_t)first * row_bytes, (size_t)count * row_bytes);
}

dg_file_weight dg_weight_rows(const dg_file_weight *weight, int64_t first, int64_t count)
{
    dg_file_weight part = *weight;

    if (weight->rows > 0) {
        part.rows = count;
        part.codes = source_rows(&weight->codes, weight->rows, first, count);
        part.scales = source_rows(&weight->scales, weight->rows, first, count);
    }
    return part;
}

bool dg_weights_are_alike(const dg_file_weight *a, const dg_file_weight *b)
{
    return a->depth == b->depth && a->dtype == b->dtype && a->quant == b->quant &&
           a->block == b->block && a->scale_dtype == b->scale_dtype;
}

static bool sources_are_equal(const dg_source *a, const dg_source *b)
{
    char x[1 << 14], y[sizeof x];

    for (size_t offset = 0; offset < a->size; offset += sizeof x) {
        size_t length = (size_t)dg_min(sizeof x, (int64_t)(a->size - offset));
        dg_source_read_bytes(a, offset, length, x);
        dg_source_read_bytes(b, offset, length, y);
        if (memcmp(x, y, length) != 0)
            return false;
    }
    return true;
}

bool dg_weights_are_equal(const dg_file_weight *a, const dg_file_weight *b)
{
    return dg_weights_are_alike(a, b) && a->rows == b->rows &&
           sources_are_equal(&a->codes, &b->codes) && sources_are_equal(&a->scales, &b->scales);
}

dg_file_weight dg_join_weights(dg_checkpoint *checkpoint, const char *name,
                               const dg_file_weight *parts, size_t count)
{
    dg_arena *arena = &checkpoint->model->arena;
    dg_source *sources = dg_checkpoint_alloc(checkpoint, 2 * count, sizeof *sources);
    if (!sources)
        return (dg_file_weight){0};

    dg_file_weight joined = parts[0];
    joined.name = name;
    joined.rows = 0;
    for (size_t i = 0; i < count; i++) {
        if (!dg_weights_are_alike(&parts[0], &parts[i]))
            dg_checkpoint_fail(checkpoint, DG_ERR_UNSUPPORTED,
                               "tensors \"%s\" and \"%s\" must have the same dtype", parts[0].name,
                               parts[i].name);
        joined.rows += parts[i].rows;
        sources[i] = parts[i].codes;
        sources[count + i] = parts[i].scales;
    }
    dg_checkpoint_require_memory(
        checkpoint,
        dg_source_join(arena, sources, count, &joined.codes) &&
            (!joined.block || dg_source_join(arena, sources + count, count, &joined.scales)));
    return dg_checkpoint_ok(checkpoint) ? joined : (dg_file_weight){0};
}

/* ---- In the graph ---- */

dg_value *dg_edit_name(dg_edit *edit, dg_value *value, const char *name, const char *suffix)
{
    if (!value)
        return NULL;

    const char *kept = dg_arena_printf(&edit->graph->model->arena, "%s%s", name, suffix);
    if (!dg_edit_require_memory(edit, kept))
        return NULL;
    value->name = kept;
    if (value->producer)
        value->producer->name = kept;
    for (int i = 0; dg_output(value->producer, i); i++)
        dg_output(value->producer, i)->name = kept;
    return value;
}

static dg_value *refer(dg_edit *edit, const dg_type *type, const dg_source *source)
{
    return dg_edit_constant(edit, dg_constant_refer(edit->graph->model, type, source));
}

static dg_value *scaled(dg_edit *edit, const dg_file_weight *weight, dg_value *codes, dg_type type)
{
    type.dtype = weight->scale_dtype;
    type.dims[type.rank - 1] = dg_ceil_div(weight->depth, weight->block);
    dg_node_spec spec = {
        &dg_op_dequantize_linear,
        {codes, dg_edit_name(edit, refer(edit, &type, &weight->scales), weight->name, "_scales")},
        {DG_INT("axis", type.rank - 1), DG_INT("block_size", weight->block),
         DG_INT("output_dtype", DG_FLOAT32)}};
    return dg_edit_add(edit, &spec);
}

dg_value *dg_edit_weight(dg_edit *edit, const dg_file_weight *weight, int64_t matrices)
{
    if (weight->rows == 0)
        return NULL;

    dg_type type = matrices ? *DG_SHAPE(matrices, weight->rows / matrices, weight->depth)
                            : *DG_SHAPE(weight->rows, weight->depth);
    type.dtype = weight->quant ? DG_UINT8 : weight->dtype;
    if (weight->quant) {
        type.dims[type.rank - 1] /= weight->quant->elements;
        type.dims[type.rank++] = weight->quant->bytes;
    }

    dg_value *codes = dg_edit_name(edit, refer(edit, &type, &weight->codes), weight->name, "");
    if (type.dtype == DG_FLOAT32)
        return codes;
    dg_value *wide = weight->quant   ? dg_edit_dequantise(edit, codes, weight->quant, weight->depth)
                     : weight->block ? scaled(edit, weight, codes, type)
                                     : dg_edit_widened(edit, codes);
    return dg_edit_name(edit, wide, weight->name, "/float32");
}

/* ---- Small tensors ---- */

const dg_stored *dg_take_floats(dg_checkpoint *checkpoint, const char *name, const dg_type *shape)
{
    const dg_stored *tensor =
        take_typed(checkpoint, name, shape, DG_TYPES_AS_FLOAT32, checkpoint->declared.dtype);

    if (!tensor || !tensor->quant)
        return tensor;
    dg_checkpoint_fail(checkpoint, DG_ERR_UNSUPPORTED,
                       "tensor \"%s\" has type %s, but only weight matrices may be quantised", name,
                       tensor->quant->name);
    return NULL;
}

void dg_copy_floats(const dg_stored *tensor, float *to)
{
    enum { PIECE = 2048 };
    int64_t count = tensor ? dg_type_count(&tensor->type) : 0;
    float piece[PIECE];

    for (int64_t first = 0; first < count; first += PIECE) {
        dg_element_range range = {first, dg_min(PIECE, count - first)};
        dg_source_read(&tensor->source, &tensor->type, 0, NULL, range, piece);
        for (int64_t i = 0; i < range.count; i++)
            to[first + i] = (float)dg_load_double(tensor->type.dtype, piece, i);
    }
}

dg_value *dg_edit_floats(dg_edit *edit, const dg_stored *tensor, const dg_type *shape, float shift)
{
    if (!tensor)
        return NULL;

    dg_type type = dg_type_make(DG_FLOAT32, shape->rank, shape->dims);
    bool is_declared = dg_is_declared(&tensor->source);
    dg_constant *constant =
        (is_declared ? dg_constant_declare : dg_constant_create)(edit->graph->model, &type);
    if (constant && !is_declared) {
        float *elements = constant->tensor.data;
        dg_copy_floats(tensor, elements);
        for (int64_t i = 0, count = shift != 0 ? dg_type_count(&type) : 0; i < count; i++)
            elements[i] += shift;
    }
    return dg_edit_name(edit, dg_edit_constant(edit, constant), tensor->name, "");
}
