/* Continuous batching. Requests are served in the order that they came, the first few at a time.
 * Each step takes a token from those that are replying, and fills up with pieces of prompts. */
#include "base/hash.h"
#include "base/text.h"
#include "comm/agreement.h"
#include "generate/generation.h"

#include <stdlib.h>
#include <time.h>

enum {
    MOST_RUNNING = 32,
    MOST_DRAFTING = 4, /* a larger batch is not waiting for memory, so extra rows are not cheap */
    MOST_ROWS = MOST_DRAFTING * (1 + DG_MOST_DRAFTED),
};
_Static_assert(MOST_ROWS >= MOST_RUNNING, "a row of logits for each request");

struct dg_scheduler {
    dg_language_model *model;
    /* By number. One that has ended is zeroed, and those before `first` all have. */
    DG_LIST(dg_generation) requests;
    size_t first;
    int64_t first_number; /* that of requests.at[0] */
    size_t most_running;  /* fewer than MOST_RUNNING while memory is short */
    DG_LIST(float) logits;
    DG_LIST(dg_event) events; /* of the latest call */
};

/* The requests in one step. */
struct batch {
    dg_generation *members[MOST_RUNNING];
    dg_extension extensions[MOST_RUNNING];
    size_t count;
    struct choices {
        size_t counts[MOST_RUNNING]; /* of each member's events */
        dg_event events[MOST_ROWS];
    } chosen;
};

dg_status dg_scheduler_create(dg_language_model *model, dg_scheduler **scheduler, dg_error *err)
{
    *scheduler = malloc(sizeof **scheduler);
    if (!*scheduler)
        return dg_out_of_memory(err);
    **scheduler = (dg_scheduler){.model = model, .most_running = MOST_RUNNING};
    model->holders++;
    return DG_OK;
}

void dg_scheduler_free(dg_scheduler *scheduler)
{
    if (!scheduler)
        return;
    for (size_t i = scheduler->first; i < scheduler->requests.count; i++) {
        if (scheduler->requests.at[i].sequence)
            dg_generation_end(&scheduler->requests.at[i]);
    }
    dg_language_model_free(scheduler->model);
    free(scheduler->requests.at);
    free(scheduler->logits.at);
    free(scheduler->events.at);
    free(scheduler);
}

static dg_status require_same_request(dg_ranks *ranks, const dg_request *request, dg_error *err)
{
    const dg_sampling *sampling = &request->sampling;
    size_t prompt_bytes = request->n_prompt * sizeof *request->prompt;
    dg_text facts = {""};

    dg_text_append(&facts, "the prompt\t%zu tokens with the checksum %08" PRIx32 "\n",
                   request->n_prompt,
                   dg_short_hash(dg_hash(DG_EMPTY_HASH, request->prompt, prompt_bytes)));
    dg_text_append(&facts, "max_tokens\t%zu\ndrafting\t%s\n", request->max_tokens,
                   request->skips_drafts ? "off" : "on");
    dg_text_append(&facts, "repetition_penalty\t%g\ntemperature\t%g\ntop_k\t%" PRId64 "\n",
                   sampling->repetition_penalty, sampling->temperature, sampling->top_k);
    dg_text_append(&facts, "top_p\t%g\nmin_p\t%g\nthe seed\t%" PRIu64 "\n", sampling->top_p,
                   sampling->min_p, sampling->temperature > 0 ? sampling->seed : 0);
    return dg_ranks_compare(ranks, facts.text, err);
}

/* Starts it just past the end of the list: on every rank, or on none. */
static dg_status start(dg_scheduler *scheduler, const dg_request *request, dg_error *err)
{
    dg_language_model *model = scheduler->model;

    if (!DG_LIST_RESERVE(&scheduler->requests, 1))
        return dg_conclude_together(model, dg_out_of_memory(err), err);

    dg_generation *generation = &scheduler->requests.at[scheduler->requests.count];
    dg_status own = model->ranks ? require_same_request(model->ranks, request, err) : DG_OK;
    if (own == DG_OK)
        own = dg_generation_start(generation, model, request, err);

    dg_status shared = dg_conclude_together(model, own, err);
    if (own == DG_OK && shared != DG_OK)
        dg_generation_end(generation);
    return shared;
}

dg_status dg_scheduler_add(dg_scheduler *scheduler, const dg_request *request, int64_t *number,
                           dg_error *err)
{
    if (start(scheduler, request, err) != DG_OK)
        return err->status;

    dg_generation *generation = &scheduler->requests.at[scheduler->requests.count];
    generation->number = scheduler->first_number + (int64_t)scheduler->requests.count++;
    if (number)
        *number = generation->number;
    return DG_OK;
}

/* Moves the list up once half of it has ended, so that a request is seldom moved. */
static void forget_ended(dg_scheduler *scheduler)
{
    dg_generation *requests = scheduler->requests.at;

    while (scheduler->first < scheduler->requests.count && !requests[scheduler->first].sequence)
        scheduler->first++;
    if (scheduler->first == 0 || 2 * scheduler->first < scheduler->requests.count)
        return;
    scheduler->requests.count -= scheduler->first;
    memmove(requests, requests + scheduler->first, scheduler->requests.count * sizeof *requests);
    scheduler->first_number += (int64_t)scheduler->first;
    scheduler->first = 0;
}

static void end(dg_scheduler *scheduler, dg_generation *generation)
{
    dg_generation_end(generation);
    scheduler->most_running += scheduler->most_running < MOST_RUNNING;
}

void dg_scheduler_cancel(dg_scheduler *scheduler, int64_t number)
{
    if (number < scheduler->first_number)
        return;

    size_t index = (size_t)(number - scheduler->first_number);
    if (index < scheduler->requests.count && scheduler->requests.at[index].sequence)
        end(scheduler, &scheduler->requests.at[index]);
    forget_ended(scheduler);
}

