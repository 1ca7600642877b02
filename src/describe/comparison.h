#ifndef DG_DESCRIBE_COMPARISON_H
#define DG_DESCRIBE_COMPARISON_H

#include "dump/comparison.h"

#include <stdio.h>

/* False if memory is short. */
bool dg_print_comparison(const dg_comparison *comparison, FILE *out);
bool dg_print_comparison_json(const dg_comparison *comparison, FILE *out);

#endif
