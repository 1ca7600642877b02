/* The tuned grouped product against the reference, and against itself on other threads and with the
 * weight stored otherwise. */
#include "machines.h"

#include "kernels/matmul/grouped.h"
#include "kernels/move/relayout.h"
#include "kernels/quant/quantize.h"
#include "tensor/element.h"

#include <stdlib.h>

enum { EXPERTS = 4, MAX_GROUPS = 4, TOKENS = 5, SPARE_ROWS = 2, MAX_BUFFERS = 64, DEEP = 1000 };

static const struct form {
    dg_grouped_scaling scaling;
    dg_dtype x, weight, scale, bias, y;
    dg_dtype quantised; /* SwiGLU's output, if it is quantised */
} forms[] = {
    // clang-format off
    {DG_SCALE_NONE,    DG_FLOAT32,       DG_FLOAT32,       0,              0,           DG_FLOAT32},
    {DG_SCALE_NONE,    DG_FLOAT16,       DG_FLOAT16,       0,              DG_FLOAT16,  DG_FLOAT16},
    {DG_SCALE_NONE,    DG_BFLOAT16,      DG_BFLOAT16,      0,              DG_FLOAT32,  DG_BFLOAT16},
    {DG_SCALE_NONE,    DG_INT8,          DG_INT8,          0,              DG_INT32,    DG_INT32},
    {DG_SCALE_CHANNEL, DG_INT8,          DG_INT8,          DG_BFLOAT16,    DG_INT32,    DG_FLOAT16, DG_INT8},
    {DG_SCALE_CHANNEL, DG_INT8,          DG_INT8,          DG_FLOAT32,     DG_BFLOAT16, DG_FLOAT32, DG_INT8},
    {DG_SCALE_CHANNEL, DG_FLOAT8_E4M3FN, DG_FLOAT8_E5M2,   DG_FLOAT32,     0,           DG_FLOAT32, DG_FLOAT8_E4M3FN},
    {DG_SCALE_CHANNEL, DG_HIFLOAT8,      DG_HIFLOAT8,      DG_FLOAT32,     DG_FLOAT32,  DG_FLOAT32, DG_HIFLOAT8},
    {DG_SCALE_MX,      DG_FLOAT8_E5M2,   DG_FLOAT8_E4M3FN, DG_FLOAT8_E8M0, DG_FLOAT32,  DG_FLOAT32, DG_FLOAT8_E4M3FN},
    {DG_SCALE_MX,      DG_FLOAT4_E2M1,   DG_FLOAT4_E2M1,   DG_FLOAT8_E8M0, 0,           DG_FLOAT32, DG_FLOAT4_E2M1},
    {DG_SCALE_SLICES,  DG_INT8,          DG_INT4,          DG_UINT64,      DG_FLOAT32,  DG_FLOAT32, DG_INT8},
    {DG_SCALE_BLOCKS,  DG_FLOAT32,       DG_INT4,          DG_FLOAT16,     0,           DG_FLOAT32},
    // clang-format on
};

static const struct sizes {
    int64_t n, k, slices;
    int64_t rows[MAX_GROUPS]; /* of each group */
    bool is_indexed;          /* the rows of x are read through x_rows */
} all_sizes[] = {
    {128, 64, 2, {1, 0, 2, 3}}, {134, 78, 6, {4, 5, 0, 13}, true},
    {7, 33, 3, {6, 1}},         {2, 2, 1, {0, 0, 0, 50}},
    {66, 0, 1, {2, 1}},         {34, 2310, 2, {0, 1, 5}}, /* several blocks of depth */
};

/* ---- Operands, which end with their allocations ---- */

struct trial {
    const dg_machine *machine;
    uint64_t seed;
    dg_grouped product;
    dg_group groups[MAX_GROUPS];
    int64_t y_count;
    size_t y_scale_bytes;
    void *buffers[MAX_BUFFERS];
    int n_buffers;
};

