/* For what dg_vec does not cover, such as integers and bools: loops that the compiler vectorises.
 */
#ifndef DG_KERNELS_SIMD_LOOP_H
#define DG_KERNELS_SIMD_LOOP_H

/* Goes before a loop in which no iteration reads what another writes. Unlike `restrict`, it lets
 * the output be one of the inputs. */
#define DG_VECTORISE _Pragma("omp simd")

#endif
