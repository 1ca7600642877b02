/* ConvTranspose: each tap of the kernel adds a spread-out copy of the input to the output. */
#include "ops/image/conv.h"
#include "tensor/element.h"

static dg_status conv_transpose_infer(const dg_infer *infer)
{
    const dg_type *w = infer->in[DG_CONV_W].type;
    dg_dim inputs = dg_image_channels(infer->node, infer->in[DG_CONV_X].type);
    dg_dim outputs = DG_DIM_UNKNOWN;

    if (dg_check_groups(infer, w) != DG_OK)
        return infer->err->status;
    if (w->rank > 1)
        outputs = dg_dim_mul(infer->symbols, w->dims[1], dg_attr_int(infer->node, "group"));
    if (dg_infer_transposed_window(infer, w, outputs) != DG_OK)
        return infer->err->status;
    if (w->rank > 0 && dg_dims_provably_differ(inputs, w->dims[0]))
        return dg_infer_fail(infer, DG_ERR_SHAPE,
                             "the input has %" PRId64 " channels, but the weight %s takes %" PRId64,
                             inputs, dg_shape_text(infer->symbols, w).text, w->dims[0]);
    return dg_check_bias(infer, infer->in[DG_CONV_BIAS].type, outputs);
}

/* One image is computed at a time, and a task is one of its output channels. */
struct problem {
    const dg_run *run;
    /* Slides over the output. Its places are the kernel's taps, and its taps the input's pixels. */
    dg_window window;
    int64_t groups, inputs, outputs; /* the channels of one group */
    int64_t n_taps, x_pixels, y_pixels;
    int64_t image;
    const float *terms; /* [output channels][taps][x_pixels]; NULL on the reference path */
    double *sums;       /* [workers][y_pixels] */
};

static bool describe(const dg_run *run, struct problem *problem)
{
    const dg_type *w = &run->in[DG_CONV_W]->type;
    dg_window window = dg_window_of(run->node, &run->out[0]->type, w, &run->in[DG_CONV_X]->type);
    int64_t groups = dg_attr_int(run->node, "group");

    *problem = (struct problem){
        .run = run,
        .window = dg_window_by_taps(window),
        .groups = groups,
        .inputs = w->dims[0] / groups,
        .outputs = w->dims[1],
        .n_taps = dg_window_taps(&window),
        .x_pixels = dg_window_places(&window),
        .y_pixels = dg_window_pixels(&window),
    };
    problem->sums =
        dg_run_scratch(run, (size_t)(run->machine->team.size * problem->y_pixels) * sizeof(double));
    return problem->sums != NULL;
}

/* What a pixel of the input gives an output channel through one tap. */
static double reference_term(const struct problem *problem, int64_t channel, int64_t tap,
                             int64_t pixel)
{
    const dg_tensor *x = problem->run->in[DG_CONV_X], *w = problem->run->in[DG_CONV_W];
    int64_t first_input = channel / problem->outputs * problem->inputs;
    double sum = 0;

    for (int64_t input = first_input; input < first_input + problem->inputs; input++) {
        int64_t plane = problem->image * problem->groups * problem->inputs + input;
        int64_t filter = input * problem->outputs + channel % problem->outputs;
        sum += dg_load_double(x->type.dtype, x->data, plane * problem->x_pixels + pixel) *
               dg_load_double(w->type.dtype, w->data, filter * problem->n_taps + tap);
    }
    return sum;
}

static void add_tap(const struct problem *problem, int64_t channel, int64_t tap, double *sums)
{
    dg_place place = dg_place_at(&problem->window, tap);
    int64_t first_term = (channel * problem->n_taps + tap) * problem->x_pixels;

    for (dg_taps inputs = dg_taps_inside(&problem->window, &place); inputs.left > 0;
         dg_taps_next(&inputs)) {
        int64_t pixel = inputs.tap.index;
        sums[inputs.tap.pixel] += problem->terms ? problem->terms[first_term + pixel]
                                                 : reference_term(problem, channel, tap, pixel);
    }
}

