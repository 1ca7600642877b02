/* ReverseSequence: the first two axes are the batch and the time, in either order. */
#include "ops/movement.h"

#include <string.h>

enum { X, LENGTHS };

static dg_status reverse_sequence_infer(const dg_infer *infer)
{
    const dg_type *x = infer->in[X].type, *lengths = infer->in[LENGTHS].type;
    int64_t batch_axis = dg_attr_int(infer->node, "batch_axis");
    int64_t time_axis = dg_attr_int(infer->node, "time_axis");

    if (batch_axis < 0 || batch_axis > 1 || time_axis != 1 - batch_axis)
        return dg_infer_fail(infer, DG_ERR_VALUE,
                             "batch_axis is %" PRId64 " and time_axis %" PRId64
                             ", but one must be 0 and the other 1",
                             batch_axis, time_axis);
    if (dg_check_least_rank(infer, 2) != DG_OK)
        return infer->err->status;

    dg_type wanted = {.rank = 1, .dims = {x->rank > 0 ? x->dims[batch_axis] : DG_DIM_UNKNOWN}};
    if (dg_shapes_provably_differ(lengths, &wanted))
        return dg_infer_fail(infer, DG_ERR_SHAPE,
                             "sequence_lens has shape %s, but the batch needs %s",
                             dg_shape_text(infer->symbols, lengths).text,
                             dg_shape_text(infer->symbols, &wanted).text);
    return dg_infer_like_input(infer);
}

static dg_status reverse_sequence_reference(const dg_run *run)
{
    const dg_type *type = &run->in[X]->type;
    const int64_t *lengths = run->in[LENGTHS]->data;
    int time = (int)dg_attr_int(run->node, "time_axis"), batch = 1 - time;
    size_t bytes = dg_dtype_bytes(type->dtype, dg_type_count_axes(type, 2, type->rank));
    size_t strides[] = {(size_t)type->dims[1] * bytes, bytes};

    for (int64_t item = 0; item < type->dims[batch]; item++) {
        const char *from = (const char *)run->in[X]->data + (size_t)item * strides[batch];
        char *to = (char *)run->out[0]->data + (size_t)item * strides[batch];
        int64_t length = lengths[item];

        if (length < 0 || length > type->dims[time])
            return dg_run_fail(run, DG_ERR_VALUE,
                               "sequence_lens holds %" PRId64 ", but must hold 0 to %" PRId64,
                               length, type->dims[time]);
        for (int64_t step = 0; step < type->dims[time]; step++) {
            int64_t source = step < length ? length - 1 - step : step;
            memcpy(to + (size_t)step * strides[time], from + (size_t)source * strides[time], bytes);
        }
    }
    return DG_OK;
}

static void build_rule(dg_sharding_rule *rule)
{
    dg_rule_pass_other_axes(rule, dg_rule_attr_axis(rule, "time_axis"));
    dg_spell_axes(&rule->in[LENGTHS], 0,
                  rule->in[X].letters + dg_attr_int(rule->node, "batch_axis"));
}

static const dg_sharding_def sharding = {
    .summary = "abc,b -> 1bc. The time axis is whole.",
    .own_axes = "reversed",
    .build = build_rule,
    .depends_on = {"batch_axis", "time_axis"},
};

const dg_op_def dg_op_reverse_sequence = {
    .name = "ReverseSequence",
    .summary = "Reverses the first steps of each sequence of a batch",
    .since_opset = 10,
    .inputs = DG_PORTS({"input", DG_TYPES_BYTES}, {"sequence_lens", DG_TYPE(DG_INT64)}),
    .outputs = DG_PORTS({"Y", DG_TYPES_BYTES}),
    .attrs = DG_ATTRS({DG_INT("batch_axis", 1)}, {DG_INT("time_axis", 0)}),
    .sharding = &sharding,
    .infer = reverse_sequence_infer,
    .reference = reverse_sequence_reference,
};