static void *allocate(struct trial *trial, size_t bytes)
{
    void *buffer = calloc(bytes > 0 ? bytes : 1, 1);

    assert_true(buffer && trial->n_buffers < MAX_BUFFERS);
    trial->buffers[trial->n_buffers++] = buffer;
    return memset(buffer, 0x55, bytes);
}

static void release(struct trial *trial)
{
    while (trial->n_buffers > 0)
        free(trial->buffers[--trial->n_buffers]);
}

static void *random_elements(struct trial *trial, dg_dtype dtype, int64_t count, float spread)
{
    void *data = allocate(trial, dg_dtype_bytes(dtype, count));

    for (int64_t i = 0; i < count; i++) {
        float value = spread * random_float(&trial->seed);
        if (dtype == DG_FLOAT8_E8M0)
            ((uint8_t *)data)[i] = (uint8_t)random_int(&trial->seed, 123, 127);
        else if (dtype == DG_UINT64)
            ((uint64_t *)data)[i] = dg_float_bits(value) | (uint64_t)i << 32;
        else if (dg_dtype_in(dtype, DG_TYPES_4BIT))
            dg_store_nibble(data, i, (uint32_t)random_bits(&trial->seed));
        else if (dtype == DG_INT8 || dtype == DG_INT32)
            dg_store_int(dtype, data, i, random_int(&trial->seed, INT8_MIN, INT8_MAX));
        else
            dg_store_double(dtype, data, i, value);
    }
    return data;
}

/* [experts][depth][lines] with the lines or the depths innermost; a stride along a 1 is 0. */
static dg_matrices random_array(struct trial *trial, dg_dtype dtype, int64_t experts, int64_t depth,
                                int64_t lines, bool is_depth_inner, float spread)
{
    int64_t side_by_side = dtype == DG_FLOAT8_E8M0 ? 2 : 1;

    if (!dtype)
        return (dg_matrices){0};
    return (dg_matrices){
        .data = random_elements(trial, dtype, experts * depth * lines, spread),
        .dtype = dtype,
        .matrix_stride = experts > 1 ? depth * lines : 0,
        .depth_stride = side_by_side * (is_depth_inner ? 1 : lines),
        .line_stride = is_depth_inner ? depth : side_by_side,
        .is_paired = side_by_side == 2,
    };
}

static int64_t *random_indices(struct trial *trial, int64_t count, int64_t limit)
{
    int64_t *indices = allocate(trial, (size_t)count * sizeof *indices);

    for (int64_t i = 0; i < count; i++)
        indices[i] = random_int(&trial->seed, 0, limit - 1);
    return indices;
}

static int64_t add_groups(struct trial *trial, const int64_t *rows)
{
    int64_t total = 0;

    trial->product.groups = trial->groups;
    for (int i = 0; i < MAX_GROUPS; total += rows[i++]) {
        if (rows[i] > 0)
            trial->groups[trial->product.n_groups++] = (dg_group){EXPERTS - 1 - i, total, rows[i]};
    }
    return total;
}

static void add_operands(struct trial *trial, const struct form *form)
{
    dg_grouped *p = &trial->product;
    bool is_mx = form->scaling == DG_SCALE_MX;
    int64_t depth = is_mx ? dg_mx_scale_count(p->k) : 1;
    dg_dtype x_scale = form->scale && form->x != DG_FLOAT32 ? DG_FLOAT32 : DG_UNDEFINED;
    float spread = form->x == DG_INT8 ? 1e-4F : 1;

    p->x = random_array(trial, form->x, 1, p->k, p->m, true, 1);
    p->x_scale = random_array(trial, is_mx ? form->scale : x_scale, 1, depth, p->m, true, 1);
    p->weight = random_array(trial, form->weight, EXPERTS, p->k, p->n, false, 1);
    p->weight_scale =
        random_array(trial, form->scale, EXPERTS, depth * p->slices, p->n, false, spread);
    p->bias = random_array(trial, form->bias, EXPERTS, 1, p->n, false, 1);
    if (form->scaling == DG_SCALE_SLICES)
        p->offset = random_array(trial, DG_FLOAT32, EXPERTS, 1, p->n, false, spread);
    if (form->scaling == DG_SCALE_BLOCKS)
        p->offset = random_array(trial, form->weight, EXPERTS, p->slices, p->n, false, 1);
}

