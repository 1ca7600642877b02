#include "base/pool.h"

#include "base/util.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <string.h>

/* The gate packs a job's serial number, whether workers may still join it, and how many are in it.
 * The caller never waits for a worker that has not joined, so a descheduled one delays nobody. */
enum { GATE_INSIDE = 0x7fff, GATE_OPEN = 0x8000, GATE_SERIAL = 0x10000 };
enum { SPINS_BEFORE_YIELD = 1024, RANGES_PER_WORKER = 4 };

struct run_of_tasks {
    alignas(DG_CACHE_LINE) atomic_int_fast64_t next;
    int64_t end;
};

static struct {
    atomic_bool taken;
    int n_workers;
    pthread_mutex_t lock;
    pthread_cond_t wake;
    atomic_int team_size; /* workers numbered below it stay awake */

    alignas(DG_CACHE_LINE) atomic_uint_fast64_t gate;
    int job_size;
    dg_task_fn *fn;
    void *context;
    struct run_of_tasks runs[DG_MAX_THREADS];
} pool = {.lock = PTHREAD_MUTEX_INITIALIZER, .wake = PTHREAD_COND_INITIALIZER};

/* Yields now and then, in case the thread that is awaited shares this core. */
static void spin(unsigned *spins)
{
    if (++*spins % SPINS_BEFORE_YIELD == 0)
        sched_yield();
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

static void do_tasks(int worker)
{
    for (int i = 0; i < pool.job_size; i++) {
        struct run_of_tasks *run = &pool.runs[(worker + i) % pool.job_size];
        while (atomic_load_explicit(&run->next, memory_order_relaxed) < run->end) {
            int64_t task = atomic_fetch_add_explicit(&run->next, 1, memory_order_relaxed);
            if (task < run->end)
                pool.fn(pool.context, task, worker);
        }
    }
}

/* Takes part in the open job, unless it is the one that `last_serial` names. */
static bool join_job(int worker, uint_fast64_t *last_serial)
{
    uint_fast64_t gate = atomic_load(&pool.gate);
    if (!(gate & GATE_OPEN) || gate / GATE_SERIAL == *last_serial)
        return false;
    if (!atomic_compare_exchange_weak(&pool.gate, &gate, gate + 1))
        return false;

    *last_serial = gate / GATE_SERIAL;
    if (worker < pool.job_size)
        do_tasks(worker);
    atomic_fetch_sub(&pool.gate, 1);
    return true;
}

static void sleep_until_needed(int worker)
{
    pthread_mutex_lock(&pool.lock);
    while (worker >= atomic_load(&pool.team_size))
        pthread_cond_wait(&pool.wake, &pool.lock);
    pthread_mutex_unlock(&pool.lock);
}

static void *worker_main(void *own_run)
{
    int worker = (int)((struct run_of_tasks *)own_run - pool.runs);
    uint_fast64_t last_serial = 0;
    unsigned spins = 0;

    for (;;) {
        if (worker >= atomic_load(&pool.team_size))
            sleep_until_needed(worker);
        else if (join_job(worker, &last_serial))
            spins = 0;
        else
            spin(&spins);
    }
    return NULL;
}

/* A forked child has none of the workers. */
static void forget_workers(void)
{
    memset(&pool, 0, sizeof pool);
    pthread_mutex_init(&pool.lock, NULL);
    pthread_cond_init(&pool.wake, NULL);
}

static void watch_forks(void)
{
    pthread_atfork(NULL, NULL, forget_workers);
}

/* Workers block every signal, which leaves signals to the program's own threads. */
static void start_workers(int wanted)
{
    sigset_t all, previous;
    pthread_t thread;

    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    while (pool.n_workers < wanted &&
           pthread_create(&thread, NULL, worker_main, &pool.runs[pool.n_workers + 1]) == 0) {
        pthread_detach(thread);
        pool.n_workers++;
    }
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
}

dg_team dg_team_acquire(int threads)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, watch_forks);
    if (threads <= 1 || atomic_exchange(&pool.taken, true))
        return (dg_team){1};

    threads = (int)dg_min(threads, DG_MAX_THREADS);
    if (pool.n_workers < threads - 1)
        start_workers(threads - 1);
    dg_team team = {(int)dg_min(threads, pool.n_workers + 1)};
    if (team.size == 1)
        atomic_store(&pool.taken, false);
    return team;
}

void dg_team_release(dg_team *team)
{
    if (team->size > 1) {
        atomic_store(&pool.team_size, 0);
        atomic_store(&pool.taken, false);
    }
    team->size = 1;
}

/* Waking costs a system call, so a team that never has work to share never pays it. */
static void wake_workers(const dg_team *team)
{
    if (atomic_load(&pool.team_size) == team->size)
        return;
    pthread_mutex_lock(&pool.lock);
    atomic_store(&pool.team_size, team->size);
    pthread_mutex_unlock(&pool.lock);
    pthread_cond_broadcast(&pool.wake);
}

void dg_parallel_for(const dg_team *team, int64_t count, dg_task_fn *fn, void *context)
{
    if (team->size <= 1 || count <= 1) {
        for (int64_t task = 0; task < count; task++)
            fn(context, task, 0);
        return;
    }
    wake_workers(team);
    pool.job_size = (int)dg_min(team->size, count);
    pool.fn = fn;
    pool.context = context;
    for (int i = 0; i < pool.job_size; i++) {
        atomic_store_explicit(&pool.runs[i].next, count * i / pool.job_size, memory_order_relaxed);
        pool.runs[i].end = count * (i + 1) / pool.job_size;
    }

    atomic_fetch_add(&pool.gate, GATE_SERIAL + GATE_OPEN);
    do_tasks(0);
    atomic_fetch_sub(&pool.gate, GATE_OPEN);
    for (unsigned spins = 0; atomic_load(&pool.gate) & GATE_INSIDE;)
        spin(&spins);
}

struct ranges {
    int64_t count, length;
    dg_range_fn *fn;
    void *context;
};

static void do_range(void *context, int64_t task, int worker)
{
    const struct ranges *ranges = context;
    int64_t begin = task * ranges->length;

    ranges->fn(ranges->context, begin, dg_min(begin + ranges->length, ranges->count), worker);
}

void dg_parallel_ranges(const dg_team *team, int64_t count, int64_t grain, dg_range_fn *fn,
                        void *context)
{
    if (count <= 0)
        return;

    int64_t n_ranges = team->size > 1 ? (int64_t)team->size * RANGES_PER_WORKER : 1;
    int64_t length = dg_round_up(dg_ceil_div(count, n_ranges), dg_max(grain, 1));
    struct ranges ranges = {count, length, fn, context};
    dg_parallel_for(team, dg_ceil_div(count, length), do_range, &ranges);
}
