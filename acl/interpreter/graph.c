/* A row's values as those of Dougong's builder: operands, formulas and outputs. */
#include "interpreter/scope.h"
#include "promotion.h"

#include <string.h>

enum { MAX_BINDINGS = 128 }; /* more than a formula has names and variables */

/* Dougong names the operator first, which means nothing to the caller. */
static void check(struct scope *scope, dg_status status, const dg_error *err, uint64_t origin)
{
    if (status == DG_OK)
        return;

    const char *reason = err->message + strcspn(err->message, ": ");
    struct wording wording = {0};
    dg_error message = {0};

    for (uint64_t rest = origin; rest && wording.count < MAX_NAMES; rest &= rest - 1)
        wording.names[wording.count++].aclnn =
            table_texts[scope->parameters[__builtin_ctzll(rest)].label];

    bool has_name = translate(*reason == ':' ? reason + 2 : err->message, &wording, &message);
    blame(scope, has_name ? 0 : origin,
          status == DG_ERR_SHAPE ? scope->plan->shape_status : status_of(err), "%s",
          message.message);
}

dg_descriptor describe(struct scope *scope, struct value value)
{
    if (value.kind != TENSOR)
        return (dg_descriptor){.dtype = value.dtype};
    if (!value.given)
        return dg_builder_describe(scope->builder, value.i);

    dg_descriptor view = value.given->tensor.descriptor;
    if (value.given->is_turned)
        swap_last_two(view.dims, view.rank);
    return view;
}

static struct value computed(struct scope *scope, int64_t index, uint64_t origin)
{
    return (struct value){TENSOR, dg_builder_describe(scope->builder, index).dtype, origin, index};
}

/* The formula is "y = ...", of x and one variable. */
static int64_t apply_to(struct scope *scope, const char *formula, int64_t x, dg_binding variable,
                        uint64_t origin)
{
    dg_binding bindings[] = {{"y"}, {"x", DG_BIND_VALUE, x}, variable};
    dg_error err;

    if (is_ok(scope))
        check(scope, dg_builder_apply(scope->builder, formula, bindings, COUNT(bindings), &err),
              &err, origin);
    return bindings[0].i;
}

/* ---- Operands ---- */

/* The names of a plain format's axes are the row's business. */
static dg_descriptor port_of(const struct given *given)
{
    dg_descriptor descriptor = given->tensor.descriptor;

    descriptor.port = given->tensor.name;
    if (!dg_format_is_tiled(descriptor.format))
        descriptor.format = DG_FORMAT_ND;
    /* Only a format's name tells TransData of a C0 that is not the dtype's own. */
    for (int i = 0; given->tensor.descriptor.format == DG_FORMAT_FRACTAL_NZ && i < 5; i++) {
        int64_t c0 = descriptor.storage_dims[descriptor.storage_rank - 1];
        if (c0 == 2 << i && c0 * dg_dtype_bits(descriptor.dtype) < 256)
            descriptor.format = (dg_format)(DG_FORMAT_FRACTAL_NZ_C0_2 + i);
    }
    return descriptor;
}

static dg_binding format_of(const dg_descriptor *descriptor)
{
    return (dg_binding){"format", DG_BIND_STRING, .s = dg_format_name(descriptor->format)};
}

static int64_t turned(struct scope *scope, int64_t x, int rank, uint64_t origin)
{
    int64_t order[DG_MAX_RANK];

    for (int axis = 0; axis < rank; axis++)
        order[axis] = axis;
    swap_last_two(order, rank);
    return apply_to(scope, "y = Transpose<perm=$order>(x)", x,
                    (dg_binding){"order", DG_BIND_INTS, .ints = order, .count = (size_t)rank},
                    origin);
}

