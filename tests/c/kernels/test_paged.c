/* The paged attention kernels, against the reference and against themselves in other steps. */
#include "machines.h"
#include "tensors.h"

#include "kernels/attention/paged.h"

enum { KV_HEADS = 2, TOKENS = 300, PAGES = 5 };

static const int32_t pages[PAGES] = {3, 0, 4, 1, 2};

typedef bool attend_fn(const dg_machine *machine, const dg_paged_attention *attention);

static float *random_floats(uint64_t *seed, int64_t count)
{
    return random_tensor(seed, (dg_type){DG_FLOAT32, 1, {count}}, 0, 1).data;
}

/* Gives a layer the tokens of one sequence. */
static dg_paged_attention with_tokens(dg_paged_attention layer, dg_dtype dtype, bool has_sinks)
{
    uint64_t seed = 1;
    int64_t rows = (int64_t)TOKENS * KV_HEADS;

    layer.kv_heads = KV_HEADS;
    layer.scale = 0.5F;
    layer.window = layer.window ? layer.window : DG_OPEN_WINDOW;
    layer.q = random_floats(&seed, rows * layer.group * layer.depth);
    layer.k = random_floats(&seed, rows * layer.depth);
    layer.v = random_floats(&seed, rows * layer.value_depth);
    layer.cos = random_floats(&seed, TOKENS * layer.pairs);
    layer.sin = random_floats(&seed, TOKENS * layer.pairs);
    layer.sinks = has_sinks ? random_floats(&seed, KV_HEADS * layer.group) : NULL;
    layer.dtype = dtype;
    layer.key_bytes = (int64_t)dg_dtype_bytes(dtype, DG_PAGE_TOKENS * layer.depth);
    layer.value_bytes = (int64_t)dg_dtype_bytes(dtype, DG_PAGE_TOKENS * layer.value_depth);
    layer.page_bytes =
        layer.key_bytes + layer.value_bytes + (dtype == DG_INT8 ? 2 * DG_PAGE_SCALE_BYTES : 0);
    return layer;
}

static void free_tokens(const dg_paged_attention *layer)
{
    const float *arrays[] = {layer->q, layer->k, layer->v, layer->cos, layer->sin, layer->sinks};

    for (size_t i = 0; i < DG_COUNT(arrays); i++)
        free((void *)arrays[i]);
}

static int64_t count_results(const dg_paged_attention *layer)
{
    return (int64_t)TOKENS * KV_HEADS * layer->group * layer->value_depth;
}

/* Runs the sequence in steps of these lengths, by turns, on a cache that starts full of NaN. */
static float *results_of(const dg_machine *machine, dg_paged_attention layer, attend_fn *attend,
                         const int64_t *lengths, size_t n_lengths)
{
    size_t bytes = (size_t)(layer.page_bytes * PAGES * KV_HEADS);
    dg_span span = {.pages = pages};

    layer.y = malloc((size_t)count_results(&layer) * sizeof(float));
    layer.cache = malloc(bytes);
    assert_true(layer.y && layer.cache);
    memset(layer.cache, 0xff, bytes);
    layer.tokens = TOKENS;
    layer.spans = &span;
    layer.n_spans = 1;
    for (size_t i = 0; span.token < TOKENS; i++) {
        span.count = dg_min(lengths[i % n_lengths], TOKENS - span.token);
        assert_true(attend(machine, &layer));
        dg_scratch_reset(machine->scratch);
        span.position = span.token += span.count;
    }
    free(layer.cache);
    return layer.y;
}

static void check(const dg_machine *machine, dg_paged_attention layer)
{
    static const int64_t whole[] = {TOKENS}, pieces[] = {1, 2, 1, 5, 30, 1, 3};
    dg_machine one_thread = with_one_thread(machine);
    float *expected = results_of(machine, layer, dg_paged_attention_reference, whole, 1);
    float *at_once = results_of(&one_thread, layer, dg_paged_attention_run, whole, 1);
    float *stepwise = results_of(machine, layer, dg_paged_attention_run, pieces, DG_COUNT(pieces));

    for (int64_t i = 0; i < count_results(&layer); i++) {
        assert_true(isfinite(expected[i]));
        assert_close(at_once[i], expected[i], 1e-5);
    }
    assert_memory_equal(at_once, stepwise, (size_t)count_results(&layer) * sizeof(float));
    free(expected);
    free(at_once);
    free(stepwise);
    free_tokens(&layer);
}

static void test_layers(const dg_machine *machine)
{
    static const dg_dtype dtypes[] = {DG_FLOAT32, DG_FLOAT16, DG_INT8};
    static const dg_paged_attention layers[] = {
        {.group = 1, .depth = 1, .value_depth = 1},
        {.group = 2, .depth = 16, .value_depth = 112, .pairs = 8, .window = 70},
        {.group = 3, .depth = 37, .value_depth = 5, .pairs = 17, .pairing = DG_PAIR_NEIGHBOURS},
        {.group = 7, .depth = 4, .value_depth = 4, .pairs = 1, .softcap = 0.5F, .window = 9},
    };

    for (size_t i = 0; i < DG_COUNT(layers) * DG_COUNT(dtypes); i++)
        check(machine,
              with_tokens(layers[i / DG_COUNT(dtypes)], dtypes[i % DG_COUNT(dtypes)], i % 2));
}

int main(void)
{
    const struct CMUnitTest tests[] = {MACHINE_TEST(test_layers)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
