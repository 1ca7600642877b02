/* The user's options that passes read. */
#ifndef DG_REWRITE_SETTINGS_H
#define DG_REWRITE_SETTINGS_H

#include <stdint.h>

enum { DG_DEFAULT_FOLD_BUDGET = 1 << 20 };

typedef struct dg_settings {
    /* How many bytes larger than its inputs the result of folding a node may be. */
    int64_t fold_budget;
} dg_settings;

#endif
