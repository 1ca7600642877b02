/* How far a dumped tensor is from a computed one, and how far it may be. */
#ifndef DG_DUMP_DISTANCE_H
#define DG_DUMP_DISTANCE_H

#include "tensor/narrow.h"
#include "tensor/tensor.h"

/* Quantised numbers. The least change to what is quantised may move one to the next code. */
#define DG_TYPES_CODES (DG_TYPES_8BIT_INT | DG_TYPES_NARROW)

typedef struct dg_distance {
    double cosine, absolute; /* over the elements that are finite on both sides */
    /* The largest difference over the largest expected magnitude. It is infinite if a NaN or an
     * infinity is not matched. */
    double relative;
    double overall;    /* the norm of the differences over that of the expected elements */
    double total;      /* the sum of the differences, over that magnitude */
    double norm_ratio; /* the dumped elements' over the expected ones' */
    int64_t worst;     /* the index of the element that gives `relative` */
    int64_t n_nans, n_infinities; /* dumped, where something else was expected */
    bool only_flips;              /* few codes differ, and each by one step */
} dg_distance;

/* The tensors here are plain and real, and of one shape. `least_magnitude` stands in for the
 * expected tensor's if that is smaller. */
dg_distance dg_measure_distance(const dg_tensor *dumped, const dg_tensor *expected,
                                double least_magnitude);
/* The largest that is finite, and no mask. */
double dg_magnitude(const dg_tensor *tensor);

/* The relative error that is allowed in what has been computed in this dtype: 0 for an integer. */
double dg_tolerance_of(dg_dtype dtype);

#endif
