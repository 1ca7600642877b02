/* The products of floats with a narrow weight: MatMulNBits, and what lowering makes of it and of a
 * MatMul with a dequantised weight. */
#include "ops/matmul/matmul_quantized.h"

#include "kernels/matmul/gemm_int.h"
#include "kernels/matmul/gemm_nbits.h"
#include "kernels/move/convert.h"
#include "tensor/element.h"

#define CODE_TYPES (DG_TYPES_8BIT_INT | DG_TYPES_NIBBLE_INT)

enum { MIN_BLOCK_SIZE = 16, INT8_ACCURACY = 4 };

/* The `variant`: where the inputs are. */
struct form {
    dg_product_form product;
    int scales, zero_points, bias;
    bool is_fused;
};

static const struct form *form_of(const dg_node *node)
{
    return node->op->variant;
}

struct weight {
    int64_t storage;
    int64_t k, n, block_size, n_blocks;
    int bits;
};

static struct weight weight_of(const dg_node *node)
{
    struct weight weight = {
        .storage = form_of(node)->is_fused ? dg_attr_int(node, "storage") : DG_NBITS_BLOBS,
        .k = dg_attr_int(node, "K"),
        .n = dg_attr_int(node, "N"),
        .block_size = dg_attr_int(node, "block_size"),
        .bits = (int)dg_attr_int(node, "bits"),
    };

    weight.n_blocks = dg_ceil_div(weight.k, weight.block_size);
    return weight;
}

bool dg_nbits_quantises_a(const dg_node *node)
{
    return dg_attr_int(node, "accuracy_level") == INT8_ACCURACY && dg_attr_int(node, "bits") == 4;
}

/* Where the scales or zero points are: entry `row` of a column is at the sum of both strides. */
struct terms {
    int64_t n_rows, row_stride, column_stride;
    int packed_bits; /* see dg_block_terms */
};

static struct terms terms_of(const struct weight *weight, const dg_type *type)
{
    struct terms terms = {weight->n_blocks};

    if (weight->storage == DG_NBITS_BLOBS && type->dtype == DG_UINT8) {
        terms.packed_bits = weight->bits;
        terms.n_rows = dg_ceil_div(weight->n_blocks * weight->bits, 8);
    }
    if (weight->storage != DG_NBITS_BLOBS && dg_is_one_number(type))
        return terms;
    terms.row_stride = weight->storage == DG_NBITS_KN ? weight->n : 1;
    terms.column_stride = weight->storage == DG_NBITS_KN ? 1 : terms.n_rows;
    return terms;
}

/* ---- Inference. Lowering has checked the weights that are matrices. ---- */

static dg_status check_attributes(const dg_infer *infer)
{
    const dg_node *node = infer->node;
    int64_t bits = dg_attr_int(node, "bits"), block_size = dg_attr_int(node, "block_size");
    int64_t k = dg_attr_int(node, "K"), n = dg_attr_int(node, "N");

    if (bits != 2 && bits != 4 && bits != 8)
        return dg_infer_fail(infer, DG_ERR_UNSUPPORTED, "bits %" PRId64 " is not 2, 4 or 8", bits);
    if (block_size < MIN_BLOCK_SIZE || block_size > INT32_MAX || (block_size & (block_size - 1)))
        return dg_infer_fail(infer, DG_ERR_VALUE,
                             "block_size %" PRId64 " is not a power of two from 16 to 2^30",
                             block_size);
    if (k < 1 || n < 1 || k > DG_MAX_ELEMENTS / n)
        return dg_infer_fail(infer, DG_ERR_VALUE,
                             "K %" PRId64 " and N %" PRId64 " are not the sizes of a weight", k, n);
    if (dg_attr_int(node, "weight_prepacked") != 0)
        return dg_infer_fail(infer, DG_ERR_UNSUPPORTED, "weight_prepacked is not supported");
    return DG_OK;
}

