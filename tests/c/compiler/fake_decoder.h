/* A language model without weights. Its cache stores the tokens themselves, and its logits come
 * from what it reads back through the page table, so any mistake with a page changes them. */
#ifndef DG_TESTS_FAKE_DECODER_H
#define DG_TESTS_FAKE_DECODER_H

#include "generate/language_model.h"
#include "graphs.h"
#include "ops/attention/paged_attention.h"

enum { VOCABULARY = 40, CONTEXT = 1500, N_LAYERS = 2 };

struct fake {
    dg_language_info info;
    dg_model *model;
    int64_t period;        /* if not 0, the likeliest token is the one so many places back */
    int64_t runs_left;     /* until one fails; or negative */
    int64_t n_runs, n_fed; /* so far */
};

/* Layer N's entry for a token. */
static inline int32_t fake_entry(int32_t token, size_t layer, bool is_long)
{
    return token + VOCABULARY * (int32_t)(2 * layer + is_long);
}

static inline void fake_logits(const struct fake *fake, const int32_t *tokens, int64_t length,
                               bool is_long, float *logits)
{
    uint64_t seed = is_long;

    for (int64_t i = 0; i < length; i++)
        seed = seed * 41 + (uint64_t)tokens[i] + 1;
    for (int i = 0; i < VOCABULARY; i++)
        logits[i] = 2 * random_float(&seed);
    if (fake->period && length >= fake->period)
        logits[tokens[length - fake->period]] = 8;
}

static inline int32_t *fake_slot(const dg_array *inputs, const dg_array *cache, int64_t token,
                                 int64_t position)
{
    const dg_array *table = &inputs[DG_DECODER_PAGE_TABLE];
    int64_t row = ((int32_t *)inputs[DG_DECODER_SEQUENCES].data)[token];

    assert_true(row < table->dims[0] && position / DG_PAGE_TOKENS < table->dims[1]);
    int64_t page = ((int32_t *)table->data)[row * table->dims[1] + position / DG_PAGE_TOKENS];
    assert_in_range(page, 0, cache->dims[0] - 1);
    return (int32_t *)cache->data + page * cache->dims[1] + position % DG_PAGE_TOKENS;
}

static inline dg_status fake_run(dg_session *session, dg_watch *watch, const dg_array *inputs,
                                 size_t n_inputs, dg_array *outputs, size_t n_outputs,
                                 dg_error *err)
{
    struct fake *fake = (struct fake *)session;
    const dg_array *caches = inputs + n_inputs - N_LAYERS;
    const int32_t *tokens = inputs[DG_DECODER_TOKENS].data;
    const int32_t *positions = inputs[DG_DECODER_POSITIONS].data;
    bool is_long = fake->info.rope_switch && *(bool *)caches[-1].data;
    int32_t past[CONTEXT];

    (void)watch;
    assert_int_equal(n_outputs, 1 + N_LAYERS);
    assert_in_range(inputs->dims[0], 1, DG_MOST_RUN_TOKENS);
    for (size_t layer = 0; layer < N_LAYERS; layer++) {
        assert_ptr_equal(outputs[1 + layer].data, caches[layer].data);
        for (int64_t t = 0; t < inputs->dims[0]; t++)
            *fake_slot(inputs, &caches[layer], t, positions[t]) =
                fake_entry(tokens[t], layer, is_long);
    }
    if (fake->runs_left-- == 0)
        return dg_fail(err, DG_ERR_STOPPED, "stopped");

    for (int64_t row = 0; row < outputs->dims[0]; row++) {
        int64_t t = ((int32_t *)inputs[DG_DECODER_LOGIT_ROWS].data)[row];
        for (int64_t i = 0; i <= positions[t]; i++) {
            past[i] = *fake_slot(inputs, caches, t, i) % VOCABULARY;
            assert_true(*fake_slot(inputs, &caches[1], t, i) == fake_entry(past[i], 1, is_long));
        }
        fake_logits(fake, past, positions[t] + 1, is_long,
                    (float *)outputs->data + row * VOCABULARY);
    }
    fake->n_runs++;
    fake->n_fed += inputs->dims[0];
    return DG_OK;
}

static inline void fake_free(dg_session *session)
{
    struct fake *fake = (struct fake *)session;

    dg_model_free(fake->model);
    fake->model = NULL;
}

/* The second layer's pages are larger than the system's, so that they can be given back. */
static inline dg_language_model *open_fake(struct fake *fake)
{
    dg_type types[8] = {{0}};
    int n_inputs = DG_DECODER_LOGIT_ROWS + 1 + (fake->info.rope_switch != 0);
    dg_language_model *model = NULL;
    dg_error err;

    types[n_inputs++] = (dg_type){.dtype = DG_INT32, .rank = 2, .dims = {1, DG_PAGE_TOKENS}};
    types[n_inputs++] = (dg_type){.dtype = DG_INT32, .rank = 2, .dims = {1, 2500}};
    fake->model = begin_graph(types, n_inputs, 1 + N_LAYERS)->model;
    fake->model->language = &fake->info;
    fake->info.vocabulary = VOCABULARY;
    fake->info.context = CONTEXT;
    fake->runs_left = -1;

    dg_decoder_session graph = {(dg_session *)fake, fake->model, fake_run, fake_free};
    assert_ok(dg_language_model_create(&graph, dg_kernels_select(0), &model, &err), &err);
    return model;
}

static inline void limit_pages(const struct fake *fake, const dg_language_model *model,
                               int64_t n_pages)
{
    dg_budget *budget = &fake->model->budget;
    budget->limit = budget->used + n_pages * (int64_t)model->decoder.pool.page_bytes;
}

static inline void random_tokens(uint64_t *seed, int32_t *tokens, size_t count)
{
    for (size_t i = 0; i < count; i++)
        tokens[i] = (int32_t)random_int(seed, 0, VOCABULARY - 1);
}

#endif
