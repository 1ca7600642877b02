/* CumExtreme, which is PyTorch's cummax and cummin. Of equal elements it names the last, and a NaN
 * beats every number. */
#include "ops/sharding.h"

#include <math.h>

enum { ELEMENTS_PER_TASK = 1 << 14 };

struct scan {
    const dg_run *run;
    int64_t length, inner;
    bool is_largest;
};

/* Each line takes its turn a position at a time, so that memory is read in order. */
#define DEFINE_SCAN(type)                                                                   \
    static void scan_##type(void *context, int64_t begin, int64_t end, int worker)          \
    {                                                                                       \
        const struct scan scan = *(const struct scan *)context;                             \
        const type *x = scan.run->in[0]->data;                                              \
        int64_t *places = scan.run->out[1]->data;                                           \
        __typeof__(type) *y = scan.run->out[0]->data;                                       \
                                                                                            \
        (void)worker;                                                                       \
        for (int64_t step = begin * scan.length; step < end * scan.length; step++) {        \
            const int64_t position = step % scan.length;                                    \
            for (int64_t i = step * scan.inner; i < (step + 1) * scan.inner; i++) {         \
                const type best = position > 0 ? y[i - scan.inner] : x[i];                  \
                const bool wins =                                                           \
                    (scan.is_largest ? x[i] >= best : x[i] <= best) || isnan((double)x[i]); \
                y[i] = wins ? x[i] : best;                                                  \
                places[i] = wins ? position : places[i - scan.inner];                       \
            }                                                                               \
        }                                                                                   \
    }

DEFINE_SCAN(float)
DEFINE_SCAN(double)
DEFINE_SCAN(int64_t)

static dg_status extreme_reference(const dg_run *run)
{
    const dg_type *type = &run->in[0]->type;
    const int axis = dg_wrap_axis(dg_attr_int(run->node, "axis"), type->rank);
    struct scan scan = {run, type->dims[axis], dg_type_count_axes(type, axis + 1, type->rank),
                        dg_attr_int(run->node, "largest") != 0};

    dg_parallel_ranges(&run->machine->team, dg_type_count_axes(type, 0, axis),
                       ELEMENTS_PER_TASK / (scan.length * scan.inner),
                       type->dtype == DG_FLOAT32   ? scan_float
                       : type->dtype == DG_FLOAT64 ? scan_double
                                                   : scan_int64_t,
                       &scan);
    return DG_OK;
}

static dg_status extreme_infer(const dg_infer *infer)
{
    infer->out[1].type = *infer->in[0].type;
    infer->out[1].type.dtype = DG_INT64;
    return dg_infer_along_axis(infer);
}

static const dg_sharding_def sharding = {
    .summary = "ab -> a1,a1. The searched axis is whole.",
    .own_axes = "searched",
    .build = dg_build_axis_rule,
    .depends_on = {"axis"},
};

#define SCANNED (DG_TYPE(DG_FLOAT32) | DG_TYPE(DG_FLOAT64) | DG_TYPE(DG_INT64))

const dg_op_def dg_op_cum_extreme = {
    .name = "CumExtreme",
    .domain = DG_DOMAIN_DOUGONG,
    .summary = "The largest or smallest element so far along an axis, and its index",
    .since_opset = 1,
    .inputs = DG_PORTS({"x", SCANNED}),
    .outputs = DG_PORTS({"y", SCANNED}, {"indices", DG_TYPE(DG_INT64)}),
    .attrs = DG_ATTRS({DG_INT("axis", 0)}, {DG_INT("largest", 1)}),
    .sharding = &sharding,
    .infer = extreme_infer,
    .reference = extreme_reference,
};
