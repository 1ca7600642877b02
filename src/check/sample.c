#include "check/sample.h"

#include "base/random.h"
#include "check/guess.h"
#include "graph/transaction.h"
#include "rewrite/formula.h"
#include "tensor/element.h"

#include <ctype.h>

enum { ATTEMPTS_AT_A_NODE = 24, MOST_ELEMENTS = 1 << 17 };

/* What a failed attempt at a node takes back. */
struct progress {
    dg_arguments bound;
    bool has_value[DG_MAX_NAMES], has_variable[DG_MAX_VARIABLES];
    int n_inputs;
};

struct sampler {
    dg_sample *sample;
    const dg_pattern *pattern;
    const dg_recipe *recipe;
    dg_guesser guesser;
    dg_edit edit;
    struct progress made;
    int aliases[DG_MAX_NAMES]; /* the name that `a = b` has led to, or -1 */
};

/* The randomness of one operand or attribute. It stays from one attempt at a node to the next,
 * unless the failure blames it, and so what was right is kept. */
struct slot {
    uint64_t seed;
    bool is_blamed;
};

/* A node in the making. */
struct call {
    const dg_statement *statement;
    const dg_op_def *op;
    dg_dtype_set wanted;       /* by the reader of its result */
    int sources[DG_MAX_PORTS]; /* for each operand that is a name: the name that has its value */
    struct slot whole, operands[DG_MAX_PORTS], attrs[DG_MAX_ATTRS];

    dg_node_spec spec; /* of this attempt */
    dg_attr_storage storage[DG_MAX_ATTRS];
};

static dg_arena *arena_of(const struct sampler *sampler)
{
    return &sampler->sample->model->arena;
}

static bool chance(struct sampler *sampler, int percent)
{
    return dg_guess_chance(&sampler->guesser, percent);
}

static bool is_small(const dg_type *type)
{
    return dg_type_is_static(type) && dg_type_check_size(type, &(dg_error){0}) == DG_OK &&
           dg_type_count(type) <= MOST_ELEMENTS;
}

static void bind(struct sampler *sampler, int name, dg_value *value)
{
    sampler->made.bound.values[name] = value;
    sampler->made.has_value[name] = true;
}

/* ---- Operands that the pattern does not define ---- */

/* The type of some operand that the call has already, more often the first. */
static const dg_type *neighbour_of(struct sampler *sampler, const struct call *call)
{
    const dg_type *type = &sampler->guesser.base;

    for (int i = DG_MAX_PORTS - 1; i >= 0; i--) {
        const dg_value *operand = call->spec.in[i];
        if (operand && is_small(&operand->type) &&
            (type == &sampler->guesser.base || chance(sampler, 75)))
            type = &operand->type;
    }
    return type;
}

static const dg_type *first_operand_type(const struct sampler *sampler, const struct call *call)
{
    const dg_value *x = call->spec.in[0];
    return x && is_small(&x->type) ? &x->type : &sampler->guesser.base;
}

static bool takes_indices(const dg_port *port)
{
    return !(port->dtypes & ~DG_TYPES_INDEX);
}

static dg_dtype dtype_for(struct sampler *sampler, const struct call *call, const dg_port *port)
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

static dg_value *add_input(struct sampler *sampler, const dg_tensor *tensor)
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

static dg_value *guess_operand(struct sampler *sampler, const struct call *call, int index,
                               const char *name, bool is_constant)
{
    dg_guesser *guesser = &sampler->guesser;
    const dg_port *port = dg_port_at(call->op->inputs, index);
    const dg_type *neighbour = neighbour_of(sampler, call);
    int64_t ints[DG_MAX_INTS] = {0};
    dg_tensor tensor = {*neighbour};

    if (takes_indices(port))
        tensor.type = dg_guess_ints(guesser, port->name, first_operand_type(sampler, call), ints);
    else if (neighbour != &guesser->base || sampler->made.n_inputs > 0)
        tensor.type = dg_guess_shape(guesser, neighbour);
    tensor.type.dtype = dtype_for(sampler, call, port);
    dg_follow_hints(guesser, name, &tensor.type);
    if (!is_small(&tensor.type) ||
        !dg_dtype_in(tensor.type.dtype, DG_TYPES_ALL & ~DG_TYPES_COMPLEX))
        dg_edit_fail(&sampler->edit, DG_ERR_SHAPE, "%s cannot be made up", name);
    if (sampler->edit.status != DG_OK)
        return NULL;

    tensor.data = dg_arena_alloc(arena_of(sampler), dg_type_bytes(&tensor.type) + 1, 1);
    if (!dg_edit_require_memory(&sampler->edit, tensor.data))
        return NULL;
    for (int i = 0; takes_indices(port) && i < dg_type_count(&tensor.type); i++)
        dg_store_int(tensor.type.dtype, tensor.data, i, ints[i % DG_MAX_INTS]);
    if (!takes_indices(port))
        dg_guess_data(guesser, &tensor);

    is_constant |= sampler->made.n_inputs == DG_MOST_SAMPLE_INPUTS ||
                   chance(sampler, takes_indices(port) ? 90 : 25 * (index > 0)) ||
                   (dg_find_hint(guesser, name, DG_TEST_CONSTANT) && chance(sampler, 75));
    dg_value *value = is_constant ? dg_edit_tensor(&sampler->edit, &tensor.type, tensor.data)
                                  : add_input(sampler, &tensor);
    if (value)
        value->name = name;
    return value;
}

