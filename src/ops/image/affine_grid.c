/* AffineGrid: the coordinates of an image's pixels as GridSample takes them, transformed. */
#include "ops/movement.h"
#include "tensor/element.h"

enum { THETA, SIZE };
enum { MOST_AXES = 3, POINTS_PER_RANGE = 4096 };

static dg_status affine_grid_infer(const dg_infer *infer)
{
    const dg_type *theta = infer->in[THETA].type;
    dg_type images = {0}, *grid = &infer->out[0].type;

    if (dg_read_shape(infer, SIZE, &images) != DG_OK)
        return infer->err->status;
    if (images.rank == DG_RANK_UNKNOWN)
        return DG_OK;

    int n_axes = images.rank - 2;
    if (n_axes < 2 || n_axes > MOST_AXES)
        return dg_infer_fail(infer, DG_ERR_SHAPE, "size has %d elements, but must have 4 or 5",
                             images.rank);
    *grid = dg_type_make(theta->dtype, images.rank, images.dims);
    for (int axis = 0; axis < n_axes; axis++)
        grid->dims[1 + axis] = images.dims[2 + axis];
    grid->dims[1 + n_axes] = n_axes;
    return dg_require_shape(infer, THETA, 3, (dg_dim[]){images.dims[0], n_axes, n_axes + 1});
}

struct problem {
    const dg_tensor *theta, *grid;
    int n_axes;
    int64_t lines; /* along the last axis, in one image */
    /* In the order of the coordinates. Those of the pixels lie evenly around 0. */
    int64_t sizes[MOST_AXES];
    double spacings[MOST_AXES];
};

/* One coordinate of a line of points. `start` is the first of them before the transformation. */
static void fill_line(const struct problem *problem, int64_t line, int coordinate,
                      const double *start)
{
    const dg_dtype dtype = problem->grid->type.dtype;
    const int64_t n_axes = problem->n_axes, width = problem->sizes[0];
    const int64_t factors = (line / problem->lines * n_axes + coordinate) * (n_axes + 1);
    const void *theta = problem->theta->data;
    double value = dg_load_real(dtype, theta, factors + n_axes);
    double step = dg_load_real(dtype, theta, factors) * problem->spacings[0];
    int64_t at = line * width * n_axes + coordinate;
    void *grid = problem->grid->data;

    for (int i = 0; i < n_axes; i++)
        value += dg_load_real(dtype, theta, factors + i) * start[i];
    for (int64_t i = 0; dtype == DG_FLOAT32 && i < width; i++)
        ((float *)grid)[at + i * n_axes] = (float)(value + step * (double)i);
    for (int64_t i = 0; dtype != DG_FLOAT32 && i < width; i++)
        dg_store_double(dtype, grid, at + i * n_axes, value + step * (double)i);
}

static void fill_lines(void *context, int64_t begin, int64_t end, int worker)
{
    const struct problem *problem = context;
    double start[MOST_AXES] = {0};

    (void)worker;
    for (int64_t line = begin; line < end; line++) {
        for (int64_t i = 0, rest = line * problem->sizes[0]; i < problem->n_axes; i++) {
            int64_t size = problem->sizes[i];
            start[i] = ((double)(rest % size) - (double)(size - 1) / 2) * problem->spacings[i];
            rest /= size;
        }
        for (int coordinate = 0; coordinate < problem->n_axes; coordinate++)
            fill_line(problem, line, coordinate, start);
    }
}

static dg_status affine_grid_reference(const dg_run *run)
{
    const dg_type *grid = &run->out[0]->type;
    const int n_axes = grid->rank - 2;
    bool aligns_corners = dg_attr_int(run->node, "align_corners") != 0;
    struct problem problem = {run->in[THETA], run->out[0], n_axes,
                              dg_type_count_axes(grid, 1, n_axes)};

    for (int i = 0; i < n_axes; i++) {
        problem.sizes[i] = grid->dims[n_axes - i];
        problem.spacings[i] = 2 / (double)dg_max(problem.sizes[i] - aligns_corners, 1);
    }
    dg_parallel_ranges(&run->machine->team, grid->dims[0] * problem.lines,
                       dg_ceil_div(POINTS_PER_RANGE, grid->dims[n_axes]), fill_lines, &problem);
    return DG_OK;
}

static void build_rule(dg_sharding_rule *rule)
{
    if (dg_rule_knows_shape(rule))
        dg_rule_spell(rule, "a -> a");
}

static void localise(dg_local_node *local)
{
    const dg_type *grid = &local->out;
    dg_dim size[DG_MAX_RANK] = {grid->dims[0], 1}; /* the channels are not read */

    if (!dg_local_output_is_cut(local))
        return;
    for (int axis = 2; axis < grid->rank; axis++)
        size[axis] = grid->dims[axis - 1];
    local->in[SIZE] = local->sizes(local, size, grid->rank);
}

static const dg_sharding_def sharding = {
    .summary = "a11 -> a111. Only the batch is sharded.",
    .build = build_rule,
    .parameters = DG_INPUT_BIT(SIZE),
    .depends_on = {"size"},
    .localise = localise,
};

const dg_op_def dg_op_affine_grid = {
    .name = "AffineGrid",
    .summary = "A grid for GridSample from affine matrices, in two or three axes",
    .since_opset = 20,
    .inputs = DG_PORTS({"theta", DG_TYPES_FLOAT}, {"size", DG_TYPE(DG_INT64)}),
    .outputs = DG_PORTS({"grid", DG_TYPES_FLOAT}),
    .attrs = DG_ATTRS({DG_INT("align_corners", 0)}),
    .sharding = &sharding,
    .infer = affine_grid_infer,
    .reference = affine_grid_reference,
};