/* Unless it is `rigid`, an input may also be flat, as in older files. */
static dg_status check_shape(const dg_infer *infer, int input, dg_type needed, bool rigid)
{
    const dg_type *given = infer->in[input].type;
    dg_dim count = dg_dim_product(NULL, needed.dims, needed.rank);

    if (!given || !dg_shapes_provably_differ(given, &needed) ||
        (!rigid && given->rank == 1 && !dg_dims_provably_differ(given->dims[0], count)))
        return DG_OK;
    return dg_infer_fail(
        infer, DG_ERR_SHAPE, "%s has shape %s, but K, N, bits and block_size need %s",
        infer->node->op->inputs[input].name, dg_shape_text(infer->symbols, given).text,
        dg_shape_text(infer->symbols, &needed).text);
}

static dg_status check_blobs(const dg_infer *infer)
{
    const struct form *form = form_of(infer->node);
    const struct weight weight = weight_of(infer->node);
    const dg_type *zero_points = infer->in[form->zero_points].type;
    const dg_dim b[] = {weight.n, weight.n_blocks, weight.block_size * weight.bits / 8};
    const dg_dim zeros[] = {weight.n, zero_points ? terms_of(&weight, zero_points).n_rows : 0};

    if (check_shape(infer, DG_PRODUCT_B, dg_type_make(DG_UINT8, 3, b), true) != DG_OK ||
        check_shape(infer, form->scales, dg_type_make(DG_FLOAT32, 2, b), false) != DG_OK ||
        check_shape(infer, form->zero_points, dg_type_make(DG_UINT8, 2, zeros), false) != DG_OK)
        return infer->err->status;
    return form->is_fused ? DG_OK
                          : check_shape(infer, form->bias, dg_type_make(DG_FLOAT32, 1, b), true);
}

static dg_status infer_product(const dg_infer *infer)
{
    const struct form *form = form_of(infer->node);

    if ((form->is_fused ? dg_check_activation(infer) : check_attributes(infer)) != DG_OK)
        return infer->err->status;

    const struct weight weight = weight_of(infer->node);
    const dg_type matrix = dg_type_make(DG_FLOAT32, 2, (const dg_dim[]){weight.k, weight.n});
    dg_operand in[DG_PRODUCT_INPUTS] = {infer->in[DG_PRODUCT_A], {&matrix}};
    dg_infer with_matrix = *infer;

    with_matrix.in = in;
    if (form->is_fused) {
        in[DG_PRODUCT_C] = infer->in[DG_PRODUCT_C];
        in[DG_PRODUCT_RESIDUAL] = infer->in[DG_PRODUCT_RESIDUAL];
    }
    if (weight.storage == DG_NBITS_BLOBS && check_blobs(infer) != DG_OK)
        return infer->err->status;
    return dg_fused_product_infer(&with_matrix);
}

/* ---- What both ways of executing share ---- */

/* All but the weight's data. */
static dg_status describe_run(const dg_run *run, const struct weight *weight, dg_gemm_nbits *gemm)
{
    const struct form *form = form_of(run->node);
    const dg_product product = form->product.describe(run->node);
    const dg_tensor *y = run->out[0],
                    *residual = form->is_fused ? run->in[DG_PRODUCT_RESIDUAL] : NULL;
    bool has_blobs = weight->storage == DG_NBITS_BLOBS;

    *gemm = (dg_gemm_nbits){
        .m = dg_type_count(&y->type) / weight->n,
        .n = weight->n,
        .k = weight->k,
        .quantises_a = dg_nbits_quantises_a(run->node),
        .stored_depth = dg_round_up(weight->k, has_blobs ? weight->block_size : 32 / weight->bits),
        .bits = weight->bits,
        .is_signed =
            dg_dtype_in(run->in[DG_PRODUCT_B]->type.dtype, DG_TYPE(DG_INT8) | DG_TYPE(DG_INT4)),
        .block_depth = weight->block_size,
        .common_zero_point = has_blobs ? (float)(1 << (weight->bits - 1)) : 0,
        .epilogue = {product.alpha, NULL, product.activation, residual ? residual->data : NULL,
                     weight->n},
        .c = y->type.dtype == DG_FLOAT32
                 ? y->data
                 : dg_run_scratch(run, (size_t)dg_type_count(&y->type) * sizeof(float)),
    };
    if (!gemm->c || dg_input_as_float32(run, DG_PRODUCT_A, &gemm->a) != DG_OK)
        return run->err->status;
    return dg_input_as_float32(run, form->bias, &gemm->epilogue.bias);
}

