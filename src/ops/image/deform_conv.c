/* DeformConv: a convolution whose taps are moved by offsets, and so sample between the pixels.
 * Outside the image they find zeros. */
#include "kernels/image/bilinear.h"
#include "kernels/image/stencil.h"
#include "ops/image/conv.h"

enum { X, W, OFFSETS, BIAS, MASK };

static dg_status deform_conv_infer(const dg_infer *infer)
{
    const dg_type *w = infer->in[W].type;
    int64_t groups = dg_attr_int(infer->node, "offset_group");
    dg_dim channels = dg_image_channels(infer->node, infer->in[X].type);

    if (dg_infer_conv(infer, w, infer->in[BIAS].type) != DG_OK)
        return infer->err->status;
    if (groups < 1 || groups > INT32_MAX || (dg_dim_is_number(channels) && channels % groups != 0))
        return dg_refuse_attr(infer, "offset_group", "a divisor of the input's channels");
    if (w->rank == DG_RANK_UNKNOWN)
        return DG_OK;

    dg_type per_tap = infer->out[0].type;
    per_tap.dims[1] = dg_dim_mul(infer->symbols, groups,
                                 dg_dim_product(infer->symbols, w->dims + 2, w->rank - 2));
    if (dg_require_shape(infer, MASK, per_tap.rank, per_tap.dims) != DG_OK)
        return infer->err->status;
    per_tap.dims[1] = dg_dim_mul(infer->symbols, per_tap.dims[1], w->rank - 2);
    return dg_require_shape(infer, OFFSETS, per_tap.rank, per_tap.dims);
}

/* ---- The reference ---- */

struct problem {
    const dg_run *run;
    dg_conv conv;
    dg_image_strides x;
    int n_axes;
    int64_t places;                         /* of one image */
    int64_t offset_groups, offset_channels; /* and the channels of one */
    const float *offsets, *mask;            /* the product's */
    double *sums;                           /* the reference's: [workers][outputs of a group] */
};

/* A tap at a place, for the channels that share their offsets. */
struct spot {
    dg_place place;
    int64_t pixel; /* the place's number in its image */
    int64_t tap;
    int64_t tap_at[DG_WINDOW_RANK];
    int64_t offset_group;
};

struct sample {
    dg_stencil stencil;
    dg_stencil_term rows[1 << (DG_WINDOW_RANK - 1)], columns[2];
};

static struct problem describe(const dg_run *run)
{
    const dg_type *x = &run->in[X]->type, *w = &run->in[W]->type;
    dg_window window = dg_window_of(run->node, x, w, &run->out[0]->type);
    int64_t groups = dg_attr_int(run->node, "offset_group");

    return (struct problem){
        .run = run,
        .conv = {window, dg_filters_of(run->node, w), .epilogue = {.alpha = 1}},
        .x = dg_image_strides_of(run->node, x),
        .n_axes = x->rank - 2,
        .places = dg_window_places(&window),
        .offset_groups = groups,
        .offset_channels = x->dims[1] / groups,
    };
}

static void next_tap(const struct problem *problem, struct spot *spot)
{
    spot->tap++;
    for (int i = DG_WINDOW_LAST; i >= 0 && ++spot->tap_at[i] == problem->conv.window.axes[i].taps;)
        spot->tap_at[i--] = 0;
}

static double element(const dg_tensor *tensor, int64_t index)
{
    return dg_load_real(tensor->type.dtype, tensor->data, index);
}

static void locate(const struct problem *problem, const struct spot *spot, struct sample *sample)
{
    const dg_tensor *offsets = problem->run->in[OFFSETS], *mask = problem->run->in[MASK];
    int64_t plane = spot->place.image * problem->offset_groups + spot->offset_group;
    int64_t stride = 1;
    double weight = 1;

    plane = plane * problem->conv.filters.taps + spot->tap;
    if (mask)
        weight = element(mask, plane * problem->places + spot->pixel);
    sample->stencil = (dg_stencil){{sample->rows}, {sample->columns}};
    for (int back = 0; back < problem->n_axes; back++) {
        const int i = DG_WINDOW_LAST - back;
        const dg_window_axis *axis = &problem->conv.window.axes[i];
        dg_stencil_terms *terms = dg_stencil_next_axis(&sample->stencil, back);
        int64_t offset_plane = (plane + 1) * problem->n_axes - 1 - back;
        double position = element(offsets, offset_plane * problem->places + spot->pixel) +
                          (double)(spot->place.at[i] * axis->stride +
                                   spot->tap_at[i] * axis->dilation - axis->pad_begin);

        if (position > -1 && position < (double)axis->pixels) {
            int64_t below = dg_pixel_below(position);
            double past = position - (double)below;
            if (below >= 0)
                dg_add_term(terms, below * stride, (1 - past) * weight);
            if (below + 1 < axis->pixels)
                dg_add_term(terms, (below + 1) * stride, past * weight);
        }
        stride *= axis->pixels;
        weight = 1; /* one axis carries the mask */
    }
}

