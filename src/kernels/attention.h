/* Attention in float32, for each head: y = softmax(scale * q @ kt + mask) @ v. */
#ifndef DG_KERNELS_ATTENTION_H
#define DG_KERNELS_ATTENTION_H

#include "kernels/machine.h"
#include "kernels/walk.h"

/* A matrix that is read or written where it lies. Strides count elements, and 0 repeats. */
typedef struct dg_strided_matrix {
    float *data;
    int64_t row_stride, column_stride;
} dg_strided_matrix;

static inline float *dg_strided_at(const dg_strided_matrix *matrix, int64_t row, int64_t column)
{
    return matrix->data + row * matrix->row_stride + column * matrix->column_stride;
}

typedef struct dg_attention_head {
    int64_t queries, keys, depth, value_depth;
    float scale;
    bool zero_nan_rows;     /* probabilities that are NaN count as 0 */
    dg_strided_matrix q;    /* [queries, depth] */
    dg_strided_matrix kt;   /* [depth, keys] */
    dg_strided_matrix mask; /* [queries, keys], with a column stride of 0 or 1; or no data */
    dg_strided_matrix v;    /* [keys, value_depth] */
    dg_strided_matrix y;    /* [queries, value_depth]; not empty */
} dg_attention_head;

enum { DG_ATTENTION_Q, DG_ATTENTION_KT, DG_ATTENTION_V, DG_ATTENTION_MASK };

typedef struct dg_attention {
    dg_attention_head first;
    /* Both walk the batch axes, and give each head's distance from the first. */
    dg_walk inputs; /* its operands are DG_ATTENTION_Q and the rest */
    dg_walk output; /* operand 0 is y */
} dg_attention;

dg_attention_head dg_attention_head_at(const dg_attention *attention, int64_t index);

/* False if scratch memory is short. What it takes is bounded, however long the sequences are. */
bool dg_attention_run(const dg_machine *machine, const dg_attention *attention);

typedef struct dg_attention_kernels {
    /* Both take a head that has been cut down to some of its queries. */
    int64_t (*scratch_floats)(const dg_attention_head *head);
    void (*attend)(const dg_attention_head *head, float *scratch);
} dg_attention_kernels;

#endif
