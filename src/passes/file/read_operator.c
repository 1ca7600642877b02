/* An operator that a pass file defines by a formula. */
#include "ops/ops.h"
#include "passes/file/reader.h"

static bool is_identifier(const json_t *json)
{
    return dg_json_is_name(json) && dg_is_plain_name(json_string_value(json));
}

static bool is_ports(const json_t *json)
{
    return dg_json_is_names(json) && json_array_size(json) <= DG_MAX_PORTS;
}

static bool is_attributes(const json_t *json)
{
    return json_is_object(json) && json_object_size(json) <= DG_MAX_ATTRS;
}

static const dg_json_key operator_keys[] = {
    {"name", is_identifier, "a name of at most 63 letters, digits and underscores"},
    {"inputs", is_ports, "a list of 1 to 18 names"},
    {"formula", dg_json_is_statements, DG_TAKES_STATEMENTS},
    {"outputs", is_ports, "a list of 1 to 18 names"},
    {"attributes", is_attributes, "an object of at most 17 defaults"},
    {"summary", dg_json_is_text, DG_TAKES_TEXT},
    {NULL},
};

static dg_status check_name_is_free(const dg_pass_reader *reader, const char *name)
{
    const dg_op_def *const *tables[] = {dg_ops, reader->ops};

    for (size_t i = 0; i < DG_COUNT(tables); i++) {
        for (const dg_op_def *const *op = tables[i]; *op; op++) {
            if (strcmp((*op)->name, name) == 0)
                return dg_fail(reader->err, DG_ERR_ARGUMENT,
                               "there is an operator of that name already");
        }
    }
    return DG_OK;
}

/* ---- Ports ---- */

static bool has_port(const dg_port *ports, const char *name)
{
    for (const dg_port *port = ports; port->name; port++) {
        if (strcmp(port->name, name) == 0)
            return true;
    }
    return false;
}

static dg_status read_ports(const json_t *names, const dg_pattern *formula, bool are_outputs,
                            dg_port *ports, dg_error *err)
{
    for (size_t i = 0; i < json_array_size(names); i++) {
        const char *name = json_string_value(json_array_get(names, i));
        if (dg_require_name(formula, name, err) != DG_OK)
            return err->status;
        if (has_port(ports, name))
            return dg_fail(err, DG_ERR_ARGUMENT, "%s is listed twice", name);
        if (formula->is_defined[dg_pattern_find(formula, name)] != are_outputs)
            return dg_fail(err, DG_ERR_ARGUMENT, "the formula %s %s",
                           are_outputs ? "does not define" : "defines", name);
        ports[i] = (dg_port){name, DG_TYPES_ALL};
    }
    return DG_OK;
}

/* ---- Attributes. The default gives the kind. ---- */

static dg_attr_kind kind_of_default(const json_t *json)
{
    dg_attr_kind list_kind = DG_ATTR_INTS;

    if (json_is_number(json))
        return json_is_integer(json) ? DG_ATTR_INT : DG_ATTR_FLOAT;
    if (dg_json_is_text(json))
        return DG_ATTR_STRING;
    for (size_t i = 0; i < json_array_size(json); i++) {
        if (!json_is_number(json_array_get(json, i)))
            return 0;
        if (json_is_real(json_array_get(json, i)))
            list_kind = DG_ATTR_FLOATS;
    }
    return json_is_array(json) && json_array_size(json) <= DG_MAX_LISTED ? list_kind : 0;
}

static dg_status read_default(const dg_pass_reader *reader, const json_t *json, dg_attr *attr)
{
    int64_t ints[DG_MAX_LISTED];
    float floats[DG_MAX_LISTED];

    attr->kind = kind_of_default(json);
    if (!attr->kind)
        return dg_fail(reader->err, DG_ERR_ARGUMENT,
                       "its default must be a number, a text or a list of at most %d numbers",
                       DG_MAX_LISTED);
    attr->count = (int)json_array_size(json);
    for (int i = 0; i < attr->count; i++) {
        ints[i] = json_integer_value(json_array_get(json, (size_t)i));
        floats[i] = (float)json_number_value(json_array_get(json, (size_t)i));
    }
    if (attr->kind == DG_ATTR_INT)
        attr->i = json_integer_value(json);
    else if (attr->kind == DG_ATTR_FLOAT)
        attr->f = (float)json_number_value(json);
    else if (attr->kind == DG_ATTR_STRING)
        attr->s = json_string_value(json);
    else if (attr->kind == DG_ATTR_INTS)
        attr->ints = ints;
    else
        attr->floats = floats;
    return dg_attr_own(attr, reader->arena) ? DG_OK : dg_out_of_memory(reader->err);
}

