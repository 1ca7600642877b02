/* QuantizedAdd: the residual connection of a network in the QDQ format. */
#include "kernels/quant/quantize.h"
#include "ops/movement.h"
#include "tensor/element.h"

enum { A, A_SCALE, A_ZERO_POINT, B, B_SCALE, B_ZERO_POINT, Y_SCALE, Y_ZERO_POINT };
enum { GRAIN = 1 << 15 };

static dg_status quantized_add_infer(const dg_infer *infer)
{
    for (int input = 0; input <= Y_ZERO_POINT; input++) {
        if (input != A && input != B && dg_check_one_element(infer, input) != DG_OK)
            return infer->err->status;
    }
    if (dg_shapes_provably_differ(infer->in[A].type, infer->in[B].type))
        return dg_infer_fail(infer, DG_ERR_SHAPE, "the operands have shapes %s and %s",
                             dg_shape_text(infer->symbols, infer->in[A].type).text,
                             dg_shape_text(infer->symbols, infer->in[B].type).text);
    infer->out[0].type = *infer->in[A].type;
    infer->out[0].type.dtype = infer->in[Y_ZERO_POINT].type->dtype;
    return DG_OK;
}

struct problem {
    const dg_run *run;
    const dg_quantize_kernels *kernels;
    dg_linear_code codes[3];
};

/* The zero point is the input after the scale. */
static dg_linear_code code_at(const dg_run *run, int scale)
{
    const dg_tensor *zero_point = run->in[scale + 1];

    return (dg_linear_code){zero_point->type.dtype,
                            (int32_t)dg_load_int(zero_point->type.dtype, zero_point->data, 0),
                            *(const float *)run->in[scale]->data};
}

static void add_range(void *context, int64_t begin, int64_t end, int worker)
{
    const struct problem *problem = context;
    const dg_run *run = problem->run;

    (void)worker;
    problem->kernels->add(problem->codes, (const char *)run->in[A]->data + begin,
                          (const char *)run->in[B]->data + begin, end - begin,
                          (char *)run->out[0]->data + begin);
}

static dg_status add_with(const dg_run *run, const dg_quantize_kernels *kernels)
{
    struct problem problem = {
        run, kernels, {code_at(run, A_SCALE), code_at(run, B_SCALE), code_at(run, Y_SCALE)}};

    dg_parallel_ranges(&run->machine->team, dg_type_count(&run->out[0]->type), GRAIN, add_range,
                       &problem);
    return DG_OK;
}

static dg_status quantized_add_reference(const dg_run *run)
{
    return add_with(run, &dg_quantize_reference);
}

static dg_status quantized_add_tuned(const dg_run *run)
{
    return add_with(run, run->machine->kernels->quantize);
}

const dg_op_def dg_op_quantized_add = {
    .name = "QuantizedAdd",
    .domain = DG_DOMAIN_CPU,
    .summary = "Add of two tensors of the same shape, with quantised inputs and output",
    .since_opset = 1,
    .inputs = DG_PORTS({"a", DG_TYPES_8BIT_INT, 'A'}, {"a_scale", DG_TYPE(DG_FLOAT32)},
                       {"a_zero_point", DG_TYPES_8BIT_INT, 'A'}, {"b", DG_TYPES_8BIT_INT, 'B'},
                       {"b_scale", DG_TYPE(DG_FLOAT32)}, {"b_zero_point", DG_TYPES_8BIT_INT, 'B'},
                       {"y_scale", DG_TYPE(DG_FLOAT32)}, {"y_zero_point", DG_TYPES_8BIT_INT}),
    .outputs = DG_PORTS({"y", DG_TYPES_8BIT_INT, .flags = DG_MAY_REUSE_0}),
    .infer = quantized_add_infer,
    .reference = quantized_add_reference,
    .tuned = quantized_add_tuned,
};
