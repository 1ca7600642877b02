#include "base/pool.h"
#include "testing.h"

#include <sched.h>
#include <stdatomic.h>
#include <string.h>

enum { MOST_TASKS = 300, THREADS = 4 };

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

static void test_every_task_runs_once(void **state)
{
    (void)state;
    static struct tally tally;
    uint64_t seed = 1;

    for (int round = 0; round < 300; round++) {
        int64_t count = random_int(&seed, 0, MOST_TASKS);
        dg_team team = dg_team_acquire((int)random_int(&seed, 1, THREADS));
        memset(&tally, 0, sizeof tally);
        dg_parallel_for(&team, count, count_task, &tally);
        dg_parallel_ranges(&team, count, random_int(&seed, 1, 40), count_range, &tally);
        dg_team_release(&team);

        assert_false(tally.worker_was_shared);
        for (int task = 0; task < MOST_TASKS; task++)
            assert_int_equal(tally.runs[task], task < count ? 2 : 0);
    }
}

static void test_a_caller_that_finds_the_pool_busy_works_alone(void **state)
{
    (void)state;
    dg_team first = dg_team_acquire(THREADS);
    dg_team second = dg_team_acquire(THREADS);

    assert_int_equal(first.size, THREADS);
    assert_int_equal(second.size, 1);
    dg_team_release(&second);
    assert_int_equal(dg_team_acquire(THREADS).size, 1);
    dg_team_release(&first);

    second = dg_team_acquire(2);
    assert_int_equal(second.size, 2);
    dg_team_release(&second);
}

/* Each task waits for all the others, so this ends only if every worker takes part. */
static void meet(void *context, int64_t task, int worker)
{
    atomic_int *arrived = context;

    (void)task;
    (void)worker;
    ++*arrived;
    while (*arrived < THREADS)
        sched_yield();
}

static void test_the_first_shared_job_wakes_every_worker(void **state)
{
    (void)state;
    for (int round = 0; round < 3; round++) {
        atomic_int arrived = 0;
        dg_team team = dg_team_acquire(THREADS);
        assert_int_equal(team.size, THREADS);
        dg_parallel_for(&team, THREADS, meet, &arrived);
        dg_team_release(&team);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_every_task_runs_once),
        cmocka_unit_test(test_a_caller_that_finds_the_pool_busy_works_alone),
        cmocka_unit_test(test_the_first_shared_job_wakes_every_worker),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
