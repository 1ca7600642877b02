/* Softmax, LogSoftmax and Hardmax. */
#include "kernels/rows/reduce.h"
#include "ops/lines.h"
#include "ops/sharding.h"
#include "tensor/element.h"

#include <math.h>

enum { LINES_PER_TASK = 16 };

/* Before opset 13 the input was flattened to a matrix at `axis`, and its rows were normalised. */
static void softmax_upgrade(dg_edit *edit, dg_node *node, int opset)
{
    const dg_attr *given = dg_find_attr(node, "axis");
    dg_error ignored;

    (void)opset;
    if (dg_check_node(node, &ignored) != DG_OK)
        return; /* it stays as it is, to be refused */

    dg_value *x = dg_input(node, 0);
    int rank = x->type.rank;
    dg_attr axis = DG_INT("axis", given ? given->i : 1);
    bool is_last_or_invalid = rank != DG_RANK_UNKNOWN && (axis.i >= rank - 1 || axis.i < -rank);
    if (axis.i == -1 || is_last_or_invalid) {
        dg_edit_set_attr(edit, node, axis);
        return;
    }

    dg_value *y = dg_edit_along_rows(edit, node->op, x, axis.i);
    dg_edit_replace(edit, dg_output(node, 0), y);
    dg_edit_move_control_edges(edit, node, y ? dg_input(y->producer, 0)->producer : NULL);
}

static dg_softmax describe(const dg_run *run)
{
    return dg_lines_of(run, run->node->op == &dg_op_log_softmax ? DG_LOG_SOFTMAX : DG_SOFTMAX);
}

static void reference_line(const dg_softmax *softmax, int64_t start)
{
    int64_t step = softmax->inner;
    int64_t end = start + softmax->length * step;
    double largest = -INFINITY;
    double ones = 0; /* counted apart, since they would round tiny terms away */
    double rest = 0;

    for (int64_t i = start; i < end; i += step)
        largest = fmax(largest, dg_load_double(softmax->dtype, softmax->x, i));
    for (int64_t i = start; i < end; i += step) {
        double term = exp(dg_load_double(softmax->dtype, softmax->x, i) - largest);
        if (term == 1)
            ones++;
        else
            rest += term;
    }

    double total = ones + rest;
    double log_total = log1p(ones - 1 + rest);
    for (int64_t i = start; i < end; i += step) {
        double shifted = dg_load_double(softmax->dtype, softmax->x, i) - largest;
        dg_store_double(softmax->dtype, softmax->y, i,
                        softmax->kind == DG_LOG_SOFTMAX ? shifted - log_total
                                                        : exp(shifted) / total);
    }
}

static void reference_lines(void *context, int64_t begin, int64_t end, int worker)
{
    const dg_softmax *softmax = context;
    int64_t inner = softmax->inner;

    (void)worker;
    for (int64_t line = begin; line < end; line++)
        reference_line(softmax, line / inner * softmax->length * inner + line % inner);
}

static dg_status softmax_reference(const dg_run *run)
{
    dg_softmax softmax = describe(run);

    dg_parallel_ranges(&run->machine->team, softmax.outer * softmax.inner, LINES_PER_TASK,
                       reference_lines, &softmax);
    return DG_OK;
}

static dg_status softmax_tuned(const dg_run *run)
{
    dg_softmax softmax = describe(run);

    if (softmax.dtype == DG_FLOAT64)
        return softmax_reference(run);
    dg_softmax_run(run->machine, &softmax);
    return DG_OK;
}

static const dg_sharding_def sharding = {
    .summary = "ab -> a1. The normalised axis is whole.",
    .own_axes = "normalised",
    .build = dg_build_axis_rule,
    .depends_on = {"axis"},
};

const dg_op_def dg_op_softmax = {
    .name = "Softmax",
    .summary = "Computes exp(x) / sum(exp(x)) along an axis",
    .since_opset = 13,
    .oldest_opset = 1,
    .inputs = DG_PORTS({"input", DG_TYPES_FLOAT}),
    .outputs = DG_PORTS({"output", DG_TYPES_FLOAT, .flags = DG_MAY_REUSE_0}),
    .attrs = DG_ATTRS({DG_INT("axis", -1)}),
    .upgrade = softmax_upgrade,
    .sharding = &sharding,
    .infer = dg_infer_along_axis,
    .reference = softmax_reference,
    .tuned = softmax_tuned,
};

const dg_op_def dg_op_log_softmax = {
    .name = "LogSoftmax",
    .summary = "Computes x - log(sum(exp(x))) along an axis",
    .since_opset = 13,
    .oldest_opset = 1,
    .inputs = DG_PORTS({"input", DG_TYPES_FLOAT}),
    .outputs = DG_PORTS({"output", DG_TYPES_FLOAT, .flags = DG_MAY_REUSE_0}),
    .attrs = DG_ATTRS({DG_INT("axis", -1)}),
    .upgrade = softmax_upgrade,
    .sharding = &sharding,
    .infer = dg_infer_along_axis,
    .reference = softmax_reference,
    .tuned = softmax_tuned,
};

/* The first of the largest elements wins, and a NaN is larger than any number. */
static void mark_largest(const dg_node *node, const double *x, double *y, int64_t length)
{
    int64_t best = 0;

    (void)node;
    for (int64_t i = 0; i < length; i++) {
        y[i] = 0;
        if (!isnan(x[best]) && !(x[i] <= x[best]))
            best = i;
    }
    y[best] = 1;
}

static dg_status hardmax_reference(const dg_run *run)
{
    return dg_map_lines(run, dg_attr_int(run->node, "axis"), mark_largest);
}

static dg_status hardmax_tuned(const dg_run *run)
{
    const dg_tensor *x = run->in[0];
    dg_softmax lines = dg_lines_of(run, DG_SOFTMAX);
    int64_t n_lines = lines.outer * lines.inner;
    dg_reduction search = {
        .kind = DG_REDUCE_MAX,
        .x = x,
        .axes = 1U << dg_wrap_axis(dg_attr_int(run->node, "axis"), x->type.rank),
        .indices = dg_run_scratch_matrix(run, n_lines, sizeof(int64_t)),
    };

    if (!search.indices || !dg_reduce(run->machine, &search))
        return dg_run_lacks_scratch(run);
    memset(lines.y, 0, dg_type_bytes(&x->type));
    for (int64_t line = 0; line < n_lines; line++) {
        int64_t along = line / lines.inner * lines.length + search.indices[line];
        dg_store_double(lines.dtype, lines.y, along * lines.inner + line % lines.inner, 1);
    }
    return DG_OK;
}

const dg_op_def dg_op_hardmax = {
    .name = "Hardmax",
    .summary = "Gives 1 at the first largest element along an axis, and 0 elsewhere",
    .since_opset = 13,
    .oldest_opset = 1,
    .inputs = DG_PORTS({"input", DG_TYPES_FLOAT}),
    .outputs = DG_PORTS({"output", DG_TYPES_FLOAT, .flags = DG_MAY_REUSE_0}),
    .attrs = DG_ATTRS({DG_INT("axis", -1)}),
    .upgrade = softmax_upgrade,
    .sharding = &sharding,
    .infer = dg_infer_along_axis,
    .reference = hardmax_reference,
    .tuned = hardmax_tuned,
};
