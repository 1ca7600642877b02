#include "base/random.h"

#include <sys/random.h>
#include <unistd.h>

uint64_t dg_entropy(void)
{
    uint64_t bits;
    return getrandom(&bits, sizeof bits, 0) == sizeof bits ? bits : (uint64_t)gettid();
}
