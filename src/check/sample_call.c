#include "check/sampler.h"
#include "graph/transaction.h"
#include "tensor/element.h"

#include <jansson.h>
#include <stdio.h>

/* ---- Operands that the pattern does not define ---- */

/* The type of some operand that the call has already, more often the first. */
static const dg_type *neighbour_of(struct dg_sampler *sampler, const struct dg_guessed_call *call)
{
    const dg_type *type = &sampler->guesser.base;

    for (int i = DG_MAX_PORTS - 1; i >= 0; i--) {
        const dg_value *operand = call->spec.in[i];
        if (operand && dg_is_small_sample(&operand->type) &&
            (type == &sampler->guesser.base || dg_sampler_chance(sampler, 75)))
            type = &operand->type;
    }
    return type;
}

static const dg_type *first_operand_type(const struct dg_sampler *sampler,
                                         const struct dg_guessed_call *call)
{
    const dg_value *x = call->spec.in[0];
    return x && dg_is_small_sample(&x->type) ? &x->type : &sampler->guesser.base;
}

static bool takes_indices(const dg_port *port)
{
    return !(port->dtypes & ~DG_TYPES_INDEX);
}

static dg_dtype dtype_for(struct dg_sampler *sampler, const struct dg_guessed_call *call,
                          const dg_port *port)
{
    for (int i = 0; port->same && i < DG_MAX_PORTS; i++) {
        const dg_value *other = call->spec.in[i];
        if (other && dg_port_at(call->op->inputs, i)->same == port->same)
            return other->type.dtype;
    }
    if (takes_indices(port) && dg_dtype_in(DG_INT64, port->dtypes))
        return DG_INT64;

    bool passes_on = port == call->op->inputs && (port->dtypes & call->wanted) &&
                     !dg_find_attr_def(call->op, "to");
    return dg_guess_dtype(&sampler->guesser,
                          port->dtypes & (passes_on ? call->wanted : port->dtypes));
}

static dg_value *add_input(struct dg_sampler *sampler, const dg_tensor *tensor)
{
    dg_graph *graph = sampler->edit.graph;
    dg_value *value = dg_value_create(graph, "");
    if (!dg_edit_require_memory(&sampler->edit, value))
        return NULL;

    value->type = tensor->type;
    sampler->sample->inputs[sampler->made.n_inputs] = *tensor;
    graph->inputs[sampler->made.n_inputs++].value = value;
    return value;
}

/* The target of a Reshape follows the shape that the sample gives its result. */
static dg_type guess_ints(struct dg_sampler *sampler, const struct dg_guessed_call *call,
                          const dg_port *port, int64_t *ints)
{
    dg_guesser *guesser = &sampler->guesser;
    dg_type type = *first_operand_type(sampler, call);

    if (strcmp(port->name, "shape") != 0 ||
        !dg_find_in_sample(guesser, call->spec.name, DG_TEST_SHAPE))
        return dg_guess_ints(guesser, port->name, &type, ints);
    dg_follow_hints(guesser, call->spec.name, &type);
    memcpy(ints, type.dims, (size_t)type.rank * sizeof *ints);
    return (dg_type){DG_INT64, 1, {type.rank}};
}

