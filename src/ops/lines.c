#include "ops/lines.h"

#include "tensor/element.h"

enum { ELEMENTS_PER_TASK = 4096 };

struct lines {
    const dg_run *run;
    dg_line_fn *fn;
    int64_t length, inner;
    double *buffers; /* two lines for each worker */
};

static void map_some_lines(void *context, int64_t begin, int64_t end, int worker)
{
    const struct lines *lines = context;
    const dg_tensor *in = lines->run->in[0], *out = lines->run->out[0];
    int64_t length = lines->length, inner = lines->inner;
    double *x = lines->buffers + 2 * length * worker, *y = x + length;

    for (int64_t line = begin; line < end; line++) {
        int64_t start = line / inner * length * inner + line % inner;
        for (int64_t i = 0; i < length; i++)
            x[i] = dg_load_double(in->type.dtype, in->data, start + i * inner);
        lines->fn(lines->run->node, x, y, length);
        for (int64_t i = 0; i < length; i++)
            dg_store_double(out->type.dtype, out->data, start + i * inner, y[i]);
    }
}

dg_status dg_map_lines(const dg_run *run, int64_t axis, dg_line_fn *fn)
{
    const dg_type *type = &run->in[0]->type;
    int along = dg_wrap_axis(axis, type->rank);
    struct lines lines = {run, fn, type->dims[along],
                          dg_type_count_axes(type, along + 1, type->rank)};
    int64_t n_lines = dg_type_count(type) / lines.length;
    dg_team team = n_lines > 1 ? run->machine->team : (dg_team){1};

    lines.buffers = dg_run_scratch(run, (size_t)(2 * lines.length * team.size) * sizeof(double));
    if (!lines.buffers)
        return run->err->status;
    dg_parallel_ranges(&team, n_lines, dg_ceil_div(ELEMENTS_PER_TASK, lines.length), map_some_lines,
                       &lines);
    return DG_OK;
}

dg_softmax dg_lines_of(const dg_run *run, dg_softmax_kind kind)
{
    const dg_type *type = &run->in[0]->type;
    int axis = dg_wrap_axis(dg_attr_int(run->node, "axis"), type->rank);

    return (dg_softmax){
        .kind = kind,
        .dtype = type->dtype,
        .outer = dg_type_count_axes(type, 0, axis),
        .length = type->dims[axis],
        .inner = dg_type_count_axes(type, axis + 1, type->rank),
        .x = run->in[0]->data,
        .y = run->out[0]->data,
    };
}
