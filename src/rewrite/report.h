/* What compilation decided, and why. */
#ifndef DG_REWRITE_REPORT_H
#define DG_REWRITE_REPORT_H

#include "graph/graph.h"

/* Its texts live as long as the model. */
typedef struct dg_decision {
    const char *pass;
    const char *node; /* NULL if it is about the whole graph */
    int position;     /* the node's, when the pass ran */
    bool applied;
    const char *rule;   /* or NULL */
    const char *guard;  /* NULL if applied */
    const char *reason; /* likewise */
} dg_decision;

/* The nodes of one operator that the target objects to for one reason. */
typedef struct dg_objection {
    const char *op;
    const char *reason;
    DG_LIST(const char *) nodes;
} dg_objection;

typedef DG_LIST(dg_objection *) dg_objections;

typedef struct dg_op_count {
    const char *name;
    int count;
} dg_op_count;

/* In the order of the operators' names. */
typedef DG_LIST(dg_op_count) dg_op_counts;

/* A graph in figures. */
typedef struct dg_census {
    dg_op_counts ops;
    int64_t planned_bytes; /* -1 if unknown */
} dg_census;

/* A zeroed report is empty and ready. */
typedef struct dg_report {
    const char *target;
    const struct dg_stage *pipeline;
    dg_objections unsupported;
    DG_LIST(dg_decision) decisions;
    DG_LIST(const char *) passes_run;
    DG_LIST(const char *) warnings;
    dg_census before, after;
    dg_op_counts functions; /* the nodes that were spelled out for lowering */
} dg_report;

void dg_report_free(dg_report *report);
void dg_objections_free(dg_objections *objections);
size_t dg_count_objected_nodes(const dg_objections *objections);

/* False if memory is short. */
bool dg_report_warn(dg_report *report, dg_model *model, const char *format, ...) DG_PRINTF(3, 4);
bool dg_count_op(dg_op_counts *counts, const char *name);
bool dg_count_ops(const dg_graph *graph, dg_op_counts *counts);

/* For a pass that runs again, and so gives its reasons again. */
void dg_report_forget_refusals(dg_report *report, const char *pass);

#endif
