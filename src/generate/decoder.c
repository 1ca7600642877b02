#include "generate/decoder.h"

#include "ops/attention/paged_attention.h"

#include <stdlib.h>

enum { LEAST_TABLE_WIDTH = 16 };

static dg_array vector(int32_t *data)
{
    return (dg_array){.dtype = DG_INT32, .rank = 1, .data = data};
}

/* `type` is that of the layer's input. */
static bool add_layer(dg_decoder *decoder, const dg_type *type)
{
    dg_type page = *type;
    dg_array *input = &decoder->inputs[decoder->n_inputs++];

    page.dims[0] = 1;
    *input = (dg_array){.dtype = type->dtype, .rank = type->rank};
    memcpy(input->dims, page.dims, sizeof input->dims);
    return dg_page_pool_add_layer(&decoder->pool, dg_type_bytes(&page));
}

dg_status dg_decoder_init(dg_decoder *decoder, const dg_decoder_session *graph, dg_error *err)
{
    const dg_graph *ports = graph->model->graph;
    dg_array *inputs = calloc((size_t)ports->n_inputs, sizeof *inputs);

    *decoder = (dg_decoder){
        .graph = *graph,
        .pool.budget = &graph->model->budget,
        .inputs = inputs,
        .outputs = calloc((size_t)ports->n_outputs, sizeof *decoder->outputs),
        .n_inputs = DG_DECODER_LOGIT_ROWS + 1,
        .n_outputs = (size_t)ports->n_outputs,
    };
    if (!decoder->inputs || !decoder->outputs)
        return dg_out_of_memory(err);

    inputs[DG_DECODER_TOKENS] = vector(decoder->tokens);
    inputs[DG_DECODER_POSITIONS] = vector(decoder->positions);
    inputs[DG_DECODER_SEQUENCES] = vector(decoder->sequences);
    inputs[DG_DECODER_PAGE_TABLE] = (dg_array){.dtype = DG_INT32, .rank = 2};
    inputs[DG_DECODER_LOGIT_ROWS] = vector(decoder->logit_rows);
    if (graph->model->language->rope_switch)
        inputs[decoder->n_inputs++] = (dg_array){.dtype = DG_BOOL, .data = &decoder->is_long};
    while (decoder->n_inputs < (size_t)ports->n_inputs) {
        if (!add_layer(decoder, &ports->inputs[decoder->n_inputs].value->type))
            return dg_out_of_memory(err);
    }
    for (int i = 0; i < ports->n_inputs; i++)
        inputs[i].name = ports->inputs[i].value->name;
    return DG_OK;
}

void dg_decoder_free(dg_decoder *decoder)
{
    dg_page_pool_free(&decoder->pool);
    free(decoder->inputs);
    free(decoder->outputs);
    free(decoder->page_table.at);
    decoder->graph.free(decoder->graph.session);
}

/* ---- One run ---- */

/* Gives the number of tokens that get logits. */
static int64_t feed_tokens(dg_decoder *decoder, const dg_token_span *spans, size_t n_spans)
{
    int32_t n_tokens = 0;
    int32_t n_wanted = 0;

    for (size_t row = 0; row < n_spans; row++) {
        for (int64_t position = spans[row].begin; position < spans[row].end; position++) {
            if (position >= spans[row].first_wanted)
                decoder->logit_rows[n_wanted++] = n_tokens;
            decoder->tokens[n_tokens] = spans[row].tokens[position];
            decoder->positions[n_tokens] = (int32_t)position;
            decoder->sequences[n_tokens++] = (int32_t)row;
        }
    }
    decoder->is_long = spans->is_long;
    decoder->inputs[DG_DECODER_TOKENS].dims[0] = n_tokens;
    decoder->inputs[DG_DECODER_POSITIONS].dims[0] = n_tokens;
    decoder->inputs[DG_DECODER_SEQUENCES].dims[0] = n_tokens;
    decoder->inputs[DG_DECODER_LOGIT_ROWS].dims[0] = n_wanted;
    return n_wanted;
}

/* Its width is a power of two, so that one plan serves token after token. */
static bool feed_page_table(dg_decoder *decoder, const dg_token_span *spans, size_t n_spans)
{
    int64_t width = LEAST_TABLE_WIDTH;

    for (size_t row = 0; row < n_spans; row++) {
        while (width * DG_PAGE_TOKENS < spans[row].end)
            width *= 2;
    }
    if (!DG_LIST_RESERVE(&decoder->page_table, n_spans * (size_t)width))
        return false;

    int32_t *entry = decoder->page_table.at;
    for (size_t row = 0; row < n_spans; row++) {
        for (int64_t i = 0; i < width; i++)
            *entry++ = i * DG_PAGE_TOKENS < spans[row].end ? spans[row].pages[i] : 0;
    }
    dg_array *table = &decoder->inputs[DG_DECODER_PAGE_TABLE];
    table->dims[0] = (int64_t)n_spans;
    table->dims[1] = width;
    table->data = decoder->page_table.at;
    return true;
}

