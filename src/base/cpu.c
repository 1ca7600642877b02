#include "base/cpu.h"

#include "base/cgroup.h"
#include "base/text.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <time.h>
#include <unistd.h>

#if defined(__x86_64__)
#include <cpuid.h>
#endif

enum {
    UP_TO_AVX2 = DG_ISA_SCALAR | DG_ISA_AVX2,
    UP_TO_AVX_VNNI = UP_TO_AVX2 | DG_ISA_AVX_VNNI,
    ALL_X86 = UP_TO_AVX_VNNI | DG_ISA_AVX512 | DG_ISA_AVX512_VNNI | DG_ISA_AVX512_BF16,
    ALL_ARM = DG_ISA_SCALAR | DG_ISA_NEON | DG_ISA_NEON_DOT | DG_ISA_NEON_I8MM,
};

/* In the order of dg_isa's bits. */
static const struct {
    const char *name;
    dg_isa_set cap; /* what DOUGONG_ISA allows by this name; 0 if it is no cap */
    bool is_extension;
} isas[DG_N_ISAS] = {
    {"scalar", DG_ISA_SCALAR}, {"avx2", UP_TO_AVX2},     {"avx_vnni", UP_TO_AVX_VNNI, true},
    {"avx512", ALL_X86},       {"avx512_vnni", 0, true}, {"avx512_bf16", 0, true},
    {"neon", ALL_ARM},         {"neon_dot", 0, true},    {"neon_i8mm", 0, true},
};

const char *dg_isa_name(dg_isa isa)
{
    return isas[__builtin_ctz(isa)].name;
}

/* Asking costs tens of microseconds in a virtual machine, so it is done once. */
static struct {
    dg_isa_set isas;
    int64_t cache_bytes[2];
} processor;

static dg_isa_set detect_isas(void)
{
    dg_isa_set found = DG_ISA_SCALAR;
#if defined(__x86_64__)
    unsigned features = 0, unused;

    __get_cpuid_count(7, 1, &features, &unused, &unused, &unused);
    /* Every processor with AVX2 also has F16C. */
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
        found |= DG_ISA_AVX2 | (features & bit_AVXVNNI ? DG_ISA_AVX_VNNI : 0);
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
        __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl"))
        found |= DG_ISA_AVX512 | (__builtin_cpu_supports("avx512vnni") ? DG_ISA_AVX512_VNNI : 0) |
                 (features & bit_AVX512BF16 ? DG_ISA_AVX512_BF16 : 0);
#elif defined(__aarch64__)
    found |= DG_ISA_NEON | (getauxval(AT_HWCAP) & HWCAP_ASIMDDP ? DG_ISA_NEON_DOT : 0) |
             (getauxval(AT_HWCAP2) & HWCAP2_I8MM ? DG_ISA_NEON_I8MM : 0);
#endif
    return found;
}

static void detect(void)
{
    int64_t first = sysconf(_SC_LEVEL1_DCACHE_SIZE), second = sysconf(_SC_LEVEL2_CACHE_SIZE);

    processor.isas = detect_isas();
    /* Many Arm systems report nothing. */
    processor.cache_bytes[0] = first > 0 ? first : 32 << 10;
    processor.cache_bytes[1] = second > 0 ? second : 1 << 20;
}

static pthread_once_t detected = PTHREAD_ONCE_INIT;

dg_isa_set dg_cpu_isas(void)
{
    pthread_once(&detected, detect);
    return processor.isas;
}

int64_t dg_cpu_cache_bytes(int level)
{
    pthread_once(&detected, detect);
    return processor.cache_bytes[level - 1];
}

bool dg_cpu_wants_streams(void)
{
#if defined(__x86_64__)
    return __builtin_cpu_is("intel");
#else
    return false;
#endif
}

/* What one word of DOUGONG_ISA leaves; 0 if it is neither a cap nor "-" and an extension. */
static dg_isa_set allowed_by(const char *word, size_t length)
{
    bool switches_off = *word == '-';

    for (int i = 0; i < DG_N_ISAS; i++) {
        if (strlen(isas[i].name) != length - switches_off ||
            strncasecmp(word + switches_off, isas[i].name, length - switches_off) != 0)
            continue;
        if (!switches_off)
            return isas[i].cap;
        return isas[i].is_extension ? ~(1U << i) : 0;
    }
    return 0;
}

static dg_status refuse_word(const char *word, size_t length, dg_error *err)
{
    dg_text caps = {""}, switches = {""};

    for (int i = 0; i < DG_N_ISAS; i++) {
        if (isas[i].cap)
            dg_text_append(&caps, "%s%s", *caps.text ? ", " : "", isas[i].name);
        if (isas[i].is_extension)
            dg_text_append(&switches, "%s-%s", *switches.text ? ", " : "", isas[i].name);
    }
    return dg_fail(
        err, DG_ERR_ARGUMENT,
        "DOUGONG_ISA has \"%.*s\"; it takes a cap (%s) and extensions to switch off (%s)",
        (int)length, word, caps.text, switches.text);
}

dg_status dg_allowed_isas(dg_isa_set *allowed, dg_error *err)
{
    static const char separators[] = ", ";
    const char *word = getenv("DOUGONG_ISA");

    *allowed = dg_cpu_isas();
    while (word && *(word += strspn(word, separators))) {
        size_t length = strcspn(word, separators);
        dg_isa_set left = allowed_by(word, length);

        if (!left)
            return refuse_word(word, length, err);
        *allowed &= left;
        word += length;
    }
    return DG_OK;
}

/* A cgroup's files take longer to read than a single operator takes to prepare and run, so a limit
 * is read at most once a second. */
struct limit {
    atomic_int_fast64_t value, second;
};

static int64_t recent(struct limit *limit, int64_t (*read_limit)(const char *root))
{
    int64_t second = time(NULL);

    if (atomic_load(&limit->second) != second) {
        atomic_store(&limit->value, read_limit(""));
        atomic_store(&limit->second, second);
    }
    return atomic_load(&limit->value);
}

int dg_cpu_cores(void)
{
    static struct limit quota = {.second = -1};
    cpu_set_t allowed;
    int64_t cores = sched_getaffinity(0, sizeof allowed, &allowed) == 0
                        ? CPU_COUNT(&allowed)
                        : sysconf(_SC_NPROCESSORS_ONLN);

    return (int)dg_max(1, dg_min(cores, recent(&quota, dg_cgroup_cores)));
}

int64_t dg_cpu_memory_bytes(void)
{
    static struct limit limit = {.second = -1};
    int64_t physical = (int64_t)sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
    return dg_min(physical, recent(&limit, dg_cgroup_memory_bytes));
}
