/* FusedReduce: a chain of elementwise steps and then a reduction, which computes each tile of its
 * terms as it comes to it. */
#include "kernels/elementwise/plan.h"
#include "ops/elementwise/steps.h"
#include "ops/reduce/reduce.h"

#include <string.h>

/* Those that read each term once. */
static const dg_op_def *const reductions[] = {&dg_op_reduce_sum, &dg_op_reduce_mean,
                                              &dg_op_reduce_max, &dg_op_reduce_min,
                                              &dg_op_reduce_l1,  &dg_op_reduce_sum_square};

const dg_op_def *dg_closing_reduction(const char *name)
{
    for (size_t i = 0; i < DG_COUNT(reductions); i++) {
        if (strcmp(reductions[i]->name, name) == 0)
            return reductions[i];
    }
    return NULL;
}

static unsigned axes_of(const dg_node *node)
{
    return (2U << dg_attr_int(node, "last_axis")) - (1U << dg_attr_int(node, "first_axis"));
}

static dg_status fused_infer(const dg_infer *infer)
{
    dg_type terms;

    if (dg_infer_chain(infer, &terms) != DG_OK)
        return infer->err->status;
    infer->out[0].type =
        dg_reduced_type(&terms, axes_of(infer->node), dg_attr_int(infer->node, "keepdims"));
    return DG_OK;
}

/* The terms get their type, but no data. */
static dg_reduction describe(const dg_run *run, dg_tensor *terms)
{
    dg_operand in[DG_MAX_PORTS];
    dg_infer infer = dg_run_inference(run, in);
    const dg_op_def *op = dg_closing_reduction(dg_attr_string(run->node, "reduction"));

    terms->data = NULL;
    dg_infer_chain(&infer, &terms->type);
    return (dg_reduction){dg_reduce_kind_of(op), terms, axes_of(run->node), run->out[0]->data};
}

static dg_status fused_reference(const dg_run *run)
{
    dg_tensor terms;
    dg_reduction reduction = describe(run, &terms);
    dg_chain_job job = dg_chain_job_of(run, &terms);

    if (dg_type_count(&terms.type) > 0) {
        terms.data = dg_run_scratch(run, dg_type_bytes(&terms.type));
        if (!terms.data)
            return run->err->status;
        dg_chain_reference(&job);
    }
    return dg_run_reduction(run, reduction, true);
}

static void compute_terms(void *readers, int worker, int64_t first, int64_t count, float *terms)
{
    dg_read_chain((dg_chain_reader *)readers + worker, first, count, terms);
}

/* ---- Means of quantised rows, as in a global pool, which are summed as integers ---- */

struct rows {
    const dg_run *run;
    int64_t length;
};

static void average_rows(void *context, int64_t begin, int64_t end, int worker)
{
    const struct rows *rows = context;
    const dg_run *run = rows->run;
    const dg_formula *formula = &dg_steps_of(run->node)->steps[0].formula;
    dg_linear_code code = {run->in[0]->type.dtype, (int32_t)formula->beta, formula->alpha};

    (void)worker;
    for (int64_t row = begin; row < end; row++) {
        const char *codes = (const char *)run->in[0]->data + row * rows->length;
        double sum = run->machine->kernels->quantize->sum(code, codes, rows->length);
        ((float *)run->out[0]->data)[row] = (float)(sum / (double)rows->length);
    }
}

/* False if this is no such mean. */
static bool average_codes(const dg_run *run, const dg_reduction *reduction)
{
    enum { BYTES_PER_TASK = 1 << 17, ROW_COST = 512 };
    const dg_chain *chain = dg_steps_of(run->node);
    int64_t n_rows = dg_type_count(&run->out[0]->type);
    struct rows rows = {run, dg_type_count(&reduction->x->type) / n_rows};

    if (reduction->kind != DG_REDUCE_MEAN || chain->n_steps > 1 || !dg_is_recoding(chain->steps) ||
        dg_attr_int(run->node, "last_axis") < reduction->x->type.rank - 1)
        return false;
    dg_parallel_ranges(&run->machine->team, n_rows, BYTES_PER_TASK / (rows.length + ROW_COST),
                       average_rows, &rows);
    return true;
}

static dg_status fused_tuned(const dg_run *run)
{
    dg_tensor terms;
    dg_reduction reduction = describe(run, &terms);
    if (dg_type_count(&terms.type) == 0)
        return dg_run_reduction(run, reduction, true);
    if (average_codes(run, &reduction) || dg_sum_dot_products(run, &reduction))
        return DG_OK;

    int n_workers = run->machine->team.size;
    dg_chain_reader *readers = dg_run_scratch(run, (size_t)n_workers * sizeof *readers);
    if (!readers)
        return run->err->status;

    dg_chain_job job = dg_chain_job_of(run, &terms);
    dg_chain_plan plan; /* too large to zero */
    dg_plan_chain(&plan, run->machine->kernels, &job);
    for (int i = 0; i < n_workers; i++)
        dg_begin_reading(&readers[i], &plan);
    reduction.source = (dg_term_source){compute_terms, readers};
    return dg_run_reduction(run, reduction, false);
}

const dg_op_def dg_op_fused_reduce = {
    .name = "FusedReduce",
    .domain = DG_DOMAIN_CPU,
    .summary = "A list of elementwise steps, followed by a reduction over adjacent axes",
    .since_opset = 1,
    .inputs = DG_PORTS({"x", DG_TYPES_ORDINARY, .flags = DG_VARIADIC}),
    .outputs = DG_PORTS({"y", DG_TYPE(DG_FLOAT32)}),
    .attrs =
        DG_ATTRS({{"steps", DG_ATTR_CHAIN}, DG_REQUIRED}, {DG_STRING("reduction", ""), DG_REQUIRED},
                 {DG_INT("first_axis", 0), DG_REQUIRED}, {DG_INT("last_axis", 0), DG_REQUIRED},
                 {DG_INT("keepdims", 1)}),
    .infer = fused_infer,
    .reference = fused_reference,
    .tuned = fused_tuned,
};
