#include "check/search.h"

#include "base/random.h"

static uint64_t below(dg_search *search, int64_t count)
{
    return dg_random_bits(&search->stream) % (uint64_t)count;
}

dg_recipe dg_search_next(dg_search *search, const dg_pattern *pattern, bool may_repeat)
{
    dg_recipe recipe = {dg_random_bits(&search->stream), dg_random_bits(&search->stream)};

    for (int name = 0; name < pattern->n_names; name++)
        recipe.nodes[name] = dg_random_bits(&search->stream);
    if (!may_repeat || search->n_best == 0 || below(search, 2))
        return recipe;

    dg_recipe changed = search->best[below(search, dg_min(search->n_best, DG_KEPT_RECIPES))];
    changed.data = recipe.data;
    if (below(search, 4) == 0)
        changed.style = recipe.style;
    do {
        int name = pattern->statements[below(search, pattern->n_statements)].name;
        changed.nodes[name] = recipe.nodes[name];
    } while (below(search, 2));
    return changed;
}

void dg_search_note(dg_search *search, const dg_recipe *recipe, int progress)
{
    if (progress < search->best_progress)
        return;
    if (progress > search->best_progress)
        search->n_best = 0;
    search->best_progress = progress;
    search->best[search->n_best++ % DG_KEPT_RECIPES] = *recipe;
}