static void add_products(const struct problem *problem, struct spot spot, int64_t group,
                         double *sums)
{
    const dg_tensor *x = problem->run->in[X], *w = problem->run->in[W];
    const dg_filters *filters = &problem->conv.filters;
    struct sample sample;

    for (; filters->inputs > 0 && spot.tap < filters->taps; next_tap(problem, &spot)) {
        for (int64_t i = 0; i < filters->inputs; i++) {
            int64_t channel = group * filters->inputs + i;
            spot.offset_group = channel / problem->offset_channels;
            locate(problem, &spot, &sample);

            double value =
                dg_sample_channel(&sample.stencil, x->type.dtype, x->data,
                                  dg_image_offset(&problem->x, spot.place.image, 0, channel));
            for (int64_t o = 0; o < filters->outputs; o++) {
                int64_t filter = (group * filters->outputs + o) * filters->inputs + i;
                sums[o] += value * element(w, filter * filters->taps + spot.tap);
            }
        }
    }
}

static void compute_place(void *context, int64_t row, int worker)
{
    const struct problem *problem = context;
    const dg_tensor *bias = problem->run->in[BIAS], *y = problem->run->out[0];
    const int64_t outputs = problem->conv.filters.outputs;
    const struct spot spot = {dg_place_at(&problem->conv.window, row), row % problem->places};
    double *sums = problem->sums + worker * outputs;

    for (int64_t group = 0; group < problem->conv.filters.groups; group++) {
        int64_t first_plane = spot.place.image * y->type.dims[1] + group * outputs;
        for (int64_t o = 0; o < outputs; o++)
            sums[o] = bias ? element(bias, group * outputs + o) : 0;
        add_products(problem, spot, group, sums);
        for (int64_t o = 0; o < outputs; o++)
            dg_store_double(y->type.dtype, y->data,
                            (first_plane + o) * problem->places + spot.pixel, sums[o]);
    }
}

static dg_status deform_conv_reference(const dg_run *run)
{
    struct problem problem = describe(run);

    problem.sums = dg_run_scratch_matrix(run, run->machine->team.size,
                                         (size_t)problem.conv.filters.outputs * sizeof(double));
    if (!problem.sums)
        return run->err->status;
    dg_parallel_for(&run->machine->team, problem.conv.window.images * problem.places, compute_place,
                    &problem);
    return DG_OK;
}

/* ---- Two axes: a product, whose patches are sampled as the driver asks for them ---- */

/* Sets the points at which a tap samples, for the job's count of places from this one on. */
static void place_points(const struct problem *problem, dg_place place, int64_t tap,
                         int64_t offset_group, dg_bilinear *job)
{
    const dg_window_axis *axes = problem->conv.window.axes + DG_WINDOW_RANK - 2;
    const int64_t origins[] = {tap / axes[1].taps * axes[0].dilation - axes[0].pad_begin,
                               tap % axes[1].taps * axes[1].dilation - axes[1].pad_begin};
    int64_t row = place.at[DG_WINDOW_LAST - 1], column = place.at[DG_WINDOW_LAST];
    int64_t plane = place.image * problem->offset_groups + offset_group;
    int64_t pixel = row * axes[1].places + column;

    plane = plane * problem->conv.filters.taps + tap;
    job->factors = problem->mask ? problem->mask + plane * problem->places + pixel : NULL;

    const float *down = problem->offsets + 2 * plane * problem->places + pixel;
    const float *across = down + problem->places;
    for (int64_t i = 0; i < job->count; i++) {
        job->positions[0][i] = (float)(origins[0] + row * axes[0].stride) + down[i];
        job->positions[1][i] = (float)(origins[1] + column * axes[1].stride) + across[i];
        if (++column == axes[1].places) {
            column = 0;
            row++;
        }
    }
}

