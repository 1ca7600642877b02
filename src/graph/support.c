#include "graph/support.h"

#include "base/suggest.h"
#include "graph/model.h"
#include "target/document.h"

#include <string.h>

typedef enum outcome { MET, MISSED, UNDECIDED } outcome;

static int find_port(const dg_port *ports, const char *name)
{
    for (int i = 0; i < dg_count_ports(ports); i++) {
        if (strcmp(ports[i].name, name) == 0)
            return i;
    }
    return -1;
}

/* NULL if the node leaves that port out. */
static const dg_value *value_at(const dg_node *node, const char *port)
{
    int input = find_port(node->op->inputs, port);
    int output = find_port(node->op->outputs, port);

    if (input >= 0)
        return dg_input(node, input);
    return output >= 0 ? dg_output(node, output) : NULL;
}

/* ---- One condition. Each test also tells what it found: "is bfloat16". ---- */

static outcome met_if(bool holds)
{
    return holds ? MET : MISSED;
}

static outcome test_attr(const dg_attr *attr, const json_t *values, dg_text *found)
{
    if (attr->kind == DG_ATTR_INT) {
        dg_text_append(found, "is %" PRId64, attr->i);
        return met_if(dg_json_lists_number(values, (double)attr->i));
    }
    const char *text = attr->s ? attr->s : "";
    dg_text_append(found, "is \"%s\"", text);
    return met_if(dg_json_lists_name(values, text));
}

static outcome test_last_axis(const dg_type *type, int64_t least_bytes, dg_text *found)
{
    dg_dim length = type->rank > 0 ? type->dims[type->rank - 1] : 1;

    if (type->rank == DG_RANK_UNKNOWN || !dg_dim_is_number(length)) {
        dg_text_append(found, "has a last axis that is not fixed");
        return UNDECIDED;
    }
    int64_t bytes = (int64_t)dg_dtype_bytes(type->dtype, length);
    dg_text_append(found, "has a last axis of %" PRId64 " bytes", bytes);
    return met_if(bytes >= least_bytes);
}

static outcome test_dtype_of(const dg_node *node, dg_dtype dtype, const char *port, dg_text *found)
{
    const dg_value *other = value_at(node, port);

    if (!other)
        return MET;
    dg_text_append(found, "is %s and %s is %s", dg_dtype_name(dtype), port,
                   dg_dtype_name(other->type.dtype));
    return met_if(dtype == other->type.dtype);
}

/* A port that is left out gives `if_absent`. */
static outcome test(const dg_node *node, const dg_condition *condition, outcome if_absent,
                    dg_text *found)
{
    const json_t *operand = condition->operand;

    if (condition->test == DG_TEST_VALUES)
        return test_attr(dg_get_attr(node, condition->subject), operand, found);

    const dg_value *value = value_at(node, condition->subject);
    if (!value)
        return if_absent;

    const dg_type *type = &value->type;
    switch (condition->test) {
    case DG_TEST_DTYPE_OF:
        return test_dtype_of(node, type->dtype, json_string_value(operand), found);
    case DG_TEST_MIN_LAST_AXIS_BYTES:
        return test_last_axis(type, json_integer_value(operand), found);
    case DG_TEST_FORMATS:
        dg_text_append(found, "is %s", dg_format_name(type->format));
        return met_if(dg_json_lists_name(operand, dg_format_name(type->format)));
    case DG_TEST_READ:
        dg_text_append(found, value->uses ? "is read" : "is not read");
        return met_if((value->uses != NULL) == json_is_true(operand));
    default:
        dg_text_append(found, "is %s", dg_dtype_name(type->dtype));
        return met_if(dg_dtype_in(type->dtype, condition->dtypes) ==
                      (condition->test == DG_TEST_DTYPES));
    }
}

/* ---- One node ---- */

static bool applies(const dg_node *node, const dg_limit *limit)
{
    for (size_t i = 0; i < limit->when.count; i++) {
        if (test(node, &limit->when.at[i], MISSED, &(dg_text){""}) != MET)
            return false;
    }
    return true;
}

static const char *separator(const dg_text *reasons)
{
    return reasons->text[0] ? "; " : "";
}

static void apply_limit(const dg_node *node, const dg_limit *limit, dg_text *refusals,
                        dg_text *doubts)
{
    for (size_t i = 0; i < limit->needs.count; i++) {
        const dg_condition *need = &limit->needs.at[i];
        dg_text found = {""};
        outcome result = test(node, need, MET, &found);
        if (result == MET)
            continue;

        dg_text *reasons = result == MISSED && !limit->only_warns ? refusals : doubts;
        dg_text_append(reasons, "%s%s %s, but %s requires that %s", separator(reasons),
                       need->subject, found.text, node->graph->model->target->name,
                       dg_need_text(limit, need).text);
    }
}

