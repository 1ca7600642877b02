#include "kernels/move/convert.h"

#include "tensor/element.h"
#include "tensor/narrow.h"

#include <string.h>

enum { BLOCK = 512, GRAIN = 16384 };

#define WHOLE_NUMBERS (DG_TYPES_INTEGER | DG_TYPES_NIBBLE_INT | DG_TYPE(DG_BOOL))
#define EXACT_IN_FLOAT32 (DG_TYPES_NARROW | DG_TYPES_HALF | DG_TYPE(DG_FLOAT32))

static int64_t truncate_to_nibble(dg_dtype dtype, double value)
{
    int lowest = dtype == DG_INT4 ? -8 : 0;
    return value > lowest - 1 && value < lowest + 16 ? (int64_t)value : 0;
}

void dg_convert_reference(dg_dtype from, const void *in, dg_dtype to, void *out, int64_t count)
{
    bool is_whole = dg_dtype_in(from, WHOLE_NUMBERS);

    for (int64_t i = 0; i < count; i++) {
        if (is_whole && dg_dtype_in(to, WHOLE_NUMBERS)) {
            dg_store_int(to, out, i, dg_load_int(from, in, i));
        } else if (is_whole && to != DG_FLOAT64) { /* going through double would round twice */
            int64_t value = dg_load_int(from, in, i);
            dg_store_double(to, out, i, from == DG_UINT64 ? (float)(uint64_t)value : (float)value);
        } else if (dg_dtype_in(to, DG_TYPES_NIBBLE_INT)) {
            dg_store_int(to, out, i, truncate_to_nibble(to, dg_load_double(from, in, i)));
        } else {
            dg_store_double(to, out, i, dg_load_double(from, in, i));
        }
    }
    if (dg_dtype_bits(to) == 4 && count % 2 != 0)
        dg_store_nibble(out, count, 0);
}

/* Two kernels stand in for every pair of dtypes: one into a hub, and one out of it. */
struct route {
    dg_dtype hub; /* DG_UNDEFINED if neither hub would give the right result */
    dg_convert_fn *enter, *leave;
};

static struct route find_route(const dg_convert_kernels *kernels, dg_dtype from, dg_dtype to)
{
    bool is_whole = dg_dtype_in(from, WHOLE_NUMBERS);
    if (dg_dtype_in(to, DG_TYPES_NARROW & ~DG_TYPES_FP8))
        return (struct route){DG_UNDEFINED};
    if (dg_dtype_in(from, DG_TYPES_NIBBLE_INT) && dg_dtype_in(to, WHOLE_NUMBERS))
        return (struct route){DG_UNDEFINED};
    bool fits_int64 = is_whole && !dg_dtype_in(from, DG_TYPES_NIBBLE_INT | DG_TYPE(DG_UINT64));
    if ((is_whole && dg_dtype_in(to, WHOLE_NUMBERS)) || (fits_int64 && to == DG_FLOAT64))
        return (struct route){DG_INT64, kernels->to_int64, kernels->from_int64};

    bool rounds_to_float32 = to == DG_FLOAT32 || (is_whole && dg_dtype_in(to, DG_TYPES_HALF));
    if (rounds_to_float32 || (dg_dtype_in(from, EXACT_IN_FLOAT32) && to != DG_UINT64))
        return (struct route){DG_FLOAT32, kernels->to_float32, kernels->from_float32};
    return (struct route){DG_UNDEFINED};
}

static void convert_through_hub(const struct route *route, dg_dtype from, const char *in,
                                dg_dtype to, char *out, int64_t count)
{
    _Alignas(DG_CACHE_LINE) char hub[BLOCK * sizeof(int64_t)];

    for (int64_t done = 0; done < count; done += BLOCK) {
        int64_t length = dg_min(BLOCK, count - done);
        route->enter(from, in + dg_dtype_bytes(from, done), hub, length);
        route->leave(to, hub, out + dg_dtype_bytes(to, done), length);
    }
}

void dg_convert(const dg_kernels *kernels, dg_dtype from, const void *in, dg_dtype to, void *out,
                int64_t count)
{
    if (from == to) {
        if (in != out && count > 0)
            memcpy(out, in, dg_dtype_bytes(to, count));
        return;
    }

    struct route route = find_route(kernels->convert, from, to);
    if (route.hub == DG_UNDEFINED)
        dg_convert_reference(from, in, to, out, count);
    else if (to == route.hub)
        route.enter(from, in, out, count);
    else if (from == route.hub)
        route.leave(to, in, out, count);
    else
        convert_through_hub(&route, from, in, to, out, count);
}

struct job {
    const dg_kernels *kernels;
    dg_dtype from, to;
    const char *in;
    char *out;
};

static void convert_range(void *context, int64_t begin, int64_t end, int worker)
{
    const struct job *job = context;
    (void)worker;
    dg_convert(job->kernels, job->from, job->in + dg_dtype_bytes(job->from, begin), job->to,
               job->out + dg_dtype_bytes(job->to, begin), end - begin);
}

void dg_convert_parallel(const dg_machine *machine, dg_dtype from, const void *in, dg_dtype to,
                         void *out, int64_t count)
{
    struct job job = {machine->kernels, from, to, in, out};
    bool is_brief = from == to && count < 4 * (int64_t)GRAIN;

    dg_parallel_ranges(dg_team_for_job(&machine->team, is_brief), count, GRAIN, convert_range,
                       &job);
}
