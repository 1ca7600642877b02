/* Col2Im: adds up the patches of a window, each where the window would have read it. */
#include "kernels/matmul/kernel.h"
#include "kernels/move/convert.h"
#include "ops/image/window.h"
#include "ops/movement.h"
#include "tensor/element.h"

enum { COLUMNS, IMAGE_SHAPE, BLOCK_SHAPE };
enum { ELEMENTS_PER_RANGE = 32768 };

/* The shapes of the convolution that would read those patches. The first two dims mean nothing. */
struct shapes {
    dg_type images, weight, places;
};

static dg_status read_spatial_shape(const dg_infer *infer, int input, dg_type *shape)
{
    dg_type sizes = {0};

    *shape = (dg_type){.rank = DG_RANK_UNKNOWN};
    if (dg_read_shape(infer, input, &sizes) != DG_OK)
        return infer->err->status;
    if (sizes.rank == DG_RANK_UNKNOWN)
        return DG_OK;
    if (sizes.rank < 1 || sizes.rank > DG_WINDOW_RANK)
        return dg_infer_fail(infer, DG_ERR_UNSUPPORTED, "%s has %d sizes, but must have 1 to %d",
                             infer->node->op->inputs[input].name, sizes.rank, DG_WINDOW_RANK);
    *shape = (dg_type){infer->in[COLUMNS].type->dtype, 2 + sizes.rank, {1, 1}};
    memcpy(shape->dims + 2, sizes.dims, (size_t)sizes.rank * sizeof(dg_dim));
    return DG_OK;
}

static dg_status find_shapes(const dg_infer *infer, struct shapes *shapes)
{
    dg_inferred places = {{.rank = DG_RANK_UNKNOWN}};
    dg_infer convolution = {infer->node, infer->symbols, &(dg_operand){&shapes->images}, &places,
                            infer->err};

    if (read_spatial_shape(infer, IMAGE_SHAPE, &shapes->images) != DG_OK ||
        read_spatial_shape(infer, BLOCK_SHAPE, &shapes->weight) != DG_OK)
        return infer->err->status;
    if (dg_type_is_static(&shapes->images) &&
        dg_type_check_size(&shapes->images, infer->err) != DG_OK)
        return dg_node_blame(infer->err, infer->node);
    if (dg_infer_window(&convolution, &shapes->weight, 1) != DG_OK)
        return infer->err->status;
    shapes->places = places.type;
    return DG_OK;
}

static dg_dim count_spatial(const dg_infer *infer, const dg_type *shape)
{
    if (shape->rank == DG_RANK_UNKNOWN)
        return DG_DIM_UNKNOWN;
    return dg_dim_product(infer->symbols, shape->dims + 2, shape->rank - 2);
}

static dg_status col2im_infer(const dg_infer *infer)
{
    const dg_type *columns = infer->in[COLUMNS].type;
    dg_type *y = &infer->out[0].type;
    struct shapes shapes;

    if (find_shapes(infer, &shapes) != DG_OK)
        return infer->err->status;

    dg_dim taps = count_spatial(infer, &shapes.weight);
    dg_dim places = count_spatial(infer, &shapes.places);
    if (dg_type_is_static(&shapes.places) && !dg_dim_is_number(places))
        return dg_infer_fail(infer, DG_ERR_SHAPE, "the pads make too many blocks");
    if (dg_require_shape(infer, COLUMNS, 3, (dg_dim[]){DG_DIM_UNKNOWN, DG_DIM_UNKNOWN, places}) !=
        DG_OK)
        return infer->err->status;
    if (shapes.images.rank == DG_RANK_UNKNOWN || columns->rank == DG_RANK_UNKNOWN)
        return DG_OK;
    if (dg_dims_provably_differ(columns->dims[1], taps) && columns->dims[1] % taps != 0)
        return dg_infer_fail(infer, DG_ERR_SHAPE,
                             "the input's %" PRId64 " rows do not divide into blocks of %" PRId64,
                             columns->dims[1], taps);
    *y = shapes.images;
    y->dims[0] = columns->dims[0];
    y->dims[1] = dg_dim_div(infer->symbols, columns->dims[1], taps);
    return DG_OK;
}

struct problem {
    const dg_run *run;
    dg_window by_taps;
    int64_t taps, places, pixels;
    double *sums; /* [workers][pixels]; NULL to add up float32 in the output */
};

static void add_floats(const dg_kernels *kernels, const float *run, int64_t length, float *to,
                       int64_t step)
{
    if (step == 1) {
        kernels->matmul->add_scaled(run, length, 1, to);
        return;
    }
    for (int64_t i = 0; i < length; i++)
        to[i * step] += run[i];
}

