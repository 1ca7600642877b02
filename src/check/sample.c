#include "check/sample.h"

#include "base/random.h"
#include "check/sampler.h"
#include "graph/transaction.h"

#include <ctype.h>

enum { ATTEMPTS_AT_A_NODE = 24 };

/* ---- Nodes ---- */

static int guess_output_count(struct dg_sampler *sampler, const struct dg_guessed_call *call)
{
    const dg_op_def *op = call->op;
    int least = dg_count_call_outputs(call->statement, op), n_ports = dg_count_ports(op->outputs);

    if (dg_port_at(op->outputs, n_ports))
        return (int)dg_max(least, 2);
    return dg_sampler_chance(sampler, sampler->guesser.boldness) ? n_ports : least;
}

static dg_node *attempt_node(struct dg_sampler *sampler, struct dg_guessed_call *call)
{
    sampler->sample->n_attempts++;
    sampler->guesser.stream = call->whole.seed;
    sampler->guesser.list_length = 1 + dg_sampler_chance(sampler, 25);
    call->spec = (dg_node_spec){call->op, .n_outputs = guess_output_count(sampler, call),
                                .name = sampler->pattern->names[call->statement->name]};
    dg_guess_call(sampler, call);

    dg_node *node = dg_edit_add_node(&sampler->edit, &call->spec);
    for (int i = 0; node && i < node->n_outputs; i++) {
        const dg_type *type = &node->outputs[i]->type;
        if (dg_type_is_static(type) && !dg_is_small_sample(type))
            dg_edit_fail(&sampler->edit, DG_ERR_SHAPE, "its result would be too large");
    }
    if (node && !dg_has_sample_shape(&sampler->guesser, call->spec.name,
                                     &node->outputs[call->statement->port]->type))
        dg_edit_fail(&sampler->edit, DG_ERR_SHAPE, "its result is unlike the sample's");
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

static bool redraw_if_blamed(struct dg_guess_slot *slot, const char *name, const char *message,
                             uint64_t *stream)
{
    if (!mentions(message, name))
        return false;
    *slot = (struct dg_guess_slot){dg_random_bits(stream), true};
    return true;
}

/* Draws again what the message names; or everything, if it names nothing, and now and then. */
static void redraw(struct dg_guessed_call *call, const char *message, uint64_t *stream)
{
    bool is_blamed = false;

    for (int i = 0; i < dg_count_ports(call->op->inputs); i++)
        is_blamed |=
            redraw_if_blamed(&call->operands[i], call->op->inputs[i].name, message, stream);
    for (int i = 0; i < call->op->attrs.count; i++)
        is_blamed |=
            redraw_if_blamed(&call->attrs[i], call->op->attrs.at[i].fallback.name, message, stream);
    if (is_blamed && dg_random_bits(stream) % 8 > 0)
        return;

    call->whole.seed = dg_random_bits(stream);
    for (int i = 0; i < DG_MAX_PORTS; i++)
        call->operands[i].seed = dg_random_bits(stream);
    for (int i = 0; i < DG_MAX_ATTRS; i++)
        call->attrs[i].seed =
            call->attrs[i].is_blamed ? call->attrs[i].seed : dg_random_bits(stream);
}

static dg_node *find_node(struct dg_sampler *sampler, struct dg_guessed_call *call)
{
    const struct dg_sample_progress before = sampler->made;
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

static void add_node(struct dg_sampler *sampler, struct dg_guessed_call *call)
{
    const dg_statement *statement = call->statement;
    dg_edit *edit = &sampler->edit;
    dg_node *node = find_node(sampler, call);

    for (int port = 1; node && port < node->n_outputs; port++) {
        const char *name = dg_arena_printf(dg_sampler_arena(sampler), "%s.%d", node->name, port);
        if (dg_edit_require_memory(edit, name))
            node->outputs[port]->name = name;
    }
    for (const dg_statement *output = dg_first_output(sampler->pattern, statement); node && output;
         output = dg_next_output(sampler->pattern, output)) {
        node->outputs[output->port]->name = sampler->pattern->names[output->name];
        dg_sampler_bind(sampler, output->name, node->outputs[output->port]);
    }
}

static const dg_statement *choose_form(struct dg_sampler *sampler, int name)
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
static const dg_op_def *choose_op(struct dg_sampler *sampler, const dg_statement *form)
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
static dg_dtype_set dtypes_wanted_at(const struct dg_guessed_call *call, int index)
{
    const dg_port *port = call->op ? dg_port_at(call->op->inputs, index) : NULL;

    if (!port)
        return call->wanted;
    return index == 0 && (port->dtypes & call->wanted) ? port->dtypes & call->wanted : port->dtypes;
}

/* Adds the nodes that define the name, and gives the name that has its value: itself, or the one
 * that `a = b` leads to. A leaf is left for its reader, which knows what would suit. */
static int define(struct dg_sampler *sampler, int name, dg_dtype_set wanted)
{
    sampler->guesser.stream = sampler->recipe->nodes[name];

    const dg_statement *form = choose_form(sampler, name);
    if (sampler->aliases[name] >= 0)
        return sampler->aliases[name];
    if (!form || sampler->made.has_value[name] || sampler->edit.status != DG_OK)
        return name;

    struct dg_guessed_call call = {form, choose_op(sampler, form), wanted};
    for (int i = 0; i < form->n_terms; i++) {
        const dg_pattern_term *term = &form->terms[i];
        if (term->kind != DG_TERM_NAME)
            continue;
        if (term->is_optional && sampler->pattern->is_defined[term->name] &&
            !sampler->made.has_value[term->name] && dg_sampler_chance(sampler, 50))
            dg_sampler_bind(sampler, term->name, NULL);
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
static void add_outputs(struct dg_sampler *sampler, dg_value *root)
{
    dg_graph *graph = sampler->edit.graph;
    int count = 0, percent = dg_sampler_chance(sampler, 25) ? 40 : 0;

    dg_graph_set_output(graph, count++, root->name, root);
    for (const dg_node *node = graph->first; node; node = node->next) {
        for (int i = 0; i < node->n_outputs && count < DG_MOST_SAMPLE_OUTPUTS; i++) {
            dg_value *value = node->outputs[i];
            bool is_wanted = dg_find_hint(&sampler->guesser, value->name, DG_TEST_READ);
            if (value != root && dg_port_at(node->op->outputs, i)->dtypes &&
                dg_sampler_chance(sampler, is_wanted ? 50 : percent))
                dg_graph_set_output(graph, count++, value->name, value);
        }
    }
    graph->n_outputs = count;
}

dg_status dg_make_sample(dg_sample *sample, const dg_template *template, const dg_recipe *recipe,
                         dg_error *err)
{
    dg_graph *graph =
        dg_graph_create(sample->model, "sample", DG_MOST_SAMPLE_INPUTS, DG_MOST_SAMPLE_OUTPUTS);
    if (!graph)
        return dg_out_of_memory(err);

    const dg_pattern *pattern = &template->pattern;
    struct dg_sampler sampler = {sample, pattern, recipe, dg_guesser_make(template, recipe),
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
