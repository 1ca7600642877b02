/* Which passes run, and in what order. */
#ifndef DG_PASSES_PIPELINE_H
#define DG_PASSES_PIPELINE_H

#include "rewrite/driver.h"

enum { DG_MAX_STAGE_PASSES = 32 };

typedef enum dg_phase {
    DG_REWRITING, /* gives the graph that is saved */
    DG_LOWERING,  /* gives the graph that runs, with fusions that only the CPU knows */
} dg_phase;

typedef struct dg_stage {
    const char *name;
    dg_phase phase;
    const dg_pass *const *passes; /* ends with NULL */
} dg_stage;

/* The built-in one; pass_file.h makes others. A pipeline ends with a stage that has no name. */
extern const dg_stage dg_pipeline[];

/* The user's choice of passes. A zeroed one allows them all. */
typedef struct dg_pass_filter {
    bool none;
    bool only_selected;
    bool only_exact; /* no lossy pass, whatever the settings ask for */
    DG_LIST(const dg_pass *) selected, disabled;
} dg_pass_filter;

bool dg_filter_allows(const dg_pass_filter *filter, const dg_pass *pass);

typedef struct dg_compilation {
    const dg_stage *pipeline;
    const dg_pass_filter *filter;
    const dg_settings *settings;
    const dg_machine *machine;
    dg_report *report;
    int64_t rewrites_left;
    int64_t lossy_rewrites; /* so far */
} dg_compilation;

/* Runs the stages of one phase, in subgraphs too. A pass that fails for any reason but memory is
 * rolled back and becomes a warning, since the graph is still right without it. */
dg_status dg_run_phase(dg_compilation *compilation, dg_phase phase, dg_graph *graph, dg_error *err);

/* The names that CANN has for a pass of Dougong's own, one by one; NULL past the last. */
const char *dg_cann_name(const dg_pass *pass, int index);

/* Takes those too. Fails with the nearest valid name. */
dg_status dg_find_pass(const dg_stage *pipeline, const char *name, const dg_pass **pass,
                       dg_error *err);
/* The first stage that lists the pass. */
const dg_stage *dg_stage_of(const dg_stage *pipeline, const dg_pass *pass);
/* Each pass once, in the order in which they first run. NULL gives the first, and follows the last.
 */
const dg_pass *dg_next_pass(const dg_stage *pipeline, const dg_pass *pass);

#endif
