/* Tensors of normal, uniform or Bernoulli numbers, and samples of classes. */
#include "ops/movement.h"
#include "ops/random/generator.h"
#include "tensor/element.h"

#include <math.h>

// clang-format off
#define SEED {DG_FLOAT("seed", 0), DG_NO_DEFAULT}
// clang-format on
#define NOT_BY_MESH "the numbers that it draws must not depend on the mesh"

/* ---- Normal and uniform numbers ---- */

static dg_status infer_from_shape(const dg_infer *infer)
{
    const dg_attr *shape = dg_get_attr(infer->node, "shape");
    dg_dtype dtype;

    if (dg_read_dtype(infer, "dtype", DG_TYPES_FLOAT, &dtype) != DG_OK ||
        dg_check_rank_limit(infer, shape->count) != DG_OK)
        return infer->err->status;
    for (int axis = 0; axis < shape->count; axis++) {
        if (shape->ints[axis] < 0)
            return dg_infer_fail(infer, DG_ERR_SHAPE, "shape has the negative element %" PRId64,
                                 shape->ints[axis]);
    }
    infer->out[0].type = dg_type_make(dtype, shape->count, shape->ints);
    return DG_OK;
}

static dg_status infer_like(const dg_infer *infer)
{
    dg_type *y = &infer->out[0].type;

    *y = *infer->in[0].type;
    if (!dg_find_attr(infer->node, "dtype"))
        return DG_OK;
    return dg_read_dtype(infer, "dtype", infer->node->op->outputs->dtypes, &y->dtype);
}

enum { PIECE = 512, DRAWS_PER_TASK = 2048 };

struct distribution {
    bool is_normal;
    double scale, shift;
};

static void fill_numbers(const dg_run *run, dg_generator *generator, int64_t piece, void *context,
                         int worker)
{
    const struct distribution distribution = *(const struct distribution *)context;
    const dg_tensor *y = run->out[0];
    const dg_dtype dtype = y->type.dtype;
    int64_t first = piece * PIECE, count = dg_min(dg_type_count(&y->type) - first, PIECE);
    double numbers[PIECE];

    (void)worker;
    if (distribution.is_normal)
        dg_draw_normals(generator, dtype == DG_FLOAT64, numbers, dg_round_up(count, 2));
    else
        dg_draw_units(generator, dtype == DG_FLOAT64, numbers, count);
    for (int64_t i = 0; i < count; i++)
        dg_store_real(dtype, y->data, first + i,
                      numbers[i] * distribution.scale + distribution.shift);
}

static dg_status draw_numbers(const dg_run *run, struct distribution distribution)
{
    dg_draw(run, dg_ceil_div(dg_type_count(&run->out[0]->type), PIECE), DRAWS_PER_TASK / PIECE,
            fill_numbers, &distribution);
    return DG_OK;
}

static dg_status normal_reference(const dg_run *run)
{
    return draw_numbers(run, (struct distribution){true, dg_attr_float(run->node, "scale"),
                                                   dg_attr_float(run->node, "mean")});
}

static dg_status uniform_reference(const dg_run *run)
{
    double low = dg_attr_float(run->node, "low"), span = dg_attr_float(run->node, "high") - low;
    return draw_numbers(run, (struct distribution){false, span, low});
}

const dg_op_def dg_op_random_normal = {
    .name = "RandomNormal",
    .summary = "Normally distributed numbers, in a given shape",
    .since_opset = 1,
    .outputs = DG_PORTS({"output", DG_TYPES_FLOAT}),
    .attrs = DG_ATTRS({DG_INT("dtype", DG_FLOAT32)}, {DG_FLOAT("mean", 0)}, {DG_FLOAT("scale", 1)},
                      SEED, {{"shape", DG_ATTR_INTS}, DG_REQUIRED}),
    .flags = DG_OP_RANDOM,
    .why_no_sharding = NOT_BY_MESH,
    .infer = infer_from_shape,
    .reference = normal_reference,
};

const dg_op_def dg_op_random_normal_like = {
    .name = "RandomNormalLike",
    .summary = "Normally distributed numbers, in the input's shape",
    .since_opset = 1,
    .inputs = DG_PORTS({"input", DG_TYPES_ORDINARY}),
    .outputs = DG_PORTS({"output", DG_TYPES_FLOAT}),
    .attrs = DG_ATTRS({DG_INT("dtype", 0), DG_NO_DEFAULT}, {DG_FLOAT("mean", 0)},
                      {DG_FLOAT("scale", 1)}, SEED),
    .flags = DG_OP_RANDOM,
    .why_no_sharding = NOT_BY_MESH,
    .infer = infer_like,
    .reference = normal_reference,
};

const dg_op_def dg_op_random_uniform = {
    .name = "RandomUniform",
    .summary = "Uniformly distributed numbers, in a given shape",
    .since_opset = 1,
    .outputs = DG_PORTS({"output", DG_TYPES_FLOAT}),
    .attrs = DG_ATTRS({DG_INT("dtype", DG_FLOAT32)}, {DG_FLOAT("high", 1)}, {DG_FLOAT("low", 0)},
                      SEED, {{"shape", DG_ATTR_INTS}, DG_REQUIRED}),
    .flags = DG_OP_RANDOM,
    .why_no_sharding = NOT_BY_MESH,
    .infer = infer_from_shape,
    .reference = uniform_reference,
};

