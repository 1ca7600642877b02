/* What Resize's inference tells its execution. */
#ifndef DG_OPS_IMAGE_RESIZE_H
#define DG_OPS_IMAGE_RESIZE_H

#include "ops/movement.h"

enum { DG_RESIZE_X, DG_RESIZE_ROI, DG_RESIZE_SCALES, DG_RESIZE_SIZES };

typedef struct dg_resized_axis {
    dg_dim size; /* in the output */
    /* The scale is their quotient. From sizes both are whole, which keeps exact positions exact. */
    double new_length, old_length;
    double roi_start, roi_end;
} dg_resized_axis;

/* The rank of X is known. All but `size` is valid only if the data of the other inputs is. */
dg_status dg_read_resized_axes(const dg_infer *infer, dg_resized_axis *axes);

/* ---- resize_run.c ---- */

/* Fails on a mode that does not exist. */
dg_status dg_check_resize_modes(const dg_infer *infer);
/* Whether the input roi has any effect. */
bool dg_resize_crops(const dg_node *node);

dg_status dg_resize_reference(const dg_run *run);
dg_status dg_resize_tuned(const dg_run *run);

#endif
