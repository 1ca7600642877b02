/* DFT and STFT. The last axis holds a real number, or a real and an imaginary part. */
#include "kernels/signal/fourier.h"

#include "ops/movement.h"

#include <float.h>

static dg_status check_parts(const dg_infer *infer, dg_dim parts)
{
    if (dg_dims_provably_differ(parts, 1) && parts != 2)
        return dg_infer_fail(infer, DG_ERR_SHAPE,
                             "the last axis must be 1 (real) or 2 (complex), but the shape is %s",
                             dg_shape_text(infer->symbols, infer->in[0].type).text);
    return DG_OK;
}

/* A positive scalar. If the input is left out, `size` stays as it is. */
static dg_status read_size(const dg_infer *infer, int input, dg_dim *size)
{
    if (dg_check_one_element(infer, input) != DG_OK)
        return infer->err->status;
    if (infer->in[input].type)
        *size = dg_operand_int(infer, input, 0);
    if (dg_dim_is_number(*size) && (*size < 1 || *size > DG_MAX_ELEMENTS))
        return dg_infer_fail(infer, DG_ERR_VALUE, "%s is %" PRId64 ", but must be from 1 to 2^48",
                             infer->node->op->inputs[input].name, *size);
    return DG_OK;
}

static dg_dim half_spectrum(const dg_infer *infer, dg_dim length)
{
    return dg_dim_add(infer->symbols, dg_dim_div(infer->symbols, length, 2), 1);
}

static dg_status compute(const dg_run *run, const dg_fourier *job)
{
    return dg_fourier_run(run->machine, job) ? DG_OK : dg_run_lacks_scratch(run);
}

/* ---- DFT ---- */

enum { INPUT, DFT_LENGTH, AXIS };

struct dft {
    int axis; /* -1 if it is not known */
    dg_dim length;
    bool is_inverse, is_onesided;
};

static dg_status read_dft(const dg_infer *infer, struct dft *dft)
{
    const dg_type *x = infer->in[INPUT].type;

    *dft = (struct dft){-1, DG_DIM_UNKNOWN, dg_attr_int(infer->node, "inverse"),
                        dg_attr_int(infer->node, "onesided")};
    if (dg_check_one_element(infer, AXIS) != DG_OK)
        return infer->err->status;

    dg_dim axis = infer->in[AXIS].type ? dg_operand_int(infer, AXIS, 0) : -2;
    if (!dg_dim_is_number(axis))
        return DG_OK;
    if (dg_resolve_axis(infer, axis, x->rank, &dft->axis) != DG_OK)
        return infer->err->status;
    if (dft->axis == x->rank - 1)
        return dg_infer_fail(infer, DG_ERR_SHAPE,
                             "axis %" PRId64 " is that of the real and imaginary parts", axis);
    dft->length = x->dims[dft->axis];
    if (dft->is_inverse && dft->is_onesided)
        dft->length = dg_dim_mul(infer->symbols, dg_dim_sub(infer->symbols, dft->length, 1), 2);
    return read_size(infer, DFT_LENGTH, &dft->length);
}

static dg_status dft_infer(const dg_infer *infer)
{
    const dg_type *x = infer->in[INPUT].type;
    dg_type *y = &infer->out[0].type;
    struct dft dft;

    if (x->rank == DG_RANK_UNKNOWN)
        return DG_OK;
    if (dg_check_least_rank(infer, 2) != DG_OK ||
        check_parts(infer, x->dims[x->rank - 1]) != DG_OK || read_dft(infer, &dft) != DG_OK)
        return infer->err->status;
    *y = dft.axis < 0 ? dg_type_of_rank(x->dtype, x->rank) : *x;
    y->dims[x->rank - 1] = dft.is_inverse && dft.is_onesided ? 1 : 2;
    if (dft.axis >= 0)
        y->dims[dft.axis] =
            dft.is_onesided && !dft.is_inverse ? half_spectrum(infer, dft.length) : dft.length;
    return DG_OK;
}

static dg_signals lines_along(const dg_tensor *tensor, int axis)
{
    const dg_type *type = &tensor->type;
    int64_t n_inner = dg_type_count_axes(type, axis + 1, type->rank - 1);

    return (dg_signals){tensor->data,
                        type->dims[type->rank - 1] == 2,
                        type->dims[axis],
                        type->dims[axis] * n_inner,
                        1,
                        n_inner};
}

