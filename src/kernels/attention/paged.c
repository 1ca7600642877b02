/* Shares paged attention out among threads. A task is some queries of one head of keys; if a span
 * has few, it may be all of them and one part of the keys. */
#include "kernels/attention/paged.h"

#include <stdatomic.h>

enum {
    MOST_ROWS = 16 * DG_PAGED_STRIP, /* of a task. Each widens all its pages, so more are cheaper */
    LEAST_ROWS = 2 * DG_PAGED_STRIP, /* to which tasks shrink, so that every thread has some */
    TASKS_PER_THREAD = 6,
};

/* How a span is cut. Its tasks go head by head. */
struct cuts {
    int64_t first_task, tasks_per_head;
    int64_t tokens_per_task; /* 0 if the keys are cut instead */
    int64_t first_result;    /* of its parts' rows, if they are */
};

struct job {
    const dg_paged_attention *attention;
    const dg_paged_kernels *kernels;
    struct cuts *cuts; /* for each span */
    int64_t n_tasks, n_results, most_rows;
    int64_t writers_per_head;
    float *scratch, *results;
    int64_t floats_per_worker;
    _Atomic int64_t *parts_done; /* [spans, kv_heads] */
};

static float *scratch_of(const struct job *job, int worker)
{
    return job->scratch + worker * job->floats_per_worker;
}

static dg_span some_tokens(const dg_span *span, int64_t first, int64_t count)
{
    return (dg_span){span->token + first, span->position + first,
                     dg_min(count, span->count - first), span->pages};
}

/* ---- Tasks ---- */

/* Each head of a page has one writer, which goes in the order of the tokens. */
static void store(void *context, int64_t task, int worker)
{
    const struct job *job = context;
    const dg_paged_attention *attention = job->attention;
    int64_t writers = job->writers_per_head;

    for (const dg_span *span = attention->spans; span < attention->spans + attention->n_spans;
         span++) {
        for (int64_t done = 0; done < span->count;) {
            int64_t position = span->position + done;
            dg_span piece = some_tokens(span, done, DG_PAGE_TOKENS - position % DG_PAGE_TOKENS);
            if (span->pages[position / DG_PAGE_TOKENS] % writers == task % writers)
                job->kernels->store(attention, &piece, task / writers, scratch_of(job, worker));
            done += piece.count;
        }
    }
}

static int64_t find_span(const struct job *job, int64_t task)
{
    int64_t low = 0, high = job->attention->n_spans;

    while (high - low > 1) {
        int64_t middle = (low + high) / 2;
        *(job->cuts[middle].first_task <= task ? &low : &high) = middle;
    }
    return low;
}

static dg_piece piece_of(const struct job *job, int64_t task)
{
    int64_t index = find_span(job, task);
    const struct cuts *cuts = &job->cuts[index];
    int64_t turn = (task - cuts->first_task) % cuts->tasks_per_head;
    dg_piece piece = {job->attention->spans[index],
                      (task - cuts->first_task) / cuts->tasks_per_head};

    /* The last queries see most keys. They go first, so that threads end on short tasks. */
    if (cuts->tokens_per_task)
        piece.span =
            some_tokens(&piece.span, (cuts->tasks_per_head - 1 - turn) * cuts->tokens_per_task,
                        cuts->tokens_per_task);
    piece.keys = dg_keys_of_span(job->attention, &piece.span);
    if (!cuts->tokens_per_task) {
        int64_t first = (piece.keys.begin / DG_PART_KEYS + turn) * DG_PART_KEYS;
        piece.keys = (dg_key_range){dg_max(piece.keys.begin, first),
                                    dg_min(piece.keys.end, first + DG_PART_KEYS)};
    }
    return piece;
}

/* Whoever ends a head's last part joins them all, which saves the threads a meeting. */
static void attend_part(const struct job *job, int64_t index, int64_t task, const dg_piece *piece,
                        float *scratch)
{
    const dg_paged_attention *attention = job->attention;
    const struct cuts *cuts = &job->cuts[index];
    int64_t n_parts = cuts->tasks_per_head, row_floats = dg_result_floats(attention);
    int64_t part_floats = piece->span.count * attention->group * row_floats;
    float *results = job->results + cuts->first_result * row_floats;

    job->kernels->attend_part(attention, piece, results + (task - cuts->first_task) * part_floats,
                              scratch);
    if (atomic_fetch_add(&job->parts_done[index * attention->kv_heads + piece->kv_head], 1) ==
        n_parts - 1)
        job->kernels->join(attention, piece, results + piece->kv_head * n_parts * part_floats,
                           n_parts, scratch);
}

