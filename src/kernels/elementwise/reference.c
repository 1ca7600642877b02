/* The plain forms: of whole jobs for the reference path, and of blocks where a kernel is lacking.
 */
#include "kernels/elementwise/elementwise.h"

#include "kernels/move/convert.h"
#include "kernels/walk.h"
#include "tensor/element.h"

static int64_t apply_to_integers(const dg_formula *formula, bool is_uint64, int64_t x, int64_t y,
                                 int64_t z)
{
    dg_integers arguments = {x, y, z, formula->alpha, formula->beta, is_uint64};
    return dg_apply_to_integers(formula->function, &arguments);
}

/* ---- Blocks ---- */

void dg_plain_reals(const dg_block *block)
{
    const double *x = block->in[0], *y = block->in[1], *z = block->in[2];
    double *out = block->out;

    for (int64_t i = 0; i < block->count; i++)
        out[i] = dg_apply_formula(block->formula, x[i], y ? y[i] : 0, z ? z[i] : 0);
}

static void plain_whole_numbers(const dg_block *block, bool is_uint64)
{
    const int64_t *x = block->in[0], *y = block->in[1], *z = block->in[2];
    int64_t *out = block->out;

    for (int64_t i = 0; i < block->count; i++)
        out[i] = apply_to_integers(block->formula, is_uint64, x[i], y ? y[i] : 0, z ? z[i] : 0);
}

void dg_plain_integers(const dg_block *block)
{
    plain_whole_numbers(block, false);
}

void dg_plain_uint64(const dg_block *block)
{
    plain_whole_numbers(block, true);
}

void dg_recode(const dg_quantize_kernels *kernels, const dg_formula *formula, dg_dtype from,
               const void *in, dg_dtype to, void *out, int64_t count)
{
    dg_linear_code code = {to == DG_FLOAT32 ? from : to, (int32_t)formula->beta, formula->alpha};

    if (to == DG_FLOAT32)
        kernels->decode(code, in, count, out);
    else
        kernels->encode(code, in, count, out);
}

/* ---- Jobs ---- */

struct element {
    dg_dtype dtype;
    void *data;
};

static void take_step(const dg_chain_step *step, const struct element *values, struct element out)
{
    const struct element *first = &values[step->arguments[0]];
    const struct element *last = &values[step->arguments[step->n_arguments - 1]];

    if (dg_is_recoding(step)) {
        dg_recode(&dg_quantize_reference, &step->formula, first->dtype, first->data, out.dtype,
                  out.data, 1);
    } else if (step->formula.function == DG_FN_IDENTITY) {
        dg_convert_reference(first->dtype, first->data, out.dtype, out.data, 1);
    } else if (dg_dtype_in(first->dtype, DG_TYPES_FLOAT) ||
               dg_dtype_in(last->dtype, DG_TYPES_FLOAT)) {
        double v[DG_MAX_ARGUMENTS] = {0};
        for (int i = 0; i < step->n_arguments; i++)
            v[i] = dg_load_double(values[step->arguments[i]].dtype, values[step->arguments[i]].data,
                                  0);
        dg_store_double(out.dtype, out.data, 0, dg_apply_formula(&step->formula, v[0], v[1], v[2]));
    } else {
        int64_t v[DG_MAX_ARGUMENTS] = {0};
        for (int i = 0; i < step->n_arguments; i++)
            v[i] =
                dg_load_int(values[step->arguments[i]].dtype, values[step->arguments[i]].data, 0);
        dg_store_int(out.dtype, out.data, 0,
                     apply_to_integers(&step->formula, last->dtype == DG_UINT64, v[0], v[1], v[2]));
    }
}

static struct element element_of(const dg_tensor *tensor, int64_t index)
{
    dg_dtype dtype = tensor->type.dtype;
    return (struct element){dtype, (char *)tensor->data + dg_dtype_bytes(dtype, index)};
}

void dg_chain_reference(const dg_chain_job *job)
{
    const dg_chain *chain = job->chain;
    int64_t count = dg_type_count(&job->out->type);
    _Alignas(int64_t) char results[DG_MAX_CHAIN_STEPS][sizeof(int64_t)];
    struct element values[DG_CHAIN_VALUES] = {0};
    dg_walk walks[DG_MAX_CHAIN_INPUTS];

    for (int i = 0; i < job->n_inputs; i++) {
        walks[i] = dg_walk_over(&job->out->type);
        dg_walk_set_dense(&walks[i], 0, &job->in[i]->type);
        dg_walk_simplify(&walks[i]);
    }
    for (int i = 0; i < chain->n_steps; i++)
        values[DG_FIRST_RESULT + i] = (struct element){chain->steps[i].dtype, results[i]};

    for (int64_t index = 0; index < count; index++) {
        for (int i = 0; i < job->n_inputs; i++) {
            int64_t offsets[DG_WALK_OPERANDS];
            dg_walk_offsets(&walks[i], index, offsets);
            values[i] = element_of(job->in[i], offsets[0]);
        }
        values[DG_FIRST_RESULT + chain->n_steps - 1] = element_of(job->out, index);
        for (int i = 0; i < chain->n_steps; i++)
            take_step(&chain->steps[i], values, values[DG_FIRST_RESULT + i]);
    }
}
