#include "ops/quant/int_operand.h"

#include "tensor/element.h"

dg_status dg_load_int_operand(const dg_run *run, dg_int_ports ports, dg_int_operand *operand)
{
    const dg_tensor *data = run->in[ports.data], *zero_points = run->in[ports.zero_point];

    *operand = (dg_int_operand){data->type.dtype, data->data};
    if (zero_points) {
        operand->zero_points = zero_points->data;
        operand->n_zero_points = dg_type_count(&zero_points->type);
    }
    if (ports.scale == 0 || !run->in[ports.scale])
        return DG_OK;
    operand->n_scales = dg_type_count(&run->in[ports.scale]->type);
    return dg_input_as_float32(run, ports.scale, &operand->scales);
}

dg_linear_code dg_code_of_result(const dg_run *run, dg_int_ports ports)
{
    dg_linear_code code = {run->out[0]->type.dtype};

    if (ports.scale > 0) {
        const dg_tensor *scale = run->in[ports.scale];
        code.zero_point = (int32_t)dg_load_int(code.dtype, run->in[ports.zero_point]->data, 0);
        code.scale = (float)dg_load_double(scale->type.dtype, scale->data, 0);
    }
    return code;
}