static void sample_patches(const void *context, int64_t group, int64_t first_row, int64_t rows,
                           void *to)
{
    const struct problem *problem = context;
    const dg_dim *x = problem->run->in[X]->type.dims;
    const dg_filters *filters = &problem->conv.filters;
    const int64_t first = group * filters->inputs, end = first + filters->inputs;
    dg_bilinear job = {x[2], x[3], .x_stride = x[1], .y_stride = filters->taps * filters->inputs};

    for (int64_t done = 0; done < rows; done += job.count) {
        const dg_place place = dg_place_at(&problem->conv.window, first_row + done);
        int64_t left_in_image = problem->places - (first_row + done) % problem->places;

        job.count = dg_min(dg_min(rows - done, left_in_image), DG_BILINEAR_POINTS);
        job.y = (float *)to + done * job.y_stride;
        for (int64_t tap = 0; tap < filters->taps; tap++) {
            for (int64_t channel = first; channel < end; channel += job.channels) {
                int64_t offset_group = channel / problem->offset_channels;

                place_points(problem, place, tap, offset_group, &job);
                job.channels = dg_min((offset_group + 1) * problem->offset_channels, end) - channel;
                job.x = problem->conv.x + place.image * problem->x.image + channel;
                problem->run->machine->kernels->bilinear->channels_last(&job);
                job.y += job.channels;
            }
        }
    }
}

static bool is_tuned_for(const dg_type *weight)
{
    return weight->rank == 4 && dg_conv_is_tuned_for(weight);
}

static bool deform_weight_layout(const dg_node *node, int input, const dg_kernels *kernels,
                                 dg_layout *layout)
{
    const dg_type *w = &dg_input(node, W)->type;
    if (input != W || !is_tuned_for(w))
        return false;

    dg_filters filters = dg_filters_of(node, w);
    *layout = dg_filter_panels(dg_filter_format(kernels, w->dtype), w->dtype, &filters);
    return true;
}

static dg_status deform_conv_tuned(const dg_run *run)
{
    const dg_dtype dtype = run->in[W]->type.dtype;
    const dg_type *x = &run->in[X]->type;
    if (!is_tuned_for(&run->in[W]->type))
        return deform_conv_reference(run);
    if (!dg_bilinear_takes(x->dims[2], x->dims[3]))
        return dg_run_fail(run, DG_ERR_UNSUPPORTED,
                           "X has shape %s; a side must have 1 to 2^21 - 1 pixels, and an image "
                           "fewer than 2^31",
                           dg_shape_text(NULL, x).text);

    struct problem problem = describe(run);
    dg_conv *conv = &problem.conv;
    dg_layout layout =
        dg_filter_panels(dg_filter_format(run->machine->kernels, dtype), dtype, &conv->filters);
    dg_staged_images images;

    conv->w = dg_packed_filters(run, &layout);
    if (!conv->w || dg_input_as_float32(run, BIAS, &conv->epilogue.bias) != DG_OK ||
        dg_input_as_float32(run, OFFSETS, &problem.offsets) != DG_OK ||
        dg_input_as_float32(run, MASK, &problem.mask) != DG_OK || !dg_stage_images(run, &images))
        return run->err->status;
    conv->next_weight = run->next_weight;
    conv->x = images.x;
    conv->y = images.y;
    if (!dg_conv_multiply(run->machine, conv, &(dg_patches){sample_patches, .context = &problem}))
        return dg_run_lacks_scratch(run);
    return dg_deliver_images(run, &images);
}

static void count_products(const dg_run *run, dg_work *work)
{
    work->operations = dg_conv_operations(run->out[0], run->in[W]);
}

static void build_rule(dg_sharding_rule *rule)
{
    dg_rule_spell(rule, dg_attr_int(rule->node, "group") == 1 ? "a,m,a,m,a -> am" : "a,,a,,a -> a");
}

static const dg_sharding_def sharding = {
    .summary = "a111,m111,a111,m,a111 -> am11. With several groups, only the batch is sharded.",
    .build = build_rule,
    .depends_on = {"group"},
};

const dg_op_def dg_op_deform_conv = {
    .name = "DeformConv",
    .summary = "Convolution over one to three axes, with an offset and a weight for each tap",
    .since_opset = 19,
    .inputs = DG_PORTS({"X", DG_TYPES_FLOAT, 'T'}, {"W", DG_TYPES_FLOAT, 'T'},
                       {"offset", DG_TYPES_FLOAT, 'T'}, {"B", DG_TYPES_FLOAT, 'T', DG_OPTIONAL},
                       {"mask", DG_TYPES_FLOAT, 'T', DG_OPTIONAL}),
    .outputs = DG_PORTS({"Y", DG_TYPES_FLOAT}),
    .attrs = DG_ATTRS(DG_SPACING_ATTRS, DG_LIST_ATTR("kernel_shape"), {DG_INT("group", 1)},
                      {DG_INT("offset_group", 1)}),
    .sharding = &sharding,
    .infer = deform_conv_infer,
    .reference = deform_conv_reference,
    .tuned = deform_conv_tuned,
    .weight_layout = deform_weight_layout,
    .count_work = count_products,
};