static void attend(void *context, int64_t task, int worker)
{
    const struct job *job = context;
    int64_t index = find_span(job, task);
    dg_piece piece = piece_of(job, task);

    if (task + 1 < job->n_tasks) {
        dg_piece next = piece_of(job, task + 1);
        piece.next_keys =
            dg_page_at(job->attention, &next.span, next.kv_head, next.keys.begin).keys;
    }
    if (job->cuts[index].tokens_per_task)
        job->kernels->attend(job->attention, &piece, scratch_of(job, worker));
    else
        attend_part(job, index, task, &piece, scratch_of(job, worker));
}

/* With one task for each head, no other reads what it writes. */
static void store_and_attend(void *context, int64_t kv_head, int worker)
{
    store(context, kv_head, worker);
    attend(context, kv_head, worker);
}

/* ---- Planning ---- */

static int64_t choose_tokens_per_task(const dg_paged_attention *attention, int64_t threads)
{
    int64_t all_rows = attention->tokens * attention->kv_heads * attention->group;
    int64_t rows = threads > 1 ? all_rows / (threads * TASKS_PER_THREAD) : MOST_ROWS;

    rows = dg_round_up(dg_min(dg_max(rows, LEAST_ROWS), MOST_ROWS), DG_PAGED_STRIP);
    return dg_max(rows / attention->group, 1);
}

static int64_t count_keys(const dg_paged_attention *attention, const dg_span *span)
{
    dg_key_range keys = dg_keys_of_span(attention, span);
    return keys.end - keys.begin;
}

/* A head with more keys would keep other threads waiting. So few are cut into parts, which bounds
 * the memory for their results. */
static int64_t most_keys_in_one_task(const dg_paged_attention *attention, int64_t threads)
{
    int64_t total = 0;

    if (threads == 1 || (attention->n_spans == 1 && attention->kv_heads % threads == 0))
        return INT64_MAX;
    for (int64_t i = 0; i < attention->n_spans; i++)
        total += count_keys(attention, &attention->spans[i]);
    return total / (threads * TASKS_PER_THREAD) * attention->kv_heads;
}

static void cut_spans(struct job *job, int64_t threads)
{
    const dg_paged_attention *attention = job->attention;
    int64_t tokens_per_task = choose_tokens_per_task(attention, threads);
    int64_t most_keys = most_keys_in_one_task(attention, threads);

    for (int64_t i = 0; i < attention->n_spans; i++) {
        const dg_span *span = &attention->spans[i];
        dg_key_range keys = dg_keys_of_span(attention, span);
        int64_t n_parts = dg_ceil_div(keys.end, DG_PART_KEYS) - keys.begin / DG_PART_KEYS;
        int64_t rows = dg_min(span->count, tokens_per_task) * attention->group;
        struct cuts *cuts = &job->cuts[i];

        if (span->count * attention->group <= DG_PAGED_STRIP && n_parts > 1 &&
            count_keys(attention, span) > most_keys) {
            *cuts = (struct cuts){job->n_tasks, n_parts, 0, job->n_results};
            job->n_results += attention->kv_heads * n_parts * rows;
        } else {
            *cuts = (struct cuts){job->n_tasks, dg_ceil_div(span->count, tokens_per_task),
                                  tokens_per_task};
        }
        job->n_tasks += attention->kv_heads * cuts->tasks_per_head;
        job->most_rows = dg_max(job->most_rows, rows);
    }
}

static bool take_scratch(const dg_machine *machine, struct job *job)
{
    const dg_paged_attention *attention = job->attention;
    int64_t n_heads = attention->n_spans * attention->kv_heads;

    job->floats_per_worker = job->kernels->scratch_floats(attention, job->most_rows);
    job->scratch = dg_scratch_take(
        machine->scratch, (size_t)(machine->team.size * job->floats_per_worker) * sizeof(float));
    job->results = dg_scratch_take(
        machine->scratch, (size_t)(job->n_results * dg_result_floats(attention)) * sizeof(float));
    job->parts_done = dg_scratch_take(machine->scratch, (size_t)n_heads * sizeof *job->parts_done);
    for (int64_t i = 0; job->parts_done && i < n_heads; i++)
        atomic_init(&job->parts_done[i], 0);
    return job->scratch && job->results && job->parts_done;
}

bool dg_paged_attention_run(const dg_machine *machine, const dg_paged_attention *attention)
{
    const dg_team *team = &machine->team;
    struct job job = {attention, machine->kernels->paged, .writers_per_head = 1};

    job.cuts = dg_scratch_take(machine->scratch, (size_t)attention->n_spans * sizeof *job.cuts);
    if (!job.cuts)
        return false;
    cut_spans(&job, team->size);
    if (!take_scratch(machine, &job))
        return false;

    if (job.n_tasks == attention->kv_heads) {
        dg_parallel_for(team, attention->kv_heads, store_and_attend, &job);
        return true;
    }
    job.writers_per_head = dg_min(dg_ceil_div(attention->tokens, DG_PAGE_TOKENS), team->size);
    dg_parallel_for(team, attention->kv_heads * job.writers_per_head, store, &job);
    dg_parallel_for(team, job.n_tasks, attend, &job);
    return true;
}
