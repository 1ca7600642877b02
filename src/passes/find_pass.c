/* Looking passes up in the pipeline, where one may be listed several times. */
#include "base/suggest.h"
#include "passes/pipeline.h"

#include <strings.h>

static const dg_pass *const *first_listing(const dg_stage *pipeline, const dg_pass *pass,
                                           const dg_stage **stage)
{
    for (*stage = pipeline; (*stage)->name; ++*stage) {
        for (const dg_pass *const *listed = (*stage)->passes; *listed; listed++) {
            if (*listed == pass)
                return listed;
        }
    }
    return NULL;
}

const dg_stage *dg_stage_of(const dg_stage *pipeline, const dg_pass *pass)
{
    const dg_stage *stage;
    return first_listing(pipeline, pass, &stage) ? stage : NULL;
}

const dg_pass *dg_next_pass(const dg_stage *pipeline, const dg_pass *pass)
{
    bool is_past = !pass;

    for (const dg_stage *stage = pipeline; stage->name; stage++) {
        for (const dg_pass *const *listed = stage->passes; *listed; listed++) {
            const dg_stage *unused;
            if (is_past && first_listing(pipeline, *listed, &unused) == listed)
                return *listed;
            is_past = is_past || *listed == pass;
        }
    }
    return NULL;
}

dg_status dg_find_pass(const dg_stage *pipeline, const char *name, const dg_pass **pass,
                       dg_error *err)
{
    dg_suggestion suggestion = {.typed = name};

    for (*pass = dg_next_pass(pipeline, NULL); *pass; *pass = dg_next_pass(pipeline, *pass)) {
        const char *known = (*pass)->name;
        for (int i = 0; known; known = dg_cann_name(*pass, i++)) {
            if (strcasecmp(known, name) == 0)
                return DG_OK;
            dg_suggestion_offer(&suggestion, known);
        }
    }
    return dg_suggestion_fail_or_advise(
        &suggestion, "pass",
        "`dougong passes` lists the built-in passes, and your own need their pass file", err);
}