static dg_status store_result(const dg_run *run, const float *c)
{
    const dg_tensor *y = run->out[0];

    if (y->data != c)
        dg_convert_parallel(run->machine, DG_FLOAT32, c, y->type.dtype, y->data,
                            dg_type_count(&y->type));
    return DG_OK;
}

/* ---- The reference ---- */

struct reference {
    const dg_run *run;
    struct weight weight;
    dg_gemm_nbits gemm;
};

static double load_term(const struct weight *weight, const dg_tensor *tensor, int64_t block,
                        int64_t column)
{
    struct terms terms = terms_of(weight, &tensor->type);
    int64_t start = column * terms.column_stride;

    if (terms.packed_bits)
        return dg_load_bits((const char *)tensor->data + start, block, terms.packed_bits);
    return dg_load_double(tensor->type.dtype, tensor->data, start + block * terms.row_stride);
}

static double load_code(const struct weight *weight, const dg_tensor *b, int64_t k, int64_t column)
{
    if (weight->storage == DG_NBITS_BLOBS)
        return dg_load_bits(b->data, column * weight->n_blocks * weight->block_size + k,
                            weight->bits);

    int64_t index =
        weight->storage == DG_NBITS_KN ? k * weight->n + column : column * weight->k + k;
    return (double)dg_load_int(b->type.dtype, b->data, index);
}

static void compute_elements(void *context, int64_t begin, int64_t end, int worker)
{
    const struct reference *job = context;
    const struct weight *weight = &job->weight;
    const dg_tensor *const *in = job->run->in;
    const dg_tensor *scales = in[form_of(job->run->node)->scales];
    const dg_tensor *zero_points = in[form_of(job->run->node)->zero_points];

    (void)worker;
    for (int64_t index = begin; index < end; index++) {
        int64_t row = index / weight->n, column = index % weight->n;
        double sum = 0;

        for (int64_t block = 0, k = 0; block < weight->n_blocks; block++) {
            double scale = load_term(weight, scales, block, column);
            double zero_point = zero_points ? load_term(weight, zero_points, block, column)
                                            : job->gemm.common_zero_point;
            for (int64_t last = dg_min(k + weight->block_size, weight->k); k < last; k++)
                sum += job->gemm.a[row * weight->k + k] *
                       ((load_code(weight, in[DG_PRODUCT_B], k, column) - zero_point) * scale);
        }
        job->gemm.c[index] = (float)dg_apply_epilogue(&job->gemm.epilogue, sum, row, column);
    }
}

/* Replaces a by what is left of it in int8. */
static dg_status round_a(const dg_run *run, dg_gemm_nbits *gemm)
{
    int64_t n_blocks = dg_ceil_div(gemm->k, gemm->block_depth);
    float *rounded = dg_run_scratch(run, (size_t)(gemm->m * gemm->k) * sizeof *rounded);
    float *scales = dg_run_scratch(run, (size_t)n_blocks * sizeof *scales);
    int8_t *codes = dg_run_scratch(run, (size_t)gemm->k);

    if (!rounded || !scales || !codes)
        return run->err->status;
    for (int64_t row = 0; row < gemm->m; row++) {
        dg_quantize_reference.blocks(gemm->a + row * gemm->k, gemm->k, gemm->block_depth, codes,
                                     scales);
        for (int64_t k = 0; k < gemm->k; k++)
            rounded[row * gemm->k + k] = (float)codes[k] * scales[k / gemm->block_depth];
    }
    gemm->a = rounded;
    return DG_OK;
}

