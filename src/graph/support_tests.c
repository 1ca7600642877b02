/* One condition of a target's limit or of a rule's guard. */
#include "graph/print.h"
#include "graph/support.h"
#include "target/document.h"

static dg_outcome met_if(bool holds)
{
    return holds ? DG_MET : DG_MISSED;
}

static dg_outcome worse(dg_outcome a, dg_outcome b)
{
    return a == DG_MISSED || b == DG_MET ? a : b;
}

static bool lists_float(const json_t *values, float number)
{
    for (size_t i = 0; i < json_array_size(values); i++) {
        const json_t *item = json_array_get(values, i);
        if (json_is_number(item) && (float)json_number_value(item) == number)
            return true;
    }
    return false;
}

static dg_outcome test_attr(const dg_attr *attr, const json_t *values, dg_text *found)
{
    dg_attr given = attr ? *attr : (dg_attr){0};

    dg_text_append(found, "is %s", dg_attr_text(&given).text);
    if (given.kind == DG_ATTR_INT)
        return met_if(dg_json_lists_number(values, (double)given.i));
    if (given.kind == DG_ATTR_FLOAT)
        return met_if(lists_float(values, given.f));
    return met_if(given.kind == DG_ATTR_STRING &&
                  dg_json_lists_name(values, given.s ? given.s : ""));
}

/* ---- Shapes ---- */

static dg_outcome test_last_axis(const dg_type *type, int64_t least_bytes, dg_text *found)
{
    dg_dim length = type->rank > 0 ? type->dims[type->rank - 1] : 1;

    if (type->rank == DG_RANK_UNKNOWN || !dg_dim_is_number(length)) {
        dg_text_append(found, "has a last axis that is not fixed");
        return DG_UNDECIDED;
    }
    int64_t bytes = (int64_t)dg_dtype_bytes(type->dtype, length);
    dg_text_append(found, "has a last axis of %" PRId64 " bytes", bytes);
    return met_if(bytes >= least_bytes);
}

static dg_outcome compare_dims(dg_dim a, dg_dim b)
{
    if (dg_dims_provably_equal(a, b))
        return DG_MET;
    return dg_dims_provably_differ(a, b) ? DG_MISSED : DG_UNDECIDED;
}

static dg_outcome test_dim(dg_subjects *subjects, dg_dim dim, const json_t *wanted, dg_text *found)
{
    const char *name = json_string_value(wanted);

    if (!name)
        return compare_dims(dim, json_integer_value(wanted));
    if (strcmp(name, "_") == 0)
        return DG_MET;
    for (const struct dg_named_dim *named = subjects->dims;
         named < subjects->dims + subjects->n_dims; named++) {
        if (strcmp(named->name, name) != 0)
            continue;
        if (!dg_dims_provably_equal(dim, named->dim))
            dg_text_append(found, " and %s is %s", name,
                           dg_dim_text(subjects->symbols, named->dim).text);
        return compare_dims(dim, named->dim);
    }
    if (subjects->n_dims == DG_MAX_NAMED_DIMS) {
        dg_text_append(found, " and more than %d dims have names", DG_MAX_NAMED_DIMS);
        return DG_UNDECIDED;
    }
    subjects->dims[subjects->n_dims++] = (struct dg_named_dim){name, dim};
    return DG_MET;
}

static dg_outcome test_shape(dg_subjects *subjects, const dg_type *type, const json_t *shape,
                             dg_text *found)
{
    bool is_open = dg_json_is_word(json_array_get(shape, 0), "...");
    int count = (int)json_array_size(shape) - is_open;
    dg_outcome outcome = met_if(is_open ? type->rank >= count : type->rank == count);

    for (int back = 1; outcome != DG_MISSED && back <= count; back++) {
        const json_t *wanted = json_array_get(shape, json_array_size(shape) - (size_t)back);
        outcome = worse(outcome, test_dim(subjects, type->dims[type->rank - back], wanted, found));
    }
    return outcome;
}

