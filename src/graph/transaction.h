/* The undo log behind graph/edit.h. It holds the old bytes of whatever an edit overwrites; nothing
 * in a graph is ever freed, so putting them back restores it exactly. */
#ifndef DG_GRAPH_TRANSACTION_H
#define DG_GRAPH_TRANSACTION_H

#include "graph/edit.h"

/* Begins one small change, with room in the log for it. False if the transaction has failed. */
bool dg_edit_step(dg_edit *edit);
/* Call it before overwriting something, within a step. NULL is ignored. */
void dg_edit_remember(dg_edit *edit, void *address, size_t size);
#define DG_REMEMBER(edit, pointer) dg_edit_remember(edit, pointer, sizeof *(pointer))

/* Gives `ok` back, having failed the transaction for lack of memory if it is false. */
static inline bool dg_edit_require_memory(dg_edit *edit, bool ok)
{
    if (!ok)
        dg_edit_fail(edit, DG_ERR_MEMORY, "out of memory");
    return ok;
}

/* Takes back the changes made since `edit->undo.count` was `mark`, at which it was settled. */
void dg_edit_undo_to(dg_edit *edit, size_t mark);

/* Marks a node for dg_edit_settle. */
void dg_edit_touch(dg_edit *edit, dg_node *node);
/* Checks a node and gives its outputs their types. */
void dg_edit_infer(dg_edit *edit, dg_node *node);
/* Spells out a node that is shorthand, and gives what replaces its first output. */
dg_value *dg_edit_expand(dg_edit *edit, dg_node *node);

#endif
