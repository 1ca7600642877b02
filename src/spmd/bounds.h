/* What the graph proves about the size of a tensor's elements, whatever the feeds are. */
#ifndef DG_SPMD_BOUNDS_H
#define DG_SPMD_BOUNDS_H

#include "graph/op.h"

/* No element of this float tensor has a larger magnitude, though some may be NaN. INFINITY if
 * nothing is proved. */
double dg_magnitude_bound(const dg_value *value);

#endif
