/* Says which instruction set this compilation of a source in simd/ is for. */
#ifndef DG_KERNELS_SIMD_ISA_H
#define DG_KERNELS_SIMD_ISA_H

#if defined(DG_SIMD_AVX512)
#define DG_PER_ISA(name) name##_avx512
#define DG_THIS_ISA_NAME "avx512"
#elif defined(DG_SIMD_AVX2)
#define DG_PER_ISA(name) name##_avx2
#define DG_THIS_ISA_NAME "avx2"
#elif defined(DG_SIMD_NEON)
#define DG_PER_ISA(name) name##_neon
#define DG_THIS_ISA_NAME "neon"
#else
#define DG_PER_ISA(name) name##_scalar
#define DG_THIS_ISA_NAME "scalar"
#endif

/* The integer product and the table are compiled once more for a set's dot product instructions. */
#if !defined(DG_SIMD_DOT)
#define DG_PER_DOT(name) DG_PER_ISA(name)
#define DG_THIS_DOT_NAME ""
#elif defined(DG_SIMD_AVX512)
#define DG_PER_DOT(name) name##_avx512_vnni
#define DG_THIS_DOT_NAME "_vnni"
#else
#define DG_PER_DOT(name) name##_neon_dot
#define DG_THIS_DOT_NAME "_dot"
#endif

#endif
