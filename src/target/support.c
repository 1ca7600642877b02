#include "target/support.h"

#include "base/suggest.h"
#include "target/document.h"

#include <string.h>

static const char *const support_names[] = {
    [DG_SUPPORT_YES] = "yes",
    [DG_SUPPORT_NO] = "no",
    [DG_SUPPORT_UNKNOWN] = "unknown",
};

const char *dg_support_name(dg_support support)
{
    return support_names[support];
}

const dg_support_row *dg_target_row(const dg_target *target, const char *name)
{
    for (size_t i = 0; target && i < target->n_rows; i++) {
        if (strcmp(target->rows[i].name, name) == 0)
            return &target->rows[i];
    }
    return NULL;
}

/* ---- In words ---- */

static dg_text list_text(const json_t *list, const char *last_separator)
{
    dg_text text = {""};
    size_t count = json_array_size(list);

    for (size_t i = 0; i < count; i++) {
        const json_t *item = json_array_get(list, i);
        if (i > 0)
            dg_text_append(&text, "%s", i + 1 < count ? ", " : last_separator);
        if (json_is_string(item))
            dg_text_append(&text, "%s", json_string_value(item));
        else
            dg_text_append(&text, "%.16g", json_number_value(item));
    }
    return text;
}

static dg_text choices_text(const json_t *list)
{
    return list_text(list, " or ");
}

/* "x is float16 or float32" */
static dg_text condition_text(const dg_condition *condition)
{
    const json_t *operand = condition->operand;
    dg_text text = {""};

    dg_text_append(&text, "%s ", condition->subject);
    switch (condition->test) {
    case DG_TEST_DTYPES:
    case DG_TEST_FORMATS:
    case DG_TEST_VALUES:
        dg_text_append(&text, "is %s", choices_text(operand).text);
        break;
    case DG_TEST_NOT_DTYPES:
        dg_text_append(&text, "is not %s", choices_text(operand).text);
        break;
    case DG_TEST_DTYPE_OF:
        dg_text_append(&text, "has the dtype of %s", json_string_value(operand));
        break;
    case DG_TEST_MIN_LAST_AXIS_BYTES:
        dg_text_append(&text, "has a last axis of at least %" JSON_INTEGER_FORMAT " bytes",
                       json_integer_value(operand));
        break;
    case DG_TEST_READ:
        dg_text_append(&text, json_is_true(operand) ? "is read" : "is not read");
        break;
    case DG_TEST_CONSTANT:
        dg_text_append(&text, json_is_true(operand) ? "is a constant" : "is not a constant");
        break;
    case DG_TEST_RANKS:
        dg_text_append(&text, "has rank %s", choices_text(operand).text);
        break;
    case DG_TEST_SHAPE:
        dg_text_append(&text, "has shape [%s]", list_text(operand, ", ").text);
        break;
    case DG_TEST_SHAPE_OF:
        dg_text_append(&text, "has the shape of %s", json_string_value(operand));
        break;
    case DG_TEST_BROADCASTS_TO:
        dg_text_append(&text, "broadcasts to the shape of %s", json_string_value(operand));
        break;
    }
    return text;
}

dg_text dg_need_text(const dg_limit *limit, const dg_condition *need)
{
    dg_text text = condition_text(need);

    for (size_t i = 0; i < limit->when.count; i++)
        dg_text_append(&text, " %s %s", i ? "and" : "when",
                       condition_text(&limit->when.at[i]).text);
    if (limit->note)
        dg_text_append(&text, " (%s)", limit->note);
    return text;
}

const char *dg_other_subject(const dg_condition *condition)
{
    return json_string_value(condition->operand);
}

/* ---- Reading ---- */

static bool is_list_of(const json_t *json, bool (*accepts)(const json_t *item))
{
    for (size_t i = 0; i < json_array_size(json); i++) {
        if (!accepts(json_array_get(json, i)))
            return false;
    }
    return json_is_array(json);
}

