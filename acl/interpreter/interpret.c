/* From a call's arguments, through its row, to the stages of a plan. */
#include "interpreter/scope.h"
#include "promotion.h"

#include <inttypes.h>
#include <string.h>

/* ---- Arguments ---- */

static struct value tensor_value(struct scope *scope, const char *label, const void *handle,
                                 unsigned flags)
{
    struct tensor tensor = read_tensor(scope->plan, label, handle, flags | UNCHECKED);
    bool is_turned = see_nz_as_stored(&tensor);

    if (handle && is_ok(scope))
        check_tensor(scope->plan, label, &tensor, flags);

    struct given *given = handle && is_ok(scope) ? scope_allocate(scope, sizeof *given) : NULL;

    if (!given)
        return (struct value){0};
    given->tensor = tensor;
    given->is_turned = is_turned;
    return (struct value){TENSOR, tensor.descriptor.dtype, .given = given};
}

static struct value scalar_value(struct scope *scope, const char *label, const void *handle)
{
    struct tensor scalar = read_scalar(scope->plan, label, handle);
    dg_array array = {.dtype = scalar.descriptor.dtype, .data = scalar.data};
    struct value value = {REAL, array.dtype};

    if (!is_ok(scope))
        return (struct value){0};
    plan_require(scope->plan, dg_array_get(&array, 0, &value.f), "%s is %s, which is not supported",
                 label, dg_dtype_name(array.dtype));
    if (!is_ok(scope) || category_of(array.dtype) == CATEGORY_FLOAT)
        return value;
    value.kind = INT;
    if (dg_dtype_bits(array.dtype) == 64)
        memcpy(&value.i, array.data, sizeof value.i);
    else
        value.i = (int64_t)value.f;
    return value;
}

static struct value member_of(struct scope *scope, const struct parameter *parameter,
                              struct array array, int64_t i)
{
    const char *label = table_texts[parameter->label];

    switch (parameter->kind) {
    case PARAMETER_LIST:
        return tensor_value(scope, label, array.tensors[i],
                            parameter->is_optional ? OPTIONAL : REQUIRED);
    case PARAMETER_SCALARS:
        return scalar_value(scope, label, array.scalars[i]);
    case PARAMETER_INTS:
        return int_value(array.ints[i]);
    case PARAMETER_FLOATS:
        return real_value(array.floats[i]);
    default:
        return (struct value){INT, DG_BOOL, .i = array.bools[i]};
    }
}

static struct value list_value(struct scope *scope, const struct parameter *parameter,
                               const void *handle, uint64_t origin)
{
    static const enum kind kinds[] = {
        [PARAMETER_LIST] = KIND_TENSOR_LIST, [PARAMETER_SCALARS] = KIND_SCALAR_LIST,
        [PARAMETER_INTS] = KIND_INT_ARRAY,   [PARAMETER_FLOATS] = KIND_FLOAT_ARRAY,
        [PARAMETER_BOOLS] = KIND_BOOL_ARRAY,
    };
    struct array array = read_array(scope->plan, kinds[parameter->kind],
                                    table_texts[parameter->label], handle, REQUIRED);
    struct value list = new_sequence(scope, (int64_t)array.count);

    for (int64_t i = 0; i < list.i; i++) {
        list.items[i] = member_of(scope, parameter, array, i);
        list.items[i].origin = origin;
    }
    return list;
}

static struct value value_of(struct scope *scope, int index, union argument argument)
{
    const struct parameter *parameter = &scope->parameters[index];
    const char *label = table_texts[parameter->label];

    if (parameter->is_optional && !argument.pointer)
        return (struct value){0};
    switch (parameter->kind) {
    case PARAMETER_TENSOR:
        return tensor_value(scope, label, argument.pointer, REQUIRED);
    case PARAMETER_SCALAR:
        return scalar_value(scope, label, argument.pointer);
    case PARAMETER_INT:
        return int_value(argument.i);
    case PARAMETER_REAL:
        return real_value(argument.f);
    case PARAMETER_DTYPE:
        return dtype_value(dg_dtype_from_code((int)argument.i));
    case PARAMETER_STRING:
        plan_require_pointer(scope->plan, label, argument.pointer);
        return (struct value){TEXT, .text = argument.pointer};
    default:
        return list_value(scope, parameter, argument.pointer, UINT64_C(1) << index);
    }
}

/* ---- One graph ---- */

static void store_result(struct scope *scope, struct value result, bool is_assigned,
                         struct value out)
{
    if (out.kind == SEQUENCE) {
        result = as_sequence(scope, result);
        if (result.i != out.i)
            blame(scope, out.origin, ACLNN_ERR_PARAM_INVALID,
                  "the list has %" PRId64 " tensors, but must have %" PRId64, out.i, result.i);
        for (int64_t i = 0; is_ok(scope) && i < out.i; i++)
            store_result(scope, result.items[i], is_assigned, out.items[i]);
    }
    if (out.kind != TENSOR || (!is_assigned && is_empty(&out.given->tensor.descriptor)))
        return;
    plan_require(scope->plan, is_assigned && result.kind != NOTHING,
                 "%s is not computed for these arguments", out.given->tensor.name);
    if (is_ok(scope) && (result.kind != TENSOR || result.given != out.given)) {
        store(scope, result, out);
        append(scope, &scope->outputs, out);
    }
}