static void compute_channel(void *context, int64_t channel, int worker)
{
    const struct problem *problem = context;
    const dg_tensor *bias = problem->run->in[DG_CONV_BIAS], *y = problem->run->out[0];
    int64_t first = (problem->image * y->type.dims[1] + channel) * problem->y_pixels;
    double start = bias ? dg_load_double(y->type.dtype, bias->data, channel) : 0;
    double *sums = problem->sums + worker * problem->y_pixels;

    for (int64_t pixel = 0; pixel < problem->y_pixels; pixel++)
        sums[pixel] = start;
    for (int64_t tap = 0; tap < problem->n_taps; tap++)
        add_tap(problem, channel, tap, sums);
    for (int64_t pixel = 0; pixel < problem->y_pixels; pixel++)
        dg_store_double(y->type.dtype, y->data, first + pixel, sums[pixel]);
}

static void compute_image(struct problem *problem)
{
    dg_parallel_for(&problem->run->machine->team, problem->groups * problem->outputs,
                    compute_channel, problem);
}

static dg_status conv_transpose_reference(const dg_run *run)
{
    struct problem problem;

    if (!describe(run, &problem))
        return run->err->status;
    for (; problem.image < problem.window.images; problem.image++)
        compute_image(&problem);
    return DG_OK;
}

/* The terms are a matrix product for each group: its transposed weight by its input. */
static bool describe_terms(const dg_run *run, const float *w, struct problem *problem,
                           dg_matmul *job)
{
    int64_t m = problem->outputs * problem->n_taps, n = problem->x_pixels, k = problem->inputs;
    float *terms = dg_run_scratch_matrix(run, problem->groups * m, (size_t)n * sizeof(float));

    problem->terms = terms;
    *job = (dg_matmul){
        .arithmetic = DG_FLOAT32,
        .a = {dg_dense_matrices(w, DG_FLOAT32, m, k, false)},
        .products = {{.weight = {dg_dense_matrices(NULL, DG_FLOAT32, n, k, false), .n = n},
                      .epilogue = {.alpha = 1},
                      .c = terms,
                      .c_code = {DG_FLOAT32},
                      .c_stride = n}},
        .n_products = 1,
    };
    return terms &&
           dg_matmul_set_batch(job, DG_MATMUL_PAIRS(problem->groups), m, k, run->machine->scratch);
}

static dg_status conv_transpose_tuned(const dg_run *run)
{
    const dg_type *x_type = &run->in[DG_CONV_X]->type;
    struct problem problem;
    if (!dg_dtype_in(x_type->dtype, DG_TYPES_AS_FLOAT32) || dg_type_count(x_type) == 0)
        return conv_transpose_reference(run);
    if (!describe(run, &problem))
        return run->err->status;

    dg_matmul job;
    const float *x, *w;
    if (dg_input_as_float32(run, DG_CONV_X, &x) != DG_OK ||
        dg_input_as_float32(run, DG_CONV_W, &w) != DG_OK)
        return run->err->status;
    if (!describe_terms(run, w, &problem, &job))
        return dg_run_lacks_scratch(run);

    for (; problem.image < problem.window.images; problem.image++) {
        dg_matrices *image = &job.products->weight.codes;
        image->data = x + problem.image * problem.groups * image->matrix_stride;
        if (!dg_matmul_run(run->machine, &job))
            return dg_run_lacks_scratch(run);
        compute_image(&problem);
    }
    return DG_OK;
}

static void count_products(const dg_run *run, dg_work *work)
{
    work->operations = dg_conv_operations(run->in[DG_CONV_X], run->in[DG_CONV_W]);
}

static void build_rule(dg_sharding_rule *rule)
{
    dg_spell_axes(&rule->in[DG_CONV_X], 0, "a");
    dg_spell_axes(rule->out, 0, "a");
}

static const dg_sharding_def sharding = {
    .summary = "a111,1111,1 -> a111. Only the batch is cut.",
    .build = build_rule,
};

const dg_op_def dg_op_conv_transpose = {
    .name = "ConvTranspose",
    .summary = "The transpose of a convolution over one to three axes",
    .since_opset = 1,
    .inputs = {{"X", DG_TYPES_FLOAT, 'T'},
               {"W", DG_TYPES_FLOAT, 'T'},
               {"B", DG_TYPES_FLOAT, 'T', DG_OPTIONAL}},
    .outputs = {{"Y", DG_TYPES_FLOAT, 'T'}},
    .attrs = {DG_CONV_ATTRS, DG_LIST_ATTR("output_padding"), DG_LIST_ATTR("output_shape")},
    .sharding = &sharding,
    .infer = conv_transpose_infer,
    .reference = conv_transpose_reference,
    .tuned = conv_transpose_tuned,
    .count_work = count_products,
};
