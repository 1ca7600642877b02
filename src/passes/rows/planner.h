/* What the files that make a plan share. */
#ifndef DG_PASSES_ROWS_PLANNER_H
#define DG_PASSES_ROWS_PLANNER_H

#include "passes/rows/plan.h"

/* ---- selections.c ---- */

/* The plan's selection of the same rows, which is added if it is new. NULL if the sequences have
 * one token, or there are too many selections. */
dg_selection *dg_select_rows(dg_rows_plan *plan, dg_selection wanted);
/* NULL unless they are in use. `selection` may be NULL. */
dg_selection *dg_used_kept_rows(const dg_selection *selection);
/* The least that has both; NULL for all rows. */
dg_selection *dg_join_selections(dg_selection *a, dg_selection *b);

/* Notes one more reader of the value. */
void dg_need_rows(const dg_rows_plan *plan, const dg_value *value, dg_row_set rows);
/* The same for a reader that chooses rows. The value may be NULL. */
void dg_let_decide(const dg_rows_plan *plan, const dg_value *value);
/* That for the values from which a selection takes its sizes. */
void dg_need_sizes(const dg_rows_plan *plan, const dg_selection *selection);

/* ---- tame.c ---- */

/* A matmul or an attention. */
bool dg_is_product(const dg_node *node);
bool dg_is_tame(const dg_node *node);

/* ---- readers.c ---- */

/* Gives the step the role DG_PICKS or DG_WEIGHS, if it can have one. */
void dg_plan_reading(dg_rows_plan *plan, dg_node_rows *step);

#endif
