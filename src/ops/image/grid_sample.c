/* GridSample. A grid's coordinates go from -1 to 1 across the image, and come in the reverse order
 * of its axes. */
#include "kernels/image/bilinear.h"
#include "ops/image/image_sampler.h"

#include <math.h>

enum { X, GRID };
enum { NEAREST, LINEAR, CUBIC }; /* an axis has 1, 2 or 4 terms */
enum { ZEROS, BORDER, REFLECTION };
enum { MOST_AXIS_TERMS = 4, POINTS_PER_RANGE = 256 };

static const char *const modes[] = {"nearest", "linear", "cubic", NULL};
static const char *const paddings[] = {"zeros", "border", "reflection", NULL};

/* Until opset 20 there were two axes, and the modes were named for that. */
static dg_attr renamed_mode(const dg_node *node)
{
    static const char *const old_modes[] = {"nearest", "bilinear", "bicubic", NULL};
    dg_attr mode = *dg_get_attr(node, "mode");
    int found = mode.kind == DG_ATTR_STRING ? dg_attr_choice(node, "mode", old_modes) : -1;

    return found >= 0 ? (dg_attr)DG_STRING("mode", modes[found]) : mode;
}

static void grid_sample_upgrade(dg_edit *edit, dg_node *node, int opset)
{
    (void)opset;
    dg_edit_set_attr(edit, node, renamed_mode(node));
}

static dg_status grid_sample_infer(const dg_infer *infer)
{
    const dg_type *x = infer->in[X].type, *grid = infer->in[GRID].type;
    dg_type *y = &infer->out[0].type;

    if (dg_check_choice(infer, "mode", modes) != DG_OK ||
        dg_check_choice(infer, "padding_mode", paddings) != DG_OK ||
        dg_check_least_rank(infer, 3) != DG_OK)
        return infer->err->status;
    if (x->rank == DG_RANK_UNKNOWN)
        return DG_OK;

    dg_type wanted = dg_type_of_rank(grid->dtype, x->rank);
    wanted.dims[0] = x->dims[0];
    wanted.dims[x->rank - 1] = x->rank - 2;
    if (dg_require_shape(infer, GRID, wanted.rank, wanted.dims) != DG_OK)
        return infer->err->status;
    *y = *x;
    for (int axis = 2; axis < x->rank; axis++) {
        if (x->dims[axis] == 0)
            return dg_infer_fail(infer, DG_ERR_SHAPE, "X has shape %s, with no pixel to sample",
                                 dg_shape_text(infer->symbols, x).text);
        y->dims[axis] = grid->rank == x->rank ? grid->dims[axis - 1] : DG_DIM_UNKNOWN;
    }
    return DG_OK;
}

/* ---- One axis of a point ---- */

struct problem {
    const dg_run *run;
    dg_image_sampler sampler;
    int mode, padding;
    bool aligns_corners;
    int n_axes;
    int64_t points; /* of one image */
    int64_t sizes[DG_MAX_RANK], strides[DG_MAX_RANK];
};

static float to_pixels(float coordinate, int64_t size, bool aligns)
{
    return ((coordinate + 1) * (float)(size - aligns) - (float)!aligns) / 2;
}

/* In pixels. It is rounded as the grid's dtype would, since that decides which pixel is nearest. */
static double position_of(const struct problem *problem, int64_t index, int64_t size)
{
    const dg_tensor *grid = problem->run->in[GRID];
    double coordinate = dg_load_real(grid->type.dtype, grid->data, index);
    bool aligns = problem->aligns_corners;

    if (grid->type.dtype == DG_FLOAT64)
        return ((coordinate + 1) * (double)(size - aligns) - !aligns) / 2;
    return to_pixels((float)coordinate, size, aligns);
}

/* After which the reflections repeat. */
static int64_t period_of(const struct problem *problem, int64_t size)
{
    return dg_max(2 * (size - problem->aligns_corners), 1);
}

/* For a position outside the image: one that gives the same sample, and fits an integer. */
static double bring_near(const struct problem *problem, double position, int64_t size)
{
    double margin = problem->aligns_corners ? 0 : 0.5;

    if (problem->padding == REFLECTION)
        return isfinite(position) ? fmod(position, (double)period_of(problem, size)) : -margin;
    return fmin(fmax(position, -MOST_AXIS_TERMS), (double)size + MOST_AXIS_TERMS);
}

/* The pixel that stands in for one outside the image; -1 for none. */
static int64_t pad(const struct problem *problem, int64_t pixel, int64_t size)
{
    if (problem->padding != REFLECTION)
        return problem->padding == ZEROS ? -1 : pixel < 0 ? 0 : size - 1;

    int64_t period = period_of(problem, size);
    pixel = (pixel % period + period) % period;
    return pixel < size ? pixel : period - !problem->aligns_corners - pixel;
}