static bool is_value(const json_t *json)
{
    return json_is_number(json) || dg_json_is_text(json);
}

static bool is_values(const json_t *json)
{
    return json_array_size(json) > 0 && is_list_of(json, is_value);
}

static bool is_ranks(const json_t *json)
{
    return json_array_size(json) > 0 && is_list_of(json, dg_json_is_count);
}

static bool is_dim(const json_t *json)
{
    return dg_json_is_count(json) || (dg_json_is_name(json) && dg_json_is_text(json));
}

static bool is_shape(const json_t *json)
{
    for (size_t i = 1; i < json_array_size(json); i++) {
        if (dg_json_is_word(json_array_get(json, i), "..."))
            return false;
    }
    return json_array_size(json) <= DG_MAX_RANK && is_list_of(json, is_dim);
}

static const dg_json_key test_keys[] = {
    [DG_TEST_DTYPES] = {"dtypes", dg_json_is_names, "a list of dtypes"},
    [DG_TEST_NOT_DTYPES] = {"not_dtypes", dg_json_is_names, "a list of dtypes"},
    [DG_TEST_DTYPE_OF] = {"dtype_of", dg_json_is_name, "the name of a port"},
    [DG_TEST_FORMATS] = {"formats", dg_json_is_names, "a list of formats"},
    [DG_TEST_MIN_LAST_AXIS_BYTES] = {"min_last_axis_bytes", dg_json_is_count, "a number of bytes"},
    [DG_TEST_READ] = {"read", dg_json_is_flag, "true or false"},
    [DG_TEST_CONSTANT] = {"constant", dg_json_is_flag, "true or false"},
    [DG_TEST_RANKS] = {"ranks", is_ranks, "a list of ranks"},
    [DG_TEST_SHAPE] = {"shape", is_shape,
                       "a list of sizes and names, which may start with \"...\""},
    [DG_TEST_SHAPE_OF] = {"shape_of", dg_json_is_name, "the name of a port"},
    [DG_TEST_BROADCASTS_TO] = {"broadcasts_to", dg_json_is_name, "the name of a port"},
    [DG_TEST_VALUES] = {"values", is_values, "a list of numbers or strings"},
    {NULL},
};

static const dg_json_key limit_keys[] = {
    {"when", dg_json_is_object, "an object"},
    {"needs", dg_json_is_object, "an object"},
    {"warning", dg_json_is_flag, "true or false"},
    {"note", dg_json_is_name, "a text"},
    {NULL},
};

static const dg_json_key row_keys[] = {
    {"support", dg_json_is_name, "\"yes\", \"no\" or \"unknown\""},
    {"limits", dg_json_is_list, "a list"},
    {NULL},
};

static dg_status fail_dtype(const char *name, dg_error *err)
{
    dg_suggestion suggestion = {.typed = name};

    for (dg_dtype_set set = DG_TYPES_ALL; set; set &= set - 1)
        dg_suggestion_offer(&suggestion, dg_dtype_name((dg_dtype)__builtin_ctzll(set)));
    return dg_suggestion_fail(&suggestion, "dtype", err);
}

static dg_status read_dtypes(dg_condition *condition, dg_error *err)
{
    if (condition->test != DG_TEST_DTYPES && condition->test != DG_TEST_NOT_DTYPES)
        return DG_OK;

    for (size_t i = 0; i < json_array_size(condition->operand); i++) {
        const char *name = json_string_value(json_array_get(condition->operand, i));
        dg_dtype dtype = dg_dtype_from_name(name);
        if (dtype == DG_UNDEFINED)
            return fail_dtype(name, err);
        condition->dtypes |= DG_TYPE(dtype);
    }
    return DG_OK;
}

