/* Testing a pass's rules on graphs that are made from their own patterns. */
#ifndef DG_CHECK_CHECK_H
#define DG_CHECK_CHECK_H

#include "rewrite/pass.h"

#include <stdio.h>

enum { DG_CHECK_SEEDS = 20000 };

typedef struct dg_checker {
    const dg_settings *settings;
    dg_target *target; /* the same as the settings' */
    const dg_machine *machine;
    int most_seeds; /* for each rule */
    FILE *out;
    int n_sound, n_unsound, n_untried; /* rules, so far */
} dg_checker;

/* Prints a verdict for each rule. It fails only if memory is short, or the watch stops it. */
dg_status dg_check_pass(dg_checker *checker, const dg_pass *pass, dg_error *err);

#endif
