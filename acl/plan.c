#include "plan.h"

#include "registry.h"
#include "target.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

void plan_begin(struct plan *plan, const char *function)
{
    *plan = (struct plan){
        function,
        .is_ascend = targets_ascend(),
        .shape_status = ACLNN_ERR_PARAM_INVALID,
        .view_status = ACLNN_ERR_INNER_NULLPTR,
        .null_status = ACLNN_ERR_PARAM_NULLPTR,
    };
    plan->options = open_target(function);
    if (!plan->options)
        plan->status = ACLNN_ERR_RUNTIME_ERROR;
    else if (plan->is_ascend)
        find_chip_rules(plan);
}

aclnnStatus plan_end(struct plan *plan, uint64_t *workspaceSize, aclOpExecutor **executor)
{
    aclOpExecutor *handle = NULL;

    plan_require_pointer(plan, "workspaceSize", workspaceSize);
    plan_require_pointer(plan, "executor", executor);
    if (plan_is_ok(plan))
        handle = registry_add(KIND_EXECUTOR, &plan->executor, sizeof plan->executor);
    if (!handle) {
        plan_fail(plan, ACLNN_ERR_INNER, "out of memory");
        executor_release(&plan->executor);
    }
    if (workspaceSize)
        *workspaceSize = 0;
    if (executor)
        *executor = handle;
    return plan->status;
}

/* ---- Failures ---- */

bool plan_is_ok(const struct plan *plan)
{
    return plan->status == ACLNN_SUCCESS;
}

void plan_fail(struct plan *plan, aclnnStatus status, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    if (plan_is_ok(plan))
        plan->status = vfail(plan->function, status, format, args);
    va_end(args);
}

void plan_require(struct plan *plan, bool condition, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    if (plan_is_ok(plan) && !condition)
        plan->status = vfail(plan->function, ACLNN_ERR_PARAM_INVALID, format, args);
    va_end(args);
}

void plan_blame(struct plan *plan, const char *name, const dg_error *err)
{
    plan_fail(plan, status_of(err), "%s: %s", name, err->message);
}

void plan_require_pointer(struct plan *plan, const char *name, const void *pointer)
{
    if (!pointer && plan->status != plan->null_status)
        plan->status = fail_on_null(plan->function, plan->null_status, name);
}

/* ---- Steps ---- */

void *plan_allocate(struct plan *plan, size_t bytes)
{
    void *memory = plan_is_ok(plan) ? executor_allocate(&plan->executor, bytes) : NULL;

    if (!memory)
        plan_fail(plan, ACLNN_ERR_INNER, "out of memory for a temporary of %zu bytes", bytes);
    return memory;
}

struct stage *plan_add_stage(struct plan *plan, size_t n_inputs, size_t n_outputs)
{
    struct executor *executor = &plan->executor;
    size_t count = n_inputs + n_outputs;
    struct stage *stage = plan_allocate(plan, sizeof *stage + 2 * count * sizeof(void *));

    if (!stage)
        return NULL;

    void **addresses = (void **)(stage + 1);
    const aclTensor **handles = (const aclTensor **)(addresses + count);
    *stage = (struct stage){.inputs = (const void **)addresses,
                            .outputs = addresses + n_inputs,
                            .input_handles = handles,
                            .output_handles = handles + n_inputs};
    *(executor->last_stage ? &executor->last_stage->next : &executor->first_stage) = stage;
    return executor->last_stage = stage;
}

void stage_add_input(struct stage *stage, const struct tensor *tensor)
{
    stage->input_handles[stage->n_inputs] = tensor->handle;
    stage->inputs[stage->n_inputs++] = tensor->data;
}

void stage_add_output(struct stage *stage, const struct tensor *tensor)
{
    stage->output_handles[stage->n_outputs] = tensor->handle;
    stage->outputs[stage->n_outputs++] = tensor->data;
}

void plan_refuse(struct plan *plan, const struct stage *stage, dg_error *err)
{
    reword(err, &stage->wording);
    plan_fail(plan, err->status == DG_ERR_SHAPE ? plan->shape_status : status_of(err), "%s",
              err->message);
}

void plan_add_kernel(struct plan *plan, kernel *run, const void *context, size_t size)
{
    void *copy = plan_allocate(plan, size);
    struct stage *stage = plan_add_stage(plan, 0, 0);

    if (!stage)
        return;
    stage->run = run;
    stage->context = memcpy(copy, context, size);
}

static struct wording wording_of(const struct step *step)
{
    static_assert(MAX_INPUTS + MAX_ATTRIBUTES + MAX_OUTPUTS <= MAX_NAMES, "every name fits");
    struct wording wording = {0};

