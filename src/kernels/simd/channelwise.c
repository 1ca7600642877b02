/* Pooling and depthwise convolution, on a few places by one vector of channels at a time. */
#include "kernels/channelwise.h"

#include "kernels/simd/epilogue.h"

#include <math.h>

enum { TILE_PLACES = 4 };

DG_INLINE dg_vec add_term(dg_channelwise_kind kind, dg_vec total, dg_vec x, dg_vec weight)
{
    if (kind == DG_CHANNELWISE_MAX)
        return dg_vec_select(dg_vec_eq(x, x), dg_vec_max(x, total), x);
    return kind == DG_CHANNELWISE_AVERAGE ? dg_vec_add(total, x) : dg_vec_fma(x, weight, total);
}

/* `kind` and `n_places` are constants, so that the totals stay in registers. */
DG_INLINE void compute_tile(const dg_stretch *stretch, dg_channelwise_kind kind, int64_t first,
                            int n_places, int64_t channel, int64_t lanes)
{
    const dg_channelwise *job = stretch->job;
    const dg_epilogue *epilogue = &job->epilogue;
    int64_t channels = job->channels;
    int64_t stride = job->window.axes[DG_WINDOW_LAST].stride;
    dg_vec totals[TILE_PLACES];

#pragma GCC unroll 4
    for (int i = 0; i < n_places; i++)
        totals[i] = dg_vec_broadcast(kind == DG_CHANNELWISE_MAX ? -INFINITY : 0);

    for (const dg_tap *tap = stretch->taps; tap < stretch->taps + stretch->n_taps; tap++) {
        const float *x = job->x + (tap->pixel + first * stride) * channels + channel;
        dg_vec weight = dg_vec_zero();
        if (kind == DG_CHANNELWISE_WEIGHTED_SUM)
            weight = dg_vec_load_upto(job->weights + tap->index * channels + channel, lanes, 0);
#pragma GCC unroll 4
        for (int i = 0; i < n_places; i++) {
            dg_vec term = dg_vec_load_upto(x + i * stride * channels, lanes, 0);
            totals[i] = add_term(kind, totals[i], term, weight);
        }
    }

#pragma GCC unroll 4
    for (int i = 0; i < n_places; i++) {
        int64_t place = stretch->first_place + first + i;
        dg_vec y = totals[i];
        if (kind == DG_CHANNELWISE_AVERAGE)
            y = dg_vec_div(y, dg_vec_broadcast(stretch->divisor));
        if (kind == DG_CHANNELWISE_WEIGHTED_SUM)
            y = dg_vec_epilogue(epilogue, epilogue->activation, y,
                                dg_load_bias(epilogue, channel, lanes), place, channel, lanes);
        dg_vec_store_upto(job->y + place * channels + channel, y, lanes);
    }
}

DG_INLINE void compute_channels(const dg_stretch *stretch, dg_channelwise_kind kind, int64_t first,
                                int n_places)
{
    int64_t channels = stretch->job->channels;
    int64_t channel = 0;

    for (; channel + DG_LANES <= channels; channel += DG_LANES)
        compute_tile(stretch, kind, first, n_places, channel, DG_LANES);
    for (int i = 0; channel < channels && i < n_places; i++)
        compute_tile(stretch, kind, first + i, 1, channel, channels - channel);
}

DG_INLINE void compute_kind(const dg_stretch *stretch, dg_channelwise_kind kind)
{
    int64_t first = 0;

    for (; first + TILE_PLACES <= stretch->n_places; first += TILE_PLACES)
        compute_channels(stretch, kind, first, TILE_PLACES);
    for (; first < stretch->n_places; first++)
        compute_channels(stretch, kind, first, 1);
}

static void compute(const dg_stretch *stretch)
{
    if (stretch->job->kind == DG_CHANNELWISE_MAX)
        compute_kind(stretch, DG_CHANNELWISE_MAX);
    else if (stretch->job->kind == DG_CHANNELWISE_AVERAGE)
        compute_kind(stretch, DG_CHANNELWISE_AVERAGE);
    else
        compute_kind(stretch, DG_CHANNELWISE_WEIGHTED_SUM);
}

const dg_channelwise_kernels DG_PER_ISA(dg_channelwise_kernels) = {compute};
