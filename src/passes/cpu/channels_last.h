/* What the files of the pass channels-last share. */
#ifndef DG_PASSES_CPU_CHANNELS_LAST_H
#define DG_PASSES_CPU_CHANNELS_LAST_H

#include "passes/common.h"

/* How some kind of node comes to work on channels-last images. */
typedef struct dg_move {
    const char *name;
    bool (*applies)(const dg_node *node);
    void (*rewrite)(dg_edit *edit, const dg_node *node);
} dg_move;

/* channels_last_readers.c: those of nodes whose first input alone is images. It ends with {0}. */
extern const dg_move dg_reader_moves[];

/* ---- channels_last_order.c ---- */

dg_perm dg_to_channels_last(int rank);
/* Entry i is also where axis i of an image lies when it is channels-last. */
dg_perm dg_to_channels_first(int rank);
dg_value *dg_edit_transposed(dg_edit *edit, dg_value *value, dg_perm perm);
dg_value *dg_edit_channels_last(dg_edit *edit, dg_value *images);
bool dg_has_channels_last_copy(dg_value *images);
/* Whether the value is one of this pass's results, transposed back. */
bool dg_was_channels_last(const dg_value *value);
int dg_result_rank(const dg_node *node);
int64_t dg_moved_axis(const dg_node *node, int64_t axis);
dg_node_spec dg_with_moved_images(dg_edit *edit, const dg_node *node);
void dg_replace_images(dg_edit *edit, const dg_node *node, int output, dg_value *images);
void dg_replace_moved(dg_edit *edit, const dg_node *node, const dg_node_spec *spec);

#endif
