/* Inference and execution for the family that ops/matmul/matmul.h describes. */
#include "ops/matmul/matmul.h"

#include "tensor/element.h"

static dg_product describe(const dg_node *node)
{
    const dg_product_form *form = node->op->variant;
    return form->describe(node);
}

/* ---- Shapes ---- */

/* An operand as a batch of matrices. A vector is a row on the left and a column on the right. */
struct factor {
    dg_type batch;
    dg_dim outer; /* m or n */
    dg_dim inner; /* k */
};

static struct factor factor_of(const dg_type *type, bool inner_is_last)
{
    struct factor factor = {.batch = *type, .outer = 1, .inner = type->dims[0]};

    factor.batch.rank = (int)dg_max(type->rank - 2, 0);
    if (type->rank >= 2) {
        factor.inner = type->dims[type->rank - (inner_is_last ? 1 : 2)];
        factor.outer = type->dims[type->rank - (inner_is_last ? 2 : 1)];
    }
    return factor;
}

static dg_status check_rank(const dg_infer *infer, int input, bool is_transposed)
{
    int rank = infer->in[input].type->rank;
    int least = is_transposed ? 2 : 1;

    if (rank != DG_RANK_UNKNOWN && rank < least)
        return dg_infer_fail(infer, DG_ERR_SHAPE, "%s has rank %d, but needs at least %d",
                             infer->node->op->inputs[input].name, rank, least);
    return DG_OK;
}

/* Gives the operand's last axes their letters, and its batch axes those of the result's. */
static void spell_factor(dg_sharding_rule *rule, dg_rule_operand *operand, const char *matrix,
                         int result_batch_rank)
{
    int batch_rank = (int)dg_max(operand->rank - 2, 0);

    dg_spell_axes(operand, batch_rank, operand->rank == 1 ? "k" : matrix);
    dg_rule_broadcast(rule, operand, batch_rank, rule->out, result_batch_rank);
}

void dg_build_product_rule(dg_sharding_rule *rule)
{
    dg_product product = describe(rule->node);
    dg_rule_operand *a = &rule->in[DG_PRODUCT_A], *b = &rule->in[DG_PRODUCT_B], *y = rule->out;
    int batch_rank = y->rank - (a->rank > 1) - (b->rank > 1);

    dg_name_axes(y, dg_unit_axes(y->type));
    dg_spell_axes(y, batch_rank, a->rank > 1 ? "mn" : "n");
    spell_factor(rule, a, product.transpose_a ? "km" : "mk", batch_rank);
    spell_factor(rule, b, product.transpose_b ? "nk" : "kn", batch_rank);
    dg_rule_broadcast_input(rule, DG_PRODUCT_C);
    dg_rule_reduce(rule, 'k', DG_PARTIAL_SUM);
}

dg_status dg_product_infer(const dg_infer *infer)
{
    dg_product product = describe(infer->node);
    const dg_type *a = infer->in[DG_PRODUCT_A].type;
    const dg_type *b = infer->in[DG_PRODUCT_B].type;

    if (check_rank(infer, DG_PRODUCT_A, false) != DG_OK ||
        check_rank(infer, DG_PRODUCT_B, product.transpose_b) != DG_OK)
        return infer->err->status;
    if (a->rank == DG_RANK_UNKNOWN || b->rank == DG_RANK_UNKNOWN)
        return DG_OK;

    struct factor left = factor_of(a, !product.transpose_a);
    struct factor right = factor_of(b, product.transpose_b);
    if (dg_dims_provably_differ(left.inner, right.inner))
        return dg_infer_fail(infer, DG_ERR_SHAPE,
                             "cannot multiply %s by %s: the inner sizes are %" PRId64
                             " and %" PRId64,
                             dg_shape_text(infer->symbols, a).text,
                             dg_shape_text(infer->symbols, b).text, left.inner, right.inner);

    dg_type y = left.batch;
    if (dg_broadcast_into(infer, &y, &right.batch) != DG_OK)
        return dg_fail_append(infer->err, " (the batch axes of %s and %s)",
                              dg_shape_text(infer->symbols, a).text,
                              dg_shape_text(infer->symbols, b).text);
    if (a->rank >= 2)
        y.dims[y.rank++] = left.outer;
    if (b->rank >= 2)
        y.dims[y.rank++] = right.outer;
    infer->out[0].type = y;
    return DG_OK;
}

