/* The memory of tensors that a run allocates. malloc gives a large block back to the system, and
 * faulting its pages in again can take many times as long as computing the next result. So some
 * such blocks are kept, as long as anyone asks for that. Any thread may call these; they take no
 * lock. */
#ifndef DG_BASE_RESULTS_H
#define DG_BASE_RESULTS_H

#include "base/memory.h"

/* As dg_buffer_alloc, but one of under 1 KiB is aligned only as by malloc. free() releases it too.
 */
void *dg_result_alloc(size_t bytes);
/* Takes anything that free() takes. */
void dg_result_free(void *memory);

/* Bytes that grow in such memory. Zeroed, it is empty. */
typedef DG_LIST(char) dg_result_bytes;
/* Makes room for `extra` more. False if memory is short. */
bool dg_result_reserve(dg_result_bytes *bytes, size_t extra);

/* Called in pairs. Each ending frees the blocks that have been kept. */
void dg_results_begin_keeping(void);
void dg_results_end_keeping(void);

#endif
