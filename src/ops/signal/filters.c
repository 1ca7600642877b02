/* The windows that go before a Fourier transform, and the mel filters that go after it. */
#include "ops/movement.h"
#include "tensor/element.h"

#include <math.h>

/* Of this rank, with the first inputs as its sizes. Every input is a scalar. */
static dg_status infer_from_sizes(const dg_infer *infer, int rank)
{
    dg_type *y = &infer->out[0].type;

    for (int i = 0; i < infer->node->n_inputs; i++) {
        if (dg_check_one_element(infer, i) != DG_OK)
            return infer->err->status;
    }
    y->rank = rank;
    for (int i = 0; i < rank; i++) {
        y->dims[i] = dg_operand_int(infer, i, 0);
        if (dg_dim_is_number(y->dims[i]) && y->dims[i] < 0)
            return dg_infer_fail(infer, DG_ERR_VALUE, "%s is negative",
                                 infer->node->op->inputs[i].name);
    }
    return dg_read_dtype(infer, "output_datatype", DG_TYPES_NUMBER, &y->dtype);
}

/* ---- Windows ---- */

static dg_status window_infer(const dg_infer *infer)
{
    return infer_from_sizes(infer, 1);
}

/* a - b cos(x) + c cos(2x) */
static dg_status fill_cosine_sum(const dg_run *run, double a, double b, double c)
{
    const dg_tensor *y = run->out[0];
    int64_t size = y->type.dims[0], period = size - !dg_attr_int(run->node, "periodic");

    for (int64_t i = 0; i <= period / 2; i++) {
        double cosine = cos(2 * M_PI * (double)i / (double)period);
        double weight = a - b * cosine + c * (2 * cosine * cosine - 1);

        dg_store_real(y->type.dtype, y->data, i, weight);
        if (period - i < size) /* it is symmetric */
            dg_store_real(y->type.dtype, y->data, period - i, weight);
    }
    return DG_OK;
}

static dg_status hann_reference(const dg_run *run)
{
    return fill_cosine_sum(run, 0.5, 0.5, 0);
}

static dg_status hamming_reference(const dg_run *run)
{
    return fill_cosine_sum(run, dg_attr_float(run->node, "alpha"), dg_attr_float(run->node, "beta"),
                           0);
}

static dg_status blackman_reference(const dg_run *run)
{
    return fill_cosine_sum(run, 0.42, 0.5, 0.08);
}

static void hamming_upgrade(dg_edit *edit, dg_node *node, int opset)
{
    (void)opset;
    dg_edit_set_attr(edit, node, (dg_attr)DG_FLOAT("alpha", 25.0F / 46));
    dg_edit_set_attr(edit, node, (dg_attr)DG_FLOAT("beta", 21.0F / 46));
}

#define WINDOW(...)                                                                              \
    .inputs = DG_PORTS({"size", DG_TYPES_INDEX}),                                                \
    .outputs = DG_PORTS({"output", DG_TYPES_NUMBER}),                                            \
    .attrs =                                                                                     \
        DG_ATTRS({DG_INT("output_datatype", DG_FLOAT32)}, {DG_INT("periodic", 1)}, __VA_ARGS__), \
    .sharding = &dg_generator_sharding, .infer = window_infer

const dg_op_def dg_op_hann_window = {
    .name = "HannWindow",
    .summary = "A Hann window of a given size",
    .since_opset = 17,
    .reference = hann_reference,
    WINDOW(),
};

const dg_op_def dg_op_hamming_window = {
    .name = "HammingWindow",
    .summary = "A Hamming window of a given size",
    .since_opset = 29,
    .oldest_opset = 17,
    .upgrade = hamming_upgrade,
    .reference = hamming_reference,
    WINDOW({DG_FLOAT("alpha", 0.54F)}, {DG_FLOAT("beta", 0.46F)}),
};