static dg_status add_tests(const char *subject, json_t *tests, dg_conditions *conditions,
                           dg_error *err)
{
    if (dg_json_check_keys(tests, test_keys, err) != DG_OK)
        return err->status;

    for (int test = 0; test_keys[test].name; test++) {
        dg_condition condition = {subject, test, json_object_get(tests, test_keys[test].name)};
        if (!condition.operand)
            continue;
        if (read_dtypes(&condition, err) != DG_OK)
            return err->status;
        conditions->at[conditions->count++] = condition;
    }
    return DG_OK;
}

/* {"x": {"dtypes": [...], "min_last_axis_bytes": 32}, "transpose_w": {"values": [0]}} */
static dg_status read_conditions(json_t *subjects, dg_arena *arena, dg_conditions *conditions,
                                 dg_error *err)
{
    const char *subject;
    json_t *tests;
    size_t count = 0;

    json_object_foreach(subjects, subject, tests)
        count += json_object_size(tests);
    conditions->at = dg_arena_alloc(arena, count, sizeof *conditions->at);
    if (!conditions->at)
        return dg_out_of_memory(err);

    json_object_foreach(subjects, subject, tests) {
        if (add_tests(subject, tests, conditions, err) != DG_OK)
            return dg_fail_within(err, "%s", subject);
    }
    return DG_OK;
}

dg_status dg_read_needs(json_t *subjects, dg_arena *arena, dg_conditions *needs, dg_error *err)
{
    if (read_conditions(subjects, arena, needs, err) != DG_OK)
        return err->status;
    if (needs->count == 0)
        return dg_fail(err, DG_ERR_ARGUMENT, "\"needs\" must give at least one condition");
    return DG_OK;
}

static dg_status read_limit(json_t *json, dg_arena *arena, dg_limit *limit, dg_error *err)
{
    if (dg_json_check_keys(json, limit_keys, err) != DG_OK ||
        read_conditions(json_object_get(json, "when"), arena, &limit->when, err) != DG_OK ||
        dg_read_needs(json_object_get(json, "needs"), arena, &limit->needs, err) != DG_OK)
        return err->status;

    limit->only_warns = json_is_true(json_object_get(json, "warning"));
    limit->note = json_string_value(json_object_get(json, "note"));
    return DG_OK;
}

static dg_status read_support(const char *name, dg_support *support, dg_error *err)
{
    for (size_t i = 0; i < DG_COUNT(support_names); i++) {
        *support = (dg_support)i;
        if (!name || strcmp(name, support_names[i]) == 0)
            return DG_OK;
    }
    return dg_fail(err, DG_ERR_ARGUMENT, "\"support\" must be %s, not \"%s\"", row_keys[0].takes,
                   name);
}

static dg_status read_row(json_t *json, dg_arena *arena, dg_support_row *row, dg_error *err)
{
    const char *support = json_string_value(json_object_get(json, "support"));
    json_t *limits = json_object_get(json, "limits");

    if (dg_json_check_keys(json, row_keys, err) != DG_OK ||
        read_support(support, &row->support, err) != DG_OK)
        return err->status;

    row->n_limits = json_array_size(limits);
    row->limits = dg_arena_alloc(arena, row->n_limits, sizeof *row->limits);
    if (!row->limits)
        return dg_out_of_memory(err);
    for (size_t i = 0; i < row->n_limits; i++) {
        if (read_limit(json_array_get(limits, i), arena, &row->limits[i], err) != DG_OK)
            return dg_fail_within(err, "limits[%zu]", i);
    }
    return DG_OK;
}

dg_status dg_read_support_table(dg_target *target, dg_error *err)
{
    json_t *operators = json_object_get(target->description, "operators");
    dg_support_row *row = dg_arena_alloc(&target->arena, json_object_size(operators), sizeof *row);
    const char *name;
    json_t *json;

    if (!row)
        return dg_out_of_memory(err);
    target->rows = row;
    target->n_rows = json_object_size(operators);
    json_object_foreach(operators, name, json) {
        row->name = name;
        if (read_row(json, &target->arena, row++, err) != DG_OK)
            return dg_fail_within(err, "operators: %s", name);
    }
    return DG_OK;
}
