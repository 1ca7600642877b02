/* Executing the family that ops/matmul/product.h describes: a node becomes one job. */
#include "ops/matmul/product.h"

#include "kernels/quant/records.h"
#include "tensor/element.h"

typedef bool driver_fn(const dg_machine *machine, const dg_matmul *job);

struct problem {
    const dg_run *run;
    dg_product_node node;
    dg_matmul job;
    dg_linear_code a_code; /* if a is quantised as a tensor */
    uint8_t a_zero_point;
};

static const dg_tensor *optional_input(const dg_run *run, int input)
{
    return input > 0 ? run->in[input] : NULL;
}

/* ---- c, which broadcasts to y ---- */

struct addend {
    const dg_tensor *c; /* or NULL */
    float beta;
    dg_walk walk; /* over y */
};

/* As in BLAS, a beta of 0 hides even a NaN in c. */
static const dg_tensor *c_of(const struct problem *problem, int weight)
{
    return problem->node.beta == 0 ? NULL
                                   : optional_input(problem->run, problem->node.weights[weight].c);
}

static struct addend addend_of(const dg_tensor *c, float beta, const dg_type *y)
{
    struct addend addend = {c, beta, dg_walk_over(y)};

    if (c)
        dg_walk_set_dense(&addend.walk, 0, &c->type);
    dg_walk_simplify(&addend.walk);
    return addend;
}

static int64_t index_in_c(const struct addend *addend, int64_t index_in_y)
{
    int64_t offsets[DG_WALK_OPERANDS];

    dg_walk_offsets(&addend->walk, index_in_y, offsets);
    return offsets[0];
}

static double addend_at(const struct addend *addend, int64_t index)
{
    return addend->beta *
           dg_load_double(addend->c->type.dtype, addend->c->data, index_in_c(addend, index));
}

/* beta * c for the first `count` elements of y. NULL if memory is short. */
static const float *spread_c(const struct problem *problem, const dg_tensor *c, const dg_type *y,
                             int64_t count)
{
    if (problem->node.beta == 1 && dg_type_count(&c->type) == count)
        return dg_as_float32(problem->run, c->type.dtype, c->data, count);

    struct addend addend = addend_of(c, problem->node.beta, y);
    float *spread = dg_run_scratch(problem->run, (size_t)count * sizeof *spread);
    for (int64_t i = 0; spread && i < count; i++)
        spread[i] = (float)addend_at(&addend, i);
    return spread;
}

/* ---- The job ---- */

static bool add_epilogue(const struct problem *problem, int weight, const dg_type *y,
                         dg_product *product)
{
    const dg_tensor *c = c_of(problem, weight);
    dg_epilogue *epilogue = &product->epilogue;

    *epilogue = (dg_epilogue){.alpha = problem->node.alpha, .residual_stride = product->weight.n};
    if (weight == 0 && problem->node.steps &&
        !dg_load_epilogue(problem->run, DG_LINEAR_EPILOGUE_PORTS, epilogue))
        return false;
    if (!c)
        return true;
    if (dg_type_count_axes(&c->type, 0, c->type.rank - 1) == 1)
        return (epilogue->bias = spread_c(problem, c, y, product->weight.n)) != NULL;
    /* Only in Gemm, which has no steps. */
    return (epilogue->residual = spread_c(problem, c, y, dg_type_count(y))) != NULL;
}

static bool has_wide_sums(const dg_matmul *job)
{
    return dg_dtype_in(job->arithmetic, DG_TYPE(DG_FLOAT64) | DG_TYPES_INDEX);
}

static bool add_products(struct problem *problem)
{
    const dg_run *run = problem->run;
    const dg_product_node *node = &problem->node;
    dg_matmul *job = &problem->job;

    for (int i = 0; i < node->n_weights; i++) {
        const dg_tensor *y = run->out[node->is_gated ? 0 : i];
        if (!y || dg_type_count(&y->type) == 0)
            continue;

        dg_product *product = &job->products[job->n_products++];
        *product =
            (dg_product){.weight = dg_weight_of(run, node, node->weights[i]),
                         .c = y->data,
                         .c_code = dg_code_of_result(run, node->y_scale, node->y_zero_point)};
        product->c_stride = product->weight.n;
        if (!has_wide_sums(job) && !add_epilogue(problem, i, &y->type, product))
            return false;
    }
    return true;
}

static bool describe_rows(struct problem *problem, const dg_product_factor *left)
{
    const dg_run *run = problem->run;
    const dg_product_node *node = &problem->node;
    const dg_tensor *a = run->in[DG_PRODUCT_A];
    dg_rows *rows = &problem->job.a;

    *rows = (dg_rows){
        dg_dense_matrices(a->data, a->type.dtype, left->outer, left->inner, !node->transpose_a),
        dg_terms_of_lines(optional_input(run, node->a_scale), left->outer),
        dg_terms_of_lines(optional_input(run, node->a_zero_point), left->outer),
        .refines_outliers = dg_refines_outliers(node->weights->quant),
    };
    if (node->quantisation == DG_ROWS_STAY || node->quantisation == DG_ROWS_TO_BFLOAT16)
        return true;

    const float *values;
    if (dg_input_as_float32(run, DG_PRODUCT_A, &values) != DG_OK)
        return false;
    rows->values.data = values;
    rows->values.dtype = DG_FLOAT32;
    if (node->quantisation == DG_ROWS_AS_TENSOR) {
        problem->a_code = dg_dynamic_code(&run->machine->team, run->machine->kernels->quantize,
                                          values, dg_type_count(&a->type));
        problem->a_zero_point = (uint8_t)problem->a_code.zero_point;
        rows->scales = (dg_matrices){&problem->a_code.scale, DG_FLOAT32};
        rows->zero_points = (dg_matrices){&problem->a_zero_point, DG_UINT8};
    }
    return true;
}

