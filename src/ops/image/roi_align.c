/* RoiAlign: each region is cut into bins, and a bin pools a grid of bilinear samples. The grid is
 * the same along every row and column, so a whole bin is one stencil. */
#include "ops/image/image_sampler.h"

#include <math.h>

enum { X, ROIS, IMAGES };
enum { AVERAGE, MAXIMUM };
enum { HALF_PIXEL, OUTPUT_HALF_PIXEL };
enum { MOST_SAMPLING_RATIO = 1024 };

static const char *const modes[] = {"avg", "max", NULL};
static const char *const transformations[] = {"half_pixel", "output_half_pixel", NULL};
static const char *const output_sizes[] = {"output_height", "output_width"};

static void roi_align_upgrade(dg_edit *edit, dg_node *node, int opset)
{
    const char *name = "coordinate_transformation_mode";

    (void)opset;
    if (!dg_find_attr(node, name))
        dg_edit_set_attr(edit, node, (dg_attr)DG_STRING(name, transformations[OUTPUT_HALF_PIXEL]));
}

static dg_status roi_align_infer(const dg_infer *infer)
{
    const dg_type *x = infer->in[X].type, *rois = infer->in[ROIS].type;
    int64_t ratio = dg_attr_int(infer->node, "sampling_ratio");
    dg_type *y = &infer->out[0].type;

    *y = dg_type_of_rank(x->dtype, 4);
    if (dg_check_choice(infer, "mode", modes) != DG_OK ||
        dg_check_choice(infer, "coordinate_transformation_mode", transformations) != DG_OK ||
        dg_require_shape(infer, X, y->rank, y->dims) != DG_OK ||
        dg_require_shape(infer, ROIS, 2, (dg_dim[]){DG_DIM_UNKNOWN, 4}) != DG_OK)
        return infer->err->status;
    if (ratio < 0 || ratio > MOST_SAMPLING_RATIO)
        return dg_refuse_attr(infer, "sampling_ratio", "from 0 to 1024");
    for (int axis = 0; axis < 2; axis++) {
        y->dims[2 + axis] = dg_attr_int(infer->node, output_sizes[axis]);
        if (y->dims[2 + axis] < 1)
            return dg_refuse_attr(infer, output_sizes[axis], "at least 1");
    }
    y->dims[0] = rois->rank == 2 ? rois->dims[0] : DG_DIM_UNKNOWN;
    y->dims[1] = dg_image_channels(infer->node, x);
    return dg_require_shape(infer, IMAGES, 1, y->dims);
}

/* ---- One axis of a region ---- */

struct problem {
    dg_image_sampler sampler;
    bool takes_largest, is_half_pixel;
    int64_t ratio;
    float scale;
};

struct span {
    int64_t size, stride; /* of the image */
    double start, bin;    /* in pixels */
    double samples;       /* of a bin; any number, if the region is huge */
};

/* Rounded as the regions' dtype would, since a last bit can decide how many samples there are. */
static double rounded(const dg_tensor *rois, double value)
{
    return rois->type.dtype == DG_FLOAT64 ? value : (float)value;
}

static struct span span_of(const struct problem *problem, int64_t roi, int axis)
{
    const dg_run *run = problem->sampler.run;
    const dg_tensor *rois = run->in[ROIS];
    const dg_dim *sizes = run->in[X]->type.dims + 2;
    double ends[2];

    for (int i = 0; i < 2; i++) { /* a region is x1, y1, x2, y2 */
        double given = dg_load_double(rois->type.dtype, rois->data, 4 * roi + 2 * i + 1 - axis);
        ends[i] =
            rounded(rois, rounded(rois, given * problem->scale) - problem->is_half_pixel / 2.);
    }
    double length = rounded(rois, ends[1] - ends[0]);
    if (!problem->is_half_pixel && length < 1)
        length = 1;

    double bin = rounded(rois, length / (double)run->out[0]->type.dims[2 + axis]);
    return (struct span){sizes[axis], problem->sampler.x.pixel * (axis == 0 ? sizes[1] : 1),
                         ends[0], bin, problem->ratio > 0 ? (double)problem->ratio : ceil(bin)};
}

/* Of a bin that can lie in the image. Without a ratio, they are over half a pixel apart. */
static int64_t most_samples(const struct problem *problem, int64_t size)
{
    return problem->ratio > 0 ? problem->ratio : 2 * size + 6;
}

/* Neighbouring samples share pixels, and an average needs each of them once. */
static void add_pixel(const struct problem *problem, int64_t offset, double weight,
                      dg_stencil_terms *terms)
{
    for (int64_t i = dg_max(terms->count - 2, 0); i < terms->count && !problem->takes_largest;
         i++) {
        if (terms->at[i].offset == offset) {
            terms->at[i].weight += weight;
            return;
        }
    }
    dg_add_term(terms, offset, weight);
}

