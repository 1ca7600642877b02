/* Runs a test under every instruction set that this processor has. */
#ifndef DG_TESTS_MACHINES_H
#define DG_TESTS_MACHINES_H

#include "testing.h"

#include "kernels/machine.h"

/* The machine has three threads. */
typedef void machine_test(const dg_machine *machine);

static inline void run_on_every_machine(void **state)
{
    static const dg_isa isas[] = {DG_ISA_SCALAR,      DG_ISA_AVX2, DG_ISA_AVX512,
                                  DG_ISA_AVX512_VNNI, DG_ISA_NEON, DG_ISA_NEON_DOT};
    machine_test *const *test = *state;

    for (size_t i = 0; i < DG_COUNT(isas); i++) {
        if (!(dg_cpu_isas() & isas[i]))
            continue;
        dg_scratch scratch = {0};
        dg_machine machine = {dg_kernels_select(isas[i]), dg_team_acquire(3), &scratch};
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
