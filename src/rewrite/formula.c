#include "rewrite/formula.h"

#include "graph/transaction.h"
#include "tensor/element.h"

/* ---- Checking ---- */

dg_status dg_check_call(const dg_pattern *text, const dg_statement *statement, const dg_op_def *op,
                        dg_error *err)
{
    const char *at = statement->source.at;

    if (statement->n_terms > 0 && !dg_port_at(op->inputs, statement->n_terms - 1))
        return dg_pattern_fail(text, at, err, "%s has %d operands here, but takes at most %d",
                               op->name, statement->n_terms, dg_count_ports(op->inputs));
    if (!dg_port_at(op->outputs, statement->n_outputs - 1))
        return dg_pattern_fail(text, at, err, "%s has %d outputs here, but gives at most %d",
                               op->name, statement->n_outputs, dg_count_ports(op->outputs));
    for (int i = statement->n_terms; i < dg_count_ports(op->inputs); i++) {
        if (!statement->allows_more_inputs && !(op->inputs[i].flags & DG_OPTIONAL))
            return dg_pattern_fail(text, at, err, "%s also needs its input %d (%s)", op->name, i,
                                   op->inputs[i].name);
    }
    return DG_OK;
}

static bool sets_attr(const dg_statement *statement, const char *name)
{
    for (int i = 0; i < statement->n_attrs; i++) {
        if (dg_same_name(statement->attrs[i].attr.name, name))
            return true;
    }
    return false;
}

static dg_status check_op(const dg_pattern *formula, const dg_statement *statement, unsigned impure,
                          dg_error *err)
{
    const dg_op_def *op = statement->ops[0];
    const char *at = statement->source.at;

    if (statement->n_ops > 1 || statement->allows_more_inputs)
        return dg_pattern_fail(formula, at, err, "only a pattern may have \"|\" or \"...\"");
    if (op->flags & impure)
        return dg_pattern_fail(formula, at, err, "%s is not a function of its inputs alone",
                               op->name);
    if (op->expand && statement->n_outputs > 1)
        return dg_pattern_fail(formula, at, err, "only the first output of %s can be named",
                               op->name);
    for (int i = 0; i < op->attrs.count; i++) {
        const dg_attr_def *def = &op->attrs.at[i];
        if (def->fallback.kind == DG_ATTR_GRAPH)
            return dg_pattern_fail(formula, at, err, "%s needs a subgraph", op->name);
        if (def->presence == DG_REQUIRED && !sets_attr(statement, def->fallback.name))
            return dg_pattern_fail(formula, at, err, "%s also needs its attribute %s", op->name,
                                   def->fallback.name);
    }
    return dg_check_call(formula, statement, op, err);
}

static dg_status check_operands(const dg_pattern *formula, const dg_statement *statement,
                                const bool *is_built, dg_error *err)
{
    for (int i = 0; i < statement->n_terms; i++) {
        const dg_pattern_term *term = &statement->terms[i];
        if (term->kind != DG_TERM_NAME && statement->n_ops == 0)
            return dg_pattern_fail(formula, term->source.at, err, "expected a name or a call");
        if (term->kind == DG_TERM_NAME && formula->is_defined[term->name] && !is_built[term->name])
            return dg_pattern_fail(formula, term->source.at, err,
                                   "%s is read before its statement here has defined it",
                                   formula->names[term->name]);
    }
    return DG_OK;
}

dg_status dg_check_formula(const dg_pattern *formula, unsigned impure, dg_error *err)
{
    bool is_built[DG_MAX_NAMES] = {0};

    for (int i = 0; i < formula->n_statements; i++) {
        const dg_statement *statement = &formula->statements[i];
        if (is_built[statement->name])
            return dg_pattern_fail(formula, statement->source.at, err,
                                   "%s is defined twice; only a pattern has alternatives",
                                   formula->names[statement->name]);
        if (check_operands(formula, statement, is_built, err) != DG_OK ||
            (statement->n_ops > 0 && check_op(formula, statement, impure, err) != DG_OK))
            return err->status;
        is_built[statement->name] = true;
    }
    return DG_OK;
}

/* ---- Constants ---- */

dg_dtype dg_usual_dtype(dg_dtype_set dtypes)
{
    if (!dtypes || dg_dtype_in(DG_FLOAT32, dtypes))
        return DG_FLOAT32;
    return dg_dtype_in(DG_INT64, dtypes) ? DG_INT64 : (dg_dtype)__builtin_ctzll(dtypes);
}

dg_typing dg_constant_typing(const dg_statement *statement, const dg_op_def *op, int operand)
{
    const dg_port *port = dg_port_at(op->inputs, operand);
    int like = -1;

    for (int i = 0; i < statement->n_terms; i++) {
        const dg_port *other = dg_port_at(op->inputs, i);
        if (statement->terms[i].kind != DG_TERM_NAME || statement->terms[i].is_optional)
            continue;
        if (port->same && other->same == port->same)
            return (dg_typing){i};
        if (like < 0 && !(other->dtypes & ~port->dtypes) && other->dtypes != DG_TYPE(DG_BOOL))
            like = i;
    }
    return (dg_typing){like, like >= 0 ? DG_FLOAT32 : dg_usual_dtype(port->dtypes)};
}

static double element_of(const dg_pattern_term *term, const dg_attr *variable, int index)
{
    if (!variable)
        return term->kind == DG_TERM_LIST ? term->list[index] : term->number;
    if (variable->kind == DG_ATTR_INTS)
        return (double)variable->ints[index];
    if (variable->kind == DG_ATTR_FLOATS)
        return variable->floats[index];
    return variable->kind == DG_ATTR_INT ? (double)variable->i : variable->f;
}

