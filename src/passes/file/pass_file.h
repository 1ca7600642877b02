/* Users' passes, from a JSON file that docs/ascend/pass-files.md describes. */
#ifndef DG_PASSES_FILE_PASS_FILE_H
#define DG_PASSES_FILE_PASS_FILE_H

#include "passes/pipeline.h"

#include <stdatomic.h>

enum {
    DG_MOST_PASS_FILE_BYTES = 4 << 20,
    DG_MOST_FILE_ENTRIES = 256, /* passes or operators of a file, and rules of a pass */
};

/* Immutable, and shared by the options and their sessions. */
typedef struct dg_pass_file {
    atomic_int references;
    struct dg_pass_file *earlier; /* whose passes and operators it adds to; or NULL */
    const dg_stage *pipeline;     /* with the built-in passes, the earlier files' and its own */
    dg_pass *passes;
    size_t n_passes;
    const dg_op_def **ops; /* the earlier files' too, up to a NULL */
    struct json_t *json;
    dg_arena arena;
} dg_pass_file;

/* `earlier` may be NULL. A failure names the file, the pass, the rule and the position. */
dg_status dg_pass_file_open(const char *path, dg_pass_file *earlier, dg_pass_file **opened,
                            dg_error *err);
/* These take NULL. */
dg_pass_file *dg_pass_file_share(dg_pass_file *file);
void dg_pass_file_release(dg_pass_file *file);
bool dg_pass_file_has(const dg_pass_file *file, const dg_pass *pass); /* or an earlier one has */

#endif