static dg_status product_reference(const dg_run *run)
{
    enum { GRAIN = 64 };
    struct reference job = {run, weight_of(run->node)};

    if (describe_run(run, &job.weight, &job.gemm) != DG_OK ||
        (job.gemm.quantises_a && round_a(run, &job.gemm) != DG_OK))
        return run->err->status;
    dg_parallel_ranges(&run->machine->team, job.gemm.m * job.gemm.n, GRAIN, compute_elements, &job);
    return store_result(run, job.gemm.c);
}

/* ---- Packed ---- */

static dg_layout layout_of_codes(const struct weight *weight, const dg_type *b,
                                 const dg_kernels *kernels)
{
    dg_layout layout = dg_layout_begin(b);
    int64_t width = kernels->gemm->panel_width;

    if (weight->storage != DG_NBITS_BLOBS) {
        int k_axis = weight->storage == DG_NBITS_KN ? 0 : 1;
        dg_layout_add_panels(&layout, kernels, k_axis, 1 - k_axis, 32 / weight->bits);
        return layout;
    }
    dg_layout_add_blocks(&layout, 0, width);
    dg_layout_add_blocks(&layout, 1, 1);
    dg_layout_add_blocks(&layout, 2, sizeof(uint32_t));
    dg_layout_add_inner(&layout, 0, 1, width);
    dg_layout_add_inner(&layout, 2, 1, sizeof(uint32_t));
    return layout;
}

/* False if the input is one number, which no layout repeats. */
static bool layout_of_terms(const struct weight *weight, const dg_type *type,
                            const dg_kernels *kernels, dg_layout *layout)
{
    const struct terms terms = terms_of(weight, type);
    int64_t width = kernels->gemm->panel_width;

    *layout = dg_layout_begin(type);
    if (terms.column_stride == 0)
        return false;
    if (type->rank == 2) {
        int row_axis = weight->storage == DG_NBITS_KN ? 0 : 1;
        dg_layout_add_panels(layout, kernels, row_axis, 1 - row_axis, 1);
        return true;
    }
    dg_layout_add_blocks(layout, 0, width * terms.n_rows);
    if (terms.n_rows > 1)
        dg_layout_add_inner(layout, 0, 1, terms.n_rows);
    dg_layout_add_inner(layout, 0, terms.n_rows, width);
    return true;
}

static bool weight_layout(const dg_node *node, int input, const dg_kernels *kernels,
                          dg_layout *layout)
{
    const struct weight weight = weight_of(node);
    const dg_type *type = &dg_input(node, input)->type;

    if (input == form_of(node)->scales || input == form_of(node)->zero_points)
        return layout_of_terms(&weight, type, kernels, layout);
    if (input == DG_PRODUCT_B)
        *layout = layout_of_codes(&weight, type, kernels);
    return input == DG_PRODUCT_B;
}

static dg_status provide_terms(const dg_run *run, const struct weight *weight, int input,
                               dg_block_terms *provided)
{
    const dg_tensor *tensor = run->in[input];
    if (!tensor)
        return DG_OK;

    const struct terms terms = terms_of(weight, &tensor->type);
    const int64_t strides[] = {terms.row_stride, terms.column_stride};
    const dg_type type =
        dg_type_make(tensor->type.dtype, 2, (const dg_dim[]){terms.n_rows, weight->n});
    dg_layout layout = dg_layout_begin(&type);

    dg_layout_add_panels(&layout, run->machine->kernels, 0, 1, 1);
    *provided = (dg_block_terms){type.dtype, dg_as_packed(run, tensor, &layout, strides),
                                 terms.packed_bits};
    return provided->data ? DG_OK : run->err->status;
}

