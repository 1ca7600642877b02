#include "passes/splice.h"

#include "graph/model.h"
#include "graph/sharding_rule.h"
#include "graph/transaction.h"
#include "passes/common.h"

enum { MAX_DEPTH = 8 };

static int64_t spliced_extent(const dg_splice *splice)
{
    return splice->first->type.dims[splice->axis] / splice->units * splice->count *
           splice->repeats * (splice->second ? 2 : 1);
}

/* ---- Constants ---- */

struct spliced {
    dg_derivation derivation;
    dg_constant from[2]; /* copies, since the graph lets go of the originals */
    int64_t n_from, units, start, count, repeats, unit_elements;
};

static int64_t elements_of_unit(const dg_splice *splice)
{
    const dg_type *type = &splice->first->type;
    return dg_type_count_axes(type, splice->axis, type->rank) / splice->units;
}

static void read_spliced(const dg_derivation *self, size_t offset, size_t size, void *to)
{
    const struct spliced *s = (const struct spliced *)self;
    dg_dtype dtype = s->from->tensor.type.dtype;
    int64_t bits = dg_dtype_bits(dtype), taken = s->count * s->repeats;
    int64_t first = 8 * (int64_t)offset / bits, end = 8 * (int64_t)(offset + size) / bits;

    for (int64_t at = first; at < end;) {
        int64_t unit = at / s->unit_elements, within = at % s->unit_elements;
        int64_t outer = unit / taken / s->n_from, place = unit % taken;
        int64_t run = (s->repeats == 1 ? taken - place : 1) * s->unit_elements - within;
        int64_t source = outer * s->units + s->start + place / s->repeats;
        dg_element_range range = {source * s->unit_elements + within, dg_min(run, end - at)};

        dg_constant_read(&s->from[unit / taken % s->n_from], range,
                         (char *)to + dg_dtype_bytes(dtype, at - first));
        at += range.count;
    }
}

static const char *name_of_constant(dg_model *model, const dg_splice *splice)
{
    int64_t unit = splice->first->type.dims[splice->axis] / splice->units;

    if (splice->count == splice->units)
        return splice->first->name;
    return dg_arena_printf(&model->arena, "%s[%" PRId64 ":%" PRId64 "]", splice->first->name,
                           splice->start * unit, (splice->start + splice->count) * unit);
}

static dg_value *splice_constant(dg_edit *edit, const dg_splice *splice)
{
    dg_model *model = edit->graph->model;
    const dg_value *last = splice->second ? splice->second : splice->first;
    struct spliced made = {{read_spliced},         {*splice->first->constant, *last->constant},
                           splice->second ? 2 : 1, splice->units,
                           splice->start,          splice->count,
                           splice->repeats,        elements_of_unit(splice)};
    const struct spliced *kept = dg_arena_copy(&model->arena, &made, 1, sizeof made);
    const char *name = name_of_constant(model, splice);
    dg_type type = splice->first->type;
    dg_error ignored;

    if (!dg_edit_require_memory(edit, kept && name))
        return NULL;
    type.dims[splice->axis] = spliced_extent(splice);
    dg_constant *constant = dg_constant_refer(
        model, &type, &(dg_source){.size = dg_type_bytes(&type), .derivation = &kept->derivation});
    bool can_wait = made.from[0].source && made.from[1].source; /* loaded data may be freed */
    dg_value *value = dg_edit_constant(
        edit,
        constant && (can_wait || dg_constant_load(constant, &ignored) == DG_OK) ? constant : NULL);
    if (value)
        value->name = name;
    return value;
}

static bool can_splice_constant(const dg_splice *splice)
{
    const dg_value *first = splice->first;

    return first->type.format == DG_FORMAT_ND && dg_type_count(&first->type) > 0 &&
           elements_of_unit(splice) * dg_dtype_bits(first->type.dtype) % 8 == 0 &&
           !(splice->is_spared && splice->is_spared(splice->context, first)) &&
           (!splice->second || splice->second->constant);
}

/* ---- Nodes ---- */

/* For each of a node's inputs, the axis that follows the result's; or -1. */
typedef struct followers {
    int axes[DG_MAX_PORTS];
    int count;
} followers;

/* Whether its attributes and parameters suit an axis of any length, or `repeat_node` adapts them.
 */
static bool suits_any_length(const dg_node *node, const dg_factor *factor)
{
    const dg_op_def *op = node->op;

    if (op == &dg_op_dequantize_blocks)
        return factor->counts != DG_COUNTS_BLOCKS;
    return (!op->sharding->localise && !op->sharding->parameters) || op == &dg_op_reshape ||
           op == &dg_op_flatten || op == &dg_op_unsqueeze || op == &dg_op_gemm ||
           op == &dg_op_grouped_matmul || op == &dg_op_matmul_nbits;
}

