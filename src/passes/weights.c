#include "passes/weights.h"

#include "kernels/move/convert.h"
#include "ops/quant/dequantize_blocks.h"
#include "ops/quant/quantize_linear.h"

static bool takes_weight(const dg_use *use)
{
    const dg_op_def *op = use->node ? use->node->op : NULL;

    if (op == &dg_op_gather)
        return use->index == 0;
    if (op == &dg_op_matmul)
        return use->index == 1 && dg_input(use->node, 0)->type.rank >= 2;
    return (op == &dg_op_gemm || op == &dg_op_grouped_matmul) && use->index == 1;
}

static bool only_products_read(const dg_value *weight)
{
    for (const dg_use *use = weight->uses; use; use = use->next) {
        bool transposes = use->node && use->node->op == &dg_op_transpose && weight->type.rank == 2;
        if (transposes ? !only_products_read(use->node->outputs[0]) : !takes_weight(use))
            return false;
    }
    return true;
}

static bool is_widening_cast(const dg_node *node)
{
    return node->op == &dg_op_cast && node->outputs[0]->type.dtype == DG_FLOAT32 &&
           dg_dtype_in(dg_input(node, 0)->type.dtype, DG_TYPES_HALF);
}

bool dg_is_widened_early(const dg_node *node)
{
    if (!node->graph->model->language ||
        (node->op != &dg_op_dequantize_blocks && node->op != &dg_op_dequantize_linear))
        return false;

    const dg_node *reader = dg_has_one_use(node->outputs[0]) ? node->outputs[0]->uses->node : NULL;
    return reader && reader->op == &dg_op_grouped_matmul &&
           !dg_attr_int(reader, "transpose_weight");
}

bool dg_is_widened_late(const dg_node *node)
{
    bool is_large_cast = is_widening_cast(node) && dg_type_is_static(&node->outputs[0]->type) &&
                         dg_type_bytes(&dg_input(node, 0)->type) > DG_SMALL_CONSTANT_BYTES;

    return (is_large_cast || node->op == &dg_op_dequantize_blocks) && !dg_is_widened_early(node) &&
           only_products_read(node->outputs[0]);
}

/* ---- Finding one ---- */

static bool take_source(dg_float_weight *weight, const dg_value *value, dg_dtype *dtype,
                        dg_source *source)
{
    const dg_constant *constant = value->constant;
    if (!constant || constant->source_strides || value->type.format != DG_FORMAT_ND)
        return false;

    *dtype = value->type.dtype;
    *source = constant->source
                  ? *constant->source
                  : (dg_source){constant->tensor.data, .size = dg_type_bytes(&value->type)};
    weight->is_in_memory |= !constant->source;
    return true;
}

/* The scales serve blocks along the last axis, or whole rows of a matrix. */
static bool take_terms(dg_float_weight *weight, const dg_node *node)
{
    const dg_value *scales = dg_input(node, DG_LINEAR_SCALE);
    const dg_value *zero_points = dg_input(node, DG_LINEAR_ZERO_POINT);
    const int rank = weight->type.rank, axis = dg_wrap_axis(dg_attr_int(node, "axis"), rank);
    bool serve_rows = dg_attr_int(node, "block_size") == 0 && rank == 2 && axis == 0;

    weight->block_size = serve_rows ? weight->type.dims[1] : dg_attr_int(node, "block_size");
    return weight->block_size > 0 && (serve_rows || axis == rank - 1) &&
           !dg_is_one_number(&scales->type) &&
           take_source(weight, scales, &weight->scales.dtype, &weight->scales.source) &&
           (!zero_points || take_source(weight, zero_points, &weight->zero_points.dtype,
                                        &weight->zero_points.source));
}

