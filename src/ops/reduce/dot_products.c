/* The FusedReduce that sums products along long rows, as a matrix times a vector does. It reads its
 * two inputs where they lie, and stores no term. */
#include "kernels/rows/fold.h"
#include "ops/elementwise/steps.h"
#include "ops/reduce/reduce.h"

/* A piece is summed in float32, and the pieces in double. */
enum { LEAST_LENGTH = 256, PIECE = 2048, TERMS_PER_TASK = 1 << 16 };

struct dots {
    const dg_run *run;
    int64_t length, n_pieces;    /* of a row */
    const dg_tensor *factors[2]; /* the narrower first */
    int64_t strides[2];          /* from row to row */
    float *sums;                 /* of each piece */
};

/* The product of two inputs, which are widened first if they must be. */
static bool is_plain_product(const dg_run *run)
{
    const dg_chain *chain = dg_steps_of(run->node);
    const dg_chain_step *last = &chain->steps[chain->n_steps - 1];

    if (run->node->n_inputs != 2)
        return false;

    dg_dtype a = run->in[0]->type.dtype, b = run->in[1]->type.dtype;
    int n_halves = dg_dtype_in(a, DG_TYPES_HALF) + dg_dtype_in(b, DG_TYPES_HALF);
    if (n_halves + (a == DG_FLOAT32) + (b == DG_FLOAT32) != 2 || (n_halves == 2 && a != b) ||
        chain->n_steps != n_halves + 1)
        return false;
    for (const dg_chain_step *step = chain->steps; step < last; step++) {
        if (step->formula.function != DG_FN_IDENTITY || step->dtype != DG_FLOAT32 ||
            step->arguments[0] >= DG_FIRST_RESULT)
            return false;
    }
    return last->formula.function == DG_FN_MUL && last->dtype == DG_FLOAT32 &&
           last->arguments[0] != last->arguments[1];
}

static const void *element_of(const struct dots *dots, int factor, int64_t row, int64_t index)
{
    const dg_tensor *tensor = dots->factors[factor];
    return (const char *)tensor->data +
           (row * dots->strides[factor] + index) * dg_dtype_bits(tensor->type.dtype) / 8;
}

static void sum_pieces(void *context, int64_t begin, int64_t end, int worker)
{
    const struct dots *dots = context;
    const dg_dtype a = dots->factors[0]->type.dtype, b = dots->factors[1]->type.dtype;

    (void)worker;
    for (int64_t i = begin; i < end; i++) {
        int64_t row = i / dots->n_pieces, first = i % dots->n_pieces * PIECE;
        dots->sums[i] = dots->run->machine->kernels->fold->dot(a, element_of(dots, 0, row, first),
                                                               b, element_of(dots, 1, row, first),
                                                               dg_min(dots->length - first, PIECE));
    }
}

bool dg_sum_dot_products(const dg_run *run, const dg_reduction *reduction)
{
    const dg_type *terms = &reduction->x->type;
    int64_t n_rows = dg_type_count(&run->out[0]->type), length = dg_type_count(terms) / n_rows;
    struct dots dots = {run, length, dg_ceil_div(length, PIECE)};

    if (reduction->kind != DG_REDUCE_SUM || length < LEAST_LENGTH ||
        reduction->axes != 1U << (terms->rank - 1) || !is_plain_product(run))
        return false;
    for (int i = 0; i < 2; i++) {
        dots.factors[i] = run->in[i ^ (run->in[0]->type.dtype == DG_FLOAT32)];
        const dg_type *type = &dots.factors[i]->type;
        dots.strides[i] = dg_type_count(type) == length ? 0 : length;
        if (type->rank == 0 || type->dims[type->rank - 1] != length ||
            (dots.strides[i] && dg_type_count(type) != n_rows * length))
            return false;
    }
    dots.sums =
        dg_scratch_take(run->machine->scratch, (size_t)(n_rows * dots.n_pieces) * sizeof(float));
    if (!dots.sums)
        return false;

    dg_parallel_ranges(&run->machine->team, n_rows * dots.n_pieces,
                       TERMS_PER_TASK / dg_min(length, PIECE), sum_pieces, &dots);
    for (int64_t row = 0; row < n_rows; row++) {
        double total = 0;
        for (int64_t i = 0; i < dots.n_pieces; i++)
            total += dots.sums[row * dots.n_pieces + i];
        ((float *)run->out[0]->data)[row] = (float)total;
    }
    return true;
}
