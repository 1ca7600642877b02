#include "dougong/dougong.h"

#include "base/suggest.h"

const char *dg_nearest_name(const char *typed, const char *const *names, size_t n_names)
{
    dg_suggestion suggestion = {.typed = typed};

    for (size_t i = 0; i < n_names; i++)
        dg_suggestion_offer(&suggestion, names[i]);
    return suggestion.nearest;
}
