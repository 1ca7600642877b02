#include "base/pool.h"
#include "testing.h"

#include <fenv.h>
#include <float.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <unistd.h>

enum { MOST_TASKS = 300, THREADS = 4, PATIENCE_SECONDS = 300 };

struct tally {
    atomic_int runs[MOST_TASKS];
    atomic_bool is_working[THREADS];
    atomic_bool worker_was_shared;
};

static void count_range(void *context, int64_t begin, int64_t end, int worker)
{
    struct tally *tally = context;

    if (atomic_exchange(&tally->is_working[worker], true))
        tally->worker_was_shared = true;
    for (int64_t task = begin; task < end; task++)
        tally->runs[task]++;
    tally->is_working[worker] = false;
}

static void count_task(void *context, int64_t task, int worker)
{
    count_range(context, task, task + 1, worker);
}

static bool runs_every_task_once(uint64_t *seed)
{
    struct tally tally = {0};
    int64_t count = random_int(seed, 0, MOST_TASKS);
    dg_team team = dg_team_acquire((int)random_int(seed, 1, THREADS));

    dg_parallel_for(&team, count, count_task, &tally);
    dg_parallel_ranges(&team, count, random_int(seed, 1, 40), count_range, &tally);
    dg_team_release(&team);
    for (int task = 0; task < MOST_TASKS; task++) {
        if (tally.runs[task] != (task < count ? 2 : 0))
            return false;
    }
    return !tally.worker_was_shared;
}

struct caller {
    pthread_t thread;
    uint64_t seed;
    int n_wrong;
};

static void *call_repeatedly(void *context)
{
    struct caller *caller = context;

    for (int round = 0; round < 300; round++)
        caller->n_wrong += !runs_every_task_once(&caller->seed);
    return NULL;
}

static void test_every_task_runs_once(void **state)
{
    (void)state;
    enum { MOST_CALLERS = 2 * DG_POOL_SLOTS };

    for (int n_callers = 1; n_callers <= MOST_CALLERS; n_callers *= 2) {
        struct caller callers[MOST_CALLERS] = {0};
        for (int i = 0; i < n_callers; i++) {
            callers[i].seed = (uint64_t)i;
            assert_int_equal(pthread_create(&callers[i].thread, NULL, call_repeatedly, &callers[i]),
                             0);
        }
        for (int i = 0; i < n_callers; i++)
            pthread_join(callers[i].thread, NULL);
        for (int i = 0; i < n_callers; i++)
            assert_int_equal(callers[i].n_wrong, 0);
    }
}

/* ---- Who takes part ---- */

/* A job whose tasks all wait for each other, so it ends only if `size` threads take part. */
struct meeting {
    int size;
    atomic_int n_arrived;
    struct attendee {
        pthread_t thread;
        int64_t task;
        cpu_set_t cpus;
        float third, subnormal;
    } seats[DG_MAX_THREADS];
};

static struct attendee this_thread(int64_t task)
{
    volatile float one = 1, least_normal = FLT_MIN;
    struct attendee self = {pthread_self(), task, .third = one / 3, .subnormal = least_normal / 2};

    sched_getaffinity(0, sizeof self.cpus, &self.cpus);
    return self;
}

static void attend(void *context, int64_t task, int worker)
{
    struct meeting *meeting = context;

    meeting->seats[worker] = this_thread(task);
    meeting->n_arrived++;
    while (meeting->n_arrived < meeting->size)
        sched_yield();
}

static struct meeting meet(const dg_team *team, int size)
{
    struct meeting meeting = {size};

    dg_parallel_for(team, size, attend, &meeting);
    return meeting;
}

static struct meeting meet_in_a_new_team(int size)
{
    dg_team team = dg_team_acquire(size);
    struct meeting meeting = meet(&team, size);

    dg_team_release(&team);
    return meeting;
}

/* It yields, so that any worker that is awake gets its chance. */
static void note_seat(void *seats, int64_t task, int worker)
{
    (void)task;
    atomic_fetch_or((atomic_uint *)seats, 1U << worker);
    sched_yield();
}

static int count_threads_of_a_job(const dg_team *team)
{
    atomic_uint seats = 0;

    dg_parallel_for(team, MOST_TASKS, note_seat, &seats);
    return __builtin_popcount(seats | 1);
}

static cpu_set_t all_cpus;

/* On one core, the largest team stands for the number of cores, whatever the machine. */
static int pin(void **state)
{
    (void)state;
    cpu_set_t one = {0};

    CPU_SET(sched_getcpu(), &one);
    return sched_setaffinity(0, sizeof one, &one);
}

static int unpin(void **state)
{
    (void)state;
    return sched_setaffinity(0, sizeof all_cpus, &all_cpus);
}

static void test_a_lone_caller_finds_each_worker_in_its_usual_seat(void **state)
{
    (void)state;
    struct meeting first = meet_in_a_new_team(THREADS);
    dg_team team = dg_team_acquire(THREADS);

    assert_true(pthread_equal(first.seats[0].thread, pthread_self()));
    for (int round = 0; round < 30; round++) {
        struct meeting later = meet(&team, 2 + round % (THREADS - 1));
        for (int seat = 0; seat < later.size; seat++) {
            assert_true(pthread_equal(later.seats[seat].thread, first.seats[seat].thread));
            assert_int_equal(later.seats[seat].task, seat);
        }
    }
    dg_team_release(&team);
}

