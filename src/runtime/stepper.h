/* Runs a program a node at a time, with no plan. Every result has memory of its own, so the caller
 * may look at it, or change it, before the next node runs. */
#ifndef DG_RUNTIME_STEPPER_H
#define DG_RUNTIME_STEPPER_H

#include "runtime/program.h"

/* It must not move once it has begun. A zeroed one may be freed. */
typedef struct dg_stepper {
    const dg_program *program;
    const dg_instruction *latest; /* that has run; NULL before the first */
    dg_tensor *tensors;           /* by value id */
    int *last_readers;            /* likewise: an instruction's index */
    const dg_tensor **in;
    dg_tensor **out;
    dg_machine machine;
    dg_scratch scratch;
    dg_budget budget;
} dg_stepper;

/* `inputs` are as for dg_program_run, and are copied. */
dg_status dg_stepper_begin(dg_stepper *stepper, dg_program *program, const dg_team *team,
                           const dg_tensor *const *inputs, dg_error *err);
void dg_stepper_free(dg_stepper *stepper);

/* Runs the next instruction, whose operands and results then last until the one after it. */
dg_status dg_stepper_step(dg_stepper *stepper, dg_error *err);
/* Instead of that, or after it has failed: takes the results of the instruction that `other` has
 * just run. */
dg_status dg_stepper_imitate(dg_stepper *stepper, const dg_stepper *other, dg_error *err);

/* Of a value that is no constant. It has no data if it is an optional result that nothing reads. */
static inline dg_tensor *dg_stepper_tensor(const dg_stepper *stepper, const dg_value *value)
{
    return &stepper->tensors[value->id];
}

#endif