static dg_status dft_reference(const dg_run *run)
{
    const dg_type *x = &run->in[INPUT]->type;
    dg_operand in[DG_MAX_PORTS];
    dg_infer infer = dg_run_inference(run, in);
    struct dft dft;

    if (read_dft(&infer, &dft) != DG_OK)
        return run->err->status;
    return compute(run, &(dg_fourier){
                            .dtype = x->dtype,
                            .n_outer = dg_type_count_axes(x, 0, dft.axis),
                            .n_inner = dg_type_count_axes(x, dft.axis + 1, x->rank - 1),
                            .length = dft.length,
                            .in = lines_along(run->in[INPUT], dft.axis),
                            .out = lines_along(run->out[0], dft.axis),
                            .is_inverse = dft.is_inverse,
                            .mirrors = dft.is_inverse && dft.is_onesided,
                        });
}

static void dft_upgrade(dg_edit *edit, dg_node *node, int opset)
{
    const dg_attr *axis = dg_find_attr(node, "axis");

    (void)opset;
    if (axis && axis->kind != DG_ATTR_INT) /* it stays, for the check of the node to refuse */
        return;
    dg_edit_set_input(edit, node, AXIS,
                      dg_edit_tensor(edit, &(dg_type){DG_INT64}, &(int64_t){axis ? axis->i : 1}));
    if (axis)
        dg_edit_remove_attr(edit, node, "axis");
}

static void build_dft_rule(dg_sharding_rule *rule)
{
    dg_operand in[DG_MAX_PORTS];
    dg_error err;
    dg_infer infer = dg_rule_inference(rule, in, &err);
    struct dft dft;

    if (read_dft(&infer, &dft) == DG_OK && dft.axis >= 0)
        dg_rule_pass_other_axes(rule, 1U << dft.axis | 1U << (rule->in[INPUT].rank - 1));
}

static const dg_sharding_def dft_sharding = {
    .summary = "abc -> a11. The transformed axis and the last are whole; all are, if axis is not "
               "constant.",
    .own_axes = "transformed",
    .build = build_dft_rule,
    .parameters = DG_INPUT_BIT(DFT_LENGTH) | DG_INPUT_BIT(AXIS),
    .depends_on = {"axis"},
};

const dg_op_def dg_op_dft = {
    .name = "DFT",
    .summary = "Discrete Fourier transform along an axis, or its inverse",
    .since_opset = 20,
    .oldest_opset = 17,
    .inputs =
        DG_PORTS({"input", DG_TYPES_FLOAT}, {"dft_length", DG_TYPES_INDEX, .flags = DG_OPTIONAL},
                 {"axis", DG_TYPE(DG_INT64), .flags = DG_OPTIONAL}),
    .outputs = DG_PORTS({"output", DG_TYPES_FLOAT}),
    .attrs = DG_ATTRS({DG_INT("inverse", 0)}, {DG_INT("onesided", 0)}),
    .sharding = &dft_sharding,
    .upgrade = dft_upgrade,
    .infer = dft_infer,
    .reference = dft_reference,
};

/* ---- STFT ---- */

enum { SIGNAL, FRAME_STEP, WINDOW, FRAME_LENGTH };

struct frames {
    dg_dim length, step;
};

static dg_status read_frames(const dg_infer *infer, struct frames *frames)
{
    const dg_type *signal = infer->in[SIGNAL].type, *window = infer->in[WINDOW].type;

    *frames = (struct frames){DG_DIM_UNKNOWN, DG_DIM_UNKNOWN};
    if (window ? window->rank == 1 : signal->rank != DG_RANK_UNKNOWN)
        frames->length = window ? window->dims[0] : signal->dims[1];
    if (read_size(infer, FRAME_STEP, &frames->step) != DG_OK ||
        read_size(infer, FRAME_LENGTH, &frames->length) != DG_OK)
        return infer->err->status;
    return dg_require_shape(infer, WINDOW, 1, &frames->length);
}