static void add_epilogue(struct trial *trial, const struct form *form)
{
    dg_grouped *p = &trial->product;

    p->y_dtype = form->y;
    trial->y_count = p->m * p->n;
    if (p->epilogue == DG_GROUPED_COMBINE) {
        p->y_dtype = DG_FLOAT32;
        p->combine.rows = TOKENS;
        p->combine.row_index = random_indices(trial, p->m, TOKENS);
        p->combine.factors = random_elements(trial, DG_FLOAT32, p->m, 1);
        trial->y_count = TOKENS * p->n;
    } else if (p->epilogue == DG_GROUPED_SWIGLU) {
        bool is_mx = form->scaling == DG_SCALE_MX;
        trial->y_count /= 2;
        if (!form->quantised)
            return;
        p->y_dtype = form->quantised;
        p->swiglu.output = is_mx ? DG_SWIGLU_MX_QUANT : DG_SWIGLU_ROW_QUANT;
        p->swiglu.rounded_to = form->y;
        trial->y_scale_bytes = (size_t)(p->m * (is_mx ? dg_mx_scale_count(p->n / 2) : 4));
    }
}

/* ---- The same weight, stored otherwise ---- */

/* With the depths innermost, or with pairs of them. */
static dg_matrices reordered(struct trial *trial, const dg_matrices *from, int64_t depth,
                             dg_weight_order order)
{
    int64_t n = trial->product.n;
    void *data = allocate(trial, dg_dtype_bytes(from->dtype, EXPERTS * depth * n));
    dg_matrices to = {data, from->dtype, depth * n, 2 * n, 2, .is_paired = true};

    if (order == DG_WEIGHT_NK)
        to = (dg_matrices){data,  from->dtype,    depth * n, 1 + from->is_paired,
                           depth, from->is_paired};
    for (int64_t i = 0; i < EXPERTS * depth * n; i++) {
        int64_t source = dg_matrices_index(from, i / n / depth, i / n % depth, i % n);
        int64_t target = dg_matrices_index(&to, i / n / depth, i / n % depth, i % n);
        size_t size = dg_dtype_bytes(from->dtype, 1);
        if (dg_dtype_in(from->dtype, DG_TYPES_4BIT))
            dg_store_nibble(data, target, dg_load_nibble(from->data, source));
        else
            memcpy((char *)data + target * size, (const char *)from->data + source * size, size);
    }
    return to;
}

static dg_grouped in_order(struct trial *trial, dg_weight_order order)
{
    dg_grouped p = trial->product;

    p.weight_order = order;
    if (order != DG_WEIGHT_KN)
        p.weight = reordered(trial, &p.weight, p.k, order);
    if (order == DG_WEIGHT_NK && p.scaling == DG_SCALE_MX)
        p.weight_scale = reordered(trial, &p.weight_scale, dg_mx_scale_count(p.k), order);
    if (order == DG_WEIGHT_NK && p.scaling == DG_SCALE_BLOCKS) {
        p.weight_scale = reordered(trial, &p.weight_scale, p.slices, order);
        p.offset = reordered(trial, &p.offset, p.slices, order);
    }
    return p;
}

