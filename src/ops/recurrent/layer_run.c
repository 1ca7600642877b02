/* Packing a recurrent layer's weights, and executing it. */
#include "kernels/matmul/formats.h"
#include "ops/recurrent/layer.h"

/* ---- Weights ---- */

/* A weight as the matrices that are multiplied. */
struct matrices {
    dg_type type;
    dg_panel_axes axes;
};

static struct matrices matrices_of(const dg_node *node, int input, const dg_type *weight)
{
    int per_direction = input == DG_LAYER_R ? dg_count_recurrent_matrices(dg_cell_of(node)) : 1;
    int column = dg_has_quantised_weights(node) ? 2 : 1;
    struct matrices matrices = {*weight, {column, 3 - column, DG_NO_AXIS, DG_NO_AXIS}};

    matrices.type.dims[0] *= per_direction;
    matrices.type.dims[column] /= per_direction;
    return matrices;
}

static dg_layout lay_out(const struct matrices *matrices, const dg_kernels *kernels)
{
    const dg_matrices codes = {.dtype = matrices->type.dtype};
    dg_dtype arithmetic =
        dg_dtype_in(codes.dtype, DG_TYPES_8BIT_INT) ? DG_INT8 : dg_state_dtype(codes.dtype);
    dg_layout layout = dg_layout_begin(&matrices->type);

    dg_layout_add_blocks(&layout, 0, 1);
    dg_layout_add_panels(&layout, dg_find_weight_format(kernels, arithmetic, &codes), &codes,
                         matrices->axes, matrices->type.dims[matrices->axes.column]);
    return layout;
}

bool dg_layer_weight_layout(const dg_node *node, int input, const dg_kernels *kernels,
                            dg_layout *layout)
{
    const dg_type *weight = &dg_input(node, input)->type;

    if ((input != DG_LAYER_W && input != DG_LAYER_R) || dg_type_count(weight) == 0)
        return false;

    struct matrices matrices = matrices_of(node, input, weight);
    *layout = lay_out(&matrices, kernels);
    return true;
}

/* One for each direction, or for each of its columns. */
static dg_matrices terms_of(const dg_tensor *terms)
{
    bool by_column = terms->type.rank == 2;
    return (dg_matrices){terms->data, terms->type.dtype, by_column ? terms->type.dims[1] : 1, 0,
                         by_column};
}

/* The driver would load them at every step. */
static bool are_zeros(const dg_tensor *codes)
{
    const uint8_t *bytes = codes->data;
    return bytes[0] == 0 && memcmp(bytes, bytes + 1, dg_type_bytes(&codes->type) - 1) == 0;
}

/* With `packs`, a weight that is fed is packed for this run. */
static dg_status describe_weight(const dg_run *run, int input, bool packs, dg_weight *weight)
{
    const dg_tensor *tensor = run->in[input];
    const struct matrices matrices = matrices_of(run->node, input, &tensor->type);
    const int64_t *dims = matrices.type.dims;

    weight->n = dims[matrices.axes.column];
    weight->codes = dg_dense_matrices(tensor->data, tensor->type.dtype, weight->n,
                                      dims[matrices.axes.depth], matrices.axes.depth == 2);
    if (dg_has_quantised_weights(run->node)) {
        int scale = input == DG_LAYER_W ? DG_LAYER_W_SCALE : DG_LAYER_R_SCALE;
        weight->scales = terms_of(run->in[scale]);
        if (!are_zeros(run->in[scale + 1]))
            weight->zero_points = terms_of(run->in[scale + 1]);
    }
    if (tensor->packed) {
        dg_matrices_set_packed(&weight->codes, tensor->packed, 1);
    } else if (packs && dg_type_count(&tensor->type) > 0) {
        dg_layout layout = lay_out(&matrices, run->machine->kernels);
        dg_matrices_set_packed(&weight->codes, &layout, 1);
        weight->codes.data = dg_as_packed(run, tensor, &layout, NULL);
        if (!weight->codes.data)
            return run->err->status;
    }
    return DG_OK;
}

/* ---- Execution ---- */

static const void *input_data(const dg_run *run, int input)
{
    return input < run->node->n_inputs && run->in[input] ? run->in[input]->data : NULL;
}

static void *output_data(const dg_run *run, int output)
{
    return output < run->node->n_outputs && run->out[output] ? run->out[output]->data : NULL;
}

static dg_status check_lengths(const dg_run *run, const dg_recurrence *job)
{
    for (int64_t row = 0; job->lengths && row < job->batch; row++) {
        if (job->lengths[row] < 0 || job->lengths[row] > job->n_steps)
            return dg_run_fail(run, DG_ERR_VALUE,
                               "sequence_lens has %" PRId32 " for row %" PRId64
                               ", but X has %" PRId64 " steps",
                               job->lengths[row], row, job->n_steps);
    }
    return DG_OK;
}

static dg_status describe(const dg_run *run, bool may_pack, dg_recurrence *job)
{
    const dg_type *x = &run->in[DG_LAYER_X]->type;

    if (dg_read_layer_attrs(&(dg_infer){run->node, .err = run->err}, job) != DG_OK)
        return run->err->status;
    job->n_steps = x->dims[job->is_batch_first];
    job->batch = x->dims[!job->is_batch_first];
    job->input_size = x->dims[2];
    job->hidden_size = run->out[0]->type.dims[3];
    job->dtype = x->dtype;
    job->x = input_data(run, DG_LAYER_X);
    job->bias = input_data(run, DG_LAYER_B);
    job->peepholes = input_data(run, DG_LAYER_PEEPHOLES);
    job->lengths = input_data(run, DG_LAYER_LENGTHS);
    job->y = output_data(run, 0);
    for (int state = 0; state < DG_N_STATES; state++) {
        job->initial[state] = input_data(run, DG_LAYER_INITIAL_H + state);
        job->final[state] = output_data(run, 1 + state);
    }

    bool packs = may_pack && job->n_steps > 1;
    if (describe_weight(run, DG_LAYER_W, packs, &job->input_weight) != DG_OK ||
        describe_weight(run, DG_LAYER_R, packs, &job->recurrent_weight) != DG_OK)
        return run->err->status;
    return check_lengths(run, job);
}

dg_status dg_layer_reference(const dg_run *run)
{
    dg_recurrence job;

    if (describe(run, false, &job) != DG_OK)
        return run->err->status;
    return dg_recurrence_reference(run->machine, &job) ? DG_OK : dg_run_lacks_scratch(run);
}

dg_status dg_layer_tuned(const dg_run *run)
{
    dg_recurrence job;

    if (describe(run, true, &job) != DG_OK)
        return run->err->status;
    return dg_recurrence_run(run->machine, &job) ? DG_OK : dg_run_lacks_scratch(run);
}

void dg_count_layer(const dg_run *run, dg_work *work)
{
    double weights = (double)(dg_type_count(&run->in[DG_LAYER_W]->type) +
                              dg_type_count(&run->in[DG_LAYER_R]->type));

    work->operations = 2 * weights * (double)dg_type_count_axes(&run->in[DG_LAYER_X]->type, 0, 2);
}
