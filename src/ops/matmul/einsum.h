/* An Einsum's equation, with its ellipses spelt out. */
#ifndef DG_OPS_MATMUL_EINSUM_H
#define DG_OPS_MATMUL_EINSUM_H

#include "ops/common.h"

/* A label is a number below 64: the letters in the order of ASCII, then the axes of the ellipsis.
 */
typedef uint64_t dg_label_set;

/* A label for each axis. There is room for two tensors', so a term may be built before its rank is
 * checked. */
typedef struct dg_einsum_term {
    int rank;
    int labels[2 * DG_MAX_RANK];
} dg_einsum_term;

typedef struct dg_equation {
    dg_einsum_term inputs[DG_MAX_PORTS];
    dg_einsum_term output;
} dg_equation;

/* False, and the edit has failed, unless the node's equation is well formed and fits its inputs. */
bool dg_read_equation(dg_edit *edit, const dg_node *node, dg_equation *equation);

static inline dg_label_set dg_label_bit(int label)
{
    return (dg_label_set)1 << label;
}

dg_label_set dg_labels_of(const dg_einsum_term *term);

#endif
