/* A team takes a slot at its first shared job, and opens all its jobs there. Whenever callers come
 * or go, the workers that the cores have room for are dealt out to the slots. */
#include "base/pool.h"

#include "base/cpu.h"
#include "base/util.h"
#include "base/watch.h"

#include <assert.h>
#include <fenv.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <string.h>
#include <time.h>

/* The gate packs a job's serial number, whether workers may still join it, and how many are in it.
 * The caller never waits for a worker that has not joined, so a descheduled one delays nobody. */
enum { GATE_INSIDE = 0x7fff, GATE_OPEN = 0x8000, GATE_SERIAL = 0x10000 };
enum { SPINS_BEFORE_YIELD = 1024, NO_OWNER = 0 };
/* Waking a worker costs its caller several microseconds, and it then arrives late. So a worker
 * waits this long for the next run before it sleeps. */
enum { LINGER_NANOSECONDS = 100000 };

/* A seat's number is the `worker` that tasks see. It comes with a run of tasks. */
struct seat {
    alignas(DG_CACHE_LINE) atomic_int_fast64_t next;
    int64_t end;
    atomic_bool is_taken;
};

struct job {
    alignas(DG_CACHE_LINE) atomic_uint_fast64_t gate;
    int n_seats;
    atomic_int caller_cpu; /* -1 if the team is larger than its affinity */
    dg_task_fn *fn;
    void *context;
    dg_watch *watch;
    femode_t float_mode; /* the caller's rounding, and whether it flushes subnormals */
    struct seat seats[DG_MAX_THREADS];
};

/* Written under the lock. */
struct slot {
    atomic_uint_fast64_t owner; /* a team's id */
    atomic_int n_dealt;         /* seats 1 to this are kept for the workers that were dealt here */
    int team_size;
    bool has_room;  /* a core for each of the team */
    cpu_set_t cpus; /* the caller's affinity */
    struct job job;
};

/* Where a worker serves. */
struct post {
    uint16_t slots; /* a bit for each whose jobs it may join; with none it sleeps */
    uint8_t home, seat;
};
_Static_assert(DG_POOL_SLOTS <= 16 && DG_MAX_THREADS <= 256, "struct post is too narrow");

struct worker {
    alignas(DG_CACHE_LINE) _Atomic struct post post;
    pthread_t thread;
    cpu_set_t cpus;
};

static struct {
    atomic_uint_fast64_t last_id;
    atomic_int n_callers;
    atomic_int n_callers_at_deal;

    int n_workers, n_awake;
    int widest_affinity, quota; /* in cores; the quota is 0 unless it is the narrower */
    struct worker workers[DG_MAX_THREADS - 1];
    struct slot slots[DG_POOL_SLOTS];
} pool;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t wake = PTHREAD_COND_INITIALIZER;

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

static void do_tasks(struct job *job, int worker)
{
    for (int i = 0; i < job->n_seats; i++) {
        struct seat *seat = &job->seats[(worker + i) % job->n_seats];
        while (atomic_load_explicit(&seat->next, memory_order_relaxed) < seat->end) {
            int64_t task = atomic_fetch_add_explicit(&seat->next, 1, memory_order_relaxed);
            if (task < seat->end && !dg_watch_has_stopped(job->watch, worker))
                job->fn(job->context, task, worker);
        }
    }
}

/* ---- Workers ---- */

static bool take_seat(struct job *job, int seat)
{
    return seat < job->n_seats && !atomic_exchange(&job->seats[seat].is_taken, true);
}

/* A worker's own seat at home, and elsewhere one that is kept for nobody. 0 if there is none. */
static int find_seat(struct post post, int index)
{
    struct slot *slot = &pool.slots[index];

    if (!(post.slots >> index & 1))
        return 0;
    if (index == post.home)
        return take_seat(&slot->job, post.seat) ? post.seat : 0;
    for (int seat = atomic_load(&slot->n_dealt) + 1; seat < slot->job.n_seats; seat++) {
        if (take_seat(&slot->job, seat))
            return seat;
    }
    return 0;
}

