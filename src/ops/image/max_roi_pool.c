/* MaxRoiPool: each region, rounded to whole pixels, is cut into a grid of bins that may overlap. A
 * bin gives its largest pixel, or 0 if it lies outside the image. */
#include "ops/sharding.h"

#include <math.h>

enum { X, ROIS };
enum { GROUP = 16, BINS_PER_TASK = 128 };
/* A region is its image's index, and then these corners. */
enum { LEFT = 1, TOP, RIGHT, BOTTOM, ROI_SIZE };

static dg_status max_roi_pool_infer(const dg_infer *infer)
{
    const dg_attr *grid = dg_get_attr(infer->node, "pooled_shape");
    const dg_type *x = infer->in[X].type, *rois = infer->in[ROIS].type;
    dg_type any = dg_type_of_rank(x->dtype, 4);

    if (grid->count != 2 || grid->ints[0] < 1 || grid->ints[1] < 1)
        return dg_infer_fail(infer, DG_ERR_VALUE, "pooled_shape must be two positive sizes");
    if (dg_require_shape(infer, X, any.rank, any.dims) != DG_OK ||
        dg_require_shape(infer, ROIS, 2, (dg_dim[]){DG_DIM_UNKNOWN, ROI_SIZE}) != DG_OK)
        return infer->err->status;
    infer->out[0].type =
        (dg_type){x->dtype,
                  4,
                  {rois->rank == 2 ? rois->dims[0] : DG_DIM_UNKNOWN,
                   x->rank == 4 ? x->dims[1] : DG_DIM_UNKNOWN, grid->ints[0], grid->ints[1]}};
    return DG_OK;
}

typedef struct span {
    int64_t begin, end;
} span;

static int64_t clamp_pixel(double pixel, int64_t extent)
{
    return pixel >= (double)extent ? extent : pixel > 0 ? (int64_t)pixel : 0;
}

/* The pixels of one bin along an axis, on which the region goes from `first` to `last`. NaN, like
 * anything else outside the image, gives none. */
static span bin_span(float first, float last, int64_t bin, int64_t n_bins, int64_t extent)
{
    float size = fmaxf(last - first + 1, 1) / (float)n_bins;
    double begin = floorf((float)bin * size) + first, end = ceilf((float)(bin + 1) * size) + first;

    return (span){clamp_pixel(begin, extent), clamp_pixel(end, extent)};
}

/* Several channels at once, so that no comparison waits for the one before. A NaN is passed over.
 */
static void pool_bin(const float *x, const dg_dim *in, int64_t count, span rows, span columns,
                     float *best)
{
    bool is_empty = rows.begin >= rows.end || columns.begin >= columns.end;

    for (int64_t channel = 0; channel < count; channel++)
        best[channel] = is_empty ? 0 : -INFINITY;
    for (int64_t row = rows.begin; row < rows.end; row++) {
        for (int64_t column = columns.begin; column < columns.end; column++) {
            const float *pixel = x + row * in[3] + column;
            for (int64_t channel = 0; channel < count; channel++, pixel += in[2] * in[3])
                best[channel] = *pixel > best[channel] ? *pixel : best[channel];
        }
    }
}

/* A group of channels of one region. */
static void pool_planes(const dg_run *run, int64_t task)
{
    const dg_dim *in = run->in[X]->type.dims, *out = run->out[0]->type.dims;
    int64_t region = task % out[0], first = task / out[0] * GROUP;
    int64_t count = dg_min(GROUP, in[1] - first), n_bins = out[2] * out[3];
    const float *roi = (const float *)run->in[ROIS]->data + region * ROI_SIZE;
    const float *x =
        (const float *)run->in[X]->data + ((int64_t)roi[0] * in[1] + first) * in[2] * in[3];
    float *y = (float *)run->out[0]->data + (region * in[1] + first) * n_bins;
    float corners[ROI_SIZE], best[GROUP];

    for (int i = LEFT; i < ROI_SIZE; i++)
        corners[i] = roundf(roi[i] * dg_attr_float(run->node, "spatial_scale"));
    for (int64_t row = 0; row < out[2]; row++) {
        span rows = bin_span(corners[TOP], corners[BOTTOM], row, out[2], in[2]);
        for (int64_t column = 0; column < out[3]; column++, y++) {
            pool_bin(x, in, count, rows,
                     bin_span(corners[LEFT], corners[RIGHT], column, out[3], in[3]), best);
            for (int64_t channel = 0; channel < count; channel++)
                y[channel * n_bins] = best[channel];
        }
    }
}

static void pool_regions(void *context, int64_t begin, int64_t end, int worker)
{
    (void)worker;
    for (int64_t task = begin; task < end; task++)
        pool_planes(context, task);
}

static dg_status max_roi_pool_reference(const dg_run *run)
{
    const dg_dim *out = run->out[0]->type.dims;
    int64_t n_images = run->in[X]->type.dims[0];

    for (int64_t i = 0; i < out[0]; i++) {
        double image = ((const float *)run->in[ROIS]->data)[i * ROI_SIZE];
        if (!(image >= 0 && image < (double)n_images))
            return dg_run_fail(run, DG_ERR_VALUE,
                               "region %" PRId64 " is of image %g, but the batch has %" PRId64, i,
                               image, n_images);
    }
    dg_parallel_ranges(&run->machine->team, out[0] * dg_ceil_div(out[1], GROUP),
                       BINS_PER_TASK / out[2] / out[3], pool_regions, (void *)run);
    return DG_OK;
}

static void build_rule(dg_sharding_rule *rule)
{
    dg_rule_spell(rule, "1c,r -> rc");
}

static const dg_sharding_def sharding = {
    .summary = "1c11,r1 -> rc11. The images are whole, since a region may lie in any.",
    .build = build_rule,
};

const dg_op_def dg_op_max_roi_pool = {
    .name = "MaxRoiPool",
    .summary = "The largest pixel in each bin of each region",
    .since_opset = 1,
    .inputs = DG_PORTS({"X", DG_TYPE(DG_FLOAT32)}, {"rois", DG_TYPE(DG_FLOAT32)}),
    .outputs = DG_PORTS({"Y", DG_TYPE(DG_FLOAT32)}),
    .attrs =
        DG_ATTRS({{"pooled_shape", DG_ATTR_INTS}, DG_REQUIRED}, {DG_FLOAT("spatial_scale", 1)}),
    .sharding = &sharding,
    .infer = max_roi_pool_infer,
    .reference = max_roi_pool_reference,
};
