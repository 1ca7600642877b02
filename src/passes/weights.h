/* Weights that are stored narrow, and widened by a node: a Cast from 16 bits, DequantizeBlocks, or
 * a DequantizeLinear in blocks. */
#ifndef DG_PASSES_WEIGHTS_H
#define DG_PASSES_WEIGHTS_H

#include "graph/model.h"
#include "kernels/machine.h"

/* Whether it is such a Cast or DequantizeBlocks that lowering moves into each of its readers. */
bool dg_is_widened_late(const dg_node *node);
/* Whether it dequantises a checkpoint's weight whose blocks lie across the summed axis, as those of
 * latent attention's keys do. No product reads that narrow, so it is folded whatever its size. */
bool dg_is_widened_early(const dg_node *node);

/* Reads a weight's elements as float32, from any thread, without ever holding them all. */
typedef struct dg_float_weight {
    dg_type type;
    int stored_bits;   /* of an element's code */
    bool is_in_memory; /* then it can be read only during the pass that found it */
    struct {
        dg_dtype dtype;
        dg_source source;
    } codes, scales, zero_points;
    const dg_quant_type *quant;
    int64_t block_size; /* along the last axis, if it has scales */
} dg_float_weight;

/* False unless the value is a float constant, or a narrow one widened by one of those nodes. */
bool dg_find_float_weight(const dg_value *value, dg_float_weight *weight);
void dg_read_floats(const dg_kernels *kernels, const dg_float_weight *weight,
                    dg_element_range range, float *to);

#endif