DG_INLINE void add_pixel(const struct problem *problem, int axis, int64_t pixel, double weight,
                         dg_stencil_terms *terms)
{
    if (pixel < 0 || pixel >= problem->sizes[axis])
        pixel = pad(problem, pixel, problem->sizes[axis]);
    if (pixel >= 0)
        dg_add_term(terms, pixel * problem->strides[axis], weight);
}

/* Keys' kernel, for a distance of at most 2. */
static double cubic_weight(double distance)
{
    const double a = -0.75;

    if (distance <= 1)
        return ((a + 2) * distance - (a + 3)) * distance * distance + 1;
    return a * (((distance - 5) * distance + 8) * distance - 4);
}

static void list_terms(const struct problem *problem, int axis, double position,
                       dg_stencil_terms *terms)
{
    if (!(position >= -1 && position <= (double)problem->sizes[axis]))
        position = bring_near(problem, position, problem->sizes[axis]);

    int64_t below = dg_pixel_below(position);
    double past = position - (double)below;
    if (problem->mode == LINEAR) {
        add_pixel(problem, axis, below, 1 - past, terms);
        add_pixel(problem, axis, below + 1, past, terms);
    } else if (problem->mode == NEAREST) { /* a tie goes to the even pixel */
        add_pixel(problem, axis, below + ((past > 0.5) | ((past == 0.5) & below)), 1, terms);
    } else {
        for (int step = -1; step <= 2; step++)
            add_pixel(problem, axis, below + step, cubic_weight(fabs(past - step)), terms);
    }
}

/* ---- Any form: a stencil for each point ---- */

static void sample_points(void *context, int64_t begin, int64_t end, int worker)
{
    const struct problem *problem = context;
    dg_stencil_term *room = dg_sampler_room(&problem->sampler, worker);
    dg_stencil stencil = {.columns = {room}, .rows = {room + MOST_AXIS_TERMS}};
    int64_t image = begin / problem->points, pixel = begin % problem->points;

    for (int64_t point = begin; point < end; point++) {
        for (int axis = 0; axis < problem->n_axes; axis++) {
            int64_t index = (point + 1) * problem->n_axes - 1 - axis;
            list_terms(problem, axis, position_of(problem, index, problem->sizes[axis]),
                       dg_stencil_next_axis(&stencil, axis));
        }
        dg_sample_pixel(&problem->sampler, &stencil, image, image, pixel);
        if (++pixel == problem->points) {
            pixel = 0;
            image++;
        }
    }
}

static struct problem describe(const dg_run *run)
{
    const dg_type *x = &run->in[X]->type, *y = &run->out[0]->type;
    struct problem problem = {
        .run = run,
        .mode = dg_attr_choice(run->node, "mode", modes),
        .padding = dg_attr_choice(run->node, "padding_mode", paddings),
        .aligns_corners = dg_attr_int(run->node, "align_corners") != 0,
        .n_axes = x->rank - 2,
        .points = dg_type_count_axes(y, 2, y->rank),
    };

    memcpy(problem.sizes, x->dims + 2, (size_t)problem.n_axes * sizeof(int64_t));
    return problem;
}

static dg_status sample_by_stencils(const dg_run *run, bool tuned)
{
    const dg_type *x = &run->in[X]->type;
    struct problem problem = describe(run);
    int64_t most_rows = (int64_t)1 << problem.mode * (problem.n_axes - 1);

    if (!dg_open_sampler(run, tuned, MOST_AXIS_TERMS + most_rows, &problem.sampler))
        return run->err->status;
    for (int axis = 0; axis < problem.n_axes; axis++)
        problem.strides[axis] = dg_type_count_axes(x, 3 + axis, x->rank) * problem.sampler.x.pixel;
    dg_parallel_ranges(&run->machine->team, x->dims[0] * problem.points, POINTS_PER_RANGE,
                       sample_points, &problem);
    return dg_deliver_images(run, &problem.sampler.images);
}

static dg_status grid_sample_reference(const dg_run *run)
{
    return sample_by_stencils(run, false);
}

/* ---- Two axes, without cubics: padding and rounding move the points, for one kernel ---- */

static float mirrored(const struct problem *problem, float position, int64_t size)
{
    double period = (double)period_of(problem, size), at = bring_near(problem, position, size);

    at += at < 0 ? period : 0;
    return (float)fmin(at, period - !problem->aligns_corners - at);
}

