/* What this machine's processor offers. */
#ifndef DG_BASE_CPU_H
#define DG_BASE_CPU_H

#include "base/status.h"

typedef enum dg_isa {
    DG_ISA_SCALAR = 1 << 0,
    DG_ISA_AVX2 = 1 << 1,   /* with FMA and F16C */
    DG_ISA_AVX512 = 1 << 2, /* F, BW, DQ and VL */
    DG_ISA_AVX512_VNNI = 1 << 3,
    DG_ISA_NEON = 1 << 4,
    DG_ISA_NEON_DOT = 1 << 5,
} dg_isa;

typedef unsigned dg_isa_set;

dg_isa_set dg_cpu_isas(void);
/* dg_cpu_isas, capped by the environment variable DOUGONG_ISA. */
dg_status dg_allowed_isas(dg_isa_set *allowed, dg_error *err);

/* The cores that this process may use, by its affinity and its cgroup's quota. */
int dg_cpu_cores(void);
/* The machine's physical memory, or its cgroup's limit if that is less. */
int64_t dg_cpu_memory_bytes(void);

/* One core's data cache at level 1 or 2. */
int64_t dg_cpu_cache_bytes(int level);

#endif
