/* ConvInteger and QLinearConv: for each image and group, the product of patches and filters. */
#include "kernels/move/copy.h"
#include "ops/image/conv.h"
#include "ops/matmul/product.h"
#include "ops/movement.h"

enum { MIN_BYTES_PER_TASK = 1 << 14 };

/* An operator's `variant`: which input is what. The images are input 0, so 0 stands for none. */
struct ports {
    struct {
        int data, zero_point, scale;
    } x, w, y;
    int bias;
};

static const struct ports *ports_of(const dg_node *node)
{
    return node->op->variant;
}

/* ---- Inference ---- */

static dg_status check_per_channel(const dg_infer *infer, int input, dg_dim channels)
{
    const dg_type *terms = input > 0 ? infer->in[input].type : NULL;

    if (!terms || !dg_type_is_static(terms) || dg_type_count(terms) == 1 ||
        (terms->rank == 1 && !dg_dims_provably_differ(terms->dims[0], channels)))
        return DG_OK;
    return dg_infer_fail(infer, DG_ERR_SHAPE,
                         "%s has shape %s, which is neither one number nor one for each of the %s "
                         "output channels",
                         infer->node->op->inputs[input].name,
                         dg_shape_text(infer->symbols, terms).text,
                         dg_dim_text(infer->symbols, channels).text);
}

static dg_status conv_infer(const dg_infer *infer)
{
    const struct ports *ports = ports_of(infer->node);
    const int scalars[] = {ports->x.zero_point, ports->x.scale, ports->y.zero_point,
                           ports->y.scale};
    dg_type *y = &infer->out[0].type;

    y->dtype = ports->y.zero_point ? infer->in[ports->y.zero_point].type->dtype : DG_INT32;
    if (dg_infer_conv(infer, infer->in[ports->w.data].type,
                      ports->bias ? infer->in[ports->bias].type : NULL) != DG_OK)
        return infer->err->status;
    for (size_t i = 0; i < DG_COUNT(scalars); i++) {
        if (scalars[i] > 0 && dg_check_one_element(infer, scalars[i]) != DG_OK)
            return infer->err->status;
    }
    if (check_per_channel(infer, ports->w.zero_point, dg_image_channels(infer->node, y)) != DG_OK)
        return infer->err->status;
    return check_per_channel(infer, ports->w.scale, dg_image_channels(infer->node, y));
}

/* ---- The weight. Its depth is [taps][input channels], and each tap fills whole steps. ---- */

/* The reference reads a row for each filter. */
static const dg_weight_format rows_of_filters = {
    .bits = 8, .panel_width = 1, .step_depth = 1, .column_multiple = 1};

static bool weight_layout(const dg_node *node, int input, const dg_kernels *kernels,
                          dg_layout *layout)
{
    const dg_type *w = &dg_input(node, input)->type;
    if (input != ports_of(node)->w.data || dg_type_count(w) == 0)
        return false;

    dg_filters filters = dg_filters_of(node, w);
    *layout = dg_filter_panels(dg_filter_format(kernels, w->dtype), w->dtype, &filters);
    return true;
}

/* ---- Execution ---- */

struct problem {
    dg_window window;
    dg_filters filters;
    int64_t m, k;
    dg_matmul job;          /* of one image, with a matrix for each group */
    dg_patch_source source; /* that image's first group */
    char *patches;
};

static dg_matrices terms_of(const dg_run *run, int input, int64_t lines)
{
    return dg_terms_of_lines(input > 0 ? run->in[input] : NULL, lines);
}

static bool describe_product(const dg_run *run, const dg_weight_format *format,
                             struct problem *problem)
{
    const struct ports *ports = ports_of(run->node);
    const dg_tensor *w = run->in[ports->w.data];
    const dg_layout layout = dg_filter_panels(format, w->type.dtype, &problem->filters);
    int64_t n = problem->filters.outputs;
    dg_product *product = problem->job.products;

    *product = (dg_product){
        .weight = {dg_dense_matrices(dg_as_packed(run, w, &layout, NULL), w->type.dtype, n,
                                     problem->k, true),
                   terms_of(run, ports->w.scale, n), terms_of(run, ports->w.zero_point, n), n},
        .sum_bias = terms_of(run, ports->bias, n),
        .epilogue = {.alpha = 1},
        .c_code = dg_code_of_result(run, ports->y.scale, ports->y.zero_point),
        .c_stride = n,
    };
    if (format != &rows_of_filters && problem->k > 0)
        dg_matrices_set_packed(&product->weight.codes, &layout, 1);
    return product->weight.codes.data != NULL;
}

