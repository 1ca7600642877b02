/* GGUF files: a header of key-value metadata and of tensors' descriptions, and then their bytes. */
#ifndef DG_IMPORT_GGUF_H
#define DG_IMPORT_GGUF_H

#include "import/checkpoint.h"

/* A place in a header, which is read from its file as far as it is needed. */
typedef struct dg_gguf {
    dg_file *file;
    char *bytes;
    size_t n_read, position;
    uint64_t n_tensors, n_items;
    DG_LIST(size_t) entries; /* the position of each key */
    size_t entries_end;
} dg_gguf;

/* As far as the end of the metadata. `gguf` starts zeroed, and is freed even after a failure. */
void dg_gguf_read_header(dg_checkpoint *checkpoint, const char *path, dg_gguf *gguf);
void dg_gguf_free(dg_gguf *gguf);

/* The metadata as one object, which the checkpoint keeps. A text that is no UTF-8, and a number
 * that is not finite, are null. */
const json_t *dg_gguf_json(dg_checkpoint *checkpoint, dg_gguf *gguf);
/* The same, without the tokenizer's long arrays. */
const json_t *dg_gguf_settings(dg_checkpoint *checkpoint, dg_gguf *gguf);

/* For each of `texts`, its index in the array of strings under `key`, or -1. */
void dg_gguf_find_texts(dg_checkpoint *checkpoint, dg_gguf *gguf, const char *key,
                        const char *const *texts, size_t count, int64_t *indices);

/* Adds its tensors, and those of the other files of a split model. */
void dg_gguf_read_tensors(dg_checkpoint *checkpoint, dg_gguf *gguf);

/* ---- For that: each moves past what it reads, and gives zeros after a failure ---- */

uint64_t dg_gguf_unsigned(dg_checkpoint *checkpoint, dg_gguf *gguf, size_t size);
/* As a C string, which the checkpoint keeps. */
const char *dg_gguf_name(dg_checkpoint *checkpoint, dg_gguf *gguf);

#endif
