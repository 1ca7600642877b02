/* Runs a test under every base instruction set that this processor has, alone and with each of its
 * extensions. */
#ifndef DG_TESTS_MACHINES_H
#define DG_TESTS_MACHINES_H

#include "testing.h"

#include "kernels/machine.h"

#include <string.h>

/* The machine has three threads. */
typedef void machine_test(const dg_machine *machine);

static inline void run_on_every_machine(void **state)
{
    machine_test *const *test = *state;
    dg_isa_set base = 0;

    for (int i = 0; i < DG_N_ISAS; i++) {
        const dg_kernels *alone = dg_kernels_select(1U << i);
        base = strcmp(alone->name, dg_isa_name(1 << i)) == 0 ? 1U << i : base;
        if (!(dg_cpu_isas() >> i & 1))
            continue;

        dg_scratch scratch = {0};
        dg_machine machine = {dg_kernels_select(base | 1U << i), dg_team_acquire(3), &scratch};
        print_message("%s\n", machine.kernels->name);
        (*test)(&machine);
        dg_team_release(&machine.team);
        dg_scratch_free(&scratch);
    }
}

/* An entry in cmocka's list of tests. */
#define MACHINE_TEST(test)                                              \
    {                                                                   \
#test, run_on_every_machine, .initial_state = &(machine_test *) \
        {                                                               \
            test                                                        \
        }                                                               \
    }

static inline dg_machine with_one_thread(const dg_machine *machine)
{
    return (dg_machine){machine->kernels, {1}, machine->scratch};
}

#endif
