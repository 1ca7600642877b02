/* The inputs are the carried values and then the scanned ones, of which the body gets slices. */
#include "graph/subgraphs.h"
#include "ops/control/iteration.h"

#include <string.h>

static dg_body body_of(const dg_node *node)
{
    return (dg_body){dg_get_attr(node, "body")->graph,
                     .n_carried =
                         dg_count_own_inputs(node) - (int)dg_attr_int(node, "num_scan_inputs")};
}

/* The entry for input or output `index`, in a list that leaves the carried values out. */
static int64_t listed(const dg_node *node, const char *name, int index)
{
    const dg_attr *list = dg_find_attr(node, name);
    return list ? list->ints[index - body_of(node).n_carried] : 0;
}

/* ---- Inference ---- */

static dg_status check_list(const dg_node *node, const char *name, int count, int least, int most,
                            dg_error *err)
{
    const dg_attr *list = dg_find_attr(node, name);

    if (list && list->count != count)
        return dg_fail(err, DG_ERR_MODEL, "%s has %d entries, but needs %d", name, list->count,
                       count);
    for (int i = 0; list && i < count; i++) {
        if (list->ints[i] < least || list->ints[i] > most)
            return dg_fail(err, DG_ERR_MODEL, "%s cannot hold %" PRId64, name, list->ints[i]);
    }
    return DG_OK;
}

static dg_status check_attributes(const dg_node *node, dg_error *err)
{
    int64_t n_in = dg_attr_int(node, "num_scan_inputs");
    if (n_in < 1 || n_in > dg_count_own_inputs(node))
        return dg_fail(err, DG_ERR_MODEL, "num_scan_inputs must be from 1 to %d, not %" PRId64,
                       dg_count_own_inputs(node), n_in);

    dg_body body = body_of(node);
    int n_out = node->n_outputs - body.n_carried;
    bool failed = dg_check_body(node, &body, dg_count_own_inputs(node), err) ||
                  check_list(node, "scan_input_axes", (int)n_in, -DG_MAX_RANK, DG_MAX_RANK, err) ||
                  check_list(node, "scan_input_directions", (int)n_in, 0, 1, err) ||
                  check_list(node, "scan_output_axes", n_out, -DG_MAX_RANK, DG_MAX_RANK, err) ||
                  check_list(node, "scan_output_directions", n_out, 0, 1, err);
    return failed ? err->status : DG_OK;
}

/* Of unknown rank if the axis is out of range, which the node's own inference reports. */
static dg_type without_axis(const dg_type *type, int64_t axis)
{
    dg_type slice = dg_type_of_rank(type->dtype, DG_RANK_UNKNOWN);

    if (axis < -type->rank || axis >= type->rank)
        return slice;
    slice.rank = type->rank - 1;
    for (int i = 0; i < slice.rank; i++)
        slice.dims[i] = type->dims[i + (i >= dg_wrap_axis(axis, type->rank))];
    return slice;
}

static void move_first_axis(dg_type *type, int to)
{
    dg_dim first = type->dims[0];
    memmove(type->dims, type->dims + 1, (size_t)to * sizeof *type->dims);
    type->dims[to] = first;
}

static dg_status scan_infer_subgraph(const dg_node *node, dg_error *err)
{
    if (check_attributes(node, err) != DG_OK)
        return err->status;

    dg_body body = body_of(node);
    for (int i = body.n_carried; i < dg_count_own_inputs(node); i++) {
        dg_type *slice = &body.graph->inputs[i].value->type;
        *slice = without_axis(&dg_input(node, i)->type, listed(node, "scan_input_axes", i));
        if (body.graph->ignores_outer_shapes)
            slice->rank = DG_RANK_UNKNOWN;
    }
    return dg_infer_body(node, &body, err);
}

static dg_status check_lengths(const dg_infer *infer, const dg_body *body)
{
    dg_dim length = DG_DIM_UNKNOWN;

    for (int i = body->n_carried, axis; i < dg_count_own_inputs(infer->node); i++) {
        const dg_type *type = infer->in[i].type;
        if (type->rank == DG_RANK_UNKNOWN)
            continue;
        if (dg_resolve_axis(infer, listed(infer->node, "scan_input_axes", i), type->rank, &axis))
            return infer->err->status;
        if (dg_dims_provably_differ(length, type->dims[axis]))
            return dg_infer_fail(infer, DG_ERR_SHAPE,
                                 "\"%s\" has %" PRId64 " slices, but an earlier input has %" PRId64,
                                 dg_input(infer->node, i)->name, type->dims[axis], length);
        length = type->dims[axis];
    }
    return DG_OK;
}

static dg_status scan_infer(const dg_infer *infer)
{
    dg_body body = body_of(infer->node);

    if (check_lengths(infer, &body) != DG_OK || dg_infer_iteration(infer, &body) != DG_OK)
        return infer->err->status;
    for (int i = body.n_carried, axis; i < infer->node->n_outputs; i++) {
        dg_type *type = &infer->out[i].type;
        if (type->rank == DG_RANK_UNKNOWN)
            continue;
        if (dg_resolve_axis(infer, listed(infer->node, "scan_output_axes", i), type->rank, &axis))
            return infer->err->status;
        move_first_axis(type, axis);
    }
    return DG_OK;
}

/* ---- Execution ---- */

/* A tensor as rows, in each of which every step along an axis has one run of bytes. */
struct slices {
    int64_t n_rows, n_steps;
    size_t run_bytes;
    bool is_reversed;
};