/* `arithmetic` may be DG_UNDEFINED, for what suits the operands. */
static dg_status describe(const dg_run *run, dg_dtype arithmetic, struct problem *problem)
{
    const dg_product_node *node = &problem->node;
    dg_matmul *job = &problem->job;

    problem->run = run;
    problem->node = dg_describe_product(run->node);

    const dg_type *a = &run->in[DG_PRODUCT_A]->type, *b = &run->in[node->weights->b]->type;
    const dg_product_factor left = dg_left_factor(node, a), right = dg_right_factor(node, b);
    dg_type batch = run->out[0]->type;
    batch.rank = (int)dg_max(left.batch.rank, right.batch.rank);
    dg_walk walk = dg_walk_over(&batch);
    dg_walk_set_dense(&walk, DG_BATCH_A, &left.batch);
    dg_walk_set_dense(&walk, DG_BATCH_B, &right.batch);

    job->arithmetic = arithmetic ? arithmetic : dg_arithmetic_of(node, a->dtype, b->dtype);
    job->n_products = 0;
    job->is_gated = node->is_gated;
    job->targets = NULL;
    job->factors = NULL;
    job->next_weight = run->next_weight;
    if (!describe_rows(problem, &left) || !add_products(problem))
        return run->err->status;
    if (!dg_matmul_set_batch(job, &walk, left.outer, left.inner, run->machine->scratch))
        return dg_run_lacks_scratch(run);
    return DG_OK;
}

/* ---- Gemm's alpha and c, for sums in float64 or in integers ---- */

struct wide_result {
    struct addend addend;
    float alpha;
    dg_dtype dtype; /* of the sums */
    const void *sums;
    const dg_tensor *y;
};

/* Unscaled integers stay exact. Unsigned arithmetic wraps, and gives a signed type's bits too. */
static void finish_wide(void *context, int64_t begin, int64_t end, int worker)
{
    const struct wide_result *result = context;
    const struct addend *addend = &result->addend;
    dg_dtype dtype = result->y->type.dtype;
    bool is_exact = dg_dtype_in(dtype, DG_TYPES_INTEGER) && result->alpha == 1 && addend->beta == 1;

    (void)worker;
    for (int64_t i = begin; i < end; i++) {
        if (is_exact) {
            uint64_t c = dg_load_int(dtype, addend->c->data, index_in_c(addend, i));
            dg_store_int(dtype, result->y->data, i,
                         (int64_t)(dg_load_int(dtype, result->sums, i) + c));
        } else {
            double y = result->alpha * dg_load_double(result->dtype, result->sums, i);
            dg_store_double(dtype, result->y->data, i, addend->c ? y + addend_at(addend, i) : y);
        }
    }
}

static bool compute_wide(struct problem *problem, driver_fn *driver)
{
    enum { GRAIN = 4096 };
    const dg_run *run = problem->run;
    const dg_tensor *y = run->out[0];
    int64_t count = dg_type_count(&y->type);
    dg_product *product = problem->job.products;

    if (problem->job.arithmetic == DG_FLOAT64 && y->type.dtype != DG_FLOAT64) {
        product->c_code.dtype = DG_FLOAT64;
        product->c = dg_scratch_take(run->machine->scratch, (size_t)count * sizeof(double));
    }
    if (!product->c || !driver(run->machine, &problem->job))
        return false;

    struct wide_result result = {addend_of(c_of(problem, 0), problem->node.beta, &y->type),
                                 problem->node.alpha, product->c_code.dtype, product->c, y};
    dg_parallel_ranges(&run->machine->team, count, GRAIN, finish_wide, &result);
    return true;
}

/* ---- The paths ---- */

static dg_status compute(const dg_run *run, dg_dtype arithmetic, driver_fn *driver)
{
    struct problem problem;

    if (describe(run, arithmetic, &problem) != DG_OK)
        return run->err->status;

    bool finishes = has_wide_sums(&problem.job) && (problem.node.alpha != 1 || c_of(&problem, 0));
    if (problem.job.n_products == 0 ||
        (finishes ? compute_wide(&problem, driver) : driver(run->machine, &problem.job)))
        return DG_OK;
    return dg_run_lacks_scratch(run);
}

dg_status dg_product_reference(const dg_run *run)
{
    return compute(run, DG_UNDEFINED, dg_matmul_reference);
}

dg_status dg_product_tuned(const dg_run *run)
{
    return compute(run, DG_UNDEFINED, dg_matmul_run);
}

dg_status dg_product_fold(const dg_run *run)
{
    bool is_real = dg_dtype_in(run->out[0]->type.dtype, DG_TYPES_FLOAT);
    return compute(run, is_real ? DG_FLOAT64 : DG_UNDEFINED, dg_matmul_run);
}

void dg_count_product(const dg_run *run, dg_work *work)
{
    const dg_product_node node = dg_describe_product(run->node);
    dg_dim k = dg_left_factor(&node, &run->in[DG_PRODUCT_A]->type).inner;

    for (int i = 0; i < node.n_weights; i++) {
        const dg_tensor *y = run->out[node.is_gated ? 0 : i];
        work->operations += y ? 2 * (double)dg_type_count(&y->type) * (double)k : 0;
    }
}
