/* Checking what a caller says of a tensor, and moving the elements that it describes. */
#ifndef DG_API_DESCRIPTOR_H
#define DG_API_DESCRIPTOR_H

#include "base/pool.h"
#include "dougong/operator.h"
#include "tensor/tensor.h"

/* The ND type with this dtype and shape, which may be anything. */
dg_status dg_checked_type(dg_dtype dtype, int rank, const int64_t *dims, dg_type *type,
                          dg_error *err);

typedef struct dg_strides {
    int64_t at[DG_MAX_RANK]; /* row-major along a dim of 1, whatever was given */
    int64_t first, last;     /* the lowest and the highest element, from that at index 0 */
} dg_strides;

/* `given` may be NULL, for dense. */
dg_status dg_checked_strides(const dg_type *type, const int64_t *given, dg_strides *strides,
                             dg_error *err);

/* A descriptor that has been checked. */
typedef struct dg_view {
    dg_type type;
    dg_type stored; /* what the strides step through: the storage array, if `type` is tiled */
    dg_strides strides;
    int64_t offset;
} dg_view;

dg_status dg_view_of(const dg_descriptor *descriptor, dg_view *view, dg_error *err);
dg_descriptor dg_descriptor_of_type(const char *port, const dg_type *type);

/* Refuses strides that might reach an element twice. */
dg_status dg_view_check_writable(const dg_view *view, dg_error *err);
bool dg_views_overlap(const dg_view *a, const void *a_data, const dg_view *b, const void *b_data);
/* The elements, if they lie as a kernel needs them: dense, aligned and in whole bytes. Or NULL. */
void *dg_view_dense_data(const dg_view *view, const void *data);

void dg_view_gather(const dg_team *team, const dg_view *view, const void *data, void *dense);
void dg_view_scatter(const dg_team *team, const dg_view *view, const void *dense, void *data);

#endif
