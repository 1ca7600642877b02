#include "passes/quant/int8_columns.h"

#include "kernels/quant/quantize.h"
#include "ops/ops.h"

#include <math.h>
#include <stdlib.h>

enum { PIECE = 4096, GRAIN = 16 * PIECE };

struct quantizer {
    dg_derivation derivation;
    const dg_kernels *kernels;
    dg_float_weight weight;
    bool depth_is_last;
    int64_t n, width; /* of the product, and of the weight as it is stored */
    float *largest;   /* [workers][n], while the scales are found */
    float *inverses;  /* of the scales */
};

/* Reads from an element to the end of its row at most, and says how many that was. */
static int64_t read_piece(const struct quantizer *job, int64_t first, int64_t end, float *to)
{
    const int64_t count = dg_min(dg_min(end - first, job->width - first % job->width), PIECE);

    dg_read_floats(job->kernels, &job->weight, (dg_element_range){first, count}, to);
    return count;
}

/* A NaN stays, so that its column's results are NaN as before. */
static float larger(float largest, float x)
{
    return largest < x || isnan(x) ? x : largest;
}

static void find_largest(void *context, int64_t first, int64_t end, int worker)
{
    const struct quantizer *job = context;
    float *largest = job->largest + worker * job->n, values[PIECE];

    for (int64_t count; first < end; first += count) {
        count = read_piece(job, first, end, values);
        if (job->depth_is_last) {
            const dg_range range = job->kernels->quantize->range(values, count);
            float *own = largest + first / job->width;
            *own = larger(*own, larger(-range.low, range.high));
            continue;
        }
        for (int64_t i = 0, column = first % job->width; i < count; i++)
            largest[column + i] = larger(largest[column + i], fabsf(values[i]));
    }
}

static bool find_scales(struct quantizer *job, const dg_team *team, float *scales)
{
    job->largest = calloc((size_t)(team->size * job->n), sizeof *job->largest);
    if (!job->largest)
        return false;

    dg_parallel_ranges(team, dg_type_count(&job->weight.type), GRAIN, find_largest, job);
    for (int64_t column = 0; column < job->n; column++) {
        float largest = 0;
        for (int worker = 0; worker < team->size; worker++)
            largest = larger(largest, job->largest[worker * job->n + column]);
        scales[column] = largest / INT8_MAX;
        job->inverses[column] = isnormal(scales[column]) ? 1 / scales[column] : 0;
    }
    free(job->largest);
    return true;
}

static void read_codes(const dg_derivation *self, size_t offset, size_t size, void *to)
{
    const struct quantizer *job = (const struct quantizer *)self;
    const dg_quantize_kernels *kernels = job->kernels->quantize;
    float values[PIECE];

    for (int64_t first = (int64_t)offset, end = first + (int64_t)size, count; first < end;
         first += count) {
        dg_linear_code code = {DG_INT8, 0, 1};

        count = read_piece(job, first, end, values);
        if (job->depth_is_last)
            code.scale = 1 / job->inverses[first / job->width];
        else
            kernels->smooth(values, job->inverses + first % job->width, count);
        kernels->encode(code, values, count, (char *)to + first - offset);
    }
}

dg_value *dg_edit_int8_columns(dg_edit *edit, const dg_machine *machine,
                               const dg_float_weight *weight, bool depth_is_last)
{
    dg_model *model = edit->graph->model;
    const dg_dim *dims = weight->type.dims, n = dims[!depth_is_last];
    struct quantizer *job = dg_arena_alloc(&model->arena, 1, sizeof *job);
    float *inverses = dg_arena_alloc(&model->arena, (size_t)n, sizeof *inverses);
    dg_constant *scales = dg_constant_create(model, &(dg_type){DG_FLOAT32, 1, {n}}), *codes = NULL;

    if (job && inverses && scales) {
        *job = (struct quantizer){{read_codes}, machine->kernels,    *weight, depth_is_last, n,
                                  dims[1],      .inverses = inverses};
        if (find_scales(job, &machine->team, scales->tensor.data))
            codes =
                dg_constant_derive(model, &(dg_type){DG_INT8, 2, {dims[0], dims[1]}},
                                   &job->derivation, weight->is_in_memory ? &machine->team : NULL);
    }
    return dg_edit_add(
        edit, &(dg_node_spec){&dg_op_dequantize_linear,
                              {dg_edit_constant(edit, codes), dg_edit_constant(edit, scales)},
                              {DG_INT("axis", !depth_is_last)}});
}
