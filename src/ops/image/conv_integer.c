/* ConvInteger and QLinearConv: for each image and group, the product of patches and filters. */
#include "kernels/move/copy.h"
#include "ops/image/conv.h"
#include "ops/movement.h"
#include "ops/quant/int_operand.h"

enum { DEPTHS_PER_STEP = sizeof(uint32_t), MIN_BYTES_PER_TASK = 1 << 14 };

/* An operator's `variant`: which input is what. The images are input 0, so 0 stands for none. */
struct ports {
    dg_int_ports x, w, y;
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

/* In the panels of kernels/matmul/gemm_int.h if there are `kernels`; else as a row for each filter.
 */
static dg_layout layout_of(const dg_kernels *kernels, dg_dtype dtype, const dg_filters *filters)
{
    int64_t width = kernels ? kernels->gemm->panel_width : 1;
    dg_layout layout = dg_begin_filter_panels(dtype, filters, width);

    dg_layout_add_blocks(&layout, DG_FILTER_INPUTS, DEPTHS_PER_STEP);
    dg_layout_add_inner(&layout, DG_FILTER_OUTPUTS, 1, width);
    dg_layout_add_inner(&layout, DG_FILTER_INPUTS, 1, DEPTHS_PER_STEP);
    return layout;
}

static bool weight_layout(const dg_node *node, int input, const dg_kernels *kernels,
                          dg_layout *layout)
{
    const dg_type *w = &dg_input(node, input)->type;
    if (input != ports_of(node)->w.data || dg_type_count(w) == 0)
        return false;

    dg_filters filters = dg_filters_of(node, w);
    *layout = layout_of(kernels, w->dtype, &filters);
    return true;
}

/* ---- Execution ---- */

struct problem {
    dg_window window;
    dg_filters filters;
    dg_gemm_int gemm;       /* of one image, with a matrix for each group */
    dg_patch_source source; /* that image's first group */
    char *patches;
};

/* Without its operands. */
static dg_gemm_int describe_product(const dg_run *run, const struct problem *problem)
{
    const struct ports *ports = ports_of(run->node);
    dg_type groups = {DG_INT8, 1, {problem->filters.groups}};
    dg_gemm_int gemm = {
        .m = dg_window_places(&problem->window),
        .n = problem->filters.outputs,
        .k = problem->filters.taps * dg_round_up(problem->filters.inputs, DEPTHS_PER_STEP),
        .batch = dg_walk_over(&groups),
        .b_is_transposed = true,
        .b_is_packed = run->in[ports->w.data]->packed != NULL,
        .bias = ports->bias && run->in[ports->bias] ? run->in[ports->bias]->data : NULL,
        .epilogue = {.alpha = 1},
        .c_code = dg_code_of_result(run, ports->y),
    };

    dg_walk_set_dense(&gemm.batch, DG_GEMM_A, &groups);
    dg_walk_set_dense(&gemm.batch, DG_GEMM_B, &groups);
    return gemm;
}

static bool describe(const dg_run *run, struct problem *problem)
{
    const struct ports *ports = ports_of(run->node);
    const dg_tensor *w = run->in[ports->w.data];
    const dg_filters *filters = &problem->filters;
    dg_gemm_int *gemm = &problem->gemm;

    problem->window = dg_window_of(run->node, &run->in[0]->type, &w->type, &run->out[0]->type);
    problem->filters = dg_filters_of(run->node, &w->type);
    *gemm = describe_product(run, problem);
    if (dg_load_int_operand(run, ports->x, &gemm->a) != DG_OK ||
        dg_load_int_operand(run, ports->w, &gemm->b) != DG_OK)
        return false;

    dg_layout rows = layout_of(NULL, w->type.dtype, filters);
    problem->source = (dg_patch_source){
        .pixel_bytes = filters->groups * filters->inputs,
        .wanted_bytes = filters->inputs,
        .tap_bytes = gemm->k / filters->taps,
        .padding = gemm->a.zero_points ? *(const uint8_t *)gemm->a.zero_points : 0,
    };
    gemm->a.data = problem->patches =
        dg_run_scratch_matrix(run, filters->groups * gemm->m, (size_t)gemm->k);
    gemm->b.data = dg_as_packed(run, w, &rows, NULL);
    return gemm->a.data && gemm->b.data;
}

/* The rows are counted through the groups. */
static void gather_rows(void *context, int64_t begin, int64_t end, int worker)
{
    const struct problem *problem = context;
    int64_t n_places = problem->gemm.m;

    (void)worker;
    for (int64_t row = begin, count; row < end; row += count) {
        dg_patch_source source = problem->source;
        source.data = (const char *)source.data + row / n_places * source.wanted_bytes;
        count = dg_min(end - row, n_places - row % n_places);
        dg_gather_patches(&problem->window, &source, row % n_places, count,
                          problem->patches + row * problem->gemm.k);
    }
}

/* The products are [images][groups][places][outputs]. */
static void deliver(const dg_run *run, const struct problem *problem, const void *products)
{
    const dg_gemm_int *gemm = &problem->gemm;
    dg_type matrices = {gemm->c_code.dtype,
                        3,
                        {problem->window.images * problem->filters.groups, gemm->n, gemm->m}};

    dg_reorder_channels(run, &matrices, DG_COPY_FROM, run->out[0]->data, products);
}

static dg_status convolve(const dg_run *run, bool is_tuned)
{
    const dg_team *team = &run->machine->team;
    struct problem problem;
    dg_staged_images images;
    if (!describe(run, &problem) || !dg_stage_images(run, &images))
        return run->err->status;

    dg_gemm_int *gemm = &problem.gemm;
    int64_t x_bytes = dg_window_pixels(&problem.window) * problem.source.pixel_bytes;
    int64_t y_bytes = (int64_t)dg_type_bytes(&run->out[0]->type) / problem.window.images;
    for (int64_t image = 0; image < problem.window.images; image++) {
        problem.source.data = (const char *)images.x + image * x_bytes;
        gemm->c = (char *)images.y + image * y_bytes;
        dg_parallel_ranges(team, problem.filters.groups * gemm->m,
                           MIN_BYTES_PER_TASK / dg_max(gemm->k, 1), gather_rows, &problem);
        if (!is_tuned)
            dg_gemm_int_reference(team, gemm);
        else if (!dg_gemm_int_run(run->machine, gemm))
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
    .inputs = {{"x", DG_TYPES_8BIT_INT, 'X'},
               {"x_scale", DG_TYPE(DG_FLOAT32)},
               {"x_zero_point", DG_TYPES_8BIT_INT, 'X'},
               {"w", DG_TYPES_8BIT_INT, 'W'},
               {"w_scale", DG_TYPE(DG_FLOAT32)},
               {"w_zero_point", DG_TYPES_8BIT_INT, 'W'},
               {"y_scale", DG_TYPE(DG_FLOAT32)},
               {"y_zero_point", DG_TYPES_8BIT_INT},
               {"B", DG_TYPE(DG_INT32), .flags = DG_OPTIONAL}},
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