static void note_ignored_indice_dtype(const dg_node *node, dg_text *doubts)
{
    const dg_target *target = node->graph->model->target;
    const dg_attr *asked = dg_find_attr(node, "indice_dtype");

    if (asked && asked->i != dg_dtype_cann_code(DG_INT32) &&
        !dg_target_follows(target, "indice_dtype"))
        dg_text_append(doubts, "%sindice_dtype is %" PRId64 ", but %s ignores it and gives int32",
                       separator(doubts), asked->i, target->name);
}

dg_support_verdict dg_judge_node(const dg_node *node)
{
    const dg_target *target = node->graph->model->target;
    const dg_support_row *row = dg_target_row(target, node->op->name);
    dg_text refusals = {""};
    dg_text doubts = {""};

    if (!row)
        return (dg_support_verdict){0};
    if (row->support == DG_SUPPORT_NO)
        dg_text_append(&refusals, "%s does not have %s", target->name, row->name);
    if (row->support == DG_SUPPORT_UNKNOWN)
        dg_text_append(&doubts, "it is unknown whether %s has %s", target->name, row->name);
    for (size_t i = 0; row->support != DG_SUPPORT_NO && i < row->n_limits; i++) {
        if (applies(node, &row->limits[i]))
            apply_limit(node, &row->limits[i], &refusals, &doubts);
    }
    note_ignored_indice_dtype(node, &doubts);
    return refusals.text[0] ? (dg_support_verdict){true, refusals}
                            : (dg_support_verdict){false, doubts};
}

/* ---- A row against its operator's definition ---- */

static dg_status check_port(const dg_op_def *op, const char *name, dg_error *err)
{
    dg_suggestion suggestion = {.typed = name};

    if (find_port(op->inputs, name) >= 0 || find_port(op->outputs, name) >= 0)
        return DG_OK;
    for (int i = 0; i < dg_count_ports(op->inputs); i++)
        dg_suggestion_offer(&suggestion, op->inputs[i].name);
    for (int i = 0; i < dg_count_ports(op->outputs); i++)
        dg_suggestion_offer(&suggestion, op->outputs[i].name);
    return dg_suggestion_fail(&suggestion, "port", err);
}

static dg_status check_attr(const dg_op_def *op, const char *name, dg_error *err)
{
    dg_suggestion suggestion = {.typed = name};

    for (int i = 0; i < DG_MAX_ATTRS && op->attrs[i].fallback.name; i++) {
        const dg_attr *attr = &op->attrs[i].fallback;
        if (attr->kind != DG_ATTR_INT && attr->kind != DG_ATTR_STRING)
            continue;
        if (strcmp(attr->name, name) == 0)
            return DG_OK;
        dg_suggestion_offer(&suggestion, attr->name);
    }
    return dg_suggestion_fail(&suggestion, "int or string attribute", err);
}

static dg_status check_condition(const dg_op_def *op, const dg_condition *condition, dg_error *err)
{
    const json_t *operand = condition->operand;

    if (condition->test == DG_TEST_VALUES)
        return check_attr(op, condition->subject, err);
    if (condition->test == DG_TEST_DTYPE_OF &&
        check_port(op, json_string_value(operand), err) != DG_OK)
        return err->status;
    for (size_t i = 0; condition->test == DG_TEST_FORMATS && i < json_array_size(operand); i++) {
        dg_format format;
        if (dg_format_from_name(json_string_value(json_array_get(operand, i)), &format, err))
            return err->status;
    }
    return check_port(op, condition->subject, err);
}

static dg_status check_conditions(const dg_op_def *op, const dg_conditions *conditions,
                                  dg_error *err)
{
    for (size_t i = 0; i < conditions->count; i++) {
        if (check_condition(op, &conditions->at[i], err) != DG_OK)
            return err->status;
    }
    return DG_OK;
}

dg_status dg_check_support_row(const dg_support_row *row, const dg_op_def *op, dg_error *err)
{
    for (size_t i = 0; i < row->n_limits; i++) {
        if (check_conditions(op, &row->limits[i].when, err) != DG_OK ||
            check_conditions(op, &row->limits[i].needs, err) != DG_OK)
            return dg_fail_within(err, "%s: limits[%zu]", row->name, i);
    }
    return DG_OK;
}
