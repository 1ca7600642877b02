#include "base/cpu.h"

#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>
#include <sys/auxv.h>
#include <unistd.h>

dg_isa_set dg_cpu_isas(void)
{
    dg_isa_set isas = DG_ISA_SCALAR;
#if defined(__x86_64__)
    /* Every processor with AVX2 also has F16C. */
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
        isas |= DG_ISA_AVX2;
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
        __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl"))
        isas |= DG_ISA_AVX512;
    if ((isas & DG_ISA_AVX512) && __builtin_cpu_supports("avx512vnni"))
        isas |= DG_ISA_AVX512_VNNI;
#elif defined(__aarch64__)
    isas |= DG_ISA_NEON;
    if (getauxval(AT_HWCAP) & HWCAP_ASIMDDP)
        isas |= DG_ISA_NEON_DOT;
#endif
    return isas;
}

dg_status dg_allowed_isas(dg_isa_set *allowed, dg_error *err)
{
    static const struct {
        const char *name;
        dg_isa_set isas;
    } caps[] = {
        {"scalar", DG_ISA_SCALAR},
        {"avx2", DG_ISA_SCALAR | DG_ISA_AVX2},
        {"avx512", DG_ISA_SCALAR | DG_ISA_AVX2 | DG_ISA_AVX512 | DG_ISA_AVX512_VNNI},
        {"neon", DG_ISA_SCALAR | DG_ISA_NEON | DG_ISA_NEON_DOT},
    };
    const char *cap = getenv("DOUGONG_ISA");

    *allowed = dg_cpu_isas();
    if (!cap || !*cap)
        return DG_OK;
    for (size_t i = 0; i < DG_COUNT(caps); i++) {
        if (strcasecmp(cap, caps[i].name) == 0) {
            *allowed &= caps[i].isas;
            return DG_OK;
        }
    }
    return dg_fail(err, DG_ERR_ARGUMENT,
                   "DOUGONG_ISA is \"%s\"; it must be scalar, avx2, avx512 or neon", cap);
}

/* The number at the start of a file, and the one after it. "max" and a missing file give 0. */
static void read_two_numbers(const char *path, int64_t *first, int64_t *second)
{
    char line[64] = "";
    char *rest;
    FILE *file = fopen(path, "re");

    if (file && !fgets(line, sizeof line, file))
        line[0] = '\0';
    if (file)
        fclose(file);
    *first = strtoll(line, &rest, 10);
    *second = strtoll(rest, NULL, 10);
}

/* 0 if there is no quota. */
static int64_t cgroup_cores(void)
{
    int64_t quota, period, unused;

    read_two_numbers("/sys/fs/cgroup/cpu.max", &quota, &period);
    if (quota <= 0) {
        read_two_numbers("/sys/fs/cgroup/cpu/cpu.cfs_quota_us", &quota, &unused);
        read_two_numbers("/sys/fs/cgroup/cpu/cpu.cfs_period_us", &period, &unused);
    }
    return quota > 0 && period > 0 ? dg_ceil_div(quota, period) : 0;
}

int dg_cpu_cores(void)
{
    cpu_set_t allowed;
    int64_t cores = sched_getaffinity(0, sizeof allowed, &allowed) == 0
                        ? CPU_COUNT(&allowed)
                        : sysconf(_SC_NPROCESSORS_ONLN);
    int64_t quota = cgroup_cores();

    return (int)dg_max(1, quota ? dg_min(cores, quota) : cores);
}

int64_t dg_cpu_memory_bytes(void)
{
    int64_t physical = (int64_t)sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
    int64_t limit, unused;

    read_two_numbers("/sys/fs/cgroup/memory.max", &limit, &unused);
    if (limit <= 0)
        read_two_numbers("/sys/fs/cgroup/memory/memory.limit_in_bytes", &limit, &unused);
    return limit > 0 ? dg_min(physical, limit) : physical;
}

int64_t dg_cpu_cache_bytes(int level)
{
    /* Many Arm systems report nothing. */
    int64_t typical = level == 1 ? 32 << 10 : 1 << 20;
    int64_t reported = sysconf(level == 1 ? _SC_LEVEL1_DCACHE_SIZE : _SC_LEVEL2_CACHE_SIZE);

    return reported > 0 ? reported : typical;
}