static void test_callers_take_turns_with_all_the_workers(void **state)
{
    (void)state;
    dg_team first = dg_team_acquire(THREADS), second = dg_team_acquire(THREADS);

    for (int round = 0; round < 3; round++) {
        meet(&first, THREADS - 1);
        meet(&second, THREADS - 1);
    }
    dg_team_release(&first);
    meet(&second, THREADS);
    dg_team_release(&second);
}

static void attend_then_meet(void *context, int64_t task, int worker)
{
    struct meeting *meeting = context;

    if (worker == 0) {
        while (meeting->n_arrived == 0)
            sched_yield();
        meet_in_a_new_team(THREADS / 2);
    }
    attend(meeting, task, worker);
}

/* As when a progress function runs another session. */
static void test_a_job_gets_help_while_another_is_open(void **state)
{
    (void)state;
    dg_team team = dg_team_acquire(THREADS);

    dg_parallel_for(&team, 2, attend_then_meet, &(struct meeting){2});
    dg_team_release(&team);
}

static void test_callers_count_against_the_cores(void **state)
{
    (void)state;
    for (int other_size = 1; other_size <= 2; other_size++) {
        dg_team team = dg_team_acquire(2);
        meet(&team, 2);

        dg_team other = dg_team_acquire(other_size);
        assert_int_equal(count_threads_of_a_job(&other), 1);
        assert_int_equal(count_threads_of_a_job(&team), 1);
        dg_team_release(&other);

        meet(&team, 2);
        dg_team_release(&team);
    }
}

static void test_a_caller_without_a_slot_works_alone_until_one_is_free(void **state)
{
    (void)state;
    enum { SIZE = DG_POOL_SLOTS + 2 }; /* a worker besides all the callers */
    dg_team teams[DG_POOL_SLOTS];

    for (int i = 0; i < DG_POOL_SLOTS; i++) {
        teams[i] = dg_team_acquire(SIZE);
        meet(&teams[i], 2);
    }
    dg_team late = dg_team_acquire(SIZE);
    assert_int_equal(count_threads_of_a_job(&late), 1);
    dg_team_release(&teams[0]);
    meet(&late, 2);

    dg_team_release(&late);
    for (int i = 1; i < DG_POOL_SLOTS; i++)
        dg_team_release(&teams[i]);
}

/* ---- What workers take from the caller ---- */

static void assert_all_are_like_the_caller(struct meeting meeting)
{
    struct attendee caller = this_thread(0);

    for (int i = 0; i < meeting.size; i++) {
        assert_true(CPU_EQUAL(&meeting.seats[i].cpus, &caller.cpus));
        assert_memory_equal(&meeting.seats[i].third, &caller.third, sizeof(float));
        assert_memory_equal(&meeting.seats[i].subnormal, &caller.subnormal, sizeof(float));
    }
}

static void test_workers_follow_the_callers_affinity(void **state)
{
    if (CPU_COUNT(&all_cpus) == 1)
        skip();
    for (int round = 0; round < 2; round++) {
        assert_int_equal(pin(state), 0);
        assert_all_are_like_the_caller(meet_in_a_new_team(THREADS));
        assert_int_equal(unpin(state), 0);
        assert_all_are_like_the_caller(meet_in_a_new_team(THREADS));
    }
}

static void flush_subnormals(void)
{
    femode_t mode;

    fegetmode(&mode);
#if defined(__x86_64__)
    mode.__mxcsr |= 1U << 15;
#else
    mode |= 1U << 24;
#endif
    fesetmode(&mode);
}

static void test_workers_compute_in_the_callers_floating_point_mode(void **state)
{
    (void)state;
    dg_team team = dg_team_acquire(THREADS);
    struct attendee plain = meet(&team, THREADS).seats[0];

    flush_subnormals();
    struct meeting flushed = meet(&team, THREADS);
    assert_all_are_like_the_caller(flushed);
    fesetround(FE_DOWNWARD);
    struct meeting rounded = meet(&team, THREADS);
    assert_all_are_like_the_caller(rounded);
    fesetmode(FE_DFL_MODE);
    assert_all_are_like_the_caller(meet(&team, THREADS));
    dg_team_release(&team);

    assert_true(flushed.seats[0].subnormal < plain.subnormal);
    assert_true(rounded.seats[0].third < plain.third);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(test_workers_follow_the_callers_affinity, unpin),
        cmocka_unit_test(test_every_task_runs_once),
        cmocka_unit_test(test_a_lone_caller_finds_each_worker_in_its_usual_seat),
        cmocka_unit_test(test_callers_take_turns_with_all_the_workers),
        cmocka_unit_test(test_a_job_gets_help_while_another_is_open),
        cmocka_unit_test_setup_teardown(test_callers_count_against_the_cores, pin, unpin),
        cmocka_unit_test(test_a_caller_without_a_slot_works_alone_until_one_is_free),
        cmocka_unit_test(test_workers_compute_in_the_callers_floating_point_mode),
    };

    sched_getaffinity(0, sizeof all_cpus, &all_cpus);
    alarm(PATIENCE_SECONDS); /* a meeting that lacks a worker would never end */
    return cmocka_run_group_tests(tests, NULL, NULL);
}