static void place_points(const struct problem *problem, const float *grid, int axis,
                         dg_bilinear *job)
{
    const float rounder = 0x1.8p23F; /* a sum with it has no fraction */
    const int64_t size = problem->sizes[axis];
    const float last = (float)(size - 1);
    float *positions = job->positions[axis];

    for (int64_t i = 0; i < job->count; i++)
        positions[i] = to_pixels(grid[2 * i + 1 - axis], size, problem->aligns_corners);
    for (int64_t i = 0; problem->mode == NEAREST && i < job->count; i++)
        positions[i] = positions[i] + rounder - rounder;
    for (int64_t i = 0; problem->padding != ZEROS && i < job->count; i++) {
        float position = positions[i];
        if (problem->padding == REFLECTION && !(position >= 0 && position <= last))
            position = mirrored(problem, position, size);
        position = position > 0 ? position : 0;
        positions[i] = position < last ? position : last;
    }
}

static void sample_block(void *context, int64_t block, int worker)
{
    const struct problem *problem = context;
    const dg_run *run = problem->run;
    const int64_t blocks = dg_ceil_div(problem->points, DG_BILINEAR_POINTS);
    const int64_t image = block / blocks, first = block % blocks * DG_BILINEAR_POINTS;
    const int64_t channels = run->in[X]->type.dims[1],
                  pixels = problem->sizes[0] * problem->sizes[1];
    const float *grid = (const float *)run->in[GRID]->data + 2 * (image * problem->points + first);
    dg_bilinear job = {
        .height = problem->sizes[0],
        .width = problem->sizes[1],
        .channels = channels,
        .count = dg_min(problem->points - first, DG_BILINEAR_POINTS),
        .x = (const float *)run->in[X]->data + image * channels * pixels,
        .y = (float *)run->out[0]->data + image * channels * problem->points + first,
        .x_stride = pixels,
        .y_stride = problem->points,
    };

    (void)worker;
    for (int axis = 0; axis < 2; axis++)
        place_points(problem, grid, axis, &job);
    run->machine->kernels->bilinear->channels_first(&job);
}

static dg_status grid_sample_tuned(const dg_run *run)
{
    const dg_type *x = &run->in[X]->type;
    struct problem problem = describe(run);

    if (problem.n_axes != 2 || problem.mode == CUBIC || x->dtype != DG_FLOAT32 ||
        run->in[GRID]->type.dtype != DG_FLOAT32 || !dg_bilinear_takes(x->dims[2], x->dims[3]))
        return sample_by_stencils(run, true);
    dg_parallel_for(&run->machine->team,
                    x->dims[0] * dg_ceil_div(problem.points, DG_BILINEAR_POINTS), sample_block,
                    &problem);
    return DG_OK;
}

static void build_rule(dg_sharding_rule *rule)
{
    dg_name_axes(rule->out, 0);
    dg_rule_spell(rule, "ab,a -> ab");
    dg_spell_axes(&rule->in[GRID], 1, rule->out->letters + 2);
}

static const dg_sharding_def sharding = {
    .summary =
        "ab11,acd1 -> abcd. The grid's points are sharded, but not the pixels that they sample.",
    .build = build_rule,
};

const dg_op_def dg_op_grid_sample = {
    .name = "GridSample",
    .summary = "Images of any rank, interpolated at the points of a grid",
    .since_opset = 20,
    .oldest_opset = 16,
    .inputs = DG_PORTS({"X", DG_TYPES_FLOAT}, {"grid", DG_TYPES_FLOAT}),
    .outputs = DG_PORTS({"Y", DG_TYPES_FLOAT}),
    .attrs = DG_ATTRS({DG_INT("align_corners", 0)}, {DG_STRING("mode", "linear")},
                      {DG_STRING("padding_mode", "zeros")}),
    .sharding = &sharding,
    .upgrade = grid_sample_upgrade,
    .infer = grid_sample_infer,
    .reference = grid_sample_reference,
    .tuned = grid_sample_tuned,
};

static dg_value *expand_microsoft(dg_edit *edit, const dg_node *node)
{
    dg_node_spec spec = {&dg_op_grid_sample,
                         {dg_input(node, X), dg_input(node, GRID)},
                         {*dg_get_attr(node, "align_corners"), renamed_mode(node),
                          *dg_get_attr(node, "padding_mode")}};
    return dg_edit_add(edit, &spec);
}

const dg_op_def dg_op_microsoft_grid_sample = {
    .name = "GridSample",
    .domain = DG_DOMAIN_MICROSOFT,
    .summary = "ONNX's GridSample, for files below opset 16",
    .since_opset = 1,
    .inputs = DG_PORTS({"X", DG_TYPES_FLOAT}, {"Grid", DG_TYPES_FLOAT}),
    .outputs = DG_PORTS({"Y", DG_TYPES_FLOAT}),
    .attrs = DG_ATTRS({DG_INT("align_corners", 0)}, {DG_STRING("mode", "bilinear")},
                      {DG_STRING("padding_mode", "zeros")}),
    .expand = expand_microsoft,
};