const dg_op_def dg_op_random_uniform_like = {
    .name = "RandomUniformLike",
    .summary = "Uniformly distributed numbers, in the input's shape",
    .since_opset = 1,
    .inputs = DG_PORTS({"input", DG_TYPES_ORDINARY}),
    .outputs = DG_PORTS({"output", DG_TYPES_FLOAT}),
    .attrs = DG_ATTRS({DG_INT("dtype", 0), DG_NO_DEFAULT}, {DG_FLOAT("high", 1)},
                      {DG_FLOAT("low", 0)}, SEED),
    .flags = DG_OP_RANDOM,
    .why_no_sharding = NOT_BY_MESH,
    .infer = infer_like,
    .reference = uniform_reference,
};

/* ---- Bernoulli ---- */

/* As ONNX's text says. Its function has Greater here, which gives 1 with probability 1 - p. */
static dg_value *bernoulli_expand(dg_edit *edit, const dg_node *node)
{
    const dg_attr *seed = dg_find_attr(node, "seed");
    dg_value *p = dg_edit_widened(edit, dg_input(node, 0));
    dg_value *units = dg_edit_add(
        edit, &(dg_node_spec){&dg_op_random_uniform_like, {p}, {seed ? *seed : (dg_attr){0}}});

    return dg_edit_as_dtype(edit, dg_edit_add(edit, &(dg_node_spec){&dg_op_less, {units, p}}),
                            node->outputs[0]->type.dtype);
}

const dg_op_def dg_op_bernoulli = {
    .name = "Bernoulli",
    .summary = "Draws 1 with the probability that each element gives, and 0 otherwise",
    .since_opset = 15,
    .inputs = DG_PORTS({"input", DG_TYPES_FLOAT}),
    .outputs = DG_PORTS({"output", DG_TYPES_ORDINARY}),
    .attrs = DG_ATTRS({DG_INT("dtype", 0), DG_NO_DEFAULT}, SEED),
    .expand = bernoulli_expand,
    .infer = infer_like,
};

/* ---- Multinomial ---- */

static dg_status multinomial_infer(const dg_infer *infer)
{
    const dg_type *logits = infer->in[0].type;
    dg_type *y = &infer->out[0].type;

    *y = dg_type_of_rank(DG_UNDEFINED, 2);
    if (dg_require_shape(infer, 0, 2, y->dims) != DG_OK ||
        dg_read_dtype(infer, "dtype", DG_TYPES_INDEX, &y->dtype) != DG_OK)
        return infer->err->status;
    y->dims[1] = dg_attr_int(infer->node, "sample_size");
    if (y->dims[1] < 1)
        return dg_refuse_attr(infer, "sample_size", "positive");
    if (logits->rank == 2 && logits->dims[1] == 0)
        return dg_infer_fail(infer, DG_ERR_SHAPE, "there are no classes to choose from");
    if (logits->rank == 2)
        y->dims[0] = logits->dims[0];
    return DG_OK;
}

/* The running total of a row's weights. A logit that is not finite has none. */
static void accumulate_weights(const dg_tensor *logits, int64_t row, double *totals)
{
    int64_t n_classes = logits->type.dims[1];
    double largest = -INFINITY, total = 0;

    for (int64_t i = 0; i < n_classes; i++) {
        totals[i] = dg_load_real(logits->type.dtype, logits->data, row * n_classes + i);
        if (isfinite(totals[i]) && totals[i] > largest)
            largest = totals[i];
    }
    for (int64_t i = 0; i < n_classes; i++) {
        total += isfinite(totals[i]) ? exp(totals[i] - largest) : 0;
        totals[i] = total;
    }
}

/* The last, if none is above it. */
static int64_t first_above(const double *totals, int64_t count, double bound)
{
    int64_t low = 0, high = count - 1;

    while (low < high) {
        int64_t middle = (low + high) / 2;
        if (totals[middle] > bound)
            high = middle;
        else
            low = middle + 1;
    }
    return low;
}

static void fill_samples(const dg_run *run, dg_generator *generator, int64_t row, void *context,
                         int worker)
{
    const dg_tensor *y = run->out[0];
    int64_t n_classes = run->in[0]->type.dims[1], n_samples = y->type.dims[1];
    double *totals = (double *)context + worker * n_classes;

    accumulate_weights(run->in[0], row, totals);
    for (int64_t i = row * n_samples; i < (row + 1) * n_samples; i++) {
        double unit;
        dg_draw_units(generator, true, &unit, 1);
        dg_store_int(y->type.dtype, y->data, i,
                     first_above(totals, n_classes, unit * totals[n_classes - 1]));
    }
}

static dg_status multinomial_reference(const dg_run *run)
{
    const dg_dim *dims = run->in[0]->type.dims;
    double *totals = dg_run_scratch_matrix(run, dg_min(run->machine->team.size, dims[0]),
                                           (size_t)dims[1] * sizeof *totals);
    if (!totals)
        return run->err->status;
    dg_draw(run, dims[0], DRAWS_PER_TASK / dims[1], fill_samples, totals);
    return DG_OK;
}

const dg_op_def dg_op_multinomial = {
    .name = "Multinomial",
    .summary = "Samples classes from each row of logits",
    .since_opset = 7,
    .inputs = DG_PORTS({"input", DG_TYPES_FLOAT}),
    .outputs = DG_PORTS({"output", DG_TYPES_INDEX}),
    .attrs = DG_ATTRS({DG_INT("dtype", DG_INT32)}, {DG_INT("sample_size", 1)}, SEED),
    .flags = DG_OP_RANDOM,
    .why_no_sharding = NOT_BY_MESH,
    .infer = multinomial_infer,
    .reference = multinomial_reference,
};