static dg_status product_tuned(const dg_run *run)
{
    const struct form *form = form_of(run->node);
    const struct weight weight = weight_of(run->node);
    const dg_tensor *b = run->in[DG_PRODUCT_B];
    const dg_layout layout = layout_of_codes(&weight, &b->type, run->machine->kernels);
    dg_gemm_nbits gemm;

    if (describe_run(run, &weight, &gemm) != DG_OK ||
        provide_terms(run, &weight, form->scales, &gemm.scales) != DG_OK ||
        provide_terms(run, &weight, form->zero_points, &gemm.zero_points) != DG_OK)
        return run->err->status;
    gemm.codes = dg_as_packed(run, b, &layout, NULL);
    if (!gemm.codes || !dg_gemm_nbits_run(run->machine, &gemm))
        return dg_run_lacks_scratch(run);
    return store_result(run, gemm.c);
}

static dg_product describe_fused(const dg_node *node)
{
    return (dg_product){.alpha = dg_attr_float(node, "alpha"),
                        .activation = dg_activation_of(node)};
}

const dg_op_def dg_op_matmul_nbits = {
    .name = "MatMulNBits",
    .domain = DG_DOMAIN_MICROSOFT,
    .summary = "Product with a weight of 2, 4 or 8 bits, quantised in blocks",
    .since_opset = 1,
    .inputs = {{"A", DG_TYPES_AS_FLOAT32, 'T'},
               {"B", DG_TYPE(DG_UINT8)},
               {"scales", DG_TYPES_AS_FLOAT32},
               {"zero_points", DG_TYPES_AS_FLOAT32 | DG_TYPE(DG_UINT8), .flags = DG_OPTIONAL},
               DG_REFUSED_PORT("g_idx"),
               {"bias", DG_TYPES_AS_FLOAT32, .flags = DG_OPTIONAL}},
    .outputs = {{"Y", DG_TYPES_AS_FLOAT32}},
    .attrs = {{DG_INT("K", 0), DG_REQUIRED},
              {DG_INT("N", 0), DG_REQUIRED},
              {DG_INT("bits", 4)},
              {DG_INT("block_size", 0), DG_REQUIRED},
              {DG_INT("accuracy_level", 0)},
              {DG_INT("weight_prepacked", 0)}},
    .variant =
        &(const struct form){{dg_describe_plain_product}, .scales = 2, .zero_points = 3, .bias = 5},
    .infer = infer_product,
    .reference = product_reference,
    .tuned = product_tuned,
    .weight_layout = weight_layout,
    .count_work = dg_count_product,
};

const dg_op_def dg_op_fused_matmul_nbits = {
    .name = "FusedMatMulNBits",
    .domain = DG_DOMAIN_CPU,
    .summary = "FusedMatMul with a weight that is dequantised on the way",
    .since_opset = 1,
    .inputs = {{"a", DG_TYPES_AS_FLOAT32},
               {"b", CODE_TYPES},
               {"bias", DG_TYPES_AS_FLOAT32, .flags = DG_OPTIONAL},
               {"residual", DG_TYPE(DG_FLOAT32), .flags = DG_OPTIONAL},
               {"scales", DG_TYPES_AS_FLOAT32},
               {"zero_points", DG_TYPES_AS_FLOAT32 | CODE_TYPES, .flags = DG_OPTIONAL}},
    .outputs = {{"y", DG_TYPES_AS_FLOAT32}},
    .attrs = {{DG_INT("K", 0), DG_REQUIRED},
              {DG_INT("N", 0), DG_REQUIRED},
              {DG_INT("bits", 4)},
              {DG_INT("block_size", 0), DG_REQUIRED},
              {DG_INT("accuracy_level", 0)},
              {DG_INT("storage", DG_NBITS_BLOBS)},
              {DG_FLOAT("alpha", 1)},
              {DG_STRING("activation", "none")}},
    .variant =
        &(const struct form){
            {describe_fused}, DG_NBITS_SCALES, DG_NBITS_ZERO_POINTS, DG_PRODUCT_C, true},
    .infer = infer_product,
    .reference = product_reference,
    .tuned = product_tuned,
    .weight_layout = weight_layout,
    .count_work = dg_count_product,
};
