#include "graph/transaction.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

enum { UNDO_BYTES = 48, UNDOS_PER_STEP = 16 };

struct dg_undo {
    void *address;
    size_t size;
    char bytes[UNDO_BYTES];
};

dg_edit dg_edit_begin(dg_graph *graph, dg_error *err)
{
    return (dg_edit){.graph = graph, .err = err, .steps_left = INT64_MAX};
}

void dg_edit_fail(dg_edit *edit, dg_status status, const char *format, ...)
{
    if (edit->status != DG_OK)
        return;

    va_list args;
    va_start(args, format);
    edit->status = dg_vfail(edit->err, status, format, args);
    va_end(args);
    if (edit->cursor)
        dg_node_blame(edit->err, edit->cursor);
}

bool dg_edit_step(dg_edit *edit)
{
    if (edit->steps_left-- <= 0)
        dg_edit_fail(edit, DG_ERR_INTERNAL, "the rewrite ran out of steps");
    return edit->status == DG_OK &&
           dg_edit_require_memory(edit, DG_LIST_RESERVE(&edit->undo, UNDOS_PER_STEP));
}

void dg_edit_remember(dg_edit *edit, void *address, size_t size)
{
    for (size_t done = 0; address && done < size; done += UNDO_BYTES) {
        assert(edit->undo.count < edit->undo.capacity);
        struct dg_undo *undo = &edit->undo.at[edit->undo.count++];
        undo->address = (char *)address + done;
        undo->size = (size_t)dg_min((int64_t)(size - done), UNDO_BYTES);
        memcpy(undo->bytes, undo->address, undo->size);
    }
}

void dg_edit_touch(dg_edit *edit, dg_node *node)
{
    size_t count = edit->touched.count;
    if (count == 0 || edit->touched.at[count - 1] != node)
        dg_edit_require_memory(edit, DG_LIST_PUSH(&edit->touched, node));
}

dg_status dg_edit_settle(dg_edit *edit)
{
    for (size_t i = 0; i < edit->touched.count; i++) {
        if (!edit->touched.at[i]->removed)
            dg_edit_infer(edit, edit->touched.at[i]);
    }
    edit->touched.count = 0;
    return edit->status;
}

void dg_edit_checkpoint(dg_edit *edit)
{
    if (edit->status == DG_OK)
        edit->undo.count = 0;
}

void dg_edit_undo_to(dg_edit *edit, size_t mark)
{
    while (edit->undo.count > mark) {
        const struct dg_undo *undo = &edit->undo.at[--edit->undo.count];
        memcpy(undo->address, undo->bytes, undo->size);
    }
    edit->touched.count = 0;
}

dg_status dg_edit_commit(dg_edit *edit)
{
    dg_edit_settle(edit);
    dg_edit_checkpoint(edit);
    dg_edit_undo_to(edit, 0);
    free(edit->undo.at);
    free(edit->touched.at);
    dg_scratch_free(&edit->scratch);
    return edit->status;
}
