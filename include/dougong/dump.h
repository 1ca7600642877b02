/* Dumps: a file for each tensor of a model's graph. docs/ascend/dumps.md describes them.
 *
 * Passes remove tensors, so the session must have been opened without them: see
 * dg_options_set_optimize. The caller reads and writes the files. Its functions report a failure
 * in `err`, which ends the work. */
#ifndef DOUGONG_DUMP_H
#define DOUGONG_DUMP_H

#include "dougong/dougong.h"

#ifdef __cplusplus
extern "C" {
#endif

/* `stem` is a tensor's name, made fit for a file with a suffix of up to four bytes. */
typedef struct dg_dump_writer {
    /* Is asked about every tensor before any is written. It may be NULL. */
    dg_status (*check)(void *context, const char *stem, dg_error *err);
    dg_status (*write)(void *context, const char *stem, const dg_array *tensor, dg_error *err);
    dg_progress_fn *report; /* or NULL */
    void *context;
} dg_dump_writer;

/* Runs the model, and hands over each input and each node's results. */
DG_API dg_status dg_session_dump(dg_session *session, const dg_array *inputs, size_t n_inputs,
                                 const dg_dump_writer *writer, dg_error *err);

typedef struct dg_dump_reader {
    const char *const *files; /* their names, without a folder */
    size_t n_files;
    /* Gives a file's content, with data from malloc or dg_array_allocate that Dougong releases. Raw
     * bytes are a list of uint8. `dtype` is the tensor's, for a file that cannot name its own. */
    dg_status (*read)(void *context, const char *file, dg_dtype dtype, dg_array *content,
                      dg_error *err);
    dg_progress_fn *report; /* or NULL */
    void *context;
    double tolerance; /* the relative error that is allowed; 0 lets the dtypes decide */
    bool wants_json;
} dg_dump_reader;

/* Compares a device's dump with what the model gives. `findings` gets a text that the caller
 * releases with dg_free, both if the status is DG_OK and if it is DG_ERR_MISMATCH. */
DG_API dg_status dg_session_compare(dg_session *session, const dg_array *inputs, size_t n_inputs,
                                    const dg_dump_reader *reader, char **findings, dg_error *err);

#ifdef __cplusplus
}
#endif
#endif
