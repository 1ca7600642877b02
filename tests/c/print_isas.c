/* Says which instruction sets the kernels' tests cover on this processor, and which they skip. */
#include "base/cpu.h"

#include <stdio.h>

static void print_set(const char *heading, dg_isa_set set)
{
    printf("%s:", heading);
    for (int i = 0; i < DG_N_ISAS; i++) {
        if (set >> i & 1)
            printf(" %s", dg_isa_name(1 << i));
    }
    printf("%s\n", set & ((1 << DG_N_ISAS) - 1) ? "" : " none");
}

int main(void)
{
    print_set("Instruction sets covered", dg_cpu_isas());
    print_set("Instruction sets skipped", ~dg_cpu_isas());
    return 0;
}
