/* The operators with which lowering computes only some rows of a batch of sequences. A row is all
 * that a tensor holds for one token.
 *
 * Each run first gives marks to its tokens, as uint8 [batch, length]. From those comes a list of
 * the rows to compute. A packed tensor has just these, and keeps its rank: its axes of the batch
 * and of the tokens have the list's first two extents, which are [1, rows] or [batch, rows of
 * each]. */
#ifndef DG_OPS_ROWS_ROWS_H
#define DG_OPS_ROWS_ROWS_H

#include "ops/common.h"

typedef enum dg_token_mark {
    DG_TOKEN_SEEN = 1 << 0,  /* some query attends to it */
    DG_TOKEN_READ = 1 << 1,  /* something other than attention reads it */
    DG_TOKEN_BLIND = 1 << 2, /* every key is hidden from it, so hidden keys do count for it */
    DG_TOKEN_WILD = 1 << 3,  /* it may hold a value that no mask can hide, such as NaN */
} dg_token_mark;

/* The attribute "test" of MarkRows. */
typedef enum dg_row_test {
    DG_READ_UNLESS_ZERO,
    DG_READ_IF_ZERO,
    DG_WILD_IF_LARGE,
    /* For these, x has indices instead of rows. */
    DG_READ_BY_INDEX,    /* into all tokens */
    DG_READ_BY_POSITION, /* in the sequence that axis 0 of x stands for */
    DG_READ_BY_PAIRS,    /* of a sequence and a position */
} dg_row_test;

/* A list is int64 [.., .., 3], in the order of `index`. */
typedef struct dg_row {
    int64_t sequence, position;
    int64_t index; /* sequence * length + position */
} dg_row;

static inline int64_t dg_count_listed(const dg_tensor *list)
{
    return list->type.dims[0] * list->type.dims[1];
}

/* The place in the list of the first row whose index is not below this one. */
int64_t dg_find_row(const dg_tensor *list, int64_t index);

typedef struct dg_span {
    int64_t begin, end;
} dg_span;

/* The positions between a pair of bounds, which mean what they do in a Slice. The attribute "picks"
 * has such pairs. */
dg_span dg_picked_span(const int64_t bounds[2], int64_t length);

/* Where a tensor has its rows. The two are the same axis if it has batch * length elements. One
 * that is the same for all sequences has no `batch`, and one without rows has neither. */
typedef struct dg_row_axes {
    int batch, token;
} dg_row_axes;

enum { DG_NO_AXIS = -1 };

#define DG_NO_ROWS ((dg_row_axes){DG_NO_AXIS, DG_NO_AXIS})
#define DG_ROW_AXES_ATTRS(axes) \
    DG_INT("batch_axis", (axes).batch), DG_INT("token_axis", (axes).token)
#define DG_ROW_AXES_DEFS        \
    {DG_INT("batch_axis", 0)},  \
    {                           \
        DG_INT("token_axis", 1) \
    }

/* A tensor by its rows, each of which lies in some pieces. Strides count bytes. */
typedef struct dg_row_view {
    char *data;
    int64_t batch_stride, token_stride;
    int64_t n_pieces, piece_bytes;
    int64_t n_between, between_stride, before_stride; /* of the axes around the first of the two */
} dg_row_view;

/* The axes are the node's. `length` is the tokens of each sequence. */
dg_row_view dg_view_rows(const dg_node *node, const dg_tensor *tensor, int64_t length);

static inline char *dg_piece_of_row(const dg_row_view *view, int64_t sequence, int64_t position,
                                    int64_t piece)
{
    return view->data + sequence * view->batch_stride + position * view->token_stride +
           piece / view->n_between * view->before_stride +
           piece % view->n_between * view->between_stride;
}

/* For an operator that adds to the marks of input 0: copies those to its output, and gives that. */
uint8_t *dg_begin_marking(const dg_run *run);

/* For a step of UnpackRows: writes zeros where it does, into a tensor of its output's type. Gives
 * the number of those rows. */
int64_t dg_clear_skipped_rows(const dg_run *run, const dg_tensor *tensor);

#endif
