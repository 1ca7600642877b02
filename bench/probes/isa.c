#include "kernels/machine.h"

DG_API const char *chosen_isa(void);

/* The instruction set that a session would use; NULL if DOUGONG_ISA names none. */
const char *chosen_isa(void)
{
    dg_isa_set allowed;
    dg_error err;

    return dg_allowed_isas(&allowed, &err) == DG_OK ? dg_kernels_select(allowed)->name : NULL;
}
