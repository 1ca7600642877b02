#include "kernels/machine.h"

#include "base/text.h"
#include "base/util.h"

#include <pthread.h>

extern const dg_kernels dg_kernels_scalar, dg_kernels_avx2, dg_kernels_avx512, dg_kernels_neon;
extern const struct dg_weight_formats dg_weight_formats_avx_vnni, dg_weight_formats_avx512_vnni,
    dg_weight_formats_avx512_bf16, dg_weight_formats_neon_dot, dg_weight_formats_neon_i8mm;

/* The best first, among the bases and among each one's extensions. */
static const struct base {
    dg_isa isa;
    const dg_kernels *kernels;
    struct extension {
        dg_isa isa;
        const struct dg_weight_formats *formats;
    } extensions[DG_MAX_EXTENSIONS];
} bases[] = {
#if defined(__x86_64__) && !defined(DG_SCALAR_ONLY)
    {DG_ISA_AVX512,
     &dg_kernels_avx512,
     {{DG_ISA_AVX512_VNNI, &dg_weight_formats_avx512_vnni},
      {DG_ISA_AVX512_BF16, &dg_weight_formats_avx512_bf16}}},
    {DG_ISA_AVX2, &dg_kernels_avx2, {{DG_ISA_AVX_VNNI, &dg_weight_formats_avx_vnni}}},
#elif defined(__aarch64__) && !defined(DG_SCALAR_ONLY)
    {DG_ISA_NEON,
     &dg_kernels_neon,
     {{DG_ISA_NEON_I8MM, &dg_weight_formats_neon_i8mm},
      {DG_ISA_NEON_DOT, &dg_weight_formats_neon_dot}}},
#endif
    {DG_ISA_SCALAR, &dg_kernels_scalar},
};

/* Each base with each subset of its extensions. */
static struct combination {
    dg_kernels kernels;
    dg_text name;
} combinations[DG_COUNT(bases)][1 << DG_MAX_EXTENSIONS];

static void combine(const struct base *base, unsigned subset, struct combination *combination)
{
    dg_kernels *kernels = &combination->kernels;
    int n_tables = 0;

    *kernels = *base->kernels;
    kernels->name = combination->name.text;
    dg_text_append(&combination->name, "%s", dg_isa_name(base->isa));
    for (int i = 0; i < DG_MAX_EXTENSIONS; i++) {
        if (!(subset >> i & 1) || !base->extensions[i].isa)
            continue;
        kernels->weight_formats[n_tables++] = base->extensions[i].formats;
        dg_text_append(&combination->name, "+%s", dg_isa_name(base->extensions[i].isa));
    }
    kernels->weight_formats[n_tables] = base->kernels->weight_formats[0];
}

static void combine_all(void)
{
    for (size_t i = 0; i < DG_COUNT(bases); i++) {
        for (unsigned subset = 0; subset < DG_COUNT(combinations[i]); subset++)
            combine(&bases[i], subset, &combinations[i][subset]);
    }
}

const dg_kernels *dg_kernels_select(dg_isa_set allowed)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    size_t best = 0;
    unsigned subset = 0;

    pthread_once(&once, combine_all);
    while (best + 1 < DG_COUNT(bases) && !(allowed & bases[best].isa))
        best++;
    for (int i = 0; i < DG_MAX_EXTENSIONS; i++)
        subset |= (allowed & bases[best].extensions[i].isa ? 1U : 0) << i;
    return &combinations[best][subset].kernels;
}
