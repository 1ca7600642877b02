/* Rounds float32 rows to int8 in groups, for the kernel of GGUF's types. It takes as many groups at
 * once as a vector has lanes, so that their maxima and totals are found together. */
#include "kernels/matmul/simd/records.h"

enum { GROUP_VECTORS = DG_QUANT_GROUP / DG_LANES };

int64_t DG_PER_ISA(dg_groups_row_bytes)(int64_t depth, int64_t block_depth)
{
    return 2 * dg_ceil_div(depth, block_depth) * (int64_t)sizeof(dg_row_group);
}

/* Lane i of the result is the sum or the maximum of vector i, which it overwrites. */
DG_INLINE dg_vec reduce_each(dg_vec *vectors, bool sums)
{
#pragma GCC unroll 4
    for (int half = DG_LANES / 2; half > 0; half /= 2) {
        DG_EACH_ROW(i, half) {
            dg_vec pair[2];
            dg_vec_interleave(vectors[i], vectors[i + half], pair);
            vectors[i] = sums ? dg_vec_add(pair[0], pair[1]) : dg_vec_max(pair[0], pair[1]);
        }
    }
    return vectors[0];
}

DG_INLINE dg_vec find_scales(const float *values, int64_t count)
{
    dg_vec largest[DG_LANES + 1];

    for (int64_t group = 0; group < DG_LANES; group++) {
        const float *own = values + dg_min(group, count - 1) * DG_QUANT_GROUP;

        largest[group] = dg_vec_abs(dg_vec_load(own));
        DG_EACH_ROW(v, GROUP_VECTORS - 1)
            largest[group] =
                dg_vec_max(largest[group], dg_vec_abs(dg_vec_load(own + (v + 1) * DG_LANES)));
    }
    return dg_vec_div(reduce_each(largest, false), dg_vec_broadcast(INT8_MAX));
}

/* Gives the sums of the codes in each lane: of the first 16, and of all. */
DG_INLINE void round_group(const float *values, dg_vec divisor, dg_row_group *to, dg_vec *first,
                           dg_vec *all)
{
    const dg_vec shifter = dg_vec_broadcast(0x1.8p23F); /* leaves the integer in the lowest bits */
    dg_vec minus_sums = dg_vec_zero();

    DG_EACH_ROW(v, GROUP_VECTORS) {
        dg_vec shifted =
            dg_vec_add(dg_vec_div(dg_vec_load(values + v * DG_LANES), divisor), shifter);

        dg_ivec_store_bytes((uint8_t *)to->words + v * DG_LANES, dg_ivec_of_floats(shifted),
                            DG_LANES);
        minus_sums = dg_vec_add(minus_sums, dg_vec_sub(shifter, shifted));
        if (v < GROUP_VECTORS / 2)
            *first = minus_sums;
    }
    *all = minus_sums;
}

static void round_groups(const float *values, const float *upcoming, int64_t count,
                         dg_row_group *to, int64_t stride)
{
    const dg_vec found = find_scales(values, count);
    dg_vec firsts[DG_LANES + 1], alls[DG_LANES + 1];
    float scales[DG_LANES], sums[DG_LANES];

    dg_vec_store(scales,
                 dg_vec_select(dg_vec_eq(found, dg_vec_zero()), dg_vec_broadcast(1), found));
    for (int64_t group = 0; group < count; group++) {
        dg_prefetch_row(upcoming + group * DG_QUANT_GROUP, DG_QUANT_GROUP);
        round_group(values + group * DG_QUANT_GROUP, dg_vec_broadcast(scales[group]),
                    &to[group * stride], &firsts[group], &alls[group]);
    }
    for (int64_t group = count; group < DG_LANES; group++)
        firsts[group] = alls[group] = dg_vec_zero();

    /* A NaN or an infinity in a group makes its total NaN, and so its scale. */
    const dg_vec totals = reduce_each(alls, true);
    const dg_ivec whole = dg_vec_to_ivec(totals), first = dg_vec_to_ivec(reduce_each(firsts, true));
    dg_vec_store(scales, dg_vec_fma(totals, dg_vec_zero(), found));
    dg_vec_store(sums, dg_vec_mul(totals, dg_vec_load(scales)));
    for (int64_t group = 0; group < count; group++, to += stride) {
        to->scale = scales[group];
        to->minus_sum = sums[group];
        to->minus_total = (int32_t)whole[group];
        to->minus_first = (int32_t)first[group];
        to->is_refined = false;
    }
}

static void refine(const float *values, dg_row_group *group, dg_row_group *rest)
{
    float lost[DG_QUANT_GROUP];
    dg_vec first, all;

    DG_EACH_ROW(v, GROUP_VECTORS) {
        dg_vec steps =
            dg_vec_div(dg_vec_load(values + v * DG_LANES), dg_vec_broadcast(group->scale));
        dg_vec code = dg_ivec_to_float(dg_vec_to_ivec(steps));
        dg_vec_store(lost + v * DG_LANES,
                     dg_vec_mul(dg_vec_sub(steps, code), dg_vec_broadcast(DG_REST_STEPS)));
    }
    round_group(lost, dg_vec_broadcast(1), rest, &first, &all);
    rest->scale = group->scale / DG_REST_STEPS;
    rest->minus_total = (int32_t)dg_vec_reduce_add(all);
    group->is_refined = true;
}

static void copy_groups(const dg_row_group *from, int64_t count, dg_row_group *to, int64_t stride)
{
    for (int64_t i = 0; i < count; i++) {
        to[i * stride] = from[i];
        if (from[i].is_refined)
            to[(count + i) * stride] = from[count + i];
    }
}

int32_t DG_PER_ISA(dg_prepare_groups)(const dg_int_row *row, void *prepared)
{
    const float *values = row->elements;
    const int64_t n_whole = row->depth / DG_QUANT_GROUP, left = row->depth % DG_QUANT_GROUP;
    const int64_t n_groups = n_whole + (left > 0), stride = row->band_rows;
    dg_row_group *groups = prepared;
    float padded[DG_QUANT_GROUP] = {0}, squares = 0;

    if (row->rounded) {
        copy_groups(row->rounded, n_groups, groups, stride);
        return 0;
    }
    for (int64_t i = 0; i < n_whole; i += DG_LANES)
        round_groups(values + i * DG_QUANT_GROUP, row->upcoming + i * DG_QUANT_GROUP,
                     dg_min(n_whole - i, DG_LANES), groups + i * stride, stride);
    if (left > 0) {
        memcpy(padded, values + n_whole * DG_QUANT_GROUP, (size_t)left * sizeof *values);
        round_groups(padded, padded, 1, groups + n_whole * stride, 0);
    }
    if (!row->refines_outliers)
        return 0;

    for (int64_t i = 0; i < n_groups; i++)
        squares += groups[i * stride].scale * groups[i * stride].scale;
    const float least = dg_outlier_scale(squares, n_groups);
    for (int64_t i = 0; i < n_groups; i++) {
        if (groups[i * stride].scale > least)
            refine(i < n_whole ? values + i * DG_QUANT_GROUP : padded, &groups[i * stride],
                   &groups[(n_groups + i) * stride]);
    }
    return 0;
}