void dg_count_product(const dg_run *run, dg_work *work)
{
    dg_dim k = factor_of(&run->in[DG_PRODUCT_A]->type, !describe(run->node).transpose_a).inner;
    work->operations = 2 * (double)dg_type_count(&run->out[0]->type) * (double)k;
}

/* ---- Execution ---- */

struct problem {
    dg_product product;
    dg_gemm gemm; /* without its epilogue, and in any dtype */
    const dg_tensor *c, *residual;
    dg_walk c_walk; /* over y, with c broadcast */
};

static const dg_tensor *optional_input(const dg_run *run, int index)
{
    return index < run->node->n_inputs ? run->in[index] : NULL;
}

static struct problem problem_of(const dg_run *run)
{
    dg_product product = describe(run->node);
    const dg_tensor *a = run->in[DG_PRODUCT_A];
    const dg_tensor *b = run->in[DG_PRODUCT_B];
    struct factor left = factor_of(&a->type, !product.transpose_a);
    struct factor right = factor_of(&b->type, product.transpose_b);

    dg_type batch = run->out[0]->type;
    batch.rank = (int)dg_max(left.batch.rank, right.batch.rank);
    dg_gemm gemm = {
        .dtype = a->type.dtype,
        .m = left.outer,
        .n = right.outer,
        .k = left.inner,
        .batch = dg_walk_over(&batch),
        .a = a->data,
        .b = b->data,
        .c = run->out[0]->data,
        .a_is_transposed = product.transpose_a,
        .b_is_transposed = product.transpose_b,
        .b_is_packed = b->packed != NULL,
        .next_weight = run->next_weight,
        .narrow_b = b->type.dtype != a->type.dtype ? b->type.dtype : DG_UNDEFINED,
    };
    dg_walk_set_dense(&gemm.batch, DG_GEMM_A, &left.batch);
    dg_walk_set_dense(&gemm.batch, DG_GEMM_B, &right.batch);

    /* As in BLAS, a beta of 0 hides even a NaN in c. */
    const dg_tensor *c = product.beta == 0 ? NULL : optional_input(run, DG_PRODUCT_C);
    struct problem problem = {product, gemm, c, optional_input(run, DG_PRODUCT_RESIDUAL)};
    if (c) {
        problem.c_walk = dg_walk_over(&run->out[0]->type);
        dg_walk_set_dense(&problem.c_walk, 0, &c->type);
        dg_walk_simplify(&problem.c_walk);
    }
    return problem;
}

/* Which element of c is added to element `index` of y. */
static int64_t index_in_c(const struct problem *problem, int64_t index)
{
    int64_t offsets[DG_WALK_OPERANDS];

    dg_walk_offsets(&problem->c_walk, index, offsets);
    return offsets[0];
}

static double scaled_c(const struct problem *problem, int64_t index)
{
    const dg_tensor *c = problem->c;
    return problem->product.beta *
           dg_load_double(c->type.dtype, c->data, index_in_c(problem, index));
}

/* One element of y: where it goes, and the two lines of k elements that give it. */
struct element {
    int64_t index;
    int64_t a_start, a_step, b_start, b_step;
};

static struct element element_at(const dg_gemm *gemm, int64_t index)
{
    int64_t row = index / gemm->n % gemm->m;
    int64_t column = index % gemm->n;
    int64_t matrices[DG_WALK_OPERANDS];

    dg_walk_offsets(&gemm->batch, index / gemm->n / gemm->m, matrices);
    return (struct element){
        .index = index,
        .a_start =
            matrices[DG_GEMM_A] * gemm->m * gemm->k + row * (gemm->a_is_transposed ? 1 : gemm->k),
        .a_step = gemm->a_is_transposed ? gemm->m : 1,
        .b_start = matrices[DG_GEMM_B] * gemm->k * gemm->n +
                   column * (gemm->b_is_transposed ? gemm->k : 1),
        .b_step = gemm->b_is_transposed ? 1 : gemm->n,
    };
}

static void compute_in_double(const struct problem *problem, struct element at)
{
    const dg_gemm *gemm = &problem->gemm;
    dg_dtype b_dtype = dg_gemm_b_dtype(gemm);
    double y = 0;

    for (int64_t k = 0; k < gemm->k; k++)
        y += dg_load_double(gemm->dtype, gemm->a, at.a_start + k * at.a_step) *
             dg_load_double(b_dtype, gemm->b, at.b_start + k * at.b_step);
    y *= problem->product.alpha;
    if (problem->c)
        y += scaled_c(problem, at.index);
    y = dg_activate(problem->product.activation, y);
    if (problem->residual)
        y += dg_load_double(gemm->dtype, problem->residual->data, at.index);
    dg_store_double(gemm->dtype, gemm->c, at.index, y);
}