/* PyTorch exports a real signal without its last axis, and ONNX Runtime takes that. */
static dg_status stft_infer(const dg_infer *infer)
{
    const dg_type *signal = infer->in[SIGNAL].type;
    dg_type *y = &infer->out[0].type;
    struct frames frames;

    *y = dg_type_of_rank(signal->dtype, 4);
    if ((signal->rank != 2 && dg_require_shape(infer, SIGNAL, 3, y->dims) != DG_OK) ||
        (signal->rank == 3 && check_parts(infer, signal->dims[2]) != DG_OK) ||
        read_frames(infer, &frames) != DG_OK)
        return infer->err->status;
    y->dims[2] =
        dg_attr_int(infer->node, "onesided") ? half_spectrum(infer, frames.length) : frames.length;
    y->dims[3] = 2;
    if (signal->rank == DG_RANK_UNKNOWN)
        return DG_OK;

    dg_dim slack = dg_dim_sub(infer->symbols, signal->dims[1], frames.length);
    if (dg_dim_is_number(slack) && slack < 0)
        return dg_infer_fail(infer, DG_ERR_SHAPE, "the signal has %s samples, but a frame has %s",
                             dg_dim_text(infer->symbols, signal->dims[1]).text,
                             dg_dim_text(infer->symbols, frames.length).text);
    y->dims[0] = signal->dims[0];
    y->dims[1] = dg_dim_add(infer->symbols, dg_dim_div(infer->symbols, slack, frames.step), 1);
    return DG_OK;
}

/* A negative mean has the phase pi, but the atan2 that PyTorch exports gives -pi unless the
 * imaginary part is above 0. At these lengths ONNX Runtime's rounding errors see to that, and
 * vocoders that read the phase depend on it. */
static void keep_phase_of_means(const dg_tensor *y, int64_t length)
{
    float *parts = y->data;

    if (y->type.dtype != DG_FLOAT32 || (length & (length - 1)) == 0)
        return;
    for (int64_t i = 0, count = dg_type_count(&y->type); i < count; i += 2 * y->type.dims[2]) {
        if (parts[i] < 0 && parts[i + 1] == 0)
            parts[i + 1] = FLT_MIN;
    }
}

static dg_status stft_reference(const dg_run *run)
{
    const dg_tensor *signal = run->in[SIGNAL], *y = run->out[0];
    const int64_t n_frames = y->type.dims[1], n_bins = y->type.dims[2];
    dg_operand in[DG_MAX_PORTS];
    dg_infer infer = dg_run_inference(run, in);
    struct frames frames;

    if (read_frames(&infer, &frames) != DG_OK)
        return run->err->status;
    dg_status status =
        compute(run, &(dg_fourier){
                         .dtype = y->type.dtype,
                         .n_outer = y->type.dims[0],
                         .n_inner = n_frames,
                         .length = frames.length,
                         .in = {signal->data, signal->type.rank == 3 && signal->type.dims[2] == 2,
                                frames.length, signal->type.dims[1], frames.step, 1},
                         .out = {y->data, true, n_bins, n_frames * n_bins, n_bins, 1},
                         .window = run->in[WINDOW] ? run->in[WINDOW]->data : NULL,
                     });
    if (status == DG_OK)
        keep_phase_of_means(y, frames.length);
    return status;
}

static void build_stft_rule(dg_sharding_rule *rule)
{
    dg_rule_spell(rule, "a -> a");
}

static const dg_sharding_def stft_sharding = {
    .summary = "a11,1 -> a111. Only the batch is sharded, since frames overlap.",
    .build = build_stft_rule,
    .parameters = DG_INPUT_BIT(FRAME_STEP) | DG_INPUT_BIT(FRAME_LENGTH),
};

const dg_op_def dg_op_stft = {
    .name = "STFT",
    .summary = "Fourier transforms of a signal's overlapping frames",
    .since_opset = 17,
    .inputs = DG_PORTS({"signal", DG_TYPES_FLOAT, 'T'}, {"frame_step", DG_TYPES_INDEX},
                       {"window", DG_TYPES_FLOAT, 'T', DG_OPTIONAL},
                       {"frame_length", DG_TYPES_INDEX, .flags = DG_OPTIONAL}),
    .outputs = DG_PORTS({"output", DG_TYPES_FLOAT}),
    .attrs = DG_ATTRS({DG_INT("onesided", 1)}),
    .sharding = &stft_sharding,
    .infer = stft_infer,
    .reference = stft_reference,
};