static void add_stage(struct scope *scope)
{
    struct value outputs = scope->outputs;
    struct stage *stage = plan_add_stage(scope->plan, (size_t)scope->inputs.i, (size_t)outputs.i);
    dg_error err;

    if (!stage)
        return;
    for (int64_t i = 0; i < scope->inputs.i; i++) {
        const struct tensor *tensor = &scope->inputs.items[i].given->tensor;
        stage_add_input(stage, tensor);
        add_name(&stage->wording, tensor->name, tensor->name);
    }
    for (int64_t i = 0; i < outputs.i; i++) {
        const struct tensor *tensor = &outputs.items[i].given->tensor;
        stage_add_output(stage, tensor);
        add_name(&stage->wording, tensor->name, tensor->name);
    }
    if (dg_builder_finish(scope->builder, &stage->prepared, &err) != DG_OK)
        plan_refuse(scope->plan, stage, &err);
}

static void run_row(struct scope *scope, const struct api *api, const struct value *values,
                    int64_t index)
{
    dg_error err;

    scope->n_names = 0;
    scope->has_returned = false;
    scope->inputs = scope->outputs = scope->row_writers = (struct value){SEQUENCE};
    assign(scope, name_of_index, int_value(index));
    for (int i = 0; i < api->n_parameters; i++) {
        slot_of(scope, scope->parameters[i].name)->value = values[i];
        slot_of(scope, scope->parameters[i].result)->value = values[i];
    }
    if (dg_builder_create(scope->plan->options, &scope->builder, &err) != DG_OK)
        plan_fail(scope->plan, status_of(&err), "%s", err.message);
    perform(scope, &table_nodes[api->body]);
    for (int i = 0; is_ok(scope) && i < api->n_parameters; i++) {
        const struct slot *slot = slot_of(scope, scope->parameters[i].result);
        if (slot->name)
            store_result(scope, slot->value, slot->is_assigned, values[i]);
    }
    if (scope->outputs.i > 0)
        add_stage(scope);
    add_row_writers(scope);
    for (int64_t i = 0; i < scope->inputs.i; i++)
        scope->inputs.items[i].given->is_input = false;
    dg_builder_free(scope->builder);
}

/* ---- A graph for each member of the lists ---- */

static bool has_members(const struct parameter *parameter)
{
    return parameter->kind == PARAMETER_LIST || parameter->kind == PARAMETER_SCALARS;
}

static int64_t common_length(struct scope *scope, const struct api *api, const struct value *values)
{
    const struct value *first = NULL;

    for (int i = 0; i < api->n_parameters; i++) {
        if (!has_members(&scope->parameters[i]) || values[i].kind != SEQUENCE)
            continue;
        first = first ? first : &values[i];
        if (values[i].i != first->i)
            blame(scope, first->origin | values[i].origin, ACLNN_ERR_PARAM_INVALID,
                  "the lists have %" PRId64 " and %" PRId64 " members", first->i, values[i].i);
    }
    return first ? first->i : 0;
}

static void run_for_each(struct scope *scope, const struct api *api, const struct value *values)
{
    int64_t length = common_length(scope, api, values);
    struct value members[MAX_PARAMETERS];

    for (int64_t index = 0; is_ok(scope) && index < length; index++) {
        for (int i = 0; i < api->n_parameters; i++) {
            bool is_list = has_members(&scope->parameters[i]) && values[i].kind == SEQUENCE;
            members[i] = is_list ? values[i].items[index] : values[i];
        }
        run_row(scope, api, members, index);
    }
}

void interpret(struct plan *plan, const struct api *api, const union argument *arguments)
{
    struct scope scope; /* its slots need no clearing */
    struct value values[MAX_PARAMETERS];

    scope.plan = plan;
    scope.parameters = &table_parameters[api->first_parameter];
    scope.memory = NULL;
    for (int i = 0; i < api->n_parameters; i++) {
        values[i] = value_of(&scope, i, arguments[i]);
        values[i].origin = UINT64_C(1) << i;
    }
    if (is_ok(&scope) && api->is_foreach)
        run_for_each(&scope, api, values);
    else if (is_ok(&scope))
        run_row(&scope, api, values, 0);
    scope_release(&scope);
}

aclnnStatus first_phase(const char *name, const struct api *api, const union argument *arguments,
                        uint64_t *workspaceSize, aclOpExecutor **executor)
{
    struct plan plan;

    plan_begin(&plan, name);
    interpret(&plan, api, arguments);
    return plan_end(&plan, workspaceSize, executor);
}
