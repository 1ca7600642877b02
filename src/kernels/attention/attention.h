/* Attention in float32, for each head: y = softmax(scores) @ v. The scores are made in steps, of
 * which all but the first are optional:
 *
 *     scores = scale * q @ kt
 *     scores = softcap * tanh(scores / softcap)
 *     scores = fill, where `selector` equals `fills_on`
 *     scores = scores + bias + mask, and -infinity is added outside the window */
#ifndef DG_KERNELS_ATTENTION_ATTENTION_H
#define DG_KERNELS_ATTENTION_ATTENTION_H

#include "kernels/machine.h"
#include "tensor/element.h"
#include "tensor/tensor.h"

/* A matrix that is read or written where it lies. Strides count elements, and 0 repeats. */
typedef struct dg_strided_matrix {
    void *data; /* NULL if it is absent */
    int64_t row_stride, column_stride;
    dg_dtype narrow; /* 0 for float32. Keys and values may be float16, bfloat16 or int8 */
} dg_strided_matrix;

static inline dg_dtype dg_narrow_dtype(dg_dtype dtype)
{
    return dtype == DG_FLOAT32 ? DG_UNDEFINED : dtype;
}

static inline dg_dtype dg_strided_dtype(const dg_strided_matrix *matrix)
{
    return matrix->narrow ? matrix->narrow : DG_FLOAT32;
}

/* The matrix that starts at this element. */
static inline dg_strided_matrix dg_strided_from(dg_strided_matrix matrix, int64_t row,
                                                int64_t column)
{
    int64_t size = !matrix.narrow ? 4 : matrix.narrow == DG_INT8 ? 1 : 2;

    if (matrix.data)
        matrix.data =
            (char *)matrix.data + (row * matrix.row_stride + column * matrix.column_stride) * size;
    return matrix;
}

/* Of float32. */
static inline float *dg_strided_at(const dg_strided_matrix *matrix, int64_t row, int64_t column)
{
    return (float *)matrix->data + row * matrix->row_stride + column * matrix->column_stride;
}

static inline float dg_strided_get(const dg_strided_matrix *matrix, int64_t row, int64_t column)
{
    if (!matrix->narrow)
        return *dg_strided_at(matrix, row, column);
    return (float)dg_load_double(matrix->narrow, dg_strided_from(*matrix, row, column).data, 0);
}

/* Query i sees key j if lowest <= j - i <= highest, and j < end. A key that no query of its head
 * sees has no influence, whatever it holds. */
typedef struct dg_key_window {
    int64_t lowest, highest, end;
} dg_key_window;

/* A bound that hides nothing, and that sizes can be added to. */
#define DG_OPEN_WINDOW (4 * DG_MAX_ELEMENTS)

/* Which queries get probabilities of 0 instead of NaN. */
typedef enum dg_zeroed_rows {
    DG_ZERO_NO_ROWS,
    DG_ZERO_HIDDEN_ROWS, /* those from which -infinity hides every key */
    DG_ZERO_NAN_ROWS,    /* all */
} dg_zeroed_rows;

typedef enum dg_score_stage {
    DG_SCORES_SCALED,
    DG_SCORES_CAPPED,
    DG_SCORES_MASKED,
    DG_SCORES_NORMALISED,
} dg_score_stage;

enum {
    DG_ATTENTION_Q,
    DG_ATTENTION_KT,
    DG_ATTENTION_V,
    DG_ATTENTION_Y,
    /* From here on they are [queries, keys], with a column stride of 0 or 1, and optional. */
    DG_ATTENTION_MASK,
    DG_ATTENTION_BIAS,
    DG_ATTENTION_SELECTOR,
    DG_ATTENTION_SCORES,
    DG_ATTENTION_SINK,
    DG_ATTENTION_OPERANDS,
};