/* Takes part in a slot's open job, unless it is the one that `last_serial` names. */
static bool join_job(struct worker *self, int index, uint_fast64_t *last_serial)
{
    struct job *job = &pool.slots[index].job;
    uint_fast64_t gate = atomic_load(&job->gate);
    if (!(gate & GATE_OPEN) || gate / GATE_SERIAL == *last_serial)
        return false;
    if (!atomic_compare_exchange_weak(&job->gate, &gate, gate + 1))
        return false;

    *last_serial = gate / GATE_SERIAL;
    int seat = find_seat(atomic_load(&self->post), index); /* it may have been dealt for this job */
    if (seat) {
        fesetmode(&job->float_mode);
        do_tasks(job, seat);
    }
    atomic_fetch_sub(&job->gate, 1);
    return true;
}

static bool join_any_job(struct worker *self, struct post post, uint_fast64_t *last_serials)
{
    if (join_job(self, post.home, &last_serials[post.home]))
        return true;
    for (unsigned others = post.slots & ~(1U << post.home); others; others &= others - 1) {
        int index = __builtin_ctz(others);
        if (join_job(self, index, &last_serials[index]))
            return true;
    }
    return false;
}

static int64_t nanoseconds(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

static void wait_until_dealt(struct worker *self)
{
    unsigned spins = 0;

    for (int64_t end = nanoseconds() + LINGER_NANOSECONDS; nanoseconds() < end; spin(&spins)) {
        struct post post = atomic_load(&self->post);
        if (post.slots)
            return;
        if (atomic_load(&pool.n_callers) > 1) /* they need the cores */
            break;
    }
    pthread_mutex_lock(&lock);
    struct post post = atomic_load(&self->post);
    if (!post.slots) /* once: a worker that is woken too late for a short run waits for the next */
        pthread_cond_wait(&wake, &lock);
    pthread_mutex_unlock(&lock);
}

/* Where the other cores have any work at all, Linux may wake a worker on its caller's core and
 * leave it there for seconds. The two would only take turns. The worker keeps within the
 * affinity that it has, which `taskset` may have narrowed. */
static void leave_callers_core(struct job *job)
{
    int cpu = atomic_load_explicit(&job->caller_cpu, memory_order_relaxed);
    if (cpu < 0 || cpu != sched_getcpu())
        return;

    cpu_set_t own;
    pthread_mutex_lock(&lock);
    if (sched_getaffinity(0, sizeof own, &own) == 0) {
        cpu_set_t others = own;
        CPU_CLR(cpu, &others);
        if (sched_setaffinity(0, sizeof others, &others) == 0)
            sched_setaffinity(0, sizeof own, &own);
    }
    pthread_mutex_unlock(&lock);
}

static void *worker_main(void *context)
{
    struct worker *self = context;
    uint_fast64_t last_serials[DG_POOL_SLOTS] = {0};
    unsigned spins = 0;

    for (;;) {
        struct post post = atomic_load(&self->post);
        if (!post.slots) {
            wait_until_dealt(self);
            continue;
        }
        leave_callers_core(&pool.slots[post.home].job);
        if (join_any_job(self, post, last_serials))
            spins = 0;
        else
            spin(&spins);
    }
    return NULL;
}

/* ---- Dealing, under the lock ---- */

/* Workers block every signal, which leaves signals to the program's own threads. */
static void start_workers(int wanted)
{
    sigset_t all, previous;

    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    for (; pool.n_workers < wanted; pool.n_workers++) {
        struct worker *worker = &pool.workers[pool.n_workers];
        if (pthread_create(&worker->thread, NULL, worker_main, worker) != 0)
            break;
        pthread_detach(worker->thread);
    }
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
}

/* Every caller takes a core. A team that is larger than the cores was asked for, and so stands for
 * their number. */
static int count_wanted_workers(int n_callers)
{
    cpu_set_t cpus = {0};
    int64_t n_seats = 0, largest_team = 0;

    for (struct slot *slot = pool.slots; slot < pool.slots + DG_POOL_SLOTS; slot++) {
        if (atomic_load(&slot->owner) == NO_OWNER)
            continue;
        CPU_OR(&cpus, &cpus, &slot->cpus);
        n_seats += slot->team_size - 1;
        largest_team = dg_max(largest_team, slot->team_size);
    }
    int64_t cores = pool.quota ? dg_min(CPU_COUNT(&cpus), pool.quota) : CPU_COUNT(&cpus);
    int64_t room = dg_min(dg_max(cores, largest_team), DG_MAX_THREADS) - dg_max(n_callers, 1);
    return (int)dg_max(dg_min(n_seats, room), 0);
}

/* A worker helps only callers of one affinity, so that it need not move between jobs. */
static uint16_t slots_on(const cpu_set_t *cpus)
{
    uint16_t slots = 0;

    for (int i = 0; i < DG_POOL_SLOTS; i++) {
        if (atomic_load(&pool.slots[i].owner) != NO_OWNER && CPU_EQUAL(&pool.slots[i].cpus, cpus))
            slots |= 1U << i;
    }
    return slots;
}

static void post_worker(struct worker *worker, int index, int seat)
{
    struct slot *slot = &pool.slots[index];

    if (!CPU_EQUAL(&worker->cpus, &slot->cpus)) {
        worker->cpus = slot->cpus;
        pthread_setaffinity_np(worker->thread, sizeof worker->cpus, &worker->cpus);
    }
    atomic_store(&slot->n_dealt, seat);
    atomic_store(&worker->post, ((struct post){slots_on(&slot->cpus), index, seat}));
}

/* Seat by seat, so that teams share evenly, and a lone one always finds a worker in the same seat.
 * Returns whether a sleeping worker got a post. */
static bool deal_workers(void)
{
    int n_callers = atomic_load(&pool.n_callers);
    int wanted = count_wanted_workers(n_callers), n_were_awake = pool.n_awake;

    if (pool.n_workers < wanted)
        start_workers(wanted);
    pool.n_awake = (int)dg_min(wanted, pool.n_workers);
    for (int i = 0; i < DG_POOL_SLOTS; i++)
        atomic_store(&pool.slots[i].n_dealt, 0);
    for (int seat = 1, n_dealt = 0; n_dealt < pool.n_awake; seat++) {
        for (int i = 0; i < DG_POOL_SLOTS && n_dealt < pool.n_awake; i++) {
            if (atomic_load(&pool.slots[i].owner) != NO_OWNER && seat < pool.slots[i].team_size)
                post_worker(&pool.workers[n_dealt++], i, seat);
        }
    }
    for (int i = pool.n_awake; i < n_were_awake; i++)
        atomic_store(&pool.workers[i].post, (struct post){0});
    atomic_store(&pool.n_callers_at_deal, n_callers);
    return pool.n_awake > n_were_awake;
}

static void deal_and_unlock(void)
{
    bool wakes = deal_workers();

    pthread_mutex_unlock(&lock);
    if (wakes)
        pthread_cond_broadcast(&wake);
}

/* The quota comes from files, so it is read only when it may have come to matter. */
static void note_affinity(struct slot *slot)
{
    if (sched_getaffinity(0, sizeof slot->cpus, &slot->cpus) != 0)
        CPU_ZERO(&slot->cpus); /* which moves no worker */
    if (CPU_COUNT(&slot->cpus) <= pool.widest_affinity)
        return;

    int cores = dg_cpu_cores();
    pool.widest_affinity = CPU_COUNT(&slot->cpus);
    pool.quota = cores < pool.widest_affinity ? cores : 0;
}

/* ---- Callers ---- */

static struct slot *find_slot(uint64_t owner)
{
    for (int i = 0; i < DG_POOL_SLOTS; i++) {
        if (atomic_load(&pool.slots[i].owner) == owner)
            return &pool.slots[i];
    }
    return NULL;
}

static struct slot *take_slot(const dg_team *team)
{
    pthread_mutex_lock(&lock);
    struct slot *slot = find_slot(NO_OWNER);
    if (slot) {
        atomic_store(&slot->owner, team->id);
        slot->team_size = team->size;
        note_affinity(slot);
        slot->has_room = CPU_COUNT(&slot->cpus) >= team->size;
    }
    deal_and_unlock();
    return slot;
}

/* Taking a slot costs system calls, so a team that never has work to share never pays them. NULL
 * while other teams have every slot. */
static struct slot *slot_for_job(const dg_team *team)
{
    assert(team->id != NO_OWNER);
    struct slot *slot = find_slot(team->id);

    if (!slot && find_slot(NO_OWNER))
        return take_slot(team);
    if (atomic_load(&pool.n_callers) != atomic_load(&pool.n_callers_at_deal)) {
        pthread_mutex_lock(&lock);
        deal_and_unlock();
    }
    return slot;
}

/* A forked child has none of the workers, and none of the other callers. */
static void forget_threads(void)
{
    memset(&pool, 0, sizeof pool);
    pthread_mutex_init(&lock, NULL);
    pthread_cond_init(&wake, NULL);
}

static void watch_forks(void)
{
    pthread_atfork(NULL, NULL, forget_threads);
}

dg_team dg_team_acquire(int threads)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, watch_forks);
    atomic_fetch_add(&pool.n_callers, 1);
    return (dg_team){.size = (int)dg_min(dg_max(threads, 1), DG_MAX_THREADS),
                     .id = atomic_fetch_add(&pool.last_id, 1) + 1};
}