const dg_op_def dg_op_blackman_window = {
    .name = "BlackmanWindow",
    .summary = "A Blackman window of a given size",
    .since_opset = 17,
    .reference = blackman_reference,
    WINDOW(),
};

/* ---- MelWeightMatrix ---- */

enum { N_BANDS, DFT_LENGTH, SAMPLE_RATE, LOWER_EDGE, UPPER_EDGE };

static dg_status mel_infer(const dg_infer *infer)
{
    dg_type *y = &infer->out[0].type;

    if (infer_from_sizes(infer, 2) != DG_OK)
        return infer->err->status;

    dg_dim n_bins =
        dg_dim_add(infer->symbols, dg_dim_div(infer->symbols, y->dims[DFT_LENGTH], 2), 1);
    *y = dg_type_make(y->dtype, 2, (const dg_dim[]){n_bins, y->dims[N_BANDS]});
    return DG_OK;
}

static double scalar(const dg_run *run, int input)
{
    return dg_load_double(run->in[input]->type.dtype, run->in[input]->data, 0);
}

static double bin_of(const dg_run *run, double hertz)
{
    return floor((scalar(run, DFT_LENGTH) + 1) * hertz / scalar(run, SAMPLE_RATE));
}

static double mel_of(double hertz)
{
    return 2595 * log10(1 + hertz / 700);
}

static int64_t corner_at(const dg_run *run, double mel)
{
    double bin = bin_of(run, 700 * (pow(10, mel / 2595) - 1));

    return (int64_t)fmin(fmax(bin, 0), (double)run->out[0]->type.dims[0] - 1);
}

static dg_status mel_reference(const dg_run *run)
{
    const dg_tensor *y = run->out[0];
    const int64_t n_bins = y->type.dims[0], n_bands = y->type.dims[1];

    for (int edge = LOWER_EDGE; edge <= UPPER_EDGE; edge++) {
        double bin = bin_of(run, scalar(run, edge));
        if (!(bin >= 0 && bin < (double)n_bins))
            return dg_run_fail(
                run, DG_ERR_VALUE, "%s is %g, outside the spectrum of sample_rate %g",
                run->node->op->inputs[edge].name, scalar(run, edge), scalar(run, SAMPLE_RATE));
    }
    memset(y->data, 0, dg_type_bytes(&y->type));

    /* Band i rises from corner i to corner i + 1, and falls to corner i + 2. */
    double first = mel_of(scalar(run, LOWER_EDGE));
    double step = (mel_of(scalar(run, UPPER_EDGE)) - first) / ((double)n_bands + 2);
    int64_t low = corner_at(run, first), peak = corner_at(run, first + step);
    for (int64_t band = 0; band < n_bands; band++) {
        int64_t high = corner_at(run, first + (double)(band + 2) * step);

        for (int64_t bin = low + 1; bin < high; bin++) {
            int64_t foot = bin < peak ? low : high;
            dg_store_real(y->type.dtype, y->data, bin * n_bands + band,
                          (double)(bin - foot) / (double)(peak - foot));
        }
        dg_store_real(y->type.dtype, y->data, peak * n_bands + band, 1);
        low = peak;
        peak = high;
    }
    return DG_OK;
}

const dg_op_def dg_op_mel_weight_matrix = {
    .name = "MelWeightMatrix",
    .summary = "Triangular filters that take a spectrum to the mel scale",
    .since_opset = 17,
    .inputs = DG_PORTS({"num_mel_bins", DG_TYPES_INDEX}, {"dft_length", DG_TYPES_INDEX},
                       {"sample_rate", DG_TYPES_INDEX}, {"lower_edge_hertz", DG_TYPES_FLOAT},
                       {"upper_edge_hertz", DG_TYPES_FLOAT}),
    .outputs = DG_PORTS({"output", DG_TYPES_NUMBER}),
    .attrs = DG_ATTRS({DG_INT("output_datatype", DG_FLOAT32)}),
    .sharding = &dg_generator_sharding,
    .infer = mel_infer,
    .reference = mel_reference,
};