typedef struct dg_attention_head {
    int64_t queries, keys, depth, value_depth;
    float scale;
    float softcap; /* 0 for none */
    float fill, fills_on;
    dg_zeroed_rows zeroed_rows;
    dg_score_stage stage; /* that `scores` gets */
    dg_key_window window; /* dg_attention_head_at sets it */
    bool has_few_queries; /* before any cut; dg_attention_run sets it */
    /* If set, both products may round their float32 operands, for this format of bfloat16. */
    const struct dg_weight_format *rounding;
    union {
        struct {
            dg_strided_matrix q;  /* [queries, depth] */
            dg_strided_matrix kt; /* [depth, keys] */
            dg_strided_matrix v;  /* [keys, value_depth] */
            dg_strided_matrix y;  /* [queries, value_depth] */
            dg_strided_matrix mask, bias, selector;
            dg_strided_matrix scores; /* a second result */
            dg_strided_matrix sink;   /* one more score for each query, whose value is 0 */
        };
        dg_strided_matrix operands[DG_ATTENTION_OPERANDS];
    };
} dg_attention_head;

typedef struct dg_attention_axis {
    int64_t extent;
    int64_t strides[DG_ATTENTION_OPERANDS];
} dg_attention_axis;

typedef struct dg_attention {
    dg_attention_head first;
    int rank; /* at least 1 */
    dg_attention_axis axes[DG_MAX_RANK];
    /* So many neighbours along the last axis share one matrix of keys, or of values. */
    int64_t key_repeats, value_repeats;
    const dg_key_window *windows; /* for each position along the first axis; or NULL */
    /* Likewise, the first head of each, for sequences of different lengths. That axis then has no
     * strides, and `first` has the most queries and keys. None is without queries. */
    const dg_attention_head *sequences;
} dg_attention;

int64_t dg_attention_count_heads(const dg_attention *attention);
dg_attention_head dg_attention_head_at(const dg_attention *attention, int64_t index);

typedef struct dg_key_range {
    int64_t begin, end; /* 0 <= begin <= end <= keys */
} dg_key_range;

/* From the first key that the window shows to query `first`, to the last that it shows `last`. */
static inline dg_key_range dg_keys_in_window(const dg_attention_head *head, int64_t first,
                                             int64_t last)
{
    int64_t end = dg_min(dg_min(head->keys, head->window.end), last + head->window.highest + 1);

    end = dg_max(end, 0);
    return (dg_key_range){dg_min(dg_max(first + head->window.lowest, 0), end), end};
}

/* A score after the selector, the bias and the mask. */
static inline float dg_add_masks(const dg_attention_head *head, int64_t query, int64_t key,
                                 float score)
{
    if (head->selector.data && *dg_strided_at(&head->selector, query, key) == head->fills_on)
        score = head->fill;
    if (head->bias.data)
        score += *dg_strided_at(&head->bias, query, key);
    if (head->mask.data)
        score += *dg_strided_at(&head->mask, query, key);
    return score;
}

/* Whether a query whose weights add up to `total` gets probabilities of 0. */
bool dg_attention_zeroes_row(const dg_attention_head *head, int64_t query, double total);

/* Both are false if scratch memory is short. What the tuned one takes does not grow with the
 * product of the lengths, and it gives no `scores`. */
bool dg_attention_reference(const dg_machine *machine, const dg_attention *attention);
bool dg_attention_run(const dg_machine *machine, const dg_attention *attention);

/* ---- What an instruction set supplies ---- */

/* Each task rearranges all of kt, so more are cheaper. */
enum { DG_MAX_TASK_QUERIES = 256 };

/* One query's running softmax: its largest score, kept finite, and the total of its weights
 * exp(score - largest). */
typedef struct dg_softmax_state {
    float largest, total;
} dg_softmax_state;

/* Both take a head that has been cut down to some of its queries or keys, with at least one of
 * each. */
typedef struct dg_attention_kernels {
    int64_t (*scratch_floats)(const dg_attention_head *head);
    /* Fills `states`, and y with the sums of the weighted values: over each query's total if
     * it `divides`. */
    void (*attend)(const dg_attention_head *head, bool divides, dg_softmax_state *states,
                   float *scratch);
} dg_attention_kernels;

#endif