/* The caller still counts in this deal. Its core goes to a worker at another caller's next job,
 * unless it is back by then. */
void dg_team_release(dg_team *team)
{
    if (team->id == NO_OWNER)
        return;

    struct slot *slot = find_slot(team->id);
    if (slot) {
        pthread_mutex_lock(&lock);
        atomic_store(&slot->owner, NO_OWNER);
        deal_and_unlock();
    }
    atomic_fetch_sub(&pool.n_callers, 1);
    team->size = 1;
    team->id = NO_OWNER;
}

const dg_team *dg_team_for_job(const dg_team *team, bool is_brief)
{
    static const dg_team alone = {.size = 1};
    return is_brief && team->size > 1 && !find_slot(team->id) ? &alone : team;
}

static void run_job(struct slot *slot, const dg_team *team, int64_t count, dg_task_fn *fn,
                    void *context)
{
    struct job *job = &slot->job;
    int n_seats = (int)dg_min(team->size, count), cpu = slot->has_room ? sched_getcpu() : -1;
    femode_t float_mode;

    fegetmode(&float_mode);
    for (int i = 0; i < n_seats; i++) {
        struct seat *seat = &job->seats[i];
        atomic_store_explicit(&seat->next, count * i / n_seats, memory_order_relaxed);
        seat->end = count * (i + 1) / n_seats;
        atomic_store_explicit(&seat->is_taken, false, memory_order_relaxed);
    }
    /* Workers poll the gate's cache line, so it is written in one burst. */
    job->n_seats = n_seats;
    atomic_store_explicit(&job->caller_cpu, cpu, memory_order_relaxed);
    job->fn = fn;
    job->context = context;
    job->watch = team->watch;
    job->float_mode = float_mode;
    atomic_fetch_add(&job->gate, GATE_SERIAL + GATE_OPEN);

    do_tasks(job, 0);
    atomic_fetch_sub(&job->gate, GATE_OPEN);
    for (unsigned spins = 0; atomic_load(&job->gate) & GATE_INSIDE;) {
        spin(&spins);
        if (spins % SPINS_BEFORE_YIELD == 0) /* only this thread can learn of a request to stop */
            dg_watch_has_stopped(team->watch, 0);
    }
}

void dg_parallel_for(const dg_team *team, int64_t count, dg_task_fn *fn, void *context)
{
    struct slot *slot = team->size > 1 && count > 1 ? slot_for_job(team) : NULL;

    if (slot) {
        run_job(slot, team, count, fn, context);
        return;
    }
    for (int64_t task = 0; task < count && !dg_watch_has_stopped(team->watch, 0); task++)
        fn(context, task, 0);
}
