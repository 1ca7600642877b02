/* A TransData that undoes the one before it. */
#include "passes/common.h"
#include "passes/passes.h"

#include <strings.h>

static bool restores_source(dg_match *match)
{
    const dg_node *first = dg_bound_node(match, "converted");
    const dg_type *x = dg_bound_type(match, "x"), *y = dg_bound_type(match, "y");
    const char *from = dg_attr_string(first, "src_format");
    const char *to = dg_attr_string(dg_match_root(match), "dst_format");
    const char *read_as = dg_attr_string(dg_match_root(match), "src_format");
    dg_symbols *symbols = dg_match_symbols(match);

    /* A plain value does not know its format's name, so the attributes must agree as well. */
    bool middle_is_plain = !dg_format_is_tiled(dg_bound_type(match, "converted")->format);
    if (strcasecmp(from, to) != 0 ||
        (middle_is_plain && strcasecmp(dg_attr_string(first, "dst_format"), read_as) != 0))
        return dg_refuse(match, "%s to %s does not undo %s to %s", read_as, to, from,
                         dg_attr_string(first, "dst_format"));
    if (!dg_formats_equal(x, y) || !dg_shapes_provably_equal(x, y))
        return dg_refuse(match, "the pair turns %s into %s", dg_type_text(symbols, x).text,
                         dg_type_text(symbols, y).text);
    return true;
}

/* The pair zeroes the padding, which may hold anything in a tensor that came from outside. */
static bool hides_padding(dg_match *match)
{
    const dg_value *y = dg_bound(match, "y");

    for (const dg_use *use = y->uses; use && dg_format_is_tiled(y->type.format); use = use->next) {
        if (!dg_use_takes_nz(use) && !(use->node && use->node->op == &dg_op_trans_data))
            return dg_refuse(match, "the padding of \"%s\" is visible to %s", y->name,
                             dg_other_readers_text(match, y).text);
    }
    return true;
}

static const dg_guard round_trip = {"round-trip", restores_source,
                                    "The result has the format, C0 and shape of the source."};
static const dg_guard padding = {"padding", hides_padding,
                                 "A tiled result is read only by nodes that ignore its padding."};

static const dg_rule rules[] = {{
    .name = "there-and-back",
    .pattern = "converted = TransData(x); y = TransData(converted)",
    .result = "y = x",
    .guards = {&round_trip, &padding, &dg_guard_no_control_edges},
}};

const dg_pass dg_pass_cancel_trans_data = {
    .name = "cancel-transdata",
    .summary = "Removes a TransData that undoes the one before it",
    .kept = "The first TransData stays if something else reads it.",
    .never = "A pair stays if it changes C0, crops the tensor or reorders its axes.",
    .rules = rules,
    .n_rules = DG_COUNT(rules),
};