    for (size_t i = 0; i < MAX_INPUTS; i++)
        add_name(&wording, step->inputs[i].port, step->inputs[i].tensor.name);
    for (size_t i = 0; i < MAX_ATTRIBUTES; i++)
        add_name(&wording, step->attributes[i].value.name, step->attributes[i].argument);
    for (size_t i = 0; i < MAX_OUTPUTS; i++)
        add_name(&wording, step->outputs[i].port, step->outputs[i].tensor.name);
    return wording;
}

static dg_descriptor descriptor_at(const struct binding *binding)
{
    dg_descriptor descriptor = binding->tensor.descriptor;

    descriptor.port = binding->port;
    return descriptor;
}

static dg_status prepare(const struct step *step, const dg_options *options, struct stage *stage,
                         dg_descriptor *outputs, dg_error *err)
{
    dg_attribute attributes[MAX_ATTRIBUTES];
    dg_descriptor inputs[MAX_INPUTS];
    dg_operator_call call = {step->op, attributes, .inputs = inputs, .outputs = outputs};

    for (size_t i = 0; i < MAX_ATTRIBUTES && step->attributes[i].value.name; i++)
        attributes[call.n_attributes++] = step->attributes[i].value;
    for (size_t i = 0; i < MAX_INPUTS; i++) {
        const struct tensor *tensor = &step->inputs[i].tensor;
        if (tensor->descriptor.dtype == DG_UNDEFINED)
            continue;
        stage_add_input(stage, tensor);
        inputs[call.n_inputs++] = descriptor_at(&step->inputs[i]);
    }
    for (size_t i = 0; i < MAX_OUTPUTS && step->outputs[i].port; i++)
        outputs[call.n_outputs++] = descriptor_at(&step->outputs[i]);
    return dg_operator_prepare(&call, options, &stage->prepared, err);
}

struct tensor plan_temporary(struct plan *plan, const char *name, dg_descriptor descriptor)
{
    size_t bytes = 0;
    dg_error err;

    if (plan_is_ok(plan) && dg_descriptor_bytes(&descriptor, &bytes, &err) != DG_OK)
        plan_blame(plan, name ? name : "a temporary", &err);
    return (struct tensor){name, descriptor, .is_contiguous = true,
                           .data = plan_allocate(plan, bytes)};
}

struct tensor plan_add(struct plan *plan, struct step *step)
{
    struct stage *stage = plan_add_stage(plan, MAX_INPUTS, MAX_OUTPUTS);
    dg_descriptor results[MAX_OUTPUTS];
    dg_error err;

    if (!stage)
        return (struct tensor){0};
    stage->wording = wording_of(step);
    if (prepare(step, plan->options, stage, results, &err) != DG_OK) {
        plan_refuse(plan, stage, &err);
        return (struct tensor){0};
    }
    for (size_t i = 0; i < MAX_OUTPUTS && step->outputs[i].port; i++) {
        struct tensor *tensor = &step->outputs[i].tensor;
        if (tensor->descriptor.dtype == DG_UNDEFINED)
            *tensor = plan_temporary(plan, tensor->name, results[i]);
        stage_add_output(stage, tensor);
    }
    return step->outputs[0].tensor;
}

static struct tensor add_cast(struct plan *plan, struct tensor from, dg_dtype dtype,
                              struct tensor to)
{
    struct step step = {"Cast", {{"input", from}}, {{"output", to}}, {{NULL, {"to", .i = dtype}}}};
    return plan_add(plan, &step);
}

struct tensor plan_copy(struct plan *plan, struct tensor tensor, dg_dtype dtype)
{
    return add_cast(plan, tensor, dtype, (struct tensor){tensor.name});
}

struct tensor plan_cast(struct plan *plan, struct tensor tensor, dg_dtype dtype)
{
    return tensor.descriptor.dtype == dtype ? tensor : plan_copy(plan, tensor, dtype);
}

void plan_store(struct plan *plan, struct tensor tensor, struct tensor out)
{
    add_cast(plan, tensor, out.descriptor.dtype, out);
}

struct tensor plan_convert(struct plan *plan, struct tensor from, dg_format from_format,
                           struct tensor to, dg_format to_format)
{
    struct step step = {
        "TransData",
        .inputs = {{"src", from}},
        .outputs = {{"dst", to}},
        .attributes = {{NULL,
                        {"src_format", DG_ATTRIBUTE_STRING, .s = dg_format_name(from_format)}},
                       {NULL, {"dst_format", DG_ATTRIBUTE_STRING, .s = dg_format_name(to_format)}}},
    };
    return plan_add(plan, &step);
}
