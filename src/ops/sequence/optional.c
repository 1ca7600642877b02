/* Optionals: a tensor or a sequence that may be missing. */
#include "ops/sequence/sequence.h"

#define TYPES_HELD (DG_TYPES_BYTES | DG_TYPES_SEQUENCE)
#define TYPES_ASKED (DG_TYPES_BYTES | DG_TYPES_CONTAINER)

static dg_status optional_infer(const dg_infer *infer)
{
    const dg_attr *declared = dg_find_attr(infer->node, "type");
    const dg_value *input = dg_input(infer->node, 0);
    if (!input && !declared)
        return dg_infer_fail(infer, DG_ERR_MODEL, "needs an input or the attribute \"type\"");

    const dg_type *held = input ? &input->type : declared->type;
    dg_type *optional = &infer->out[0].type;
    if (!dg_dtype_in(held->dtype, TYPES_HELD))
        return dg_infer_fail(infer, DG_ERR_UNSUPPORTED, "an optional cannot hold %s",
                             dg_dtype_name(held->dtype));
    if (held->dtype == DG_SEQUENCE)
        *optional = dg_container_type(DG_SEQUENCE, held->contents.dtype, held->contents.rank);
    else
        *optional = dg_container_type(DG_OPTIONAL_TENSOR, held->dtype, held->rank);
    optional->contents.is_optional = true;
    if (!input)
        optional->contents.rank = DG_RANK_OF_NONE;
    return DG_OK;
}

static dg_status optional_reference(const dg_run *run)
{
    const dg_tensor *held = run->in[0];
    dg_collector optional = dg_run_collector(run);

    if (!held)
        return dg_run_size_output(run, 0, &(dg_type){run->out[0]->type.dtype, 1, {0}});
    if (held->type.dtype == DG_SEQUENCE)
        return dg_run_give_copy(run, 0, held);
    dg_collect(&optional, held);
    return dg_run_give_collected(run, 0, &optional);
}

const dg_op_def dg_op_optional = {
    .name = "Optional",
    .summary = "An optional that holds the input, or nothing",
    .since_opset = 15,
    .inputs = DG_PORTS({"input", TYPES_HELD, .flags = DG_OPTIONAL}),
    .outputs = DG_PORTS({"output", DG_TYPES_CONTAINER}),
    .attrs = DG_ATTRS({{"type", DG_ATTR_TYPE}, DG_NO_DEFAULT}),
    .why_no_sharding = DG_CONTAINERS_ARE_WHOLE,
    .infer = optional_infer,
    .reference = optional_reference,
};

static bool has_value(const dg_tensor *input)
{
    return input && (!dg_is_container(&input->type) || dg_container_has_value(input));
}

static dg_status has_element_infer(const dg_infer *infer)
{
    infer->out[0].type = (dg_type){DG_BOOL, 0};
    return DG_OK;
}

static dg_status has_element_reference(const dg_run *run)
{
    *(bool *)run->out[0]->data = has_value(run->in[0]);
    return DG_OK;
}

const dg_op_def dg_op_optional_has_element = {
    .name = "OptionalHasElement",
    .summary = "Whether an optional holds a value",
    .since_opset = 15,
    .inputs = DG_PORTS({"input", TYPES_ASKED, .flags = DG_OPTIONAL}),
    .outputs = DG_PORTS({"output", DG_TYPE(DG_BOOL)}),
    .why_no_sharding = DG_CONTAINERS_ARE_WHOLE,
    .on_load = dg_dissolve_container,
    .infer = has_element_infer,
    .reference = has_element_reference,
};

static dg_status get_element_infer(const dg_infer *infer)
{
    const dg_type *optional = dg_loaded_type(infer->node, 0);
    const dg_contents *contents = &optional->contents;

    if (optional->dtype == DG_OPTIONAL_TENSOR)
        infer->out[0].type = dg_element_type(optional);
    else if (optional->dtype == DG_SEQUENCE)
        infer->out[0].type = dg_container_type(DG_SEQUENCE, contents->dtype, contents->rank);
    else
        infer->out[0].type = *infer->in[0].type;
    return DG_OK;
}

static dg_status get_element_reference(const dg_run *run)
{
    dg_tensor held = *run->in[0];

    if (!has_value(&held))
        return dg_run_fail(run, DG_ERR_VALUE, "\"%s\" has no value", dg_input(run->node, 0)->name);
    if (held.type.dtype == DG_OPTIONAL_TENSOR)
        held = dg_container_at(&held, 0);
    return dg_run_give_copy(run, 0, &held);
}

const dg_op_def dg_op_optional_get_element = {
    .name = "OptionalGetElement",
    .summary = "The value that an optional holds",
    .since_opset = 15,
    .inputs = DG_PORTS({"input", TYPES_ASKED}),
    .outputs = DG_PORTS({"output", TYPES_HELD}),
    .why_no_sharding = DG_CONTAINERS_ARE_WHOLE,
    .on_load = dg_dissolve_container,
    .infer = get_element_infer,
    .reference = get_element_reference,
};
