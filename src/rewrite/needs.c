#include "rewrite/needs.h"

#include "graph/support.h"
#include "rewrite/match.h"

static const dg_value *bound_value(const void *match, const char *name)
{
    return dg_bound(match, name);
}

static const dg_attr *bound_variable(const void *match, const char *name)
{
    return dg_bound_variable(match, dg_variable_of_subject(name));
}

bool dg_needs_hold(dg_match *match)
{
    const dg_needs *needs = dg_needs_of(match->guard);
    dg_subjects subjects = {bound_value, bound_variable, match, match->symbols};

    for (size_t i = 0; i < needs->conditions.count; i++) {
        const dg_condition *need = &needs->conditions.at[i];
        dg_text found = {""};
        if (dg_test_condition(&subjects, need, DG_MET, &found) != DG_MET)
            return dg_refuse(match, "%s %s, but the rule requires that %s", need->subject,
                             found.text,
                             dg_need_text(&(dg_limit){.note = needs->reason}, need).text);
    }
    return true;
}