static dg_status read_attributes(const dg_pass_reader *reader, json_t *attributes,
                                 dg_defined_op *function)
{
    dg_attr_def *def = function->attrs;
    const char *name;
    json_t *json;

    function->op.attrs = (dg_attr_defs){def, (int)json_object_size(attributes)};
    json_object_foreach(attributes, name, json) {
        def->fallback.name = name;
        if (!dg_is_plain_name(name))
            return dg_fail(reader->err, DG_ERR_ARGUMENT, "\"%s\" cannot be an attribute's name",
                           name);
        if (read_default(reader, json, &(def++)->fallback) != DG_OK)
            return dg_fail_within(reader->err, "attribute %s", name);
    }
    return DG_OK;
}

static dg_attr_kind attribute_kind(const void *op, const char *name)
{
    const dg_attr_def *def = dg_find_attr_def(op, name);
    return def ? def->fallback.kind : 0;
}

/* ---- The formula ---- */

static dg_status check_statement(const dg_defined_op *function, const dg_statement *statement,
                                 dg_error *err)
{
    const dg_pattern *formula = &function->formula;
    const char *name = formula->names[statement->name], *at = statement->source.at;

    if (statement->n_ops > 0 && dg_as_defined_op(statement->ops[0]))
        return dg_pattern_fail(formula, at, err, "a formula may use only built-in operators");
    if (!formula->is_read[statement->name] && !has_port(function->op.outputs, name))
        return dg_pattern_fail(formula, at, err, "nothing reads %s, and it is no output", name);
    for (const dg_pattern_term *term = statement->terms;
         term < statement->terms + statement->n_terms; term++) {
        if (term->kind == DG_TERM_NAME && !formula->is_defined[term->name] &&
            !has_port(function->op.inputs, formula->names[term->name]))
            return dg_pattern_fail(formula, term->source.at, err, "%s is not among the inputs",
                                   formula->names[term->name]);
    }
    return DG_OK;
}

static dg_status check_formula(const dg_defined_op *function, dg_error *err)
{
    const dg_pattern *formula = &function->formula;

    if (dg_check_formula(formula, DG_OP_RANDOM | DG_OP_COLLECTIVE, err) != DG_OK)
        return err->status;
    for (int i = 0; i < formula->n_statements; i++) {
        if (check_statement(function, &formula->statements[i], err) != DG_OK)
            return err->status;
    }
    return dg_check_variables(formula, attribute_kind, &function->op, false, err);
}

dg_status dg_read_operator(const dg_pass_reader *reader, json_t *json, dg_defined_op *function)
{
    dg_pattern *formula = &function->formula;
    dg_op_def *op = &function->op;
    dg_error *err = reader->err;

    if (dg_check_entry(json, operator_keys, 3, err) != DG_OK)
        return err->status;
    op->name = json_string_value(json_object_get(json, "name"));
    op->domain = DG_DOMAIN_USER;
    op->since_opset = 1;
    op->inputs = function->inputs;
    op->outputs = function->outputs;
    op->infer = dg_infer_function;
    if (check_name_is_free(reader, op->name) ||
        dg_read_text(reader, json, "summary", &op->summary) ||
        read_attributes(reader, json_object_get(json, "attributes"), function))
        return err->status;
    if (dg_read_statements(reader, json, "formula", formula) != DG_OK)
        return dg_fail_within(err, "formula");
    if (read_ports(json_object_get(json, "inputs"), formula, false, function->inputs, err) != DG_OK)
        return dg_fail_within(err, "inputs");
    if (read_ports(json_object_get(json, "outputs"), formula, true, function->outputs, err) !=
        DG_OK)
        return dg_fail_within(err, "outputs");
    if (!op->outputs[0].name)
        function->outputs[0] = (dg_port){formula->names[formula->root], DG_TYPES_ALL};
    return check_formula(function, err) == DG_OK ? DG_OK : dg_fail_within(err, "formula");
}