static dg_value *guess_operand(struct dg_sampler *sampler, const struct dg_guessed_call *call,
                               int index, const char *name, bool is_constant)
{
    dg_guesser *guesser = &sampler->guesser;
    const dg_port *port = dg_port_at(call->op->inputs, index);
    const dg_type *neighbour = neighbour_of(sampler, call);
    int64_t ints[DG_MAX_INTS] = {0};
    dg_tensor tensor = {*neighbour};

    if (takes_indices(port))
        tensor.type = guess_ints(sampler, call, port, ints);
    else if (neighbour != &guesser->base || sampler->made.n_inputs > 0)
        tensor.type = dg_guess_shape(guesser, neighbour);
    tensor.type.dtype = dtype_for(sampler, call, port);
    dg_follow_hints(guesser, name, &tensor.type);
    if (!dg_is_small_sample(&tensor.type) ||
        !dg_dtype_in(tensor.type.dtype, DG_TYPES_ALL & ~DG_TYPES_COMPLEX))
        dg_edit_fail(&sampler->edit, DG_ERR_SHAPE, "%s cannot be made up", name);
    if (sampler->edit.status != DG_OK)
        return NULL;

    tensor.data = dg_arena_alloc(dg_sampler_arena(sampler), dg_type_bytes(&tensor.type) + 1, 1);
    if (!dg_edit_require_memory(&sampler->edit, tensor.data))
        return NULL;
    for (int i = 0; takes_indices(port) && i < dg_type_count(&tensor.type); i++)
        dg_store_int(tensor.type.dtype, tensor.data, i, ints[i % DG_MAX_INTS]);
    if (!takes_indices(port))
        dg_guess_data(guesser, &tensor);

    is_constant |=
        sampler->made.n_inputs == DG_MOST_SAMPLE_INPUTS ||
        dg_sampler_chance(sampler, takes_indices(port) ? 90 : 25 * (index > 0)) ||
        (dg_find_hint(guesser, name, DG_TEST_CONSTANT) && dg_sampler_chance(sampler, 75));
    dg_value *value = is_constant ? dg_edit_tensor(&sampler->edit, &tensor.type, tensor.data)
                                  : add_input(sampler, &tensor);
    if (value)
        value->name = name;
    return value;
}

static const dg_condition *values_of(struct dg_sampler *sampler, int variable)
{
    return dg_find_hint(&sampler->guesser, sampler->pattern->variables[variable], DG_TEST_VALUES);
}

/* A number, a list or a variable. */
static dg_value *constant_operand(struct dg_sampler *sampler, const struct dg_guessed_call *call,
                                  int index)
{
    const dg_pattern_term *term = &call->statement->terms[index];
    dg_dtype dtype = dtype_for(sampler, call, dg_port_at(call->op->inputs, index));

    if (term->kind == DG_TERM_VARIABLE && !sampler->made.has_variable[term->name]) {
        dg_attr_def def = {{"", dg_dtype_in(dtype, DG_TYPES_FLOAT) ? DG_ATTR_FLOAT : DG_ATTR_INT},
                           DG_REQUIRED};
        dg_attr attr = dg_guess_attr(&sampler->guesser, &def, true, values_of(sampler, term->name),
                                     &sampler->guesser.base, NULL);
        if (attr.kind == DG_ATTR_FLOAT && dg_sampler_chance(sampler, 25))
            attr.f = -attr.f;
        sampler->made.bound.variables[term->name] = attr;
        sampler->made.has_variable[term->name] = true;
    }
    return dg_build_constant(&sampler->edit, term, &sampler->made.bound, dtype);
}

/* `percent` is how often it is given otherwise. */
static bool leaves_out(struct dg_sampler *sampler, const struct dg_guessed_call *call, int index,
                       int percent)
{
    const dg_port *port = dg_port_at(call->op->inputs, index);

    return (port->flags & DG_OPTIONAL) &&
           (!port->dtypes ||
            !dg_sampler_chance(sampler, call->operands[index].is_blamed ? 50 : percent));
}

static dg_value *operand_for(struct dg_sampler *sampler, const struct dg_guessed_call *call,
                             int index)
{
    const dg_pattern_term *term = &call->statement->terms[index];
    const dg_port *port = dg_port_at(call->op->inputs, index);
    int leaf = call->sources[index];

    if (index >= call->statement->n_terms || term->kind == DG_TERM_ANYTHING)
        return leaves_out(sampler, call, index,
                          takes_indices(port) ? 50 : sampler->guesser.boldness)
                   ? NULL
                   : guess_operand(sampler, call, index, port->name, false);
    if (term->kind != DG_TERM_NAME)
        return constant_operand(sampler, call, index);
    if (!sampler->made.has_value[leaf])
        dg_sampler_bind(sampler, leaf,
                        term->is_optional && leaves_out(sampler, call, index, 50)
                            ? NULL
                            : guess_operand(sampler, call, index, sampler->pattern->names[leaf],
                                            term->is_constant));
    return sampler->made.bound.values[leaf];
}

