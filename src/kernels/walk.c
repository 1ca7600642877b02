#include "kernels/walk.h"

dg_walk dg_walk_over(const dg_type *shape)
{
    dg_walk walk = {.rank = shape->rank};
    for (int axis = 0; axis < shape->rank; axis++)
        walk.axes[axis].extent = shape->dims[axis];
    return walk;
}

void dg_walk_set_dense(dg_walk *walk, int operand, const dg_type *type)
{
    dg_walk_axis *aligned = walk->axes + (walk->rank - type->rank);
    int64_t stride = 1;

    for (int axis = type->rank - 1; axis >= 0; axis--) {
        aligned[axis].strides[operand] = type->dims[axis] == 1 ? 0 : stride;
        stride *= type->dims[axis];
    }
}

static bool continues(const dg_walk_axis *outer, const dg_walk_axis *inner)
{
    for (int i = 0; i < DG_WALK_OPERANDS; i++) {
        if (outer->strides[i] != inner->strides[i] * inner->extent)
            return false;
    }
    return true;
}

void dg_walk_simplify(dg_walk *walk)
{
    int kept = 0;

    for (int i = 0; i < walk->rank; i++) {
        dg_walk_axis axis = walk->axes[i];
        if (axis.extent == 1)
            continue;
        if (kept > 0 && continues(&walk->axes[kept - 1], &axis))
            axis.extent *= walk->axes[--kept].extent;
        walk->axes[kept++] = axis;
    }
    if (kept == 0)
        walk->axes[kept++] = (dg_walk_axis){.extent = 1};
    walk->rank = kept;
}

int64_t dg_walk_count(const dg_walk *walk)
{
    int64_t count = 1;
    for (int axis = 0; axis < walk->rank; axis++)
        count *= walk->axes[axis].extent;
    return count;
}

struct cursor {
    int64_t positions[DG_MAX_STORAGE_RANK];
    int64_t offsets[DG_WALK_OPERANDS];
};

static void move(struct cursor *cursor, const dg_walk *walk, int axis, int64_t steps)
{
    cursor->positions[axis] += steps;
    for (int i = 0; i < DG_WALK_OPERANDS; i++)
        cursor->offsets[i] += steps * walk->axes[axis].strides[i];
}

static struct cursor cursor_at(const dg_walk *walk, int64_t index)
{
    struct cursor cursor = {0};
    for (int axis = walk->rank - 1; axis >= 0 && index > 0; axis--) {
        move(&cursor, walk, axis, index % walk->axes[axis].extent);
        index /= walk->axes[axis].extent;
    }
    return cursor;
}

void dg_walk_offsets(const dg_walk *walk, int64_t index, int64_t offsets[DG_WALK_OPERANDS])
{
    struct cursor cursor = cursor_at(walk, index);
    for (int i = 0; i < DG_WALK_OPERANDS; i++)
        offsets[i] = cursor.offsets[i];
}

void dg_walk_range(const dg_walk *walk, int64_t begin, int64_t end, dg_walk_fn *fn, void *context,
                   int worker)
{
    int inner = walk->rank - 1;
    struct cursor cursor = cursor_at(walk, begin);

    while (begin < end) {
        int64_t count = dg_min(end - begin, walk->axes[inner].extent - cursor.positions[inner]);
        fn(context, cursor.offsets, count, worker);
        begin += count;

        move(&cursor, walk, inner, count);
        for (int axis = inner; axis > 0 && cursor.positions[axis] == walk->axes[axis].extent;
             axis--) {
            move(&cursor, walk, axis, -walk->axes[axis].extent);
            move(&cursor, walk, axis - 1, 1);
        }
    }
}

struct job {
    const dg_walk *walk;
    dg_walk_fn *fn;
    void *context;
};

static void do_range(void *context, int64_t begin, int64_t end, int worker)
{
    const struct job *job = context;
    dg_walk_range(job->walk, begin, end, job->fn, job->context, worker);
}

void dg_walk_parallel(const dg_walk *walk, const dg_team *team, int64_t grain, dg_walk_fn *fn,
                      void *context)
{
    struct job job = {walk, fn, context};
    dg_parallel_ranges(team, dg_walk_count(walk), grain, do_range, &job);
}
