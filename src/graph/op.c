/* Calling an operator's inference and execution. */
#include "graph/op.h"

#include "tensor/element.h"

#include <assert.h>

dg_status dg_infer_fail(const dg_infer *infer, dg_status status, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    dg_vfail(infer->err, status, format, args);
    va_end(args);
    return dg_node_blame(infer->err, infer->node);
}

dg_status dg_run_fail(const dg_run *run, dg_status status, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    dg_vfail(run->err, status, format, args);
    va_end(args);
    return dg_node_blame(run->err, run->node);
}

dg_operand dg_operand_of(const dg_value *value)
{
    if (!value)
        return (dg_operand){0};
    return (dg_operand){&value->type, value->ints.known ? &value->ints : NULL,
                        dg_value_tensor(value)};
}

static bool fits_dtype(dg_dtype dtype, int64_t number)
{
    _Alignas(int64_t) char element[sizeof(int64_t)];
    dg_store_int(dtype, element, 0, number);
    return dg_load_int(dtype, element, 0) == number;
}

static bool lists(const dg_dim *dims, int count, dg_dim dim)
{
    for (int i = 0; i < count; i++) {
        if (dims[i] == dim)
            return true;
    }
    return false;
}

/* Whether an input has it as a dim or as an element, so that it is an int64. */
static bool is_given(const dg_infer *infer, dg_dim element)
{
    for (const dg_operand *in = infer->in; in < infer->in + infer->node->n_inputs; in++) {
        if ((in->type && lists(in->type->dims, in->type->rank, element)) ||
            (in->ints && lists(in->ints->at, in->ints->count, element)))
            return true;
    }
    return false;
}

static bool may_follow(const dg_infer *infer, dg_dtype dtype, dg_dim element)
{
    if (dg_dim_is_number(element))
        return fits_dtype(dtype, element);
    if (dtype == DG_INT32)
        return dg_dim_rely_on_range(infer->symbols, element, INT32_MIN, INT32_MAX);
    return dtype == DG_INT64 &&
           (is_given(infer, element) ||
            dg_dim_rely_on_range(infer->symbols, element, INT64_MIN, INT64_MAX));
}

/* Inference does not wrap around as a dtype does, so it keeps only the elements that fit. */
static void drop_unsound_ints(const dg_infer *infer, dg_inferred *out)
{
    dg_ints *ints = &out->ints;

    ints->known =
        ints->known && dg_type_holds_ints(&out->type) && ints->count == dg_type_count(&out->type);
    for (int i = 0; ints->known && i < ints->count; i++) {
        if (!may_follow(infer, out->type.dtype, ints->at[i]))
            ints->at[i] = DG_DIM_UNKNOWN;
    }
}

dg_status dg_apply_inference(const dg_infer *infer)
{
    const dg_node *node = infer->node;
    const dg_type *first = dg_input_slots(node) > 0 ? infer->in[0].type : NULL;

    for (int i = dg_output_slots(node) - 1; i >= 0; i--) {
        infer->out[i] = (dg_inferred){
            .type = {.dtype = first ? first->dtype : DG_UNDEFINED, .rank = DG_RANK_UNKNOWN}};
    }
    if (node->op->infer(infer) != DG_OK)
        return infer->err->status;

    for (int i = 0; i < node->n_outputs; i++) {
        if (dg_type_check_size(&infer->out[i].type, infer->err) != DG_OK)
            return dg_node_blame(infer->err, node);
        drop_unsound_ints(infer, &infer->out[i]);
    }
    return DG_OK;
}

bool dg_inference_computed(const dg_node *node, const dg_inferred *out)
{
    for (int i = 0; i < node->n_outputs; i++) {
        if (!dg_ints_are_numbers(&out[i].ints))
            return false;
    }
    return true;
}

dg_status dg_allocate_output(const dg_run *run, dg_tensor *output)
{
    if (dg_type_check_size(&output->type, run->err) != DG_OK)
        return dg_node_blame(run->err, run->node);

    output->data = dg_budget_alloc(run->machine->scratch->budget, dg_type_bytes(&output->type));
    if (!output->data)
        return dg_run_fail(run, DG_ERR_MEMORY, "out of memory for its result, %s",
                           dg_type_text(NULL, &output->type).text);
    return DG_OK;
}

bool dg_output_is_needed(const dg_node *node, int index)
{
    return index < node->n_outputs &&
           (index == 0 || node->outputs[index]->uses ||
            !(dg_port_at(node->op->outputs, index)->flags & DG_OPTIONAL));
}

static bool has_work(const dg_run *run)
{
    for (int i = 0; i < run->node->n_outputs; i++) {
        const dg_tensor *output = run->out[i];
        if (output && (!output->data || dg_type_count(&output->type) > 0))
            return true;
    }
    return false;
}

