/* Brings images into the form that the kernels take, channels-last and in float32, and back. */
#include "kernels/move/convert.h"
#include "kernels/move/copy.h"
#include "ops/image/window.h"

static dg_type staged_type(const dg_tensor *images)
{
    dg_type type = images->type;

    type.dtype = dg_dtype_in(type.dtype, DG_TYPES_HALF) ? DG_FLOAT32 : type.dtype;
    return type;
}

/* Copies images of this channels-first type from one order of axes to the other. `last` is the
 * channels-last side: DG_COPY_TO or DG_COPY_FROM. */
static void reorder_channels(const dg_run *run, const dg_type *type, int last, void *to,
                             const void *from)
{
    int64_t channels = type->dims[1], pixels = dg_type_count_axes(type, 2, type->rank);
    dg_type shape = {type->dtype, 3, {type->dims[0], channels, pixels}};
    dg_copy copy = {type->dtype, to, from, .walk = dg_walk_over(&shape)};

    dg_walk_set_dense(&copy.walk, DG_COPY_TO, &shape);
    dg_walk_set_dense(&copy.walk, DG_COPY_FROM, &shape);
    copy.walk.axes[1].strides[last] = 1;
    copy.walk.axes[2].strides[last] = channels;
    dg_copy_strided(&run->machine->team, &copy);
}

bool dg_stage_images(const dg_run *run, dg_staged_images *staged)
{
    const dg_tensor *x = run->in[0];

    *staged = (dg_staged_images){x->data, run->out[0]->data};
    if (dg_is_channels_last(run->node))
        return true;

    dg_type x_type = staged_type(x), y_type = staged_type(run->out[0]);
    const void *wide = x->data;
    if (x_type.dtype != x->type.dtype)
        wide = dg_as_float32(run, x->type.dtype, x->data, dg_type_count(&x_type));
    void *reordered = dg_run_scratch(run, dg_type_bytes(&x_type));
    *staged = (dg_staged_images){reordered, dg_run_scratch(run, dg_type_bytes(&y_type))};
    if (!wide || !staged->x || !staged->y)
        return false;

    reorder_channels(run, &x_type, DG_COPY_TO, reordered, wide);
    return true;
}

dg_status dg_deliver_images(const dg_run *run, const dg_staged_images *staged)
{
    const dg_tensor *y = run->out[0];
    if (staged->y == y->data)
        return DG_OK;

    dg_type type = staged_type(y);
    void *wide = type.dtype == y->type.dtype ? y->data : dg_run_scratch(run, dg_type_bytes(&type));
    if (!wide)
        return run->err->status;

    reorder_channels(run, &type, DG_COPY_FROM, wide, staged->y);
    if (wide != y->data)
        dg_convert_parallel(run->machine, type.dtype, wide, y->type.dtype, y->data,
                            dg_type_count(&type));
    return DG_OK;
}