/* False unless all the bin's samples lie in the image. The others are 0. */
static bool list_terms(const struct problem *problem, const struct span *span, int64_t bin,
                       dg_stencil_terms *terms)
{
    double start = span->start + (double)bin * span->bin, step = span->bin / span->samples;
    double first = problem->ratio > 0 ? 0 : fmax(floor((-1 - start) / step) - 1, 0);
    double share = problem->takes_largest ? 1 : 1 / span->samples;
    int64_t last = span->size - 1, found = 0;

    terms->count = 0;
    for (int64_t i = 0; i < most_samples(problem, span->size) && first + i < span->samples; i++) {
        double position = start + (first + (double)i + 0.5) * step;
        if (!(position >= -1 && position <= (double)span->size) || last < 0)
            continue;

        int64_t below = position > 0 ? dg_min((int64_t)position, last) : 0;
        double past = position > 0 && below < last ? position - (double)below : 0;
        add_pixel(problem, below * span->stride, (1 - past) * share, terms);
        add_pixel(problem, dg_min(below + 1, last) * span->stride, past * share, terms);
        found++;
    }
    return found > 0 && (double)found == span->samples;
}

/* ---- All regions ---- */

static void pool_region(void *context, int64_t roi, int worker)
{
    const struct problem *problem = context;
    const dg_run *run = problem->sampler.run;
    const dg_dim *bins = run->out[0]->type.dims + 2;
    const struct span down = span_of(problem, roi, 0), across = span_of(problem, roi, 1);
    int64_t image = ((const int64_t *)run->in[IMAGES]->data)[roi];
    dg_stencil_term *room = dg_sampler_room(&problem->sampler, worker);
    dg_stencil stencil = {{room}, {room + 2 * most_samples(problem, down.size)}};

    stencil.takes_largest = problem->takes_largest;
    for (int64_t row = 0; row < bins[0]; row++) {
        bool has_all_rows = list_terms(problem, &down, row, &stencil.rows);
        for (int64_t column = 0; column < bins[1]; column++) {
            bool has_all = list_terms(problem, &across, column, &stencil.columns) && has_all_rows;
            stencil.start = problem->takes_largest && has_all ? -INFINITY : 0;
            dg_sample_pixel(&problem->sampler, &stencil, image, roi, row * bins[1] + column);
        }
    }
}

static dg_status pool_regions(const dg_run *run, bool tuned)
{
    const dg_dim *x = run->in[X]->type.dims;
    const int64_t *images = run->in[IMAGES]->data, n_rois = run->out[0]->type.dims[0];
    struct problem problem = {
        .takes_largest = dg_attr_choice(run->node, "mode", modes) == MAXIMUM,
        .is_half_pixel = dg_attr_choice(run->node, "coordinate_transformation_mode",
                                        transformations) == HALF_PIXEL,
        .ratio = dg_attr_int(run->node, "sampling_ratio"),
        .scale = dg_attr_float(run->node, "spatial_scale"),
    };
    int64_t terms = 2 * (most_samples(&problem, x[2]) + most_samples(&problem, x[3]));

    for (int64_t i = 0; i < n_rois; i++) {
        if (images[i] < 0 || images[i] >= x[0])
            return dg_run_fail(run, DG_ERR_VALUE,
                               "batch_indices[%" PRId64 "] is %" PRId64 ", with %" PRId64 " images",
                               i, images[i], x[0]);
    }
    if (!dg_open_sampler(run, tuned, terms, &problem.sampler))
        return run->err->status;
    dg_parallel_for(&run->machine->team, n_rois, pool_region, &problem);
    return dg_deliver_images(run, &problem.sampler.images);
}

static dg_status roi_align_reference(const dg_run *run)
{
    return pool_regions(run, false);
}

static dg_status roi_align_tuned(const dg_run *run)
{
    return pool_regions(run, true);
}

static void build_rule(dg_sharding_rule *rule)
{
    dg_rule_spell(rule, "1c,r,r -> rc");
}

static const dg_sharding_def sharding = {
    .summary = "1c11,r1,r -> rc11. The images are whole, since a region may lie in any.",
    .build = build_rule,
};

const dg_op_def dg_op_roi_align = {
    .name = "RoiAlign",
    .summary = "Regions of images, each pooled to one size from bilinear samples",
    .since_opset = 16,
    .oldest_opset = 10,
    .inputs = DG_PORTS({"X", DG_TYPES_FLOAT, 'T'}, {"rois", DG_TYPES_FLOAT, 'T'},
                       {"batch_indices", DG_TYPE(DG_INT64)}),
    .outputs = DG_PORTS({"Y", DG_TYPES_FLOAT}),
    .attrs = DG_ATTRS({DG_STRING("coordinate_transformation_mode", "half_pixel")},
                      {DG_STRING("mode", "avg")}, {DG_INT("output_height", 1)},
                      {DG_INT("output_width", 1)}, {DG_INT("sampling_ratio", 0)},
                      {DG_FLOAT("spatial_scale", 1)}),
    .sharding = &sharding,
    .upgrade = roi_align_upgrade,
    .infer = roi_align_infer,
    .reference = roi_align_reference,
    .tuned = roi_align_tuned,
};
