/* Pooling, on a few places by a few vectors of channels at a time. */
#include "kernels/image/channelwise.h"

#include "kernels/simd/vec.h"

#include <math.h>

/* Enough independent totals to hide the latency of adding to one. */
enum { TILE_PLACES = 4, TILE_VECTORS = 2, LONE_PLACE_VECTORS = 4 };

/* `places` and `vectors` are constants, so that the totals stay in registers. */
struct tile {
    int64_t first_place; /* within the stretch */
    int64_t first_channel;
    int places, vectors;
    int64_t lanes; /* of each vector */
};

typedef dg_vec tile_totals[TILE_PLACES][LONE_PLACE_VECTORS];

DG_INLINE dg_vec add_term(dg_channelwise_kind kind, dg_vec total, dg_vec x)
{
    if (kind == DG_CHANNELWISE_MAX)
        return dg_vec_select(dg_vec_eq(x, x), dg_vec_max(x, total), x);
    return dg_vec_add(total, x);
}

/* One vector of channels of one tap, at each of the tile's places. */
DG_INLINE void add_vector(const dg_channelwise *job, dg_channelwise_kind kind, struct tile tile,
                          const dg_tap *tap, int64_t v, tile_totals totals)
{
    int64_t step = job->window.axes[DG_WINDOW_LAST].stride * job->channels;
    int64_t channel = tile.first_channel + v * DG_LANES;
    const float *x = job->x + tap->pixel * job->channels + tile.first_place * step + channel;

#pragma GCC unroll 4
    for (int i = 0; i < tile.places; i++)
        totals[i][v] = add_term(kind, totals[i][v], dg_vec_load_upto(x + i * step, tile.lanes, 0));
}

DG_INLINE void compute_tile(const dg_stretch *stretch, dg_channelwise_kind kind, struct tile tile)
{
    const dg_channelwise *job = stretch->job;
    int64_t channels = job->channels;
    dg_vec divisor = dg_vec_broadcast(stretch->divisor);
    float *y = job->y + (stretch->first_place + tile.first_place) * channels + tile.first_channel;
    tile_totals totals;

#pragma GCC unroll 8
    for (int i = 0; i < tile.places * tile.vectors; i++)
        totals[i / tile.vectors][i % tile.vectors] =
            dg_vec_broadcast(kind == DG_CHANNELWISE_MAX ? -INFINITY : 0);

    for (const dg_tap *tap = stretch->taps; tap < stretch->taps + stretch->n_taps; tap++) {
#pragma GCC unroll 4
        for (int v = 0; v < tile.vectors; v++)
            add_vector(job, kind, tile, tap, v, totals);
    }

#pragma GCC unroll 8
    for (int i = 0; i < tile.places * tile.vectors; i++) {
        int64_t place = i / tile.vectors, v = i % tile.vectors;
        dg_vec total = totals[place][v];
        dg_vec_store_upto(y + place * channels + v * DG_LANES,
                          kind == DG_CHANNELWISE_AVERAGE ? dg_vec_div(total, divisor) : total,
                          tile.lanes);
    }
}

DG_INLINE void compute_channels(const dg_stretch *stretch, dg_channelwise_kind kind, int64_t first,
                                int places, int vectors)
{
    int64_t channels = stretch->job->channels, width = (int64_t)vectors * DG_LANES;
    int64_t channel = 0;

    for (; channel + width <= channels; channel += width)
        compute_tile(stretch, kind, (struct tile){first, channel, places, vectors, DG_LANES});
    for (; channel < channels; channel += DG_LANES)
        compute_tile(stretch, kind, (struct tile){first, channel, places, 1, channels - channel});
}

DG_INLINE void compute_kind(const dg_stretch *stretch, dg_channelwise_kind kind)
{
    int64_t first = 0;

    for (; first + TILE_PLACES <= stretch->n_places; first += TILE_PLACES)
        compute_channels(stretch, kind, first, TILE_PLACES, TILE_VECTORS);
    for (; first < stretch->n_places; first++)
        compute_channels(stretch, kind, first, 1, LONE_PLACE_VECTORS);
}

static void compute(const dg_stretch *stretch)
{
    if (stretch->job->kind == DG_CHANNELWISE_MAX)
        compute_kind(stretch, DG_CHANNELWISE_MAX);
    else
        compute_kind(stretch, DG_CHANNELWISE_AVERAGE);
}

const dg_channelwise_kernels DG_PER_ISA(dg_channelwise_kernels) = {compute};
