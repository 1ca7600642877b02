/* DepthToSpace and SpaceToDepth: one strided copy, in either direction, between the deep tensor
 * [N, C * b * b, H, W] and the wide one [N, C, H * b, W * b]. */
#include "ops/movement.h"

enum { BATCH, CHANNELS, HEIGHT, WIDTH, RANK };
enum { MAX_BLOCKSIZE = 1 << 16 };

/* Whether the place within a block, or the channel, is the outer part of the depth. */
enum { BLOCK_FIRST, CHANNEL_FIRST };
static const char *const modes[] = {"DCR", "CRD", NULL};

static bool widens(const dg_node *node)
{
    return node->op == &dg_op_depth_to_space;
}

static dg_status scale_axis(const dg_infer *infer, int axis, int64_t factor, bool grows)
{
    dg_dim *dim = &infer->out[0].type.dims[axis];

    if (!dg_dim_is_number(*dim) ||
        (grows ? *dim <= DG_MAX_ELEMENTS / factor : *dim % factor == 0)) {
        *dim = (grows ? dg_dim_mul : dg_dim_div)(infer->symbols, *dim, factor);
        return DG_OK;
    }
    return dg_infer_fail(infer, DG_ERR_SHAPE,
                         "axis %d has size %" PRId64 ", which cannot be %s by %" PRId64, axis, *dim,
                         grows ? "multiplied" : "divided", factor);
}

static dg_status depth_space_infer(const dg_infer *infer)
{
    const dg_type *x = infer->in[0].type;
    int64_t block = dg_attr_int(infer->node, "blocksize");
    bool to_space = widens(infer->node);

    if (dg_check_choice(infer, "mode", modes) != DG_OK)
        return infer->err->status;
    if (block < 1 || block > MAX_BLOCKSIZE)
        return dg_infer_fail(infer, DG_ERR_VALUE, "blocksize is %" PRId64 ", but must be 1 to %d",
                             block, MAX_BLOCKSIZE);
    if (x->rank != RANK && x->rank != DG_RANK_UNKNOWN)
        return dg_infer_fail(infer, DG_ERR_SHAPE, "needs rank 4, but the input has shape %s",
                             dg_shape_text(infer->symbols, x).text);

    infer->out[0].type = x->rank == RANK ? *x : dg_type_of_rank(x->dtype, RANK);
    if (scale_axis(infer, CHANNELS, block * block, !to_space) != DG_OK ||
        scale_axis(infer, HEIGHT, block, to_space) != DG_OK)
        return infer->err->status;
    return scale_axis(infer, WIDTH, block, to_space);
}

static dg_status depth_space_reference(const dg_run *run)
{
    const dg_tensor *x = run->in[0], *y = run->out[0];
    bool to_space = widens(run->node);
    bool is_block_first = dg_attr_choice(run->node, "mode", modes) == BLOCK_FIRST;
    const dg_dim *deep = (to_space ? x : y)->type.dims;
    int64_t block = dg_attr_int(run->node, "blocksize");
    int64_t n_channels = deep[CHANNELS] / (block * block), plane = deep[HEIGHT] * deep[WIDTH];

    /* The wide tensor, seen as [N, C, H, b, W, b], and where each of those steps in the deep one.
     */
    dg_type wide = {
        x->type.dtype, 6, {deep[BATCH], n_channels, deep[HEIGHT], block, deep[WIDTH], block}};
    int64_t channel_step = is_block_first ? plane : block * block * plane;
    int64_t column_step = is_block_first ? n_channels * plane : plane;
    int64_t steps[] = {
        deep[CHANNELS] * plane, channel_step, deep[WIDTH], block * column_step, 1, column_step};

    dg_copy copy = {x->type.dtype, y->data, x->data, .walk = dg_walk_over(&wide)};
    dg_walk_set_dense(&copy.walk, to_space ? DG_COPY_TO : DG_COPY_FROM, &wide);
    for (int axis = 0; axis < wide.rank; axis++)
        copy.walk.axes[axis].strides[to_space ? DG_COPY_FROM : DG_COPY_TO] = steps[axis];
    dg_copy_strided(&run->machine->team, &copy);
    return DG_OK;
}

static void build_rule(dg_sharding_rule *rule)
{
    dg_rule_pass_other_axes(rule, dg_axes_from(CHANNELS, RANK));
}

static const dg_sharding_def sharding = {
    .summary = "abcd -> a111. Only the batch can be sharded.",
    .build = build_rule,
};

const dg_op_def dg_op_depth_to_space = {
    .name = "DepthToSpace",
    .summary = "Spreads the channels of each pixel over a square block of pixels",
    .since_opset = 1,
    .inputs = DG_PORTS({"input", DG_TYPES_BYTES}),
    .outputs = DG_PORTS({"output", DG_TYPES_BYTES}),
    .attrs = DG_ATTRS({DG_INT("blocksize", 0), DG_REQUIRED}, {DG_STRING("mode", "DCR")}),
    .sharding = &sharding,
    .infer = depth_space_infer,
    .reference = depth_space_reference,
};

const dg_op_def dg_op_space_to_depth = {
    .name = "SpaceToDepth",
    .summary = "Gathers each square block of pixels into the channels of one",
    .since_opset = 1,
    .inputs = DG_PORTS({"input", DG_TYPES_BYTES}),
    .outputs = DG_PORTS({"output", DG_TYPES_BYTES}),
    .attrs = DG_ATTRS({DG_INT("blocksize", 0), DG_REQUIRED}, {DG_STRING("mode", "DCR")}),
    .sharding = &sharding,
    .infer = depth_space_infer,
    .reference = depth_space_reference,
};