static int64_t input_of(struct scope *scope, struct value value)
{
    struct given *given = value.given;
    dg_descriptor port = port_of(given);
    dg_error err;

    if (given->is_input)
        return given->value;
    check(scope, dg_builder_input(scope->builder, &port, &given->value, &err), &err, value.origin);
    append(scope, &scope->inputs, value);
    given->is_input = true;
    if (dg_format_is_tiled(port.format))
        given->value = apply_to(scope, "y = TransData<src_format=$format, dst_format=ND>(x)",
                                given->value, format_of(&port), value.origin);
    if (given->is_turned)
        given->value = turned(scope, given->value, port.rank, value.origin);
    return given->value;
}

/* An integer wraps, as in PyTorch. */
static bool set_element(dg_array *array, int64_t index, struct value number)
{
    size_t size = (size_t)dg_dtype_bits(array->dtype) / 8;

    if (number.kind != INT || category_of(array->dtype) != CATEGORY_INTEGER)
        return is_number(number) && dg_array_set(array, index, real_of(number));
    memcpy((char *)array->data + (size_t)index * size, &number.i, size); /* little-endian */
    return true;
}

static int64_t constant_of(struct scope *scope, struct value value)
{
    bool is_list = value.kind == SEQUENCE;
    int64_t count = is_list ? value.i : 1, index = 0;
    const struct value *numbers = is_list ? value.items : &value;
    dg_array array = {NULL,
                      count > 0 ? numbers->dtype : DG_INT64,
                      is_list,
                      {count},
                      scope_allocate(scope, (size_t)count * sizeof(double))};
    dg_error err;

    for (int64_t i = 0; array.data && i < count; i++) {
        if (!set_element(&array, i, numbers[i]))
            blame(scope, value.origin, ACLNN_ERR_PARAM_INVALID, "a number cannot be %s",
                  dg_dtype_name(array.dtype));
    }
    if (is_ok(scope))
        check(scope, dg_builder_constant(scope->builder, &array, &index, &err), &err, value.origin);
    return index;
}

static int64_t operand_of(struct scope *scope, struct value value)
{
    if (!is_ok(scope))
        return 0;
    if (value.kind != TENSOR)
        return constant_of(scope, value);
    return value.given ? input_of(scope, value) : value.i;
}

struct value cast(struct scope *scope, struct value value, dg_dtype dtype)
{
    struct value result = value;

    if (value.kind == SEQUENCE) {
        result.items = new_sequence(scope, value.i).items;
        result.i = result.items ? value.i : 0;
        for (int64_t i = 0; i < result.i; i++)
            result.items[i] = cast(scope, value.items[i], dtype);
    } else if (value.kind == TENSOR && value.dtype != dtype) {
        result.i = apply_to(scope, "y = Cast<to=$to>(x)", operand_of(scope, value),
                            (dg_binding){"to", DG_BIND_INT, dtype}, value.origin);
        result.given = NULL;
    } else if (value.kind == REAL && category_of(dtype) == CATEGORY_FLOAT) {
        dg_array rounded = {.dtype = dtype, .data = &(double){0}};
        dg_array_set(&rounded, 0, value.f);
        dg_array_get(&rounded, 0, &result.f);
    }
    result.dtype = value.kind == NOTHING ? DG_UNDEFINED : dtype;
    return result;
}

/* ---- Formulas ---- */

static dg_binding bind_operand(struct scope *scope, const char *name, struct value value)
{
    if (value.kind == NOTHING)
        return (dg_binding){name};
    if (value.kind != SEQUENCE || value.i == 0 || value.items->kind != TENSOR)
        return (dg_binding){name, DG_BIND_VALUE, operand_of(scope, value)};

    int64_t *members = scope_allocate(scope, (size_t)value.i * sizeof *members);
    for (int64_t i = 0; members && i < value.i; i++)
        members[i] = operand_of(scope, value.items[i]);
    return (dg_binding){name, DG_BIND_VALUES, .ints = members, .count = (size_t)value.i};
}