static bool describe(const dg_run *run, bool is_tuned, struct problem *problem)
{
    const struct ports *ports = ports_of(run->node);
    const dg_type *x = &run->in[0]->type, *w = &run->in[ports->w.data]->type;
    const dg_weight_format *format =
        is_tuned ? dg_filter_format(run->machine->kernels, w->dtype) : &rows_of_filters;
    const dg_filters filters = dg_filters_of(run->node, w);
    const dg_matrices zero_point = terms_of(run, ports->x.zero_point, 1);

    problem->window = dg_window_of(run->node, x, w, &run->out[0]->type);
    problem->filters = filters;
    problem->source = (dg_patch_source){
        .pixel_bytes = filters.groups * filters.inputs,
        .wanted_bytes = filters.inputs,
        .tap_bytes = dg_round_up(filters.inputs, format->step_depth),
        .padding = zero_point.dtype ? *(const uint8_t *)zero_point.data : 0,
    };
    problem->m = dg_window_places(&problem->window);
    problem->k = filters.taps * problem->source.tap_bytes;
    problem->patches = dg_run_scratch_matrix(run, filters.groups * problem->m, (size_t)problem->k);
    problem->job = (dg_matmul){
        .arithmetic = DG_INT8,
        .a = {dg_dense_matrices(problem->patches, x->dtype, problem->m, problem->k, true),
              terms_of(run, ports->x.scale, 1), zero_point},
        .n_products = 1,
    };
    return problem->patches && describe_product(run, format, problem) &&
           dg_matmul_set_batch(&problem->job, DG_MATMUL_PAIRS(filters.groups), problem->m,
                               problem->k, run->machine->scratch);
}

/* The rows are counted through the groups. */
static void gather_rows(void *context, int64_t begin, int64_t end, int worker)
{
    const struct problem *problem = context;
    int64_t n_places = problem->m;

    (void)worker;
    for (int64_t row = begin, count; row < end; row += count) {
        dg_patch_source source = problem->source;
        source.data = (const char *)source.data + row / n_places * source.wanted_bytes;
        count = dg_min(end - row, n_places - row % n_places);
        dg_gather_patches(&problem->window, &source, row % n_places, count,
                          problem->patches + row * problem->k);
    }
}

/* The products are [images][groups][places][outputs]. */
static void deliver(const dg_run *run, const struct problem *problem, const void *products)
{
    dg_type matrices = {
        run->out[0]->type.dtype,
        3,
        {problem->window.images * problem->filters.groups, problem->filters.outputs, problem->m}};

    dg_reorder_channels(run, &matrices, DG_COPY_FROM, run->out[0]->data, products);
}

static dg_status convolve(const dg_run *run, bool is_tuned)
{
    const dg_team *team = &run->machine->team;
    struct problem problem;
    dg_staged_images images;
    if (!describe(run, is_tuned, &problem))
        return dg_run_lacks_scratch(run);
    if (!dg_stage_images(run, &images))
        return run->err->status;

    int64_t x_bytes = dg_window_pixels(&problem.window) * problem.source.pixel_bytes;
    int64_t y_bytes = (int64_t)dg_type_bytes(&run->out[0]->type) / problem.window.images;
    for (int64_t image = 0; image < problem.window.images; image++) {
        problem.source.data = (const char *)images.x + image * x_bytes;
        problem.job.products->c = (char *)images.y + image * y_bytes;
        dg_parallel_ranges(team, problem.filters.groups * problem.m,
                           MIN_BYTES_PER_TASK / dg_max(problem.k, 1), gather_rows, &problem);
        if (!(is_tuned ? dg_matmul_run : dg_matmul_reference)(run->machine, &problem.job))
            return dg_run_lacks_scratch(run);
    }
    deliver(run, &problem, images.y);
    return DG_OK;
}

static dg_status conv_reference(const dg_run *run)
{
    return convolve(run, false);
}

static dg_status conv_tuned(const dg_run *run)
{
    return convolve(run, true);
}

static void count_products(const dg_run *run, dg_work *work)
{
    work->operations = dg_conv_operations(run->out[0], run->in[ports_of(run->node)->w.data]);
}

const dg_op_def dg_op_conv_integer = {
    .name = "ConvInteger",
    .summary = "The exact convolution of 8-bit operands, less their zero points",
    .since_opset = 10,
    .inputs = {{"x", DG_TYPES_8BIT_INT, 'X'},
               {"w", DG_TYPES_8BIT_INT, 'W'},
               {"x_zero_point", DG_TYPES_8BIT_INT, 'X', DG_OPTIONAL},
               {"w_zero_point", DG_TYPES_8BIT_INT, 'W', DG_OPTIONAL}},
    .outputs = {{"y", DG_TYPE(DG_INT32)}},
    .attrs = {DG_CONV_ATTRS},
    .variant = &(const struct ports){.x = {0, .zero_point = 2}, .w = {1, .zero_point = 3}},
    .infer = conv_infer,
    .reference = conv_reference,
    .tuned = conv_tuned,
    .weight_layout = weight_layout,
    .count_work = count_products,
};

const dg_op_def dg_op_qlinear_conv = {
    .name = "QLinearConv",
    .summary = "The convolution of quantised operands, quantised",
    .since_opset = 10,
    .inputs = {DG_QLINEAR_CONV_INPUTS},
    .outputs = {{"y", DG_TYPES_8BIT_INT}},
    .attrs = {DG_CONV_ATTRS},
    .variant = &(const struct ports){.x = {0, .zero_point = 2, .scale = 1},
                                     .w = {3, .zero_point = 5, .scale = 4},
                                     .y = {.zero_point = 7, .scale = 6},
                                     .bias = 8},
    .infer = conv_infer,
    .reference = conv_reference,
    .tuned = conv_tuned,
    .weight_layout = weight_layout,
    .count_work = count_products,
};
