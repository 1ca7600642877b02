/* What this machine's processor offers. */
#ifndef DG_BASE_CPU_H
#define DG_BASE_CPU_H

#include "base/status.h"

/* Each base, and then its extensions. Within an architecture, a later one is better. */
typedef enum dg_isa {
    DG_ISA_SCALAR = 1 << 0,
    DG_ISA_AVX2 = 1 << 1, /* with FMA and F16C */
    DG_ISA_AVX_VNNI = 1 << 2,
    DG_ISA_AVX512 = 1 << 3, /* F, BW, DQ and VL */
    DG_ISA_AVX512_VNNI = 1 << 4,
    DG_ISA_AVX512_BF16 = 1 << 5,
    DG_ISA_NEON = 1 << 6,
    DG_ISA_NEON_DOT = 1 << 7,
    DG_ISA_NEON_I8MM = 1 << 8,
} dg_isa;

enum { DG_N_ISAS = 9 };

typedef unsigned dg_isa_set;

const char *dg_isa_name(dg_isa isa);
dg_isa_set dg_cpu_isas(void);
/* dg_cpu_isas, less what the environment variable DOUGONG_ISA rules out. */
dg_status dg_allowed_isas(dg_isa_set *allowed, dg_error *err);

/* The cores that this process may use, by its affinity and its cgroups' quotas. */
int dg_cpu_cores(void);
/* The machine's physical memory, or the least limit of the process's cgroups if that is less. */
int64_t dg_cpu_memory_bytes(void);

/* One core's data cache at level 1 or 2. */
int64_t dg_cpu_cache_bytes(int level);
/* Whether a core reads memory faster in several streams than in one, as Intel's do. */
bool dg_cpu_wants_streams(void);

#endif