static dg_binding bind_numbers(struct scope *scope, const char *name, struct value list)
{
    size_t count = (size_t)list.i;
    int64_t *ints = scope_allocate(scope, count * sizeof *ints);
    float *floats = scope_allocate(scope, count * sizeof *floats);
    dg_binding binding = {name, DG_BIND_INTS, .ints = ints, .floats = floats, .count = count};

    for (size_t i = 0; floats && i < count; i++) {
        ints[i] = list.items[i].i;
        floats[i] = (float)real_of(list.items[i]);
        if (list.items[i].kind == REAL)
            binding.kind = DG_BIND_FLOATS;
    }
    return binding;
}

static dg_binding bind_variable(struct scope *scope, const char *name, struct value value)
{
    switch (value.kind) {
    case INT:
    case DTYPE:
        return (dg_binding){name, DG_BIND_INT, value.i};
    case REAL:
        return (dg_binding){name, DG_BIND_FLOAT, .f = value.f};
    case TEXT:
        return (dg_binding){name, DG_BIND_STRING, .s = value.text};
    case SEQUENCE:
        return bind_numbers(scope, name, value);
    case TENSOR:
        blame(scope, value.origin, ACLNN_ERR_INNER, "a tensor cannot stand in braces");
        break;
    case NOTHING:
        break;
    }
    return (dg_binding){name};
}

void apply_formula(struct scope *scope, const struct node *formula)
{
    dg_binding bindings[MAX_BINDINGS];
    size_t count = 0;
    uint64_t origin = 0;
    dg_error err;

    FOR_CHILDREN(term, formula) {
        const char *name = table_texts[term->text];
        struct value value = {0};
        if (term->code != CODE_RESULT)
            value = evaluate(scope, child_of(term));
        origin |= value.origin;
        bindings[count++] =
            (term->code == CODE_HOLE ? bind_variable : bind_operand)(scope, name, value);
    }
    if (is_ok(scope))
        check(scope,
              dg_builder_apply(scope->builder, table_texts[formula->text], bindings, count, &err),
              &err, origin);

    const dg_binding *binding = bindings;
    FOR_CHILDREN(term, formula) {
        if (term->code == CODE_RESULT && is_ok(scope) && binding < bindings + count)
            assign(scope, child_of(term)->text,
                   binding->kind ? computed(scope, binding->i, origin) : (struct value){0});
        binding++;
    }
}

/* ---- Outputs ---- */

static void check_category(struct scope *scope, dg_dtype result, const struct tensor *out)
{
    enum category from = category_of(result), to = category_of(out->descriptor.dtype);
    bool is_lenient = from == CATEGORY_INTEGER && !scope->plan->is_ascend;

    plan_require(scope->plan, to == CATEGORY_NONE || from <= to || is_lenient,
                 "%s is %s, which cannot hold a result of %s", out->name,
                 dg_dtype_name(out->descriptor.dtype),
                 from == CATEGORY_FLOAT ? "floats" : "integers");
}

void store(struct scope *scope, struct value value, struct value out)
{
    dg_descriptor port = port_of(out.given);
    dg_binding shape = {"shape", DG_BIND_INTS, .ints = port.dims, .count = (size_t)port.rank};
    struct value promoted = slot_of(scope, name_of_dtype)->value;
    dg_error err;

    if (promoted.i == DG_BOOL && value.dtype == DG_UINT8) /* it stood in for bool */
        value = cast(scope, value, DG_BOOL);
    check_category(scope, value.dtype, &out.given->tensor);

    int64_t result = operand_of(scope, cast(scope, value, port.dtype));
    dg_descriptor found = dg_builder_describe(scope->builder, result);
    if (found.rank != port.rank && has_one_element(&found) && has_one_element(&port))
        result = apply_to(scope, "y = Reshape(x, $shape)", result, shape, out.origin);
    if (out.given->is_turned)
        result = turned(scope, result, port.rank, out.origin);
    if (dg_format_is_tiled(port.format))
        result = apply_to(scope, "y = TransData<src_format=ND, dst_format=$format>(x)", result,
                          format_of(&port), out.origin);
    if (is_ok(scope))
        check(scope, dg_builder_output(scope->builder, result, &port, &err), &err, 0);
}
