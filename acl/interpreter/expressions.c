/* The expressions of a row, which are a part of Python's. */
#include "interpreter/scope.h"

struct value as_sequence(struct scope *scope, struct value value)
{
    if (value.kind == SEQUENCE)
        return value;
    if (value.kind != NOTHING)
        blame(scope, value.origin, ACLNN_ERR_PARAM_INVALID, "expected a list");
    return (struct value){SEQUENCE};
}

static struct value call(struct scope *scope, const struct node *node)
{
    struct value arguments[3] = {0};
    uint64_t origin = 0;
    int count = 0;

    FOR_CHILDREN(child, node) {
        arguments[count] = evaluate(scope, child);
        origin |= arguments[count++].origin;
    }
    if (!is_ok(scope))
        return (struct value){0};

    struct value result = table_functions[node->number](scope, arguments);
    result.origin |= origin;
    return result;
}

static struct value comprehend(struct scope *scope, const struct node *node)
{
    const struct node *condition = next_of(child_of(node));
    struct value source = as_sequence(scope, evaluate(scope, child_of(node)));
    struct value result = {SEQUENCE};
    struct slot outer = *slot_of(scope, node->text);

    for (int64_t i = 0; i < source.i; i++) {
        source.items[i].origin |= source.origin;
        assign(scope, node->text, source.items[i]);
        if (is_true(evaluate(scope, condition)))
            append(scope, &result, evaluate(scope, next_of(condition)));
    }
    *slot_of(scope, node->text) = outer;
    return result;
}

struct value evaluate(struct scope *scope, const struct node *node)
{
    const struct node *first = child_of(node);
    struct value value = {0};

    switch (node->code) {
    case CODE_NAME:
        return slot_of(scope, node->text)->value;
    case CODE_INT:
        return int_value(node->number);
    case CODE_REAL:
        return real_value(table_reals[node->number]);
    case CODE_TEXT:
        return (struct value){TEXT, .text = table_texts[node->text]};
    case CODE_LIST:
        value.kind = SEQUENCE;
        FOR_CHILDREN(child, node)
            append(scope, &value, evaluate(scope, child));
        return value;
    case CODE_AND:
    case CODE_OR:
        FOR_CHILDREN(child, node) {
            value = evaluate(scope, child);
            if (is_true(value) == (node->code == CODE_OR))
                break;
        }
        return value;
    case CODE_CHOICE:
        return evaluate(scope,
                        is_true(evaluate(scope, first)) ? next_of(first) : next_of(next_of(first)));
    case CODE_COMPREHENSION:
        return comprehend(scope, node);
    default:
        return call(scope, node);
    }
}