static struct slices slices_of(const dg_type *type, int64_t any_axis, bool is_reversed)
{
    int axis = dg_wrap_axis(any_axis, type->rank);
    size_t run_bytes = dg_dtype_bytes(type->dtype, dg_type_count_axes(type, axis + 1, type->rank));
    int64_t n_rows = run_bytes ? dg_type_count_axes(type, 0, axis) : 0;

    return (struct slices){n_rows, type->dims[axis], run_bytes, is_reversed};
}

static char *run_at(const struct slices *slices, char *data, int64_t row, int64_t step)
{
    int64_t index = slices->is_reversed ? slices->n_steps - 1 - step : step;
    return data + (size_t)(row * slices->n_steps + index) * slices->run_bytes;
}

static struct slices input_slices(const dg_run *run, int index)
{
    return slices_of(&run->in[index]->type, listed(run->node, "scan_input_axes", index),
                     listed(run->node, "scan_input_directions", index));
}

/* A scanned input, and the body's slice of it. One that is a single run is read where it lies. */
struct scanned {
    struct slices slices;
    char *whole;
    dg_tensor slice;
};

static struct scanned *make_slices(const dg_iteration *scan, int count)
{
    const dg_run *run = scan->run;
    struct scanned *all = dg_run_scratch_matrix(run, count, sizeof *all);

    for (int n = 0, i = scan->body.n_carried; all && n < count; n++, i++) {
        dg_type type = without_axis(&run->in[i]->type, listed(run->node, "scan_input_axes", i));
        struct slices slices = input_slices(run, i);
        void *data = dg_run_scratch(run, slices.n_rows == 1 ? 0 : dg_type_bytes(&type));
        if (!data)
            return NULL;
        all[n] = (struct scanned){slices, run->in[i]->data, {type, data}};
        scan->in[i] = &all[n].slice;
    }
    return all;
}

static void fill_slice(struct scanned *input, int64_t step)
{
    const struct slices *slices = &input->slices;

    if (slices->n_rows == 1)
        input->slice.data = run_at(slices, input->whole, 0, step);
    for (int64_t row = 0; slices->n_rows > 1 && row < slices->n_rows; row++)
        memcpy((char *)input->slice.data + (size_t)row * slices->run_bytes,
               run_at(slices, input->whole, row, step), slices->run_bytes);
}

/* The output has been stacked along axis 0, in the order of the iterations. */
static dg_status arrange_output(const dg_run *run, int index)
{
    dg_tensor *output = run->out[index];
    int64_t axis = listed(run->node, "scan_output_axes", index);
    bool is_reversed = listed(run->node, "scan_output_directions", index);
    int resolved;

    if (axis == 0 && !is_reversed)
        return DG_OK;
    if (dg_run_resolve_axis(run, axis, output->type.rank, &resolved) != DG_OK)
        return run->err->status;
    char *stacked = dg_run_scratch(run, dg_type_bytes(&output->type));
    if (!stacked)
        return run->err->status;

    memcpy(stacked, output->data, dg_type_bytes(&output->type));
    move_first_axis(&output->type, resolved);
    struct slices slices = slices_of(&output->type, axis, is_reversed);
    for (int64_t step = 0; step < slices.n_steps; step++) {
        for (int64_t row = 0; row < slices.n_rows; row++, stacked += slices.run_bytes)
            memcpy(run_at(&slices, output->data, row, step), stacked, slices.run_bytes);
    }
    return DG_OK;
}

static dg_status scan_reference(const dg_run *run)
{
    dg_body body = body_of(run->node);
    dg_iteration scan;
    if (dg_iteration_begin(&scan, run, &body) != DG_OK)
        return run->err->status;

    scan.most = input_slices(run, body.n_carried).n_steps;
    int n_scanned = dg_count_own_inputs(run->node) - body.n_carried;
    struct scanned *scanned = make_slices(&scan, n_scanned);
    dg_status status = scanned ? DG_OK : run->err->status;
    while (scanned && status == DG_OK && scan.count < scan.most) {
        for (int i = 0; i < n_scanned; i++)
            fill_slice(&scanned[i], scan.count);
        status = dg_iterate(&scan);
    }
    status = dg_iteration_end(&scan, status);
    for (int i = body.n_carried; status == DG_OK && i < run->node->n_outputs; i++)
        status = arrange_output(run, i);
    return status;
}

const dg_op_def dg_op_scan = {
    .name = "Scan",
    .summary = "Runs a subgraph on each slice of some tensors",
    .since_opset = 9,
    .inputs = DG_PORTS({"initial_state_and_scan_inputs", DG_TYPES_BYTES, .flags = DG_VARIADIC}),
    .outputs = DG_PORTS({"final_state_and_scan_outputs", DG_TYPES_BYTES, .flags = DG_VARIADIC}),
    .attrs = DG_ATTRS({{"body", DG_ATTR_GRAPH}, DG_REQUIRED},
                      {DG_INT("num_scan_inputs", 0), DG_REQUIRED}, DG_LIST_ATTR("scan_input_axes"),
                      DG_LIST_ATTR("scan_input_directions"), DG_LIST_ATTR("scan_output_axes"),
                      DG_LIST_ATTR("scan_output_directions")),
    .why_no_sharding = DG_SUBGRAPHS_ARE_WHOLE,
    .infer_subgraph = scan_infer_subgraph,
    .infer = scan_infer,
    .reference = scan_reference,
};