bool dg_scheduler_is_idle(const dg_scheduler *scheduler)
{
    return scheduler->first == scheduler->requests.count;
}

/* ---- A step ---- */

static void choose_members(const dg_scheduler *scheduler, struct batch *batch)
{
    size_t n_tokens = 0;

    batch->count = 0;
    for (size_t i = scheduler->first; i < scheduler->requests.count; i++) {
        dg_generation *generation = &scheduler->requests.at[i];
        if (batch->count == scheduler->most_running || n_tokens >= DG_MOST_RUN_TOKENS)
            break;
        if (generation->sequence) {
            batch->members[batch->count++] = generation;
            n_tokens += dg_generation_unread(generation);
        }
    }
}

/* False if memory is short. */
static bool plan_batch(dg_scheduler *scheduler, struct batch *batch)
{
    size_t room = DG_MOST_RUN_TOKENS - batch->count; /* beside a token for each */
    size_t n_rows = 0;

    for (size_t i = 0; i < batch->count; i++) {
        dg_extension *extension = &batch->extensions[i];
        if (!dg_generation_plan(batch->members[i], room + 1, batch->count <= MOST_DRAFTING,
                                extension))
            return false;
        room -= extension->n_tokens - 1;
        n_rows += extension->n_logits;
    }
    return DG_LIST_RESERVE(&scheduler->events, MOST_ROWS) &&
           DG_LIST_RESERVE(&scheduler->logits, n_rows * (size_t)scheduler->model->info->vocabulary);
}

static dg_status choose_tokens(struct batch *batch, const float *logits, size_t vocabulary,
                               dg_error *err)
{
    size_t *counts = batch->chosen.counts;
    dg_event *events = batch->chosen.events;

    for (size_t i = 0, row = 0; i < batch->count; events += counts[i++]) {
        const dg_extension *extension = &batch->extensions[i];
        if (extension->n_logits > 0 &&
            dg_generation_choose(batch->members[i], extension, logits + row * vocabulary, events,
                                 &counts[i], err) != DG_OK)
            return dg_fail_within(err, "request %" PRId64, batch->members[i]->number);
        row += extension->n_logits;
    }
    return DG_OK;
}

/* A pipeline's last stage samples for the others, since the logits would fill a slow link. */
static dg_status finish_step(const dg_step *step, dg_error *err)
{
    const dg_language_model *model = step->model;
    struct batch *batch = step->context;

    batch->chosen = (struct choices){0};
    if (dg_decoder_has_logits(&model->decoder) &&
        choose_tokens(batch, step->logits, (size_t)model->info->vocabulary, err) != DG_OK)
        return err->status;
    return dg_decoder_share(&model->decoder, &batch->chosen, sizeof batch->chosen, err);
}

/* All ranks get the same status, so they shrink their batches alike. */
static dg_status run_batch(dg_scheduler *scheduler, struct batch *batch, dg_watch *watch,
                           dg_error *err)
{
    if (!plan_batch(scheduler, batch))
        return dg_conclude_together(scheduler->model, dg_out_of_memory(err), err);
    return dg_extend_sequences(&(dg_step){scheduler->model, batch->extensions, batch->count,
                                          scheduler->logits.at, finish_step, batch},
                               watch, err);
}

/* When memory is short, the latest request waits, and gives its pages up unless they are the
 * caller's. It loses only time: they come back with the same bits. */
static dg_status run_what_fits(dg_scheduler *scheduler, struct batch *batch, dg_watch *watch,
                               dg_error *err)
{
    dg_error failure;
    dg_status status;

    choose_members(scheduler, batch);
    while ((status = run_batch(scheduler, batch, watch, &failure)) == DG_ERR_MEMORY &&
           batch->count > 1) {
        dg_sequence *latest = batch->members[--batch->count]->sequence;
        if (latest->holders == 1)
            dg_sequence_cut(latest, 0);
        scheduler->most_running = batch->count;
    }
    if (status != DG_OK)
        *err = failure;
    return status;
}

static dg_status step(dg_scheduler *scheduler, dg_watch *watch, dg_error *err)
{
    struct batch batch;
    const dg_event *own = batch.chosen.events;

    if (run_what_fits(scheduler, &batch, watch, err) != DG_OK)
        return err->status;
    for (size_t i = 0; i < batch.count; i++) {
        size_t count = batch.chosen.counts[i];
        dg_generation_accept(batch.members[i], &batch.extensions[i], own, count);
        if (count > 0 && own[count - 1].finish)
            end(scheduler, batch.members[i]);
        while (count-- > 0)
            scheduler->events.at[scheduler->events.count++] = *own++;
    }
    forget_ended(scheduler);
    return DG_OK;
}

static double now_seconds(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

dg_status dg_scheduler_run(dg_scheduler *scheduler, double seconds, const dg_event **events,
                           size_t *n_events, dg_progress_fn *report, void *context, dg_error *err)
{
    double deadline = scheduler->model->ranks ? 0 : now_seconds() + seconds; /* clocks differ */
    dg_watch started;
    dg_watch *watch = dg_watch_start(&started, report, context);
    dg_status status;

    scheduler->events.count = 0;
    do
        status = step(scheduler, watch, err);
    while (status == DG_OK && !dg_scheduler_is_idle(scheduler) && now_seconds() < deadline);
    *events = scheduler->events.at;
    *n_events = scheduler->events.count;
    return status;
}

dg_status dg_scheduler_step(dg_scheduler *scheduler, const dg_event **events, size_t *n_events,
                            dg_progress_fn *report, void *context, dg_error *err)
{
    return dg_scheduler_run(scheduler, 0, events, n_events, report, context, err);
}