bool dg_find_float_weight(const dg_value *value, dg_float_weight *weight)
{
    const dg_node *node = value->producer;

    *weight = (dg_float_weight){value->type};
    if (!dg_dtype_in(value->type.dtype, DG_TYPES_FLOAT) || !dg_type_is_static(&value->type) ||
        value->type.rank < 2 || dg_type_count(&value->type) == 0)
        return false;
    if (node && node->op == &dg_op_dequantize_blocks)
        weight->quant = dg_attr_quant_type(node, "type");
    else if (node && !is_widening_cast(node) &&
             !(node->op == &dg_op_dequantize_linear && take_terms(weight, node)))
        return false;
    if (!take_source(weight, node ? dg_input(node, 0) : value, &weight->codes.dtype,
                     &weight->codes.source))
        return false;
    weight->stored_bits = weight->quant ? 8 * weight->quant->bytes / weight->quant->elements
                                        : dg_dtype_bits(weight->codes.dtype);
    return true;
}

/* ---- Reading one ---- */

enum { PIECE = 4096 }; /* elements; a multiple of those of every record */

static void read_plain(const dg_kernels *kernels, dg_dtype dtype, const dg_source *source,
                       dg_element_range range, float *to)
{
    const dg_type all = {dtype, 1, {(dg_dim)source->size * 8 / dg_dtype_bits(dtype)}};
    double stored[PIECE];

    dg_source_read(source, &all, 0, NULL, range, stored);
    dg_convert(kernels, dtype, stored, DG_FLOAT32, to, range.count);
}

/* These two take at most a piece of one row. */

static void read_records(const dg_float_weight *weight, int64_t row, dg_element_range range,
                         float *to)
{
    const dg_quant_type *quant = weight->quant;
    const int64_t per_row = dg_ceil_div(weight->type.dims[weight->type.rank - 1], quant->elements);
    const int64_t skipped = range.first % quant->elements;
    uint8_t records[2 * PIECE];
    float values[PIECE + DG_MOST_QUANT_ELEMENTS];

    dg_source_read_bytes(&weight->codes.source,
                         (size_t)(row * per_row + range.first / quant->elements) * quant->bytes,
                         (size_t)dg_ceil_div(skipped + range.count, quant->elements) * quant->bytes,
                         records);
    dg_dequantise_records(quant, records, skipped + range.count, values);
    memcpy(to, values + skipped, (size_t)range.count * sizeof *to);
}

static void read_scaled(const dg_kernels *kernels, const dg_float_weight *weight, int64_t row,
                        dg_element_range range, float *to)
{
    const int64_t depth = weight->type.dims[weight->type.rank - 1], size = weight->block_size;
    const int64_t first = range.first / size;
    const dg_element_range blocks = {row * dg_ceil_div(depth, size) + first,
                                     dg_ceil_div(range.first + range.count, size) - first};
    float scales[PIECE], zero_points[PIECE];

    read_plain(kernels, weight->codes.dtype, &weight->codes.source,
               (dg_element_range){row * depth + range.first, range.count}, to);
    read_plain(kernels, weight->scales.dtype, &weight->scales.source, blocks, scales);
    if (weight->zero_points.dtype)
        read_plain(kernels, weight->zero_points.dtype, &weight->zero_points.source, blocks,
                   zero_points);
    for (int64_t block = 0, i = 0; block < blocks.count; block++) {
        float zero_point = weight->zero_points.dtype ? zero_points[block] : 0;
        for (int64_t end = dg_min((first + block + 1) * size - range.first, range.count); i < end;
             i++)
            to[i] = (to[i] - zero_point) * scales[block];
    }
}

void dg_read_floats(const dg_kernels *kernels, const dg_float_weight *weight,
                    dg_element_range range, float *to)
{
    const int64_t depth = weight->type.dims[weight->type.rank - 1];

    for (int64_t done = 0, count; done < range.count; done += count) {
        int64_t first = range.first + done;

        count = dg_min(range.count - done, PIECE);
        if (!weight->quant && !weight->scales.dtype) {
            read_plain(kernels, weight->codes.dtype, &weight->codes.source,
                       (dg_element_range){first, count}, to + done);
            continue;
        }
        count = dg_min(count, depth - first % depth);
        const dg_element_range in_row = {first % depth, count};
        if (weight->quant)
            read_records(weight, first / depth, in_row, to + done);
        else
            read_scaled(kernels, weight, first / depth, in_row, to + done);
    }
}