/* Only a caller's array can be aligned for its own dtype and not for a wider one. */
static dg_status make_view(const dg_run *run)
{
    dg_tensor *view = run->out[0];
    assert(view && run->in[0]);
    size_t width = dg_dtype_bytes(view->type.dtype, 1);

    view->data = run->in[0]->data;
    if (width > dg_dtype_bytes(run->in[0]->type.dtype, 1) && (uintptr_t)view->data % width != 0)
        return dg_run_fail(run, DG_ERR_ARGUMENT, "its input is not aligned to the %zu bytes of %s",
                           width, dg_dtype_name(view->type.dtype));
    return DG_OK;
}

dg_status dg_execute(const dg_run *run, dg_path path)
{
    const dg_op_def *op = run->node->op;

    if (op->flags & DG_OP_VIEW)
        return make_view(run);
    if (!has_work(run) && !(op->flags & DG_OP_COLLECTIVE))
        return DG_OK;
    if (path == DG_TUNED_PATH && op->tuned)
        return op->tuned(run);
    return path == DG_FOLDING_PATH && op->fold ? op->fold(run) : op->reference(run);
}

/* The outputs, in scratch memory; NULL on failure. */
static dg_inferred *infer_from_data(const dg_run *run)
{
    size_t n_in = (size_t)dg_input_slots(run->node);
    dg_operand *in = dg_scratch_take(run->machine->scratch, n_in * sizeof *in);
    dg_ints *ints = dg_scratch_take(run->machine->scratch, n_in * sizeof *ints);
    dg_inferred *out =
        dg_scratch_take(run->machine->scratch, (size_t)dg_output_slots(run->node) * sizeof *out);
    if (!in || !ints || !out) {
        dg_run_fail(run, DG_ERR_MEMORY, "out of memory");
        return NULL;
    }

    for (size_t i = 0; i < n_in; i++) {
        const dg_tensor *tensor = run->in[i];
        in[i] = (dg_operand){0};
        if (!tensor)
            continue;
        ints[i] = dg_ints_of_tensor(tensor);
        in[i] = (dg_operand){&tensor->type, ints[i].known ? &ints[i] : NULL,
                             tensor->packed ? NULL : tensor};
    }
    return dg_apply_inference(&(dg_infer){run->node, NULL, in, out, run->err}) ? NULL : out;
}

dg_status dg_shrink_outputs(const dg_run *run)
{
    const dg_inferred *out = infer_from_data(run);
    if (!out)
        return run->err->status;

    for (int i = 0; i < run->node->n_outputs; i++) {
        if (run->out[i] && dg_type_is_static(&run->out[i]->type)) {
            assert(dg_type_bytes(&out[i].type) <= dg_type_bytes(&run->out[i]->type));
            run->out[i]->type = out[i].type;
        }
    }
    return DG_OK;
}

dg_status dg_evaluate(const dg_run *run, dg_path path)
{
    const dg_node *node = run->node;
    const dg_inferred *out = infer_from_data(run);
    if (!out)
        return run->err->status;

    bool is_view = node->op->flags & DG_OP_VIEW;
    bool is_computed = !is_view && dg_inference_computed(node, out);
    for (int i = 0; i < node->n_outputs; i++) {
        dg_tensor *output = run->out[i];
        if (!output)
            continue;
        if (output->type.dtype != out[i].type.dtype ||
            !dg_shapes_provably_equal(&output->type, &out[i].type))
            output->data = NULL;
        output->type = out[i].type;
        bool needs_memory = !is_view && !output->data && dg_type_is_static(&output->type);
        if (needs_memory && dg_allocate_output(run, output) != DG_OK)
            return run->err->status;
        if (is_computed)
            dg_ints_store(&out[i].ints, output->type.dtype, output->data);
    }
    return is_computed ? DG_OK : dg_execute(run, path);
}

static bool has_subgraph(const dg_node *node)
{
    for (int i = 0; i < node->n_attrs; i++) {
        if (node->attrs[i].kind == DG_ATTR_GRAPH)
            return true;
    }
    return false;
}

dg_work dg_count_work(const dg_run *run)
{
    const dg_node *node = run->node;
    dg_work work = {0};

    /* A view moves nothing, and subgraphs have steps of their own. */
    if (node->op->flags & DG_OP_VIEW || has_subgraph(node))
        return work;
    for (int i = 0; i < node->n_outputs; i++)
        work.bytes += run->out[i] ? (double)dg_type_bytes(&run->out[i]->type) : 0;
    if (work.bytes == 0)
        return work;
    for (int i = 0; i < node->n_inputs; i++)
        work.bytes += run->in[i] ? (double)dg_type_bytes(&run->in[i]->type) : 0;
    if (node->op->count_work)
        node->op->count_work(run, &work);
    return work;
}