static dg_outcome compare_shapes(const dg_type *type, const dg_type *other, bool may_broadcast)
{
    if (other->rank == DG_RANK_UNKNOWN)
        return may_broadcast && type->rank == 0 ? DG_MET : DG_UNDECIDED;

    dg_outcome outcome =
        met_if(may_broadcast ? type->rank <= other->rank : type->rank == other->rank);
    for (int back = 1; outcome != DG_MISSED && back <= type->rank; back++) {
        dg_dim dim = type->dims[type->rank - back];
        if (!may_broadcast || dim != 1)
            outcome = worse(outcome, compare_dims(dim, other->dims[other->rank - back]));
    }
    return outcome;
}

/* `other` is NULL unless the condition names one. */
static dg_outcome test_dims(dg_subjects *subjects, const dg_condition *condition,
                            const dg_type *type, const dg_value *other, dg_text *found)
{
    if (type->rank == DG_RANK_UNKNOWN) {
        dg_text_append(found, "has a rank that is not known");
        return DG_UNDECIDED;
    }
    dg_text_append(found, "has shape %s", dg_shape_text(subjects->symbols, type).text);
    if (other) {
        dg_text_append(found, " and %s has %s", dg_other_subject(condition),
                       dg_shape_text(subjects->symbols, &other->type).text);
        return compare_shapes(type, &other->type, condition->test == DG_TEST_BROADCASTS_TO);
    }
    return condition->test == DG_TEST_RANKS
               ? met_if(dg_json_lists_number(condition->operand, type->rank))
               : test_shape(subjects, type, condition->operand, found);
}

/* ---- Any test ---- */

dg_outcome dg_test_condition(dg_subjects *subjects, const dg_condition *condition,
                             dg_outcome if_absent, dg_text *found)
{
    const json_t *operand = condition->operand;

    if (condition->test == DG_TEST_VALUES)
        return test_attr(subjects->attr(subjects->context, condition->subject), operand, found);

    const char *other_name = dg_other_subject(condition);
    const dg_value *value = subjects->value(subjects->context, condition->subject);
    const dg_value *other = other_name ? subjects->value(subjects->context, other_name) : NULL;
    if (!value)
        return if_absent;
    if (other_name && !other)
        return DG_MET;

    const dg_type *type = &value->type;
    switch (condition->test) {
    case DG_TEST_DTYPES:
    case DG_TEST_NOT_DTYPES:
        dg_text_append(found, "is %s", dg_dtype_name(type->dtype));
        return met_if(dg_dtype_in(type->dtype, condition->dtypes) ==
                      (condition->test == DG_TEST_DTYPES));
    case DG_TEST_MIN_LAST_AXIS_BYTES:
        return test_last_axis(type, json_integer_value(operand), found);
    case DG_TEST_FORMATS:
        dg_text_append(found, "is %s", dg_format_name(type->format));
        return met_if(dg_json_lists_name(operand, dg_format_name(type->format)));
    case DG_TEST_READ:
        dg_text_append(found, value->uses ? "is read" : "is not read");
        return met_if((value->uses != NULL) == json_is_true(operand));
    case DG_TEST_CONSTANT:
        dg_text_append(found, value->constant ? "is a constant" : "is not a constant");
        return met_if((value->constant != NULL) == json_is_true(operand));
    default:
        break;
    }
    if (!other || condition->test != DG_TEST_DTYPE_OF)
        return test_dims(subjects, condition, type, other, found);
    dg_text_append(found, "is %s and %s is %s", dg_dtype_name(type->dtype), other_name,
                   dg_dtype_name(other->type.dtype));
    return met_if(type->dtype == other->type.dtype);
}

dg_status dg_check_formats(const dg_condition *condition, dg_error *err)
{
    const json_t *names = condition->test == DG_TEST_FORMATS ? condition->operand : NULL;
    dg_format format;

    for (size_t i = 0; i < json_array_size(names); i++) {
        if (dg_format_from_name(json_string_value(json_array_get(names, i)), &format, err))
            return err->status;
    }
    return DG_OK;
}
