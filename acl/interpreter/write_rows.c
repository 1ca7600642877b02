/* Outputs that are written after the graph has run: a few rows of a large tensor, which the graph
 * would copy whole, and results whose shape depends on the data. */
#include "interpreter/functions.h"
#include "interpreter/scope.h"

#include <inttypes.h>
#include <string.h>

struct row_writer {
    const struct stage *stage; /* whose one output is the tensor's address */
    struct tensor tensor;
    const int64_t *places;
    const char *rows;
    int64_t n_rows, width, capacity;
    const int64_t *sizes; /* if set, `rows` starts with one result of this shape */
    int rank;
};

static int64_t position_of(const dg_descriptor *view, int64_t index)
{
    int64_t position = view->offset;

    for (int axis = view->rank - 1; axis >= 0 && view->has_strides; axis--) {
        position += index % view->dims[axis] * view->strides[axis];
        index /= view->dims[axis];
    }
    return position + index;
}

static aclnnStatus write_rows(const char *caller, void *context)
{
    const struct row_writer *writer = context;
    const dg_descriptor *view = &writer->tensor.descriptor;
    int64_t size = dg_dtype_bits(view->dtype) / 8;
    int64_t run = writer->tensor.is_contiguous ? writer->width : 1;

    for (int64_t i = 0; i < writer->n_rows; i++) {
        if (writer->places[i] >= writer->capacity)
            return fail(caller, ACLNN_ERR_PARAM_INVALID,
                        "an index is out of range: %s has %" PRId64 " rows, and no row %" PRId64,
                        writer->tensor.name, writer->capacity, writer->places[i]);
    }
    for (int64_t i = 0; i < writer->n_rows; i++) {
        for (int64_t j = 0; j < writer->width && writer->places[i] >= 0; j += run) {
            int64_t position = position_of(view, writer->places[i] * writer->width + j);
            memcpy((char *)writer->stage->outputs[0] + position * size,
                   writer->rows + (i * writer->width + j) * size, (size_t)(run * size));
        }
    }
    return ACLNN_SUCCESS;
}

static void set_shape(const aclTensor *handle, const int64_t *sizes, int rank)
{
    struct tensor tensor;
    dg_descriptor *view = &tensor.descriptor;

    if (!registry_read(KIND_TENSOR, handle, &tensor)) /* the program has destroyed it */
        return;
    view->rank = rank;
    for (int64_t axis = rank - 1, stride = 1; axis >= 0; stride *= sizes[axis--]) {
        view->dims[axis] = sizes[axis];
        view->strides[axis] = stride;
    }
    registry_write(KIND_TENSOR, handle, &tensor);
}

static aclnnStatus write_result(const char *caller, void *context)
{
    struct row_writer writer = *(const struct row_writer *)context;
    const dg_descriptor *view = &writer.tensor.descriptor;
    const bool fits = view->rank == writer.rank &&
                      memcmp(view->dims, writer.sizes, (size_t)view->rank * sizeof(int64_t)) == 0;
    const int64_t room = writer.width, first = 0;

    writer.places = &first;
    writer.width = 1;
    for (int axis = 0; axis < writer.rank; axis++)
        writer.width *= writer.sizes[axis];
    if (writer.width > room)
        return fail(caller, ACLNN_ERR_PARAM_INVALID,
                    "%s has room for %" PRId64 " elements, but the result has %" PRId64,
                    writer.tensor.name, room, writer.width);
    if (!fits && !writer.tensor.is_contiguous)
        return fail(caller, ACLNN_ERR_PARAM_INVALID,
                    "%s must be contiguous, since it takes the result's shape", writer.tensor.name);
    if (writer.tensor.is_contiguous)
        set_shape(writer.tensor.handle, writer.sizes, writer.rank);
    return write_rows(caller, &writer);
}

/* Makes the value an output of the graph, and gives where it will be. */
static const void *keep(struct scope *scope, const char *name, struct value value, dg_dtype dtype)
{
    struct given *given = scope_allocate(scope, sizeof *given);
    dg_descriptor descriptor = describe(scope, value);
    struct value out = {TENSOR, dtype, .given = given};

    if (!given)
        return NULL;
    descriptor.dtype = dtype;
    given->tensor = plan_temporary(scope->plan, name, descriptor);
    store(scope, value, out);
    append(scope, &scope->outputs, out);
    return given->tensor.data;
}

static void require_plain(struct scope *scope, const struct tensor *tensor)
{
    const dg_descriptor *view = &tensor->descriptor;

    plan_require(scope->plan, !dg_format_is_tiled(view->format) && dg_dtype_bits(view->dtype) >= 8,
                 "%s must have a plain format, and elements of 8 bits or more", tensor->name);
}

static void add_writer(struct scope *scope, const struct row_writer *writer)
{
    struct row_writer *kept = plan_allocate(scope->plan, sizeof *writer);

    if (kept) {
        *kept = *writer;
        append(scope, &scope->row_writers, (struct value){.writer = kept});
    }
}

/* The rows and their places are computed tensors of [n, width] and [n]. */
struct value builtin_write_rows(struct scope *scope, const struct value *x)
{
    if (!is_ok(scope))
        return (struct value){0};

    const struct tensor *tensor = &x[0].given->tensor;
    const dg_descriptor *view = &tensor->descriptor, rows = describe(scope, x[1]);
    struct row_writer writer = {.tensor = *tensor, .n_rows = rows.dims[0], .width = rows.dims[1]};
    int64_t count = 1;

    require_plain(scope, tensor);
    if (is_empty(view))
        return x[0];
    for (int axis = 0; axis < view->rank; axis++)
        count *= view->dims[axis];
    writer.capacity = writer.width > 0 ? count / writer.width : 0;
    writer.rows = keep(scope, tensor->name, x[1], view->dtype);
    writer.places = keep(scope, tensor->name, x[2], DG_INT64);
    add_writer(scope, &writer);
    return x[0];
}

/* The elements are a computed list as long as the tensor, and the sizes are computed too. */
struct value builtin_shrink(struct scope *scope, const struct value *x)
{
    if (!is_ok(scope))
        return (struct value){0};

    const struct tensor *tensor = &x[0].given->tensor;
    struct row_writer writer = {.tensor = *tensor,
                                .n_rows = 1,
                                .width = describe(scope, x[1]).dims[0],
                                .capacity = 1,
                                .rank = (int)describe(scope, x[2]).dims[0]};

    require_plain(scope, tensor);
    writer.rows = keep(scope, tensor->name, x[1], tensor->descriptor.dtype);
    writer.sizes = keep(scope, tensor->name, x[2], DG_INT64);
    add_writer(scope, &writer);
    return x[0];
}

void add_row_writers(struct scope *scope)
{
    for (int64_t i = 0; i < scope->row_writers.i; i++) {
        struct row_writer *writer = scope->row_writers.items[i].writer;
        struct stage *stage = plan_add_stage(scope->plan, 0, 1);
        if (!stage)
            return;
        stage_add_output(stage, &writer->tensor);
        stage->run = writer->sizes ? write_result : write_rows;
        stage->context = writer;
        writer->stage = stage;
    }
}
