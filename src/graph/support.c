#include "graph/support.h"

#include "base/suggest.h"
#include "graph/model.h"

#include <string.h>

static int find_port(const dg_port *ports, const char *name)
{
    for (int i = 0; i < dg_count_ports(ports); i++) {
        if (strcmp(ports[i].name, name) == 0)
            return i;
    }
    return -1;
}

/* NULL if the node leaves that port out. */
static const dg_value *value_at(const void *context, const char *port)
{
    const dg_node *node = context;
    int input = find_port(node->op->inputs, port);
    int output = find_port(node->op->outputs, port);

    if (input >= 0)
        return dg_input(node, input);
    return output >= 0 ? dg_output(node, output) : NULL;
}

static const dg_attr *attr_at(const void *node, const char *name)
{
    return dg_get_attr(node, name);
}

/* ---- One node ---- */

static bool applies(dg_subjects *subjects, const dg_limit *limit)
{
    for (size_t i = 0; i < limit->when.count; i++) {
        if (dg_test_condition(subjects, &limit->when.at[i], DG_MISSED, &(dg_text){""}) != DG_MET)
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
    dg_subjects subjects = {value_at, attr_at, node, node->graph->model->symbols};

    if (!applies(&subjects, limit))
        return;
    for (size_t i = 0; i < limit->needs.count; i++) {
        const dg_condition *need = &limit->needs.at[i];
        dg_text found = {""};
        dg_outcome result = dg_test_condition(&subjects, need, DG_MET, &found);
        if (result == DG_MET)
            continue;

        dg_text *reasons = result == DG_MISSED && !limit->only_warns ? refusals : doubts;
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
    for (size_t i = 0; row->support != DG_SUPPORT_NO && i < row->n_limits; i++)
        apply_limit(node, &row->limits[i], &refusals, &doubts);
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

    for (int i = 0; i < op->attrs.count; i++) {
        const dg_attr *attr = &op->attrs.at[i].fallback;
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
    const char *other = dg_other_subject(condition);

    if (condition->test == DG_TEST_VALUES)
        return check_attr(op, condition->subject, err);
    if ((other && check_port(op, other, err) != DG_OK) || dg_check_formats(condition, err) != DG_OK)
        return err->status;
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
