/* A checkpoint while it is read: its tensors by name, and the model that it becomes.
 *
 * The first failure sticks, and later calls give zeros or NULL. So a reader checks only before it
 * relies on what it has read. */
#ifndef DG_IMPORT_CHECKPOINT_H
#define DG_IMPORT_CHECKPOINT_H

#include "base/map.h"
#include "graph/model.h"
#include "tensor/quant_type.h"

#include <jansson.h>

enum { DG_MOST_TENSORS = 1 << 20, DG_MOST_HEADER_BYTES = 128 << 20 };

/* A tensor in its file. */
typedef struct dg_stored {
    const char *name;
    dg_type type; /* float32 if it has a `quant` */
    const dg_quant_type *quant;
    dg_source source;
    bool is_taken;
} dg_stored;

/* For import/declare.h. It is zeroed if the checkpoint has its weights. */
typedef struct dg_declarations {
    dg_dtype dtype;
    dg_dtype code_dtype; /* of the quantised weights, if there are any */
    const json_t *unconverted_modules;
} dg_declarations;

typedef struct dg_checkpoint {
    const char *path;
    dg_model *model;
    dg_error *err;
    dg_status status;
    bool is_gguf;
    int64_t
        fp8_block[2]; /* the rows and columns that share a scale; 0 unless it has such weights */
    bool may_lack_weights;
    dg_declarations declared;

    DG_LIST(dg_stored *) tensors;
    dg_map by_name;
    dg_arena temporary;
    DG_LIST(json_t *) documents;
} dg_checkpoint;

/* False if memory is short. Either way, dg_checkpoint_end follows. */
bool dg_checkpoint_begin(dg_checkpoint *checkpoint, const char *path, int64_t memory_limit,
                         dg_error *err);
/* Gives the model, or NULL and the failure, which names the path. */
dg_status dg_checkpoint_end(dg_checkpoint *checkpoint, dg_model **model);

static inline bool dg_checkpoint_ok(const dg_checkpoint *checkpoint)
{
    return checkpoint->status == DG_OK;
}

static inline bool dg_lacks_weights(const dg_checkpoint *checkpoint)
{
    return checkpoint->declared.dtype != DG_UNDEFINED;
}

void dg_checkpoint_fail(dg_checkpoint *checkpoint, dg_status status, const char *format, ...)
    DG_PRINTF(3, 4);

/* Gives `ok` back, having failed for lack of memory if it is false. */
static inline bool dg_checkpoint_require_memory(dg_checkpoint *checkpoint, bool ok)
{
    if (!ok)
        dg_checkpoint_fail(checkpoint, DG_ERR_MEMORY, "out of memory");
    return ok;
}

/* These three last until dg_checkpoint_end. A text is "" if memory is short. */
void *dg_checkpoint_alloc(dg_checkpoint *checkpoint, size_t count, size_t size);
const char *dg_checkpoint_printf(dg_checkpoint *checkpoint, const char *format, ...)
    DG_PRINTF(2, 3);
json_t *dg_checkpoint_keep(dg_checkpoint *checkpoint, json_t *json);

/* ---- Files ---- */

/* For a checkpoint that is a folder. */
const char *dg_folder_path(dg_checkpoint *checkpoint, const char *name);
bool dg_folder_has(dg_checkpoint *checkpoint, const char *name);

dg_file *dg_checkpoint_open(dg_checkpoint *checkpoint, const char *path);
/* Fails, saying what the file is instead, if that is known. */
void dg_refuse_file(dg_checkpoint *checkpoint, dg_file *file, const char *format_name);
/* After a failure: puts the file's name in front of it, unless that is the checkpoint's own. */
void dg_blame_file(dg_checkpoint *checkpoint, const dg_file *file);

/* ---- Tensors ---- */

/* Copies it, and works out its source's size. Fails unless it lies within its file. */
const dg_stored *dg_add_stored(dg_checkpoint *checkpoint, const dg_stored *tensor);
/* For the tensors from this one on, which are one file's. */
void dg_refuse_overlaps(dg_checkpoint *checkpoint, size_t first);

/* NULL if there is none. */
dg_stored *dg_find_stored(const dg_checkpoint *checkpoint, const char *name);
/* Fails unless there is one of this shape. Leading dims of 1 do not count. */
const dg_stored *dg_take_stored(dg_checkpoint *checkpoint, const char *name, const dg_type *shape);

/* A shape for that. */
#define DG_SHAPE(...)                                                            \
    (&(dg_type){.rank = (int)(sizeof((dg_dim[]){__VA_ARGS__}) / sizeof(dg_dim)), \
                .dims = {__VA_ARGS__}})

#endif