static followers read_followers(const dg_sharding_rule *rule, const dg_splice *splice)
{
    char letter = rule->out->letters[splice->axis];
    followers found = {0};

    if (rule->is_fallback || dg_is_always_whole(rule, letter))
        return found;
    const dg_factor *factor = &rule->factors[dg_factor_index(letter)];
    for (size_t i = 0; i < DG_COUNT(factor->must_divide); i++) {
        if (!dg_dim_is_number(factor->must_divide[i]) || factor->must_divide[i] % splice->units)
            return found;
    }
    for (int i = 0; suits_any_length(rule->node, factor) && i < rule->node->n_inputs; i++) {
        found.axes[i] = dg_axis_with_letter(&rule->in[i], letter);
        found.count += found.axes[i] >= 0;
    }
    return found;
}

/* If memory is short, it finds none and fails the edit. */
static followers find_followers(dg_edit *edit, const dg_splice *splice)
{
    const dg_node *node = splice->first->producer;
    dg_arena arena = {0};
    dg_sharding_rule rule;
    followers found = {0};

    if (node && node->n_outputs == 1 && node->n_inputs <= DG_MAX_PORTS && !node->stream &&
        !dg_has_control_edges(node) &&
        dg_edit_require_memory(edit, dg_sharding_rule_of(node, DG_WHOLE_GRAPH, &arena, &rule)))
        found = read_followers(&rule, splice);
    dg_arena_free(&arena);
    return found;
}

static dg_splice splice_of_input(const dg_splice *splice, int input, int axis)
{
    dg_splice inner = *splice;

    inner.first = splice->first->producer->inputs[input].value;
    inner.second = splice->second ? dg_input(splice->second->producer, input) : NULL;
    inner.axis = axis;
    return inner;
}

static bool are_made_alike(const dg_node *a, const dg_node *b, const followers *following)
{
    if (!b || b->op != a->op || b->n_inputs != a->n_inputs || dg_has_control_edges(b))
        return false;
    for (int i = 0; i < a->op->attrs.count; i++) {
        const char *name = a->op->attrs.at[i].fallback.name;
        if (!dg_attrs_equal(dg_get_attr(a, name), dg_get_attr(b, name)))
            return false;
    }
    for (int i = 0; i < a->n_inputs; i++) {
        if (a->inputs[i].mark != b->inputs[i].mark ||
            (following->axes[i] < 0 ? dg_input(a, i) != dg_input(b, i) : !dg_input(b, i)))
            return false;
    }
    return true;
}

static bool has_fixed_units(const dg_splice *splice)
{
    const dg_type *type = &splice->first->type;
    int end = dg_produced_by(splice->first, &dg_op_reshape) ? type->rank : splice->axis + 1;

    for (int axis = splice->axis; axis < end; axis++) { /* a Reshape's new shape lists these */
        if (!dg_dim_is_number(type->dims[axis]))
            return false;
    }
    return type->dims[splice->axis] % splice->units == 0 &&
           (!splice->second || (splice->second->type.dtype == type->dtype &&
                                dg_formats_equal(&splice->second->type, type) &&
                                dg_shapes_provably_equal(&splice->second->type, type)));
}

static bool can_splice(dg_edit *edit, const dg_splice *splice, int depth)
{
    if (!has_fixed_units(splice))
        return false;
    if (splice->first->constant)
        return can_splice_constant(splice);
    if (depth == MAX_DEPTH || (depth > 0 && !dg_has_one_use(splice->first)))
        return false;

    const dg_node *node = splice->first->producer;
    followers following = find_followers(edit, splice);
    if (following.count == 0 ||
        (splice->second && !are_made_alike(node, splice->second->producer, &following)))
        return false;
    for (int i = 0; i < node->n_inputs; i++) {
        dg_splice inner = splice_of_input(splice, i, following.axes[i]);
        if (inner.axis >= 0 && !can_splice(edit, &inner, depth + 1))
            return false;
    }
    return true;
}

bool dg_can_splice(dg_edit *edit, const dg_splice *splice)
{
    return can_splice(edit, splice, 0);
}

static dg_value *repeat_node(dg_edit *edit, const dg_splice *splice, dg_node_spec *spec)
{
    dg_type type = splice->first->type;
    int axis = splice->axis;

    type.dims[axis] = spliced_extent(splice);
    if (spec->op == &dg_op_reshape)
        spec->in[1] =
            dg_edit_shape_ending_in(edit, spec->in[1], axis, &type.dims[axis], type.rank - axis);
    if (spec->op == &dg_op_matmul_nbits && axis == type.rank - 1)
        dg_spec_set_attr(spec, (dg_attr)DG_INT("N", type.dims[axis]));
    return dg_edit_add(edit, spec);
}

dg_value *dg_edit_splice(dg_edit *edit, const dg_splice *splice)
{
    if (splice->first->constant)
        return splice_constant(edit, splice);

    const dg_node *node = splice->first->producer;
    followers following = find_followers(edit, splice);
    dg_node_spec spec = dg_spec_of(node);

    if (edit->status != DG_OK)
        return NULL;
    for (int i = 0; i < node->n_inputs; i++) {
        dg_splice inner = splice_of_input(splice, i, following.axes[i]);
        if (inner.axis >= 0)
            spec.in[i] = dg_edit_splice(edit, &inner);
        spec.marks[i] = node->inputs[i].mark;
    }
    return repeat_node(edit, splice, &spec);
}
