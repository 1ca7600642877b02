/* Making a sequence, changing it and looking into it. */
#include "ops/sequence/sequence.h"

#include "kernels/move/convert.h"
#include "tensor/element.h"

enum { SEQUENCE, TENSOR };
enum { BYTES_PER_TASK = 256 << 10 };

dg_status dg_run_give_collected(const dg_run *run, int index, dg_collector *collector)
{
    const dg_value *output = run->node->outputs[index];

    if (!dg_collector_finish(collector, &output->type, run->out[index]))
        return dg_run_fail(run, DG_ERR_MEMORY, "out of memory for its result \"%s\"", output->name);
    return DG_OK;
}

dg_status dg_run_give_copy(const dg_run *run, int index, const dg_tensor *tensor)
{
    if (dg_run_size_output(run, index, &tensor->type) != DG_OK)
        return run->err->status;
    if (dg_type_count(&tensor->type) > 0)
        memcpy(run->out[index]->data, tensor->data, dg_type_bytes(&tensor->type));
    return DG_OK;
}

/* ---- Copying tensors into a new sequence ---- */

struct copy {
    void *to;
    const void *from;
    size_t bytes;
};

static void copy_tensors(void *context, int64_t begin, int64_t end, int worker)
{
    const struct copy *copies = context;

    (void)worker;
    for (const struct copy *copy = copies + begin; copy < copies + end; copy++) {
        if (copy->bytes > 0)
            memcpy(copy->to, copy->from, copy->bytes);
    }
}

/* Threads share the list, or else each of a few tensors. */
static void copy_all(const dg_machine *machine, struct copy *copies, int64_t count, int64_t bytes)
{
    if (count >= 4 * (int64_t)machine->team.size) {
        dg_parallel_ranges(&machine->team, count, count * BYTES_PER_TASK / bytes, copy_tensors,
                           copies);
        return;
    }
    for (const struct copy *copy = copies; copy < copies + count; copy++)
        dg_convert_parallel(machine, DG_UINT8, copy->from, DG_UINT8, copy->to,
                            (int64_t)copy->bytes);
}

dg_status dg_run_give_sequence(const dg_run *run, int64_t count, dg_tensor_at_fn *tensor_at,
                               int64_t parameter)
{
    struct copy *copies = dg_run_scratch_matrix(run, count, sizeof *copies);
    dg_collector sequence = dg_run_collector(run);
    size_t bytes = 0;
    if (!copies)
        return run->err->status;

    for (int64_t i = 0; i < count; i++) {
        dg_tensor tensor = tensor_at(run, parameter, i);
        bytes += dg_type_bytes(&tensor.type);
    }
    dg_collector_reserve(&sequence, count, bytes);
    for (int64_t i = 0; i < count; i++) {
        dg_tensor tensor = tensor_at(run, parameter, i);
        copies[i] = (struct copy){dg_collect_room(&sequence, &tensor.type), tensor.data,
                                  dg_type_bytes(&tensor.type)};
    }
    if (!sequence.has_failed && bytes > 0)
        copy_all(run->machine, copies, count, (int64_t)bytes);
    return dg_run_give_collected(run, 0, &sequence);
}

/* ---- Positions ---- */

static int position_port(const dg_node *node)
{
    return dg_count_ports(node->op->inputs) - 1;
}

static int64_t last_index(const dg_node *node, int64_t count)
{
    return node->op == &dg_op_sequence_insert ? count : count - 1;
}

int64_t dg_sequence_index(const dg_node *node, int64_t position, int64_t count)
{
    if (position < -count || position > last_index(node, count))
        return -1;
    return position < 0 ? position + count : position;
}

/* Without a position, it is the last. */
static dg_status find_index(const dg_run *run, int64_t *index)
{
    const dg_tensor *given = run->in[position_port(run->node)];
    int64_t count = dg_container_count(run->in[SEQUENCE]);
    int64_t position =
        given ? dg_load_int(given->type.dtype, given->data, 0) : last_index(run->node, count);

    *index = dg_sequence_index(run->node, position, count);
    if (*index < 0)
        return dg_run_fail(run, DG_ERR_VALUE,
                           "position %" PRId64 " is out of range for a sequence of %" PRId64,
                           position, count);
    return DG_OK;
}

/* ---- Making ---- */

static dg_status empty_infer(const dg_infer *infer)
{
    dg_dtype dtype;

    if (dg_read_dtype(infer, "dtype", DG_TYPES_BYTES, &dtype) != DG_OK)
        return infer->err->status;
    infer->out[0].type = dg_container_type(DG_SEQUENCE, dtype, DG_RANK_OF_NONE);
    return DG_OK;
}

static dg_status construct_infer(const dg_infer *infer)
{
    int rank = DG_RANK_OF_NONE;

    for (int i = 0; i < infer->node->n_inputs; i++)
        rank = dg_common_rank(rank, infer->in[i].type->rank);
    infer->out[0].type = dg_container_type(DG_SEQUENCE, infer->in[0].type->dtype, rank);
    return DG_OK;
}

static dg_tensor input_at(const dg_run *run, int64_t unused, int64_t index)
{
    (void)unused;
    return *run->in[index];
}

static dg_status construct_reference(const dg_run *run)
{
    return dg_run_give_sequence(run, run->node->n_inputs, input_at, 0);
}

const dg_op_def dg_op_sequence_empty = {
    .name = "SequenceEmpty",
    .summary = "A sequence without tensors",
    .since_opset = 11,
    .outputs = DG_PORTS({"output", DG_TYPES_SEQUENCE}),
    .attrs = DG_ATTRS({DG_INT("dtype", DG_FLOAT32)}),
    .why_no_sharding = DG_CONTAINERS_ARE_WHOLE,
    .infer = empty_infer,
    .reference = construct_reference,
};