dg_value *dg_build_constant(dg_edit *edit, const dg_pattern_term *term,
                            const dg_arguments *arguments, dg_dtype dtype)
{
    const dg_attr *variable =
        term->kind == DG_TERM_VARIABLE ? &arguments->variables[term->name] : NULL;
    dg_type type = {dtype, term->kind == DG_TERM_LIST, {term->count}};

    if (variable && !variable->kind)
        return NULL;
    if (variable && (variable->kind == DG_ATTR_INTS || variable->kind == DG_ATTR_FLOATS))
        type = (dg_type){dtype, 1, {variable->count}};
    if (!dg_dtype_in(dtype, DG_TYPES_ALL & ~DG_TYPES_COMPLEX))
        dg_edit_fail(edit, DG_ERR_DTYPE, "a constant cannot be %s", dg_dtype_name(dtype));

    dg_value *value = edit->status == DG_OK ? dg_edit_filled(edit, &type, 0) : NULL;
    for (int i = 0; value && i < dg_type_count(&type); i++) {
        double number = element_of(term, variable, i);
        void *data = value->constant->tensor.data;
        if (variable && variable->kind == DG_ATTR_FLOAT && arguments->unrounded)
            number = arguments->unrounded[term->name];
        dg_store_double(dtype, data, i, number);
        if (variable && dtype == DG_INT64 && variable->kind == DG_ATTR_INT)
            ((int64_t *)data)[i] = variable->i; /* a double would round it */
        if (variable && dtype == DG_INT64 && variable->kind == DG_ATTR_INTS)
            ((int64_t *)data)[i] = variable->ints[i];
        if (dg_dtype_in(dtype, DG_TYPES_ORDINARY & ~DG_TYPES_FLOAT) &&
            dg_load_double(dtype, data, i) != number)
            dg_edit_fail(edit, DG_ERR_DTYPE, "%s does not hold %g", dg_dtype_name(dtype), number);
    }
    if (value) /* they were taken from the zeros */
        value->ints = dg_ints_of_tensor(&value->constant->tensor);
    return value;
}

/* ---- Nodes ---- */

dg_attr dg_attr_of_term(const dg_attr_term *term, const dg_arguments *arguments)
{
    dg_attr attr = term->variable < 0 ? term->attr : arguments->variables[term->variable];

    if (attr.kind == DG_ATTR_INT && term->attr.kind == DG_ATTR_FLOAT)
        attr = (dg_attr)DG_FLOAT(NULL, (float)attr.i);
    attr.name = attr.kind ? term->attr.name : NULL;
    return attr;
}

int dg_count_call_outputs(const dg_statement *statement, const dg_op_def *op)
{
    int count = dg_count_ports(op->outputs);

    while (count > statement->n_outputs && (op->outputs[count - 1].flags & DG_OPTIONAL))
        count--;
    return (int)dg_max(count, statement->n_outputs);
}

static dg_value *named_operand(dg_edit *edit, const dg_pattern *formula,
                               const dg_pattern_term *term, const dg_arguments *arguments)
{
    dg_value *value = arguments->values[term->name];

    if (!value && !term->is_optional)
        dg_edit_fail(edit, DG_ERR_ARGUMENT, "nothing is bound to %s", formula->names[term->name]);
    return value;
}

static dg_node *build_call(dg_edit *edit, const dg_pattern *formula, const dg_statement *statement,
                           const dg_arguments *arguments)
{
    const dg_op_def *op = statement->ops[0];
    dg_node_spec spec = {op, .n_outputs = dg_count_call_outputs(statement, op),
                         .name = arguments->node_names[statement->name]};

    for (int i = 0; i < statement->n_terms; i++) {
        if (statement->terms[i].kind == DG_TERM_NAME)
            spec.in[i] = named_operand(edit, formula, &statement->terms[i], arguments);
    }
    for (int i = 0; edit->status == DG_OK && i < statement->n_terms; i++) {
        const dg_pattern_term *term = &statement->terms[i];
        if (term->kind == DG_TERM_NAME || term->kind == DG_TERM_ANYTHING)
            continue;
        dg_typing typing = dg_constant_typing(statement, op, i);
        const dg_value *like = typing.like < 0 ? NULL : spec.in[typing.like];
        spec.in[i] =
            dg_build_constant(edit, term, arguments, like ? like->type.dtype : typing.dtype);
    }
    for (int i = 0; i < statement->n_terms; i++) {
        const dg_node *old = arguments->predecessors[statement->name];
        if (spec.in[i] && dg_input(old, i) == spec.in[i])
            spec.marks[i] = old->inputs[i].mark;
    }
    for (int i = 0; i < statement->n_attrs; i++)
        spec.attrs[i] = dg_attr_of_term(&statement->attrs[i], arguments);
    return dg_edit_add_node(edit, &spec);
}

void dg_build_formula(dg_edit *edit, const dg_pattern *formula, dg_arguments *arguments)
{
    dg_node *node = NULL;

    for (int i = 0; edit->status == DG_OK && i < formula->n_statements; i++) {
        const dg_statement *statement = &formula->statements[i];
        dg_value **value = &arguments->values[statement->name];

        if (statement->n_ops == 0) {
            *value = named_operand(edit, formula, &statement->terms[0], arguments);
            continue;
        }
        if (statement == dg_first_output(formula, statement))
            node = build_call(edit, formula, statement, arguments);
        *value = node && node->op->expand ? dg_edit_expand(edit, node)
                                          : dg_output(node, statement->port);
    }
}
