/* What the three grouped-matmul transpose passes share: finding a swap of two axes before an
 * operand, proving that it is one, and removing it.
 *
 * Their patterns call the operands `w` and `scale`. For either, `_source` is what is swapped and
 * `_swapped` the result; a kept Bitcast may follow. */
#ifndef DG_PASSES_CANN_SWAP_H
#define DG_PASSES_CANN_SWAP_H

#include "ops/moe/grouped.h"
#include "passes/cann/samples.h"
#include "passes/common.h"

/* Parts of patterns. */
// clang-format off
#define DG_DIRECT(v) v "_swapped = Transpose|TransposeD|Reshape(" v "_source, ...);"
#define DG_CHAIN(v) v "_flat = Reshape(" v "_source, ...);" \
                    v "_turned = Transpose|TransposeD(" v "_flat);" \
                    v "_swapped = Reshape(" v "_turned, ...);"
#define DG_EITHER_SWAP(v) DG_CHAIN(v) DG_DIRECT(v)
#define DG_BITCAST(v) v " = Bitcast(" v "_swapped);"
#define DG_NO_BITCAST(v) v " = " v "_swapped;"
#define DG_MAYBE_BITCAST(v) DG_BITCAST(v) DG_NO_BITCAST(v)

/* The same operand afterwards. */
#define DG_FROM_BITCAST(v) v " = Bitcast(" v "_source);"
#define DG_FROM_SOURCE(v) v " = " v "_source;"
#define DG_FROM_EITHER(v) DG_FROM_BITCAST(v) DG_FROM_SOURCE(v)

/* The Reshape that ends pattern 6, and its target: a constant, or computed from `of`'s shape. */
#define DG_TAIL(of) "sizes = Shape(" of "); target = Mul(sizes, #factors); target = sizes;" \
                    "target = #fixed; w = Reshape(w_typed, target);"

/* Notes for the pictures: an operand's shapes on its way, and the one that it has afterwards. */
#define DG_SWAP_NOTES(v, source, flat, turned, swapped) \
    v "_source: " source ";" v "_flat: " flat ";" v "_turned: " turned ";" v "_swapped: " swapped ";"
#define DG_WEIGHT_NOTES \
    DG_SWAP_NOTES("w", "[E, N, K]", "[N, K]", "[K, N]", "[E, K, N]") "w: [E, K, N]; x: [M, K];"
#define DG_PACKED_WEIGHT_NOTES \
    DG_SWAP_NOTES("w", "[E, N, K/2]", "[N, K/2]", "[K/2, N]", "[E, K/2, N]") \
    "w_typed: [E, K/2, N, 2]; w: [E, K/2, 2*N]; x: [M, K];"
#define DG_MX_SCALE_NOTES \
    DG_SWAP_NOTES("scale", "[E, N, Kb, 2]", "[N, Kb, 2]", "[Kb, N, 2]", "[E, Kb, N, 2]") \
    "scale: [E, Kb, N, 2];"
#define DG_WEIGHT_AFTER "w: [E, N, K];"
#define DG_PACKED_WEIGHT_AFTER "w_typed: [E, N, K/2, 2];" DG_WEIGHT_AFTER
#define DG_MX_SCALE_AFTER "scale: [E, N, Kb, 2];"

/* Parts of samples, in which M is 4, N is 6 and K is 8. A chain needs one expert. */
#define DG_WEIGHT_SAMPLE(dtype, code, e) \
    DG_TYPED("x", dtype, 4,8) DG_TYPED("w_source", dtype, e,6,8) DG_SHAPED("w_flat", 6,8) \
    DG_SHAPED("w_turned", 8,6) DG_SHAPED("w_swapped", e,8,6) DG_SET("w.type", code)
#define DG_PACKED_WEIGHT_SAMPLE \
    DG_TYPED("x", "float4_e2m1", 4,8) DG_TYPED("w_source", "int8", 2,6,4) \
    DG_SHAPED("w_swapped", 2,4,6) DG_SET("w_typed.type", 40) DG_SHAPED("w", 2,4,12)
#define DG_MX_SCALE_SAMPLE(e) \
    DG_TYPED("scale_source", "float8_e8m0", e,6,1,2) DG_SHAPED("scale_flat", 6,1,2) \
    DG_SHAPED("scale_turned", 1,6,2) DG_SHAPED("scale_swapped", e,1,6,2) DG_SET("scale.type", 37)
// clang-format on

/* Parts of the guides. */
#define DG_SWAP_FORMS_TEXT                                                                         \
    "A swap exchanges two axes of a source tensor. A direct swap is one Transpose or TransposeD, " \
    "or a Reshape where one of the two sizes is 1. With a single expert, a swap can also be a "    \
    "chain of Reshape, Transpose and Reshape. A node is MX when its weight scale is e8m0. Where "  \
    "a pattern has two swaps, both are removed or neither is."
#define DG_SHAPE_LETTERS_TEXT                                                                    \
    " E is the number of experts, M the rows, K the inner dimension, N the columns, and Kb the " \
    "blocks of 64 along K."
#define DG_TAIL_CHANGE_TEXT                                                                  \
    "In pattern 6 the last Reshape, called the tail, stays and gives [E, N, K]: a constant " \
    "target shape is replaced, and a computed one is taken from the source's shape."
#define DG_SWAP_KEPT_TEXT                                                                       \
    "Every Bitcast stays, now on the source's shape. Types do not change, and results are the " \
    "same bit for bit."
#define DG_UNSOUND_SWAPS_TEXT                                                                     \
    "Cases that CANN fuses although that changes the result are also left alone: a lone Reshape " \
    "without an axis of size 1, a chain whose middle shapes mix experts or rows, and bytes that " \
    "are packed along N."

/* Which rules a node can meet. */
extern const dg_guard dg_guard_mx, dg_guard_not_mx;
/* Tells pattern 4 from pattern 3. */
extern const dg_guard dg_guard_some_chain;

extern const dg_guard dg_guard_swap_flag;
extern const dg_guard dg_guard_swap_types;
extern const dg_guard dg_guard_swap_ranks;
extern const dg_guard dg_guard_one_consumer;
extern const dg_guard dg_guard_true_swap;
extern const dg_guard dg_guard_bitcast_width;
extern const dg_guard dg_guard_packed_along_k;
extern const dg_guard dg_guard_tail;

/* Connects each source to what read its swap. */
void dg_remove_swaps(dg_edit *edit, const dg_match *match);
/* The same, and sets the operator's transpose flag. */
void dg_absorb_swaps(dg_edit *edit, const dg_match *match);

#endif