const dg_op_def dg_op_sequence_construct = {
    .name = "SequenceConstruct",
    .summary = "The sequence of its inputs",
    .since_opset = 11,
    .inputs = DG_PORTS({"inputs", DG_TYPES_BYTES, 'T', DG_VARIADIC}),
    .outputs = DG_PORTS({"output_sequence", DG_TYPES_SEQUENCE}),
    .why_no_sharding = DG_CONTAINERS_ARE_WHOLE,
    .infer = construct_infer,
    .reference = construct_reference,
};

/* ---- Changing ---- */

static dg_status change_infer(const dg_infer *infer)
{
    const dg_contents *contents = &dg_loaded_type(infer->node, SEQUENCE)->contents;
    int rank = contents->rank;

    if (infer->node->op == &dg_op_sequence_insert) {
        const dg_type *tensor = infer->in[TENSOR].type;
        if (tensor->dtype != contents->dtype)
            return dg_infer_fail(infer, DG_ERR_DTYPE, "the tensor is %s, but the sequence holds %s",
                                 dg_dtype_name(tensor->dtype), dg_dtype_name(contents->dtype));
        rank = dg_common_rank(rank, tensor->rank);
    }
    infer->out[0].type = dg_container_type(DG_SEQUENCE, contents->dtype, rank);
    return dg_check_one_element(infer, position_port(infer->node));
}

static int growth_of(const dg_run *run)
{
    return run->node->op == &dg_op_sequence_insert ? 1 : -1;
}

static dg_tensor changed_at(const dg_run *run, int64_t position, int64_t index)
{
    if (index == position && growth_of(run) > 0)
        return *run->in[TENSOR];
    return dg_container_at(run->in[SEQUENCE], index < position ? index : index - growth_of(run));
}

static dg_status change_reference(const dg_run *run)
{
    int64_t index;

    if (find_index(run, &index) != DG_OK)
        return run->err->status;
    return dg_run_give_sequence(run, dg_container_count(run->in[SEQUENCE]) + growth_of(run),
                                changed_at, index);
}

const dg_op_def dg_op_sequence_insert = {
    .name = "SequenceInsert",
    .summary = "A sequence with one more tensor",
    .since_opset = 11,
    .inputs = DG_PORTS({"input_sequence", DG_TYPES_SEQUENCE}, {"tensor", DG_TYPES_BYTES},
                       {"position", DG_TYPES_INDEX, .flags = DG_OPTIONAL}),
    .outputs = DG_PORTS({"output_sequence", DG_TYPES_SEQUENCE}),
    .why_no_sharding = DG_CONTAINERS_ARE_WHOLE,
    .on_load = dg_dissolve_container,
    .infer = change_infer,
    .reference = change_reference,
};

const dg_op_def dg_op_sequence_erase = {
    .name = "SequenceErase",
    .summary = "A sequence without one of its tensors",
    .since_opset = 11,
    .inputs = DG_PORTS({"input_sequence", DG_TYPES_SEQUENCE},
                       {"position", DG_TYPES_INDEX, .flags = DG_OPTIONAL}),
    .outputs = DG_PORTS({"output_sequence", DG_TYPES_SEQUENCE}),
    .why_no_sharding = DG_CONTAINERS_ARE_WHOLE,
    .on_load = dg_dissolve_container,
    .infer = change_infer,
    .reference = change_reference,
};

/* ---- Looking ---- */

static dg_status at_infer(const dg_infer *infer)
{
    infer->out[0].type = dg_element_type(dg_loaded_type(infer->node, SEQUENCE));
    return dg_check_one_element(infer, position_port(infer->node));
}

static dg_status at_reference(const dg_run *run)
{
    int64_t index;

    if (find_index(run, &index) != DG_OK)
        return run->err->status;
    dg_tensor element = dg_container_at(run->in[SEQUENCE], index);
    return dg_run_give_copy(run, 0, &element);
}

static dg_status length_infer(const dg_infer *infer)
{
    infer->out[0].type = (dg_type){DG_INT64, 0};
    return DG_OK;
}

static dg_status length_reference(const dg_run *run)
{
    *(int64_t *)run->out[0]->data = dg_container_count(run->in[SEQUENCE]);
    return DG_OK;
}

/* The rest of the sequence is not touched. */
static void count_look(const dg_run *run, dg_work *work)
{
    work->bytes = 2 * (double)dg_type_bytes(&run->out[0]->type);
}

const dg_op_def dg_op_sequence_at = {
    .name = "SequenceAt",
    .summary = "One tensor of a sequence",
    .since_opset = 11,
    .inputs = DG_PORTS({"input_sequence", DG_TYPES_SEQUENCE}, {"position", DG_TYPES_INDEX}),
    .outputs = DG_PORTS({"tensor", DG_TYPES_BYTES}),
    .why_no_sharding = DG_CONTAINERS_ARE_WHOLE,
    .on_load = dg_dissolve_container,
    .infer = at_infer,
    .reference = at_reference,
    .count_work = count_look,
};

const dg_op_def dg_op_sequence_length = {
    .name = "SequenceLength",
    .summary = "The number of tensors in a sequence",
    .since_opset = 11,
    .inputs = DG_PORTS({"input_sequence", DG_TYPES_SEQUENCE}),
    .outputs = DG_PORTS({"length", DG_TYPE(DG_INT64)}),
    .why_no_sharding = DG_CONTAINERS_ARE_WHOLE,
    .on_load = dg_dissolve_container,
    .infer = length_infer,
    .reference = length_reference,
    .count_work = count_look,
};
