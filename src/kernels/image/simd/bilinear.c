/* The corners of all the points are found first, in vectors, and then serve every channel. */
#include "kernels/image/bilinear.h"

#include "kernels/simd/loop.h"
#include "kernels/simd/vec.h"

enum { POINTS = DG_BILINEAR_POINTS, CORNERS = 4 };

/* A corner outside the image has a pixel inside it, and a weight of 0. Such a pixel is left out,
 * since it may not be finite. */
struct corners {
    int32_t pixels[CORNERS][POINTS];
    float weights[CORNERS][POINTS];
};

/* The pixels on both sides of each position along one axis. */
static void find_sides(const float *positions, int64_t count, int32_t size,
                       int32_t (*pixels)[POINTS], float (*weights)[POINTS])
{
    float near[POINTS + DG_LANES];

    for (int64_t i = 0; i < count; i += DG_LANES) { /* a NaN goes outside too */
        dg_vec position =
            dg_vec_max(dg_vec_load_upto(positions + i, count - i, 0), dg_vec_broadcast(-2));
        dg_vec_store(near + i, dg_vec_min(position, dg_vec_broadcast((float)size)));
    }
    DG_VECTORISE
    for (int64_t i = 0; i < count; i++) {
        int32_t whole = (int32_t)near[i], below = whole - ((float)whole > near[i]);
        int32_t has_below = (uint32_t)below < (uint32_t)size;
        int32_t has_above = (uint32_t)(below + 1) < (uint32_t)size;
        float past = near[i] - (float)below;

        pixels[0][i] = below & -has_below;
        pixels[1][i] = (below + 1) & -has_above;
        weights[0][i] = (1 - past) * (float)has_below;
        weights[1][i] = past * (float)has_above;
    }
}

static void find_corners(const dg_bilinear *job, struct corners *corners)
{
    const int32_t width = (int32_t)job->width;
    const int64_t count = job->count;
    struct corners sides; /* two rows, and then two columns */

    find_sides(job->positions[0], count, (int32_t)job->height, sides.pixels, sides.weights);
    find_sides(job->positions[1], count, width, sides.pixels + 2, sides.weights + 2);
    for (int row = 0; row < 2 && job->factors; row++) {
        DG_VECTORISE
        for (int64_t i = 0; i < count; i++)
            sides.weights[row][i] *= job->factors[i];
    }
    for (int c = 0; c < CORNERS; c++) {
        const int row = c / 2, column = 2 + c % 2;
        DG_VECTORISE
        for (int64_t i = 0; i < count; i++) {
            corners->pixels[c][i] = sides.pixels[row][i] * width + sides.pixels[column][i];
            corners->weights[c][i] = sides.weights[row][i] * sides.weights[column][i];
        }
    }
}

DG_INLINE dg_vec add_corner(dg_vec sum, dg_vec weight, dg_vec values)
{
    return dg_vec_select(dg_vec_eq(weight, dg_vec_zero()), sum, dg_vec_fma(weight, values, sum));
}

static void sample_channels_first(const dg_bilinear *job)
{
    const int64_t count = job->count;
    struct corners corners;
    float values[CORNERS][POINTS];

    find_corners(job, &corners);
    for (int64_t channel = 0; channel < job->channels; channel++) {
        const float *x = job->x + channel * job->x_stride;

        for (int64_t i = 0; i < count; i++) {
            DG_EACH_VECTOR(c, CORNERS)
                values[c][i] = x[corners.pixels[c][i]];
        }
        for (int64_t i = 0; i < count; i += DG_LANES) {
            dg_vec sum = dg_vec_zero();
            DG_EACH_VECTOR(c, CORNERS)
                sum = add_corner(sum, dg_vec_load_upto(corners.weights[c] + i, count - i, 0),
                                 dg_vec_load_upto(values[c] + i, count - i, 0));
            dg_vec_store_upto(job->y + channel * job->y_stride + i, sum, count - i);
        }
    }
}

static void sample_channels_last(const dg_bilinear *job)
{
    const int64_t channels = job->channels;
    struct corners corners;

    find_corners(job, &corners);
    for (int64_t i = 0; i < job->count; i++) {
        const float *x[CORNERS];
        float *y = job->y + i * job->y_stride;
        dg_vec weights[CORNERS];

        DG_EACH_VECTOR(c, CORNERS) {
            x[c] = job->x + corners.pixels[c][i] * job->x_stride;
            weights[c] = dg_vec_broadcast(corners.weights[c][i]);
        }
        for (int64_t at = 0; at < channels; at += DG_LANES) {
            dg_vec sum = dg_vec_zero();
            DG_EACH_VECTOR(c, CORNERS)
                sum = add_corner(sum, weights[c], dg_vec_load_upto(x[c] + at, channels - at, 0));
            dg_vec_store_upto(y + at, sum, channels - at);
        }
    }
}

const dg_bilinear_kernels DG_PER_ISA(dg_bilinear_kernels) = {sample_channels_first,
                                                             sample_channels_last};
