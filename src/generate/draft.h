/* Prompt lookup: where a text's end has occurred before, what followed it then is a *draft* of what
 * follows now. One step checks a whole draft, for less than a step for each token would cost. */
#ifndef DG_GENERATE_DRAFT_H
#define DG_GENERATE_DRAFT_H

#include "base/util.h"

enum { DG_MOST_DRAFTED = 31 };

/* What one request's drafts have shown so far. A zeroed one is ready. */
typedef struct dg_drafter {
    int caution; /* it grows with each draft that does not pay */
} dg_drafter;

/* Writes at most `room` tokens after the `length` that `tokens` holds, and gives their number. */
size_t dg_draft(const dg_drafter *drafter, int32_t *tokens, size_t length, size_t room);
void dg_draft_note(dg_drafter *drafter, size_t n_drafted, size_t n_right);

#endif