static void add_operands(struct dg_sampler *sampler, struct dg_guessed_call *call)
{
    const dg_statement *statement = call->statement;
    int count = statement->n_terms;

    if (statement->allows_more_inputs)
        count =
            (int)dg_max(count, dg_count_ports(call->op->inputs)) + dg_sampler_chance(sampler, 50);
    while (count > 0 && (count > DG_MAX_PORTS || !dg_port_at(call->op->inputs, count - 1)))
        count--;
    for (int i = 0; i < count && i < statement->n_terms; i++) {
        if (statement->terms[i].kind == DG_TERM_NAME)
            call->spec.in[i] = sampler->made.bound.values[call->sources[i]];
    }
    for (int i = 0; sampler->edit.status == DG_OK && i < count; i++) {
        sampler->guesser.stream = call->operands[i].seed;
        call->spec.in[i] = operand_for(sampler, call, i);
    }
}

/* ---- Attributes ---- */

static const dg_attr_term *term_for(const dg_statement *statement, const char *name)
{
    for (int i = 0; i < statement->n_attrs; i++) {
        if (strcmp(statement->attrs[i].attr.name, name) == 0)
            return &statement->attrs[i];
    }
    return NULL;
}

/* For an attribute, or for an input's mark. */
static const dg_condition *values_of_part(const struct dg_sampler *sampler,
                                          const struct dg_guessed_call *call, const char *part)
{
    char subject[2 * sizeof(dg_name)];

    if (sampler->guesser.template->sample.count == 0)
        return NULL;
    snprintf(subject, sizeof subject, "%s.%s", call->spec.name, part);
    return dg_find_in_sample(&sampler->guesser, subject, DG_TEST_VALUES);
}

static dg_attr attr_for(struct dg_sampler *sampler, struct dg_guessed_call *call, int index)
{
    const dg_attr_def *def = &call->op->attrs.at[index];
    dg_attr_def blamed = {def->fallback, DG_REQUIRED};
    const dg_attr_term *term = term_for(call->statement, def->fallback.name);
    struct dg_sample_progress *made = &sampler->made;

    if (term && (term->variable < 0 || made->has_variable[term->variable]))
        return dg_attr_of_term(term, &made->bound);

    sampler->guesser.stream = call->attrs[index].seed;
    dg_attr attr = dg_guess_attr(
        &sampler->guesser,
        call->attrs[index].is_blamed && dg_sampler_chance(sampler, 80) ? &blamed : def, term,
        term ? values_of(sampler, term->variable)
             : values_of_part(sampler, call, def->fallback.name),
        first_operand_type(sampler, call), &call->storage[index]);
    if (term) {
        dg_attr *variable = &made->bound.variables[term->variable];
        *variable = attr.kind || def->presence != DG_HAS_DEFAULT ? attr : def->fallback;
        made->has_variable[term->variable] = true;
        if (attr.kind)
            dg_edit_require_memory(&sampler->edit,
                                   dg_attr_own(variable, dg_sampler_arena(sampler)));
    }
    return attr;
}

void dg_guess_call(struct dg_sampler *sampler, struct dg_guessed_call *call)
{
    add_operands(sampler, call);
    for (int i = 0; call->op->on_load && i < dg_count_ports(call->op->inputs); i++) {
        const dg_condition *mark = values_of_part(sampler, call, call->op->inputs[i].name);
        if (mark)
            call->spec.marks[i] = (uint8_t)json_integer_value(json_array_get(mark->operand, 0));
    }
    for (int i = 0; i < call->op->attrs.count; i++)
        call->spec.attrs[i] = attr_for(sampler, call, i);
}
