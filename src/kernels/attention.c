#include "kernels/attention.h"

enum {
    MAX_QUERIES = 256, /* in a task. Each task rearranges all of kt, so more are cheaper. */
    MIN_QUERIES = 24,  /* to which tasks shrink, so that every thread has some */
    TASKS_PER_THREAD = 4,
    WORK_PER_RANGE = 1 << 16, /* in multiply-adds */
};

dg_attention_head dg_attention_head_at(const dg_attention *attention, int64_t index)
{
    dg_attention_head head = attention->first;
    int64_t offsets[DG_WALK_OPERANDS];

    dg_walk_offsets(&attention->inputs, index, offsets);
    head.q.data += offsets[DG_ATTENTION_Q];
    head.kt.data += offsets[DG_ATTENTION_KT];
    head.v.data += offsets[DG_ATTENTION_V];
    if (head.mask.data)
        head.mask.data += offsets[DG_ATTENTION_MASK];

    dg_walk_offsets(&attention->output, index, offsets);
    head.y.data += offsets[0];
    return head;
}

/* A task is some queries of one head. No query's result depends on which others are with it. */
struct job {
    const dg_attention *attention;
    const dg_attention_kernels *kernels;
    int64_t queries_per_task, tasks_per_head;
    float *scratch;
    int64_t floats_per_worker;
};

static dg_attention_head task_at(const struct job *job, int64_t task)
{
    dg_attention_head head = dg_attention_head_at(job->attention, task / job->tasks_per_head);
    int64_t first = task % job->tasks_per_head * job->queries_per_task;

    head.queries = dg_min(job->queries_per_task, head.queries - first);
    head.q.data = dg_strided_at(&head.q, first, 0);
    head.y.data = dg_strided_at(&head.y, first, 0);
    if (head.mask.data)
        head.mask.data = dg_strided_at(&head.mask, first, 0);
    return head;
}

static void run_tasks(void *context, int64_t begin, int64_t end, int worker)
{
    const struct job *job = context;

    for (int64_t task = begin; task < end; task++) {
        dg_attention_head head = task_at(job, task);
        job->kernels->attend(&head, job->scratch + worker * job->floats_per_worker);
    }
}

static int64_t choose_queries_per_task(int64_t queries, int64_t heads, int64_t threads)
{
    int64_t wanted = threads > 1 ? dg_ceil_div(threads * TASKS_PER_THREAD, heads) : 1;
    int64_t parts = dg_min(wanted, queries / MIN_QUERIES);

    return dg_ceil_div(queries, dg_max(parts, dg_ceil_div(queries, MAX_QUERIES)));
}

/* How many tasks are worth handing to another thread. */
static int64_t choose_grain(const dg_attention_head *task)
{
    double work = (double)task->queries * (double)(task->keys + 1) *
                  (double)(task->depth + task->value_depth);
    return (int64_t)(WORK_PER_RANGE / work) + 1;
}

bool dg_attention_run(const dg_machine *machine, const dg_attention *attention)
{
    int64_t heads = dg_walk_count(&attention->output);
    int64_t queries = attention->first.queries;
    struct job job = {attention, machine->kernels->attention};

    job.queries_per_task = choose_queries_per_task(queries, heads, machine->team.size);
    job.tasks_per_head = dg_ceil_div(queries, job.queries_per_task);

    dg_attention_head largest = task_at(&job, 0);
    job.floats_per_worker = job.kernels->scratch_floats(&largest);
    job.scratch = dg_scratch_take(
        machine->scratch, (size_t)(machine->team.size * job.floats_per_worker) * sizeof(float));
    if (!job.scratch)
        return false;

    dg_parallel_ranges(&machine->team, heads * job.tasks_per_head, choose_grain(&largest),
                       run_tasks, &job);
    return true;
}
