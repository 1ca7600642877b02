/* Products with a tiny b, as in geometry: many points by one matrix, or a batch of 4 x 4. Cutting
 * those into strips would take longer than multiplying them. */
#include "kernels/matmul/plan.h"

enum { ROWS_PER_TASK = 4096 };

struct small {
    const dg_matmul *job;
    const dg_kernels *kernels;
    int64_t b_stride;
};

static const dg_weight_format *float_format(const dg_kernels *kernels)
{
    return dg_find_weight_format(kernels, DG_FLOAT32, &(dg_matrices){.dtype = DG_FLOAT32});
}

static bool has_plain_operands(const dg_matmul *job)
{
    const dg_matrices *a = &job->a.values, *b = &job->products->weight.codes;

    return job->arithmetic == DG_FLOAT32 && a->dtype == DG_FLOAT32 && a->depth_stride == 1 &&
           !job->a.lines && !job->a.patches && b->dtype == DG_FLOAT32 &&
           (b->panel_stride || b->line_stride == 1);
}

bool dg_is_small(const dg_kernels *kernels, const dg_matmul *job)
{
    const dg_product *product = job->products;
    const int64_t depth = job->parts->depth;

    return job->is_batch && depth > 0 && depth <= DG_SMALL_DEPTH && job->n_products == 1 &&
           has_plain_operands(job) && product->weight.n <= float_format(kernels)->column_multiple &&
           product->c_code.dtype == DG_FLOAT32 && product->c_stride == product->weight.n &&
           !dg_needs_rescaling(job, product) && !product->bias.dtype &&
           !dg_changes_sums(&product->epilogue) && !product->epilogue.later.chain;
}

/* The rows of all the parts are counted through. */
static void multiply_rows(void *context, int64_t begin, int64_t end, int worker)
{
    const struct small *small = context;
    const dg_matmul *job = small->job;
    const dg_product *product = job->products;
    const dg_matrices *a = &job->a.values, *b = &product->weight.codes;
    const dg_matmul_part *part = &job->parts[begin / job->parts->rows];
    dg_matmul_block block = {.columns = product->weight.n,
                             .depth = part->depth,
                             .a_stride = a->line_stride,
                             .b = {.row_stride = small->b_stride}};

    (void)worker;
    for (int64_t row = begin % part->rows; begin < end; begin += block.rows, row = 0, part++) {
        block.rows = dg_min(part->rows - row, end - begin);
        block.a = (const float *)a->data + a->start + part->a_matrix * a->matrix_stride +
                  row * a->line_stride;
        block.b.data = (const float *)b->data + b->start + part->b_matrix * b->matrix_stride;
        block.sums = (float *)product->c + begin * block.columns;
        small->kernels->matmul->multiply_small(&block);
    }
}

void dg_run_small(const dg_machine *machine, const dg_matmul *job)
{
    const dg_weight *weight = &job->products->weight;
    struct small small = {job, machine->kernels,
                          weight->codes.panel_stride
                              ? dg_panel_width(float_format(machine->kernels), weight->n)
                              : weight->codes.depth_stride};

    dg_parallel_ranges(&machine->team, job->n_parts * job->parts->rows, ROWS_PER_TASK,
                       multiply_rows, &small);
}