static void pack(struct trial *trial, dg_grouped *p, dg_grouped_constant which)
{
    bool is_weight = which == DG_GROUPED_WEIGHT;
    dg_matrices *array = is_weight ? &p->weight : &p->weight_scale;
    bool is_mx_scale = !is_weight && p->scaling == DG_SCALE_MX;
    bool is_transposed =
        p->weight_order == DG_WEIGHT_NK && (is_weight || p->scaling != DG_SCALE_SLICES);
    int64_t n_scales = is_mx_scale ? dg_mx_scale_count(p->k) / 2 : p->slices;
    int64_t depth = is_weight ? p->k : n_scales;
    dg_dim dims[] = {EXPERTS, is_transposed ? p->n : depth, is_transposed ? depth : p->n, 2};
    dg_layout *layout = allocate(trial, sizeof *layout);

    if (is_weight && p->weight_order == DG_WEIGHT_K_PAIRED) {
        dims[1] /= 2;
        dims[2] *= 2;
    }
    dg_type type = dg_type_make(array->dtype, is_mx_scale ? 4 : 3, dims);
    if (!dg_grouped_layout(trial->machine->kernels, p, which, &type, layout))
        return;

    void *stored = allocate(trial, dg_layout_bytes(layout));
    dg_layout_pack(trial->machine, layout, array->data, NULL, stored);
    array->data = stored;
    dg_grouped_set_packed(array, layout);
}

/* ---- Checks ---- */

static dg_grouped computed(struct trial *trial, dg_grouped product, const dg_machine *machine,
                           bool (*driver)(const dg_machine *, const dg_grouped *))
{
    product.y = allocate(trial, dg_dtype_bytes(product.y_dtype, trial->y_count));
    product.swiglu.y_scale = allocate(trial, trial->y_scale_bytes);
    assert_true(driver(machine, &product));
    dg_scratch_reset(machine->scratch);
    return product;
}

static double result_at(const dg_grouped *p, int64_t index)
{
    double value = dg_load_double(p->y_dtype, p->y, index);
    int64_t half = p->n / 2;

    if (p->swiglu.output == DG_SWIGLU_ROW_QUANT)
        return value * ((const float *)p->swiglu.y_scale)[index / half];
    if (p->swiglu.output == DG_SWIGLU_MX_QUANT)
        return value *
               dg_load_double(DG_FLOAT8_E8M0, p->swiglu.y_scale,
                              index / half * dg_mx_scale_count(half) + index % half / DG_MX_RUN);
    return value;
}

/* Where y is narrow, a few results may round to the neighbouring code. */
static void assert_agree(const struct trial *trial, const dg_grouped *actual,
                         const dg_grouped *expected)
{
    bool is_narrow = dg_dtype_bits(actual->y_dtype) < 32;
    double largest = 0;
    int64_t n_neighbours = 0;

    for (int64_t i = 0; i < trial->y_count; i++)
        largest = fmax(largest, fabs(result_at(expected, i)));
    for (int64_t i = 0; i < trial->y_count; i++) {
        double wanted = result_at(expected, i);
        double error = fabs(result_at(actual, i) - wanted);
        if (error <= (actual->y_dtype == DG_INT32 ? 0 : 1e-5 * largest))
            continue;
        if (!is_narrow || !(error <= 0.5 * largest) || ++n_neighbours > 1 + trial->y_count / 100)
            fail_msg("element %d is %.9g, not %.9g", (int)i, result_at(actual, i), wanted);
    }
}

static void assert_identical(const struct trial *trial, const dg_grouped *a, const dg_grouped *b)
{
    assert_int_equal(memcmp(a->y, b->y, dg_dtype_bytes(a->y_dtype, trial->y_count)), 0);
    assert_int_equal(memcmp(a->swiglu.y_scale, b->swiglu.y_scale, trial->y_scale_bytes), 0);
}

static dg_grouped check_against_reference(struct trial *trial)
{
    dg_machine alone = with_one_thread(trial->machine);
    dg_grouped expected = computed(trial, trial->product, &alone, dg_grouped_reference);
    dg_grouped actual = computed(trial, trial->product, &alone, dg_grouped_run);

    assert_agree(trial, &actual, &expected);
    return actual;
}

static void check_every_storage(struct trial *trial)
{
    dg_grouped first = check_against_reference(trial);
    bool pairs = first.weight.dtype == DG_FLOAT4_E2M1;

    for (int order = DG_WEIGHT_KN; order <= (pairs ? DG_WEIGHT_K_PAIRED : DG_WEIGHT_NK); order++) {
        dg_grouped product = in_order(trial, order);
        dg_grouped fed = computed(trial, product, trial->machine, dg_grouped_run);
        assert_identical(trial, &fed, &first);

        pack(trial, &product, DG_GROUPED_WEIGHT);
        pack(trial, &product, DG_GROUPED_BLOCK_TERMS);
        dg_grouped packed = computed(trial, product, trial->machine, dg_grouped_run);
        assert_identical(trial, &packed, &first);
    }
}

