/* The statements of a row. */
#include "interpreter/scope.h"
#include "promotion.h"

/* ---- Promotion ---- */

/* In the generator's order. */
enum rule { RULE_COMMON, RULE_FLOAT, RULE_SAME, RULE_EXACT };

struct votes {
    enum rule rule;
    struct value tensor; /* the first, with the dtype of all so far */
    enum category of_numbers;
};

static void vote(struct scope *scope, struct votes *votes, struct value value)
{
    dg_dtype so_far = votes->tensor.dtype;

    for (int64_t i = 0; value.kind == SEQUENCE && i < value.i; i++)
        vote(scope, votes, value.items[i]);
    if (is_number(value) && category_of(value.dtype) > votes->of_numbers)
        votes->of_numbers = category_of(value.dtype);
    if (value.kind != TENSOR)
        return;
    if (category_of(value.dtype) == CATEGORY_NONE && votes->rule != RULE_EXACT)
        blame(scope, value.origin, ACLNN_ERR_PARAM_INVALID,
              "%s is not supported; it must be bool, an integer of 8 bits or more, or a float of "
              "16 bits or more",
              dg_dtype_name(value.dtype));
    if (!so_far)
        votes->tensor = value;
    else if (so_far != value.dtype &&
             (votes->rule == RULE_SAME || !category_of(so_far) || !category_of(value.dtype)))
        blame(scope, votes->tensor.origin | value.origin, ACLNN_ERR_PARAM_INVALID,
              "the dtypes %s and %s must be the same", dg_dtype_name(so_far),
              dg_dtype_name(value.dtype));
    else
        votes->tensor.dtype = promote(so_far, value.dtype);
}

/* A number counts only if it is of a later category than all the tensors. */
static dg_dtype winner(const struct votes *votes)
{
    static const dg_dtype defaults[] = {DG_UNDEFINED, DG_BOOL, DG_INT64, DG_FLOAT32};
    enum category least = votes->rule == RULE_FLOAT ? CATEGORY_FLOAT : votes->of_numbers;
    dg_dtype dtype = votes->tensor.dtype;

    if (dtype && (votes->rule == RULE_SAME || !category_of(dtype)))
        return dtype;
    return least > category_of(dtype) ? defaults[least] : dtype;
}

static dg_dtype working_dtype(dg_dtype dtype)
{
    if (dtype == DG_BOOL)
        return DG_UINT8;
    return dtype == DG_FLOAT16 || dtype == DG_BFLOAT16 ? DG_FLOAT32 : dtype;
}

static void promote_names(struct scope *scope, const struct node *statement)
{
    struct votes votes = {(enum rule)statement->number};

    FOR_CHILDREN(name, statement) {
        if (!name->number)
            vote(scope, &votes, evaluate(scope, name));
    }

    dg_dtype dtype = winner(&votes);
    dg_dtype working = votes.rule == RULE_EXACT ? dtype : working_dtype(dtype);
    FOR_CHILDREN(name, statement) {
        struct slot *slot = slot_of(scope, name->text);
        if (is_number(slot->value) && dtype == DG_BOOL) {
            slot->value.i = is_true(slot->value);
            slot->value.kind = INT;
        }
        if (!name->number && !is_number(slot->value))
            slot->value = cast(scope, slot->value, dtype);
        slot->value = cast(scope, slot->value, working);
    }
    assign(scope, name_of_dtype, dtype_value(dtype));
}

/* ---- The others ---- */

static void require(struct scope *scope, const struct node *statement)
{
    if (is_true(evaluate(scope, child_of(statement))))
        return;

    dg_error message = {0};
    for (const struct node *part = next_of(child_of(statement)); part->code; part = next_of(part))
        print_value(scope, evaluate(scope, part), &message);
    plan_fail(scope->plan, statement->number, "%s", message.message);
}

static void loop(struct scope *scope, const struct node *statement)
{
    struct value list = as_sequence(scope, evaluate(scope, child_of(statement)));

    for (int64_t i = 0; i < list.i; i++) {
        list.items[i].origin |= list.origin;
        assign(scope, statement->text, list.items[i]);
        perform(scope, next_of(child_of(statement)));
    }
}

static void append_to_name(struct scope *scope, uint16_t name, struct value item)
{
    struct slot *slot = slot_of(scope, name);

    if (!slot->is_growing) { /* another name may share its items */
        struct value old = as_sequence(scope, slot->value);
        *slot = (struct slot){name, .is_assigned = true, .is_growing = true};
        for (int64_t i = 0; i < old.i; i++)
            append(scope, &slot->value, old.items[i]);
    }
    append(scope, &slot->value, item);
}

void perform(struct scope *scope, const struct node *statement)
{
    const struct node *first = child_of(statement);

    if (!is_ok(scope) || scope->has_returned)
        return;
    switch (statement->code) {
    case CODE_BLOCK:
        FOR_CHILDREN(child, statement)
            perform(scope, child);
        break;
    case CODE_BRANCH:
        perform(scope, is_true(evaluate(scope, first)) ? next_of(first) : next_of(next_of(first)));
        break;
    case CODE_FOR:
        loop(scope, statement);
        break;
    case CODE_LET:
        assign(scope, statement->text, evaluate(scope, first));
        break;
    case CODE_APPEND:
        append_to_name(scope, statement->text, evaluate(scope, first));
        break;
    case CODE_REQUIRE:
        require(scope, statement);
        break;
    case CODE_PROMOTE:
        promote_names(scope, statement);
        break;
    case CODE_FORMULA:
        apply_formula(scope, statement);
        break;
    default:
        scope->has_returned = true;
    }
}