/* A number, a list or a variable. */
static dg_value *constant_operand(struct sampler *sampler, const struct call *call, int index)
{
    const dg_pattern_term *term = &call->statement->terms[index];
    dg_dtype dtype = dtype_for(sampler, call, dg_port_at(call->op->inputs, index));

    if (term->kind == DG_TERM_VARIABLE && !sampler->made.has_variable[term->name]) {
        dg_attr_def def = {{"", dg_dtype_in(dtype, DG_TYPES_FLOAT) ? DG_ATTR_FLOAT : DG_ATTR_INT},
                           DG_REQUIRED};
        dg_attr attr =
            dg_guess_attr(&sampler->guesser, &def, sampler->pattern->variables[term->name],
                          &sampler->guesser.base, NULL);
        if (attr.kind == DG_ATTR_FLOAT && chance(sampler, 25))
            attr.f = -attr.f;
        sampler->made.bound.variables[term->name] = attr;
        sampler->made.has_variable[term->name] = true;
    }
    return dg_build_constant(&sampler->edit, term, &sampler->made.bound, dtype);
}

/* `percent` is how often it is given otherwise. */
static bool leaves_out(struct sampler *sampler, const struct call *call, int index, int percent)
{
    const dg_port *port = dg_port_at(call->op->inputs, index);

    return (port->flags & DG_OPTIONAL) &&
           (!port->dtypes || !chance(sampler, call->operands[index].is_blamed ? 50 : percent));
}

static dg_value *operand_for(struct sampler *sampler, const struct call *call, int index)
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
        bind(sampler, leaf,
             term->is_optional && leaves_out(sampler, call, index, 50)
                 ? NULL
                 : guess_operand(sampler, call, index, sampler->pattern->names[leaf],
                                 term->is_constant));
    return sampler->made.bound.values[leaf];
}