static void set_up(struct trial *trial, const struct form *form, const struct sizes *sizes,
                   dg_grouped_epilogue epilogue)
{
    trial->product = (dg_grouped){
        .scaling = form->scaling,
        .epilogue = epilogue,
        .weight_scale_first = epilogue == DG_GROUPED_STORE,
        .experts = EXPERTS,
        .n = sizes->n * (epilogue == DG_GROUPED_SWIGLU && sizes->n % 2 != 0 ? 2 : 1),
        .k = sizes->k + (form->x == DG_FLOAT4_E2M1 ? sizes->k % 2 : 0),
        .slices = form->scaling == DG_SCALE_SLICES ? sizes->slices : 1,
    };
    if (form->scaling == DG_SCALE_BLOCKS) {
        trial->product.block_depth = 16;
        trial->product.slices = dg_ceil_div(sizes->k, 16);
    }
    trial->product.m = add_groups(trial, sizes->rows) + SPARE_ROWS;
    if (sizes->is_indexed)
        trial->product.x_rows = random_indices(trial, trial->product.m, trial->product.m);
    add_operands(trial, form);
    add_epilogue(trial, form);
}

static void check_every_form(const dg_machine *machine, dg_grouped_epilogue epilogue)
{
    struct trial trial = {machine, .seed = epilogue};

    for (const struct form *form = forms; form < forms + DG_COUNT(forms); form++) {
        if (form->y == DG_INT32 && epilogue != DG_GROUPED_STORE)
            continue;
        for (size_t i = 0; i < DG_COUNT(all_sizes); i++) {
            if (all_sizes[i].k > DEEP && epilogue != DG_GROUPED_STORE) /* it would add only time */
                continue;
            trial.y_scale_bytes = 0;
            set_up(&trial, form, &all_sizes[i], epilogue);
            check_every_storage(&trial);
            release(&trial);
        }
    }
}

static void test_store(const dg_machine *machine)
{
    check_every_form(machine, DG_GROUPED_STORE);
}

static void test_swiglu(const dg_machine *machine)
{
    check_every_form(machine, DG_GROUPED_SWIGLU);
}

static void test_combine(const dg_machine *machine)
{
    check_every_form(machine, DG_GROUPED_COMBINE);
}

/* One group has several bands, and the rows are too large to be staged. */
static void test_combine_many_rows(const dg_machine *machine)
{
    const struct sizes sizes = {800, 2, 1, {3, 0, dg_cpu_cache_bytes(2) / 3000 + 400, 1}};
    struct trial trial = {machine};

    set_up(&trial, &forms[0], &sizes, DG_GROUPED_COMBINE);
    check_every_storage(&trial);
    release(&trial);
}

static void test_accumulate(const dg_machine *machine)
{
    enum { M = 9, N = 70 };

    for (int variant = 0; variant < 4; variant++) {
        bool is_mx = variant & 1, is_m_first = variant & 2;
        dg_dtype dtype = is_mx ? DG_FLOAT8_E4M3FN : DG_HIFLOAT8;
        dg_dtype scale = is_mx ? DG_FLOAT8_E8M0 : DG_FLOAT32;
        struct trial trial = {machine, .y_count = (int64_t)EXPERTS * M * N};
        dg_grouped *p = &trial.product;

        *p = (dg_grouped){is_mx ? DG_SCALE_MX : DG_SCALE_CHANNEL,
                          DG_GROUPED_ACCUMULATE,
                          .y_dtype = DG_FLOAT32,
                          EXPERTS,
                          M,
                          N,
                          .slices = 1};
        p->k = add_groups(&trial, (int64_t[]){33, 0, 1, 130}) + SPARE_ROWS;
        int64_t depth = is_mx ? 2 * (p->k / DG_MX_BLOCK + 2 * (int64_t)EXPERTS) : 1;
        p->x = random_array(&trial, dtype, 1, p->k, M, is_m_first, 1);
        p->weight = random_array(&trial, dtype, 1, p->k, N, false, 1);
        p->x_scale = random_array(&trial, scale, is_mx ? 1 : EXPERTS, depth, M, is_m_first, 1);
        p->weight_scale = random_array(&trial, scale, is_mx ? 1 : EXPERTS, depth, N, false, 1);
        if (!is_mx)
            p->x_scale.line_stride = p->weight_scale.line_stride = 0;
        p->addend = random_elements(&trial, DG_FLOAT32, trial.y_count, 1);

        dg_grouped first = check_against_reference(&trial);
        dg_grouped threaded = computed(&trial, *p, machine, dg_grouped_run);
        assert_identical(&trial, &threaded, &first);
        release(&trial);
    }
}

