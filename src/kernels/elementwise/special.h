/* Special functions that the C library lacks, or has only with global state. */
#ifndef DG_KERNELS_ELEMENTWISE_SPECIAL_H
#define DG_KERNELS_ELEMENTWISE_SPECIAL_H

double dg_erfinv(double x);
double dg_lgamma(double x);
double dg_digamma(double x);

#endif
