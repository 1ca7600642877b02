#include "kernels/image/conv_int8.h"

#include "kernels/image/direct.h"
#include "kernels/move/convert.h"
#include "kernels/move/relayout.h"

static int32_t zero_point_of(const dg_rows *x)
{
    return x->zero_points.dtype ? (int32_t)dg_matrices_at(&x->zero_points, 0, 0, 0) : 0;
}

/* ---- On the driver ---- */

struct patches {
    const dg_window *window;
    dg_patch_source source; /* of the first group */
};

static void gather_patches(const void *context, int64_t group, int64_t first_row, int64_t rows,
                           void *to)
{
    const struct patches *patches = context;
    dg_patch_source source = patches->source;

    source.data = (const char *)source.data + group * source.wanted_bytes;
    dg_gather_patches(patches->window, &source, first_row, rows, to);
}

bool dg_int8_conv_run(const dg_machine *machine, const dg_int8_conv *conv)
{
    const dg_filters *filters = &conv->filters;
    const dg_dtype dtype = conv->product.weight.codes.dtype;
    const dg_weight_format *format = dg_filter_format(machine->kernels, dtype);
    const dg_layout layout = dg_filter_panels(format, dtype, filters);
    const dg_patch_source source = {
        conv->x.values.data, filters->groups * filters->inputs, filters->inputs,
        dg_round_up(filters->inputs, format->step_depth), (uint8_t)zero_point_of(&conv->x)};
    const dg_patches patches = {gather_patches,
                                .context = &(struct patches){&conv->window, source}};
    dg_matmul job = {DG_INT8, conv->x, {conv->product}, 1, .next_weight = conv->next_weight};
    bool is_pointwise = true;

    for (int i = 0; i < DG_WINDOW_RANK; i++)
        is_pointwise &= dg_axis_is_pointwise(&conv->window.axes[i]);
    job.a.values =
        (dg_matrices){source.data, conv->x.values.dtype, filters->inputs, 1, source.pixel_bytes};
    job.a.patches = is_pointwise ? NULL : &patches;
    dg_matrices_set_packed(&job.products->weight.codes, &layout, 1);
    return dg_conv_set_parts(&job, &conv->window, filters,
                             is_pointwise ? filters->inputs : filters->taps * source.tap_bytes,
                             machine->scratch) &&
           dg_matmul_run(machine, &job);
}

/* ---- In float32 ---- */

bool dg_int8_conv_runs_in_floats(const dg_filters *filters)
{
    enum {
        FEW_INPUTS = 15,
        FEW_OUTPUTS = 32,
        MOST_EXACT_TERMS = (1 << 24) / (UINT8_MAX * UINT8_MAX)
    };

    return (filters->inputs <= FEW_INPUTS || filters->outputs <= FEW_OUTPUTS) &&
           filters->taps * filters->inputs <= MOST_EXACT_TERMS;
}

struct widened {
    const dg_kernels *kernels;
    const dg_int8_conv *conv;
    int64_t channels;
    uint32_t *addends; /* these two have an entry for each channel */
    float *scales;
};

static double term_of(const dg_matrices *terms, int64_t outputs, int64_t channel, double otherwise)
{
    return terms->dtype ? dg_matrices_at(terms, channel / outputs, 0, channel % outputs)
                        : otherwise;
}

static const float *widen_weight(const dg_machine *machine, const struct widened *wide)
{
    const dg_filters *filters = &wide->conv->filters;
    const dg_product *product = &wide->conv->product;
    const dg_weight *weight = &product->weight;
    const dg_layout layout = dg_conv_weight_layout(machine->kernels, DG_FLOAT32, filters);
    const int64_t depth = filters->taps * filters->inputs, n = filters->outputs;
    float *plain =
        dg_scratch_take(machine->scratch, (size_t)(wide->channels * depth) * sizeof *plain);
    float *packed = dg_scratch_take(machine->scratch, dg_layout_bytes(&layout));
    if (!plain || !packed)
        return NULL;

    for (int64_t i = 0; i < wide->channels; i++) {
        dg_linear_code code = {weight->codes.dtype, (int32_t)term_of(&weight->zero_points, n, i, 0),
                               1};

        machine->kernels->quantize->decode(code, (const char *)weight->codes.data + i * depth,
                                           depth, plain + i * depth);
        wide->addends[i] = (uint32_t)(int32_t)term_of(&product->sum_bias, n, i, 0);
        wide->scales[i] = (float)term_of(&wide->conv->x.scales, 1, 0, 1) *
                          (float)term_of(&weight->scales, n, i, 1);
    }
    dg_layout_pack(machine, &layout, plain, NULL, packed);
    return packed;
}

static void widen_pixels(const void *context, int64_t first, int64_t count, float *pixels)
{
    const struct widened *wide = context;
    const dg_rows *x = &wide->conv->x;
    const int64_t channels = wide->conv->filters.groups * wide->conv->filters.inputs;

    wide->kernels->quantize->decode((dg_linear_code){x->values.dtype, zero_point_of(x), 1},
                                    (const char *)x->values.data + first * channels,
                                    count * channels, pixels);
}

/* With the bits that the driver's finisher gives. */
static void finish_places(const void *context, int64_t place, int64_t n_places, float *sums)
{
    const struct widened *wide = context;
    const dg_product *product = &wide->conv->product;
    const int64_t channels = wide->channels, first = place * channels, count = n_places * channels;

    if (product->c_code.dtype == DG_INT32) {
        dg_convert(wide->kernels, DG_FLOAT32, sums, DG_INT32, (int32_t *)product->c + first, count);
        return;
    }
    wide->kernels->direct->rescale(sums, n_places, channels, wide->addends, wide->scales);
    wide->kernels->quantize->encode(product->c_code, sums, count, (char *)product->c + first);
}

bool dg_int8_conv_run_in_floats(const dg_machine *machine, const dg_int8_conv *conv)
{
    const int64_t channels = conv->filters.groups * conv->filters.outputs;
    struct widened wide = {
        machine->kernels,
        conv,
        channels,
        dg_scratch_take(machine->scratch, (size_t)channels * sizeof(uint32_t)),
        dg_scratch_take(machine->scratch, (size_t)channels * sizeof(float)),
    };
    if (!wide.addends || !wide.scales)
        return false;

    const dg_conv in_floats = {conv->window, conv->filters, .w = widen_weight(machine, &wide),
                               .epilogue = {.alpha = 1},
                               .codec = &(dg_conv_codec){widen_pixels, finish_places, &wide}};
    return in_floats.w && dg_direct_run(machine, &in_floats);
}