/* A product of dense x[m][k] and weight[k][n], for one expert. */
static dg_grouped single_product(dg_dtype dtype, const void *x, const void *weight,
                                 const dg_group *group, int64_t n, int64_t k)
{
    return (dg_grouped){
        .y_dtype = dtype == DG_INT8 ? DG_INT32 : DG_FLOAT32,
        .experts = 1,
        .m = group->rows,
        .n = n,
        .k = k,
        .groups = group,
        .n_groups = 1,
        .x = {x, dtype, 0, 1, k},
        .weight = {weight, dtype, 0, n, 1},
    };
}

/* Pairs of x on both sides of where 16 bits would saturate, against the extreme weights. */
static void test_int8_is_exact(const dg_machine *machine)
{
    static const int8_t values[] = {-128, -127, -65, -64, -1, 0, 1, 2, 64, 65, 127};
    enum { VALUES = DG_COUNT(values), M = VALUES * VALUES, N = 4, K = 70 };
    struct trial trial = {machine, .y_count = (int64_t)M * N};
    int8_t x[M][K], weight[K][N];

    for (int k = 0; k < K; k++) {
        for (int row = 0; row < M; row++)
            x[row][k] = values[k % 2 ? row % VALUES : row / VALUES];
        for (int column = 0; column < N; column++)
            weight[k][column] = column >> k % 2 & 1 ? INT8_MAX : INT8_MIN;
    }
    trial.product = single_product(DG_INT8, x, weight, &(dg_group){.rows = M}, N, K);
    check_against_reference(&trial);
    release(&trial);
}

/* In registers for one row, and by way of memory for more. */
static void test_every_weight_code_is_widened(const dg_machine *machine)
{
    static const dg_dtype dtypes[] = {DG_FLOAT8_E4M3FN, DG_FLOAT8_E5M2, DG_HIFLOAT8};
    enum { CODES = 256, MOST_ROWS = 5 };
    uint8_t ones[MOST_ROWS], codes[CODES];
    float y[MOST_ROWS][CODES];

    for (int code = 0; code < CODES; code++)
        codes[code] = (uint8_t)code;
    for (size_t i = 0; i < 2 * DG_COUNT(dtypes); i++) {
        dg_dtype dtype = dtypes[i / 2];
        dg_group group = {.rows = i % 2 ? MOST_ROWS : 1};
        dg_grouped product = single_product(dtype, ones, codes, &group, CODES, 1);

        memset(ones, dg_narrow(dtype, 1), sizeof ones);
        product.y = y;
        assert_true(dg_grouped_run(machine, &product));
        for (uint32_t code = 0; code < CODES; code++)
            assert_close(y[group.rows - 1][code], dg_widen(dtype, code), 0);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        MACHINE_TEST(test_store),
        MACHINE_TEST(test_swiglu),
        MACHINE_TEST(test_combine),
        MACHINE_TEST(test_combine_many_rows),
        MACHINE_TEST(test_accumulate),
        MACHINE_TEST(test_int8_is_exact),
        MACHINE_TEST(test_every_weight_code_is_widened),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