/* Unsigned arithmetic wraps around, and gives the right bits for signed types too. */
static void compute_in_integers(const struct problem *problem, struct element at)
{
    const dg_gemm *gemm = &problem->gemm;
    uint64_t y = 0;

    for (int64_t k = 0; k < gemm->k; k++)
        y += (uint64_t)dg_load_int(gemm->dtype, gemm->a, at.a_start + k * at.a_step) *
             (uint64_t)dg_load_int(gemm->dtype, gemm->b, at.b_start + k * at.b_step);
    if (problem->c)
        y += (uint64_t)dg_load_int(gemm->dtype, problem->c->data, index_in_c(problem, at.index));
    dg_store_int(gemm->dtype, gemm->c, at.index, (int64_t)y);
}

static void compute_elements(void *context, int64_t begin, int64_t end, int worker)
{
    const struct problem *problem = context;
    bool is_scaled = problem->product.alpha != 1 || (problem->c && problem->product.beta != 1);
    bool is_exact = dg_dtype_in(problem->gemm.dtype, DG_TYPES_INTEGER) && !is_scaled;

    (void)worker;
    for (int64_t index = begin; index < end; index++) {
        if (is_exact)
            compute_in_integers(problem, element_at(&problem->gemm, index));
        else
            compute_in_double(problem, element_at(&problem->gemm, index));
    }
}

dg_status dg_product_reference(const dg_run *run)
{
    enum { GRAIN = 64 };
    struct problem problem = problem_of(run);

    dg_parallel_ranges(&run->machine->team, dg_type_count(&run->out[0]->type), GRAIN,
                       compute_elements, &problem);
    return DG_OK;
}

/* beta * c for the first `count` elements of y. NULL if memory is short. */
static const float *spread_c(const dg_run *run, const struct problem *problem, int64_t count)
{
    const dg_tensor *c = problem->c;

    if (c->type.dtype == DG_FLOAT32 && problem->product.beta == 1 &&
        dg_type_count(&c->type) == count)
        return c->data;

    float *spread = dg_run_scratch(run, (size_t)count * sizeof *spread);
    for (int64_t i = 0; spread && i < count; i++)
        spread[i] = (float)scaled_c(problem, i);
    return spread;
}

dg_status dg_product_prepare(const dg_run *run, dg_gemm *gemm)
{
    struct problem problem = problem_of(run);
    dg_epilogue *epilogue = &gemm->epilogue;

    *gemm = problem.gemm;
    *epilogue = (dg_epilogue){
        .alpha = problem.product.alpha,
        .activation = problem.product.activation,
        .residual = problem.residual ? problem.residual->data : NULL,
        .residual_stride = problem.gemm.n,
    };
    if (problem.c) {
        const dg_type *c = &problem.c->type;
        bool is_row = dg_type_count_axes(c, 0, c->rank - 1) == 1;
        const float *addend =
            spread_c(run, &problem, is_row ? problem.gemm.n : dg_type_count(&run->out[0]->type));
        if (!addend)
            return run->err->status;
        if (is_row)
            epilogue->bias = addend;
        else /* only in Gemm, which has neither an activation nor a residual */
            epilogue->residual = addend;
    }
    return DG_OK;
}

dg_status dg_product_tuned(const dg_run *run)
{
    dg_gemm gemm;

    if (!dg_dtype_in(run->out[0]->type.dtype, DG_TYPES_AS_FLOAT32))
        return dg_product_reference(run);
    if (dg_product_prepare(run, &gemm) != DG_OK)
        return run->err->status;
    if (!dg_gemm_run(run->machine, &gemm))
        return dg_run_lacks_scratch(run);
    return DG_OK;
}

bool dg_product_weight_layout(const dg_node *node, int input, const dg_kernels *kernels,
                              dg_layout *layout)
{
    if (input != DG_PRODUCT_B)
        return false;

    const dg_type *b = &dg_input(node, input)->type;
    return dg_dtype_in(b->dtype, DG_TYPES_AS_FLOAT32) && b->rank >= 2 &&
           dg_gemm_weight_layout(kernels, b, describe(node).transpose_b, layout);
}
