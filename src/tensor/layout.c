#include "tensor/layout.h"

#include <assert.h>

dg_layout dg_layout_begin(const dg_type *logical)
{
    return (dg_layout){.logical = dg_type_make(logical->dtype, logical->rank, logical->dims)};
}

void dg_layout_add_inner(dg_layout *layout, int logical_axis, int64_t step, int64_t extent)
{
    assert(layout->rank < DG_MAX_STORAGE_RANK);
    layout->axes[layout->rank++] = (dg_layout_axis){logical_axis, step, extent};
}

void dg_layout_add_blocks(dg_layout *layout, int logical_axis, int64_t step)
{
    int64_t n_blocks = dg_ceil_div(layout->logical.dims[logical_axis], step);
    dg_layout_add_inner(layout, logical_axis, step, n_blocks);
}

int64_t dg_layout_count(const dg_layout *layout)
{
    int64_t count = 1;
    for (int i = 0; i < layout->rank; i++)
        count *= layout->axes[i].extent;
    return count;
}

size_t dg_layout_bytes(const dg_layout *layout)
{
    return dg_dtype_bytes(layout->logical.dtype, dg_layout_count(layout));
}

int64_t dg_layout_offset(const dg_layout *layout, const int64_t *index)
{
    int64_t offset = 0;
    for (int i = 0; i < layout->rank; i++) {
        const dg_layout_axis *axis = &layout->axes[i];
        offset = offset * axis->extent + index[axis->logical_axis] / axis->step % axis->extent;
    }
    return offset;
}

bool dg_layout_index(const dg_layout *layout, int64_t offset, int64_t *index)
{
    bool is_element = true;

    for (int axis = 0; axis < layout->logical.rank; axis++)
        index[axis] = 0;
    for (int i = layout->rank - 1; i >= 0; i--) {
        const dg_layout_axis *axis = &layout->axes[i];
        index[axis->logical_axis] += offset % axis->extent * axis->step;
        is_element &= index[axis->logical_axis] < layout->logical.dims[axis->logical_axis];
        offset /= axis->extent;
    }
    return is_element;
}

bool dg_layouts_equal(const dg_layout *a, const dg_layout *b)
{
    if (a->rank != b->rank || a->records != b->records || a->logical.dtype != b->logical.dtype ||
        !dg_shapes_provably_equal(&a->logical, &b->logical))
        return false;
    for (int i = 0; i < a->rank; i++) {
        const dg_layout_axis *x = &a->axes[i], *y = &b->axes[i];
        if (x->logical_axis != y->logical_axis || x->step != y->step || x->extent != y->extent)
            return false;
    }
    return true;
}