static void add_operands(struct sampler *sampler, struct call *call)
{
    const dg_statement *statement = call->statement;
    int count = statement->n_terms;

    if (statement->allows_more_inputs)
        count = (int)dg_max(count, dg_count_ports(call->op->inputs)) + chance(sampler, 50);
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

static dg_attr attr_for(struct sampler *sampler, struct call *call, int index)
{
    const dg_attr_def *def = &call->op->attrs[index];
    dg_attr_def blamed = {def->fallback, DG_REQUIRED};
    const dg_attr_term *term = term_for(call->statement, def->fallback.name);
    struct progress *made = &sampler->made;

    if (term && (term->variable < 0 || made->has_variable[term->variable]))
        return dg_attr_of_term(term, &made->bound);

    sampler->guesser.stream = call->attrs[index].seed;
    dg_attr attr = dg_guess_attr(
        &sampler->guesser, call->attrs[index].is_blamed && chance(sampler, 80) ? &blamed : def,
        term ? sampler->pattern->variables[term->variable] : NULL,
        first_operand_type(sampler, call), &call->storage[index]);
    if (term) {
        dg_attr *variable = &made->bound.variables[term->variable];
        *variable = attr.kind || def->presence != DG_HAS_DEFAULT ? attr : def->fallback;
        made->has_variable[term->variable] = true;
        if (attr.kind)
            dg_edit_require_memory(&sampler->edit, dg_attr_own(variable, arena_of(sampler)));
    }
    return attr;
}

/* ---- Nodes ---- */

static int guess_output_count(struct sampler *sampler, const struct call *call)
{
    const dg_op_def *op = call->op;
    int least = dg_count_call_outputs(call->statement, op), n_ports = dg_count_ports(op->outputs);

    if (dg_port_at(op->outputs, n_ports))
        return (int)dg_max(least, 2);
    return chance(sampler, sampler->guesser.boldness) ? n_ports : least;
}

static dg_node *attempt_node(struct sampler *sampler, struct call *call)
{
    sampler->sample->n_attempts++;
    sampler->guesser.stream = call->whole.seed;
    sampler->guesser.list_length = 1 + chance(sampler, 25);
    call->spec = (dg_node_spec){call->op, .n_outputs = guess_output_count(sampler, call),
                                .name = sampler->pattern->names[call->statement->name]};
    add_operands(sampler, call);
    for (int i = 0; i < DG_MAX_ATTRS && call->op->attrs[i].fallback.name; i++)
        call->spec.attrs[i] = attr_for(sampler, call, i);

    dg_node *node = dg_edit_add_node(&sampler->edit, &call->spec);
    for (int i = 0; node && i < node->n_outputs; i++) {
        const dg_type *type = &node->outputs[i]->type;
        if (dg_type_is_static(type) && !is_small(type))
            dg_edit_fail(&sampler->edit, DG_ERR_SHAPE, "its result would be too large");
    }
    return sampler->edit.status == DG_OK ? node : NULL;
}

static bool mentions(const char *message, const char *word)
{
    for (const char *at = message; word && (at = strstr(at, word)); at++) {
        char before = at > message ? at[-1] : ' ', after = at[strlen(word)];
        if (!isalnum((unsigned char)before) && before != '_' && !isalnum((unsigned char)after) &&
            after != '_')
            return true;
    }
    return false;
}

static bool redraw_if_blamed(struct slot *slot, const char *name, const char *message,
                             uint64_t *stream)
{
    if (!mentions(message, name))
        return false;
    *slot = (struct slot){dg_random_bits(stream), true};
    return true;
}

/* Draws again what the message names; or everything, if it names nothing, and now and then. */
static void redraw(struct call *call, const char *message, uint64_t *stream)
{
    bool is_blamed = false;

    for (int i = 0; i < DG_MAX_PORTS; i++)
        is_blamed |=
            redraw_if_blamed(&call->operands[i], call->op->inputs[i].name, message, stream);
    for (int i = 0; i < DG_MAX_ATTRS; i++)
        is_blamed |=
            redraw_if_blamed(&call->attrs[i], call->op->attrs[i].fallback.name, message, stream);
    if (is_blamed && dg_random_bits(stream) % 8 > 0)
        return;

    call->whole.seed = dg_random_bits(stream);
    for (int i = 0; i < DG_MAX_PORTS; i++)
        call->operands[i].seed = dg_random_bits(stream);
    for (int i = 0; i < DG_MAX_ATTRS; i++)
        call->attrs[i].seed =
            call->attrs[i].is_blamed ? call->attrs[i].seed : dg_random_bits(stream);
}

static dg_node *find_node(struct sampler *sampler, struct call *call)
{
    const struct progress before = sampler->made;
    dg_edit *edit = &sampler->edit;
    size_t mark = edit->undo.count;
    uint64_t stream = sampler->guesser.stream;
    dg_node *node = NULL;

    for (int i = 0; !node && edit->status != DG_ERR_MEMORY && i < ATTEMPTS_AT_A_NODE; i++) {
        redraw(call, i > 0 ? edit->err->message : "", &stream);
        edit->status = DG_OK;
        dg_edit_undo_to(edit, mark);
        sampler->made = before;
        node = attempt_node(sampler, call);
    }
    sampler->guesser.stream = stream;
    return node;
}

static void add_node(struct sampler *sampler, struct call *call)
{
    const dg_statement *statement = call->statement;
    dg_edit *edit = &sampler->edit;
    dg_node *node = find_node(sampler, call);

    for (int port = 1; node && port < node->n_outputs; port++) {
        const char *name = dg_arena_printf(arena_of(sampler), "%s.%d", node->name, port);
        if (dg_edit_require_memory(edit, name))
            node->outputs[port]->name = name;
    }
    for (const dg_statement *output = dg_first_output(sampler->pattern, statement); node && output;
         output = dg_next_output(sampler->pattern, output)) {
        node->outputs[output->port]->name = sampler->pattern->names[output->name];
        bind(sampler, output->name, node->outputs[output->port]);
    }
}

static const dg_statement *choose_form(struct sampler *sampler, int name)
{
    const dg_statement *chosen = NULL;
    int count = 0;

    for (int i = 0; i < sampler->pattern->n_statements; i++) {
        const dg_statement *form = &sampler->pattern->statements[i];
        if (form->name == name && dg_guess_below(&sampler->guesser, ++count) == 0)
            chosen = form;
    }
    return chosen;
}

/* An operator of lowering trusts its operands, so it cannot be guessed at. */
static const dg_op_def *choose_op(struct sampler *sampler, const dg_statement *form)
{
    const dg_op_def *chosen = NULL, *lowered = NULL;
    int count = 0;

    for (int i = 0; i < form->n_ops; i++) {
        if (strcmp(dg_op_domain(form->ops[i]), DG_DOMAIN_CPU) == 0)
            lowered = form->ops[i];
        else if (dg_guess_below(&sampler->guesser, ++count) == 0)
            chosen = form->ops[i];
    }
    if (!chosen && lowered)
        dg_edit_fail(&sampler->edit, DG_ERR_UNSUPPORTED, "only lowering makes %s", lowered->name);
    if (chosen && (chosen->flags & (DG_OP_RANDOM | DG_OP_COLLECTIVE)))
        dg_edit_fail(&sampler->edit, DG_ERR_UNSUPPORTED, "%s is not a function of its inputs alone",
                     chosen->name);
    return chosen;
}

/* Most operators give the dtype of their first input. */
static dg_dtype_set dtypes_wanted_at(const struct call *call, int index)
{
    const dg_port *port = call->op ? dg_port_at(call->op->inputs, index) : NULL;

    if (!port)
        return call->wanted;
    return index == 0 && (port->dtypes & call->wanted) ? port->dtypes & call->wanted : port->dtypes;
}

/* Adds the nodes that define the name, and gives the name that has its value: itself, or the one
 * that `a = b` leads to. A leaf is left for its reader, which knows what would suit. */
static int define(struct sampler *sampler, int name, dg_dtype_set wanted)
{
    sampler->guesser.stream = sampler->recipe->nodes[name];

    const dg_statement *form = choose_form(sampler, name);
    if (sampler->aliases[name] >= 0)
        return sampler->aliases[name];
    if (!form || sampler->made.has_value[name] || sampler->edit.status != DG_OK)
        return name;

    struct call call = {form, choose_op(sampler, form), wanted};
    for (int i = 0; i < form->n_terms; i++) {
        const dg_pattern_term *term = &form->terms[i];
        if (term->kind != DG_TERM_NAME)
            continue;
        if (term->is_optional && sampler->pattern->is_defined[term->name] &&
            !sampler->made.has_value[term->name] && chance(sampler, 50))
            bind(sampler, term->name, NULL);
        uint64_t stream = sampler->guesser.stream;
        call.sources[i] = define(sampler, term->name, dtypes_wanted_at(&call, i));
        sampler->guesser.stream = stream;
    }
    if (form->n_ops == 0)
        return sampler->aliases[name] = call.sources[0];
    if (call.op && sampler->edit.status == DG_OK)
        add_node(sampler, &call);
    return name;
}

/* ---- The graph ---- */

/* The root's first output, and in some graphs others: a rule must leave their readers right too. */
static void add_outputs(struct sampler *sampler, dg_value *root)
{
    dg_graph *graph = sampler->edit.graph;
    int count = 0, percent = chance(sampler, 25) ? 40 : 0;

    dg_graph_set_output(graph, count++, root->name, root);
    for (const dg_node *node = graph->first; node; node = node->next) {
        for (int i = 0; i < node->n_outputs && count < DG_MOST_SAMPLE_OUTPUTS; i++) {
            dg_value *value = node->outputs[i];
            bool is_wanted = dg_find_hint(&sampler->guesser, value->name, DG_TEST_READ);
            if (value != root && dg_port_at(node->op->outputs, i)->dtypes &&
                chance(sampler, is_wanted ? 50 : percent))
                dg_graph_set_output(graph, count++, value->name, value);
        }
    }
    graph->n_outputs = count;
}

dg_status dg_make_sample(dg_sample *sample, const dg_rule *rule, const dg_pattern *pattern,
                         const dg_recipe *recipe, dg_error *err)
{
    dg_graph *graph =
        dg_graph_create(sample->model, "sample", DG_MOST_SAMPLE_INPUTS, DG_MOST_SAMPLE_OUTPUTS);
    if (!graph)
        return dg_out_of_memory(err);

    struct sampler sampler = {sample, pattern, recipe, dg_guesser_make(rule, pattern, recipe),
                              dg_edit_begin(graph, err)};
    for (int name = 0; name < DG_MAX_NAMES; name++)
        sampler.aliases[name] = -1;
    dg_value *root = sampler.made.bound.values[define(&sampler, pattern->root, DG_TYPES_ALL)];
    if (!root)
        dg_edit_fail(&sampler.edit, DG_ERR_MODEL, "the root is no node");
    if (dg_edit_commit(&sampler.edit) != DG_OK || !root)
        return err->status;

    graph->n_inputs = sampler.made.n_inputs;
    add_outputs(&sampler, root);
    sample->model->graph = graph;
    return dg_graph_sort(graph, DG_DATA_EDGES, err);
}