/* A row of the input, a run of places at a time. */
static void add_tap(const struct problem *problem, int64_t row, void *sums)
{
    const dg_tensor *x = problem->run->in[COLUMNS];
    dg_place tap = dg_place_at(&problem->by_taps, row);
    const dg_taps runs = dg_taps_inside(&problem->by_taps, &tap);
    const int64_t length = runs.extents[DG_WINDOW_LAST], step = runs.steps[DG_WINDOW_LAST].pixel;

    for (int64_t layer = 0; layer < runs.extents[0]; layer++) {
        int64_t first = row * problem->places + runs.tap.index + layer * runs.steps[0].index;
        int64_t pixel = runs.tap.pixel + layer * runs.steps[0].pixel;

        for (int64_t line = 0; line < runs.extents[1]; line++) {
            if (!problem->sums)
                add_floats(problem->run->machine->kernels, (const float *)x->data + first, length,
                           (float *)sums + pixel, step);
            for (int64_t i = 0; problem->sums && i < length; i++)
                ((double *)sums)[pixel + i * step] +=
                    dg_load_double(x->type.dtype, x->data, first + i);
            first += runs.steps[1].index;
            pixel += runs.steps[1].pixel;
        }
    }
}

static void add_up_planes(void *context, int64_t begin, int64_t end, int worker)
{
    const struct problem *problem = context;
    const dg_tensor *y = problem->run->out[0];

    for (int64_t plane = begin; plane < end; plane++) {
        void *result = (char *)y->data + dg_dtype_bytes(y->type.dtype, plane * problem->pixels);
        void *sums = problem->sums ? problem->sums + worker * problem->pixels : result;

        memset(sums, 0, dg_dtype_bytes(problem->sums ? DG_FLOAT64 : DG_FLOAT32, problem->pixels));
        for (int64_t tap = 0; tap < problem->taps; tap++)
            add_tap(problem, plane * problem->taps + tap, sums);
        if (problem->sums)
            dg_convert_reference(DG_FLOAT64, sums, y->type.dtype, result, problem->pixels);
    }
}

static dg_status add_up(const dg_run *run, bool in_float32)
{
    dg_operand in[DG_MAX_PORTS];
    const dg_infer infer = dg_run_inference(run, in);
    const dg_type *y = &run->out[0]->type;
    struct shapes shapes;

    if (find_shapes(&infer, &shapes) != DG_OK)
        return run->err->status;

    dg_window window = dg_window_of(run->node, y, &shapes.weight, &shapes.places);
    struct problem problem = {run, dg_window_by_taps(window), dg_window_taps(&window),
                              dg_window_places(&window), dg_window_pixels(&window)};
    if (!in_float32) {
        problem.sums = dg_run_scratch_matrix(run, run->machine->team.size,
                                             (size_t)problem.pixels * sizeof(double));
        if (!problem.sums)
            return run->err->status;
    }
    dg_parallel_ranges(&run->machine->team, y->dims[0] * y->dims[1],
                       dg_ceil_div(ELEMENTS_PER_RANGE, problem.taps * problem.places),
                       add_up_planes, &problem);
    return DG_OK;
}

static dg_status col2im_reference(const dg_run *run)
{
    return add_up(run, false);
}

static dg_status col2im_tuned(const dg_run *run)
{
    return add_up(run, run->out[0]->type.dtype == DG_FLOAT32);
}

static void build_rule(dg_sharding_rule *rule)
{
    dg_rule_spell(rule, "ab -> ab");
    rule->in[COLUMNS].inner[1][0] = 't';
    dg_rule_factor(rule, 'b')->must_divide[0] = rule->out->type->dims[1];
}

static const dg_sharding_def sharding = {
    .summary = "a(bt)1 -> ab11. A mesh axis must divide the channels, b.",
    .build = build_rule,
    .parameters = DG_INPUT_BIT(IMAGE_SHAPE) | DG_INPUT_BIT(BLOCK_SHAPE),
    .depends_on = {"block_shape"},
};

const dg_op_def dg_op_col2im = {
    .name = "Col2Im",
    .summary = "Adds up the blocks of a sliding window into images of one to three axes",
    .since_opset = 18,
    .inputs = DG_PORTS({"input", DG_TYPES_FLOAT}, {"image_shape", DG_TYPE(DG_INT64)},
                       {"block_shape", DG_TYPE(DG_INT64)}),
    .outputs = DG_PORTS({"output", DG_TYPES_FLOAT}),
    .attrs = DG_ATTRS(DG_SPACING_ATTRS),
    .sharding = &sharding,
    .infer = col2im_infer,
    .reference = col2im_reference,
    .tuned = col2im_tuned,
};