/* Each is an input and an output, so it is updated in place. */
static void feed_caches(dg_decoder *decoder)
{
    const dg_page_pool *pool = &decoder->pool;
    dg_array *caches = decoder->inputs + decoder->n_inputs - pool->layers.count;

    for (size_t i = 0; i < pool->layers.count; i++) {
        caches[i].dims[0] = (int64_t)pool->users.count;
        caches[i].data = pool->layers.at[i].memory;
        decoder->outputs[1 + i] = caches[i];
    }
}

/* Moves `logits` past the rows that it writes. */
static dg_status run_once(dg_decoder *decoder, const dg_token_span *spans, size_t n_spans,
                          float **logits, dg_watch *watch, dg_error *err)
{
    const dg_model *model = decoder->graph.model;
    int64_t n_wanted = feed_tokens(decoder, spans, n_spans);
    int64_t vocabulary = model->language->vocabulary;
    float no_logits;

    if (!feed_page_table(decoder, spans, n_spans))
        return dg_out_of_memory(err);
    feed_caches(decoder);
    decoder->outputs[0] = (dg_array){.dtype = DG_FLOAT32,
                                     .rank = 2,
                                     .dims = {n_wanted, vocabulary},
                                     .data = n_wanted ? *logits : &no_logits};
    for (size_t i = 0; i < decoder->n_outputs; i++)
        decoder->outputs[i].name = model->graph->outputs[i].name;
    if (n_wanted)
        *logits += n_wanted * vocabulary;
    return decoder->graph.run(decoder->graph.session, watch, decoder->inputs, decoder->n_inputs,
                              decoder->outputs, decoder->n_outputs, err);
}

/* ---- Cutting spans into runs ---- */

static dg_status run_in_pieces(dg_decoder *decoder, const dg_token_span *spans, size_t n_spans,
                               int64_t run_tokens, float *logits, dg_watch *watch, dg_error *err)
{
    dg_token_span pieces[DG_MOST_RUN_TOKENS];
    size_t n_pieces = 0;
    int64_t room = run_tokens;

    for (size_t i = 0; i < n_spans; i++) {
        for (int64_t begin = spans[i].begin; begin < spans[i].end;) {
            if (n_pieces > 0 && (room == 0 || pieces->is_long != spans[i].is_long)) {
                if (run_once(decoder, pieces, n_pieces, &logits, watch, err) != DG_OK)
                    return err->status;
                n_pieces = 0;
                room = run_tokens;
            }
            dg_token_span *piece = &pieces[n_pieces++];
            *piece = spans[i];
            piece->begin = begin;
            piece->end = dg_min(piece->end, begin + room);
            room -= piece->end - begin;
            begin = piece->end;
        }
    }
    return n_pieces ? run_once(decoder, pieces, n_pieces, &logits, watch, err) : DG_OK;
}

/* ---- Pipelines ---- */

/* The logits collect in the last stage, so each of the others goes on to its next run at once. */
static dg_status run_overlapped(dg_decoder *decoder, const dg_token_span *spans, size_t n_spans,
                                float *logits, dg_watch *watch, dg_error *err)
{
    dg_ranks *ranks = decoder->graph.model->ranks;
    int64_t n_tokens = 0;

    for (const dg_token_span *span = spans; span < spans + n_spans; span++)
        n_tokens += span->end - span->begin;

    int64_t run_tokens =
        dg_tokens_per_run(n_tokens, decoder->graph.stage_ranks.count, decoder->graph.run_overhead);
    ranks->defers_broadcasts = true;
    dg_status status = run_in_pieces(decoder, spans, n_spans, run_tokens, logits, watch, err);
    ranks->defers_broadcasts = false;
    return status;
}

bool dg_decoder_has_logits(const dg_decoder *decoder)
{
    dg_rank_line stages = decoder->graph.stage_ranks;

    return stages.count <= 1 ||
           decoder->graph.model->ranks->index == dg_rank_in_line(stages, stages.count - 1);
}

dg_status dg_decoder_share(const dg_decoder *decoder, void *data, size_t bytes, dg_error *err)
{
    dg_rank_line stages = decoder->graph.stage_ranks;

    if (stages.count <= 1)
        return DG_OK;
    return dg_broadcast(decoder->graph.model->ranks, (uint32_t)bytes, stages, stages.count - 1,
                        data, bytes, err);
}

dg_status dg_decoder_run(dg_decoder *decoder, const dg_token_span *spans, size_t n_spans,
                         float *logits, dg_watch *watch, dg_error *err)
{
    if (decoder->graph.stage_ranks.count > 1)
        return run_overlapped(decoder, spans, n_spans, logits, watch, err);
    return run_in_pieces(decoder, spans, n_spans, DG_MOST_RUN_TOKENS, logits, watch, err);
}
