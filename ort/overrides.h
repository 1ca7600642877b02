/* The parts of a model that a session's options replace. All zeros is an empty list. */
#ifndef DOUGONG_ORT_OVERRIDES_H
#define DOUGONG_ORT_OVERRIDES_H

#include "status.h"

struct overrides {
    struct override *at;
    size_t count;
};

OrtStatus *copy_overrides(struct overrides *overrides, const struct overrides *from);
dg_status apply_overrides(const struct overrides *overrides, dg_options *options, dg_error *err);
void free_overrides(struct overrides *overrides);

#endif
