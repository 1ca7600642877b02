/* Says which instruction set this compilation of a source in a simd/ is for. The build defines
 * DG_BASE, and DG_EXTENSION too for the few sources that an extension compiles once more. */
#ifndef DG_KERNELS_SIMD_ISA_H
#define DG_KERNELS_SIMD_ISA_H

#define DG_PASTE(name, isa) name##_##isa
#define DG_WITH_SUFFIX(name, isa) DG_PASTE(name, isa)

#define DG_PER_ISA(name) DG_WITH_SUFFIX(name, DG_BASE)
#if defined(DG_EXTENSION)
#define DG_PER_EXTENSION(name) DG_WITH_SUFFIX(name, DG_EXTENSION)
#else
#define DG_PER_EXTENSION(name) DG_PER_ISA(name)
#endif

#endif
