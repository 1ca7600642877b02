/* Dougong's C API: compile an ONNX model into a session, then run it.
 *
 * A call that can fail returns a status and describes the failure in `err`, which must not be
 * NULL. Nothing here prints, exits or aborts. */
#ifndef DOUGONG_DOUGONG_H
#define DOUGONG_DOUGONG_H

#include "dougong/array.h"
#include "dougong/types.h"

#ifdef __cplusplus
extern "C" {
#endif

DG_API const char *dg_version(void);

/* Releases memory that Dougong handed over: texts, and the data of arrays. NULL is allowed. */
DG_API void dg_free(void *memory);

/* Which of `names` a misspelt one is nearest to, as in Dougong's own messages. NULL if none. */
DG_API const char *dg_nearest_name(const char *typed, const char *const *names, size_t n_names);

/* ---- Options ---- */

typedef struct dg_options dg_options;

/* NULL if memory is short. */
DG_API dg_options *dg_options_create(void);
DG_API void dg_options_free(dg_options *options);

/* 0, the default, uses every core that the process may run on. */
DG_API dg_status dg_options_set_threads(dg_options *options, int threads, dg_error *err);
/* Whose rules apply: "host", the default; a family or chip that dg_describe_targets lists; or the
 * path of a JSON file, as docs/ascend/targets.md describes. The model always runs on the CPU. */
DG_API dg_status dg_options_set_target(dg_options *options, const char *target, dg_error *err);
/* False skips every pass; the tuned kernels stay. */
DG_API void dg_options_set_optimize(dg_options *options, bool optimize);
/* Once any pass is selected, only the selected ones run. Set the option pass_file before naming
 * one of its passes. */
DG_API dg_status dg_options_select_pass(dg_options *options, const char *pass, dg_error *err);
DG_API dg_status dg_options_disable_pass(dg_options *options, const char *pass, dg_error *err);
/* Fixes a named dim of the model's inputs. The session then refuses other sizes. */
DG_API dg_status dg_options_set_dim(dg_options *options, const char *name, int64_t size,
                                    dg_error *err);
/* Sets one of the options that docs/reference/options.md lists. */
DG_API dg_status dg_options_set(dg_options *options, const char *key, const char *value,
                                dg_error *err);

/* For opening a session and for dg_verify; a session does not keep it. `report` may be NULL. */
DG_API void dg_options_set_progress(dg_options *options, dg_progress_fn *report, void *context);

/* ---- Overriding parts of an ONNX file ----
 *
 * A name that the model does not have is ignored, so one set of options may serve several models.
 * Data is not copied: it must stay until the last session has been opened with these options. */

/* Replaces the data of the initializer `array->name`, whose dtype and dims must be the array's. */
DG_API dg_status dg_options_override_initializer(dg_options *options, const dg_array *array,
                                                 dg_error *err);
/* Gives the content of the file of external data that the model calls `location`. */
DG_API dg_status dg_options_override_data_file(dg_options *options, const char *location,
                                               const void *bytes, size_t size, dg_error *err);
/* Where the other such files are. A model that is opened from bytes has no folder of its own. */
DG_API dg_status dg_options_override_data_folder(dg_options *options, const char *folder,
                                                 dg_error *err);
/* Fixes the free dims that have this name, or this denotation, such as "DATA_BATCH". */
DG_API dg_status dg_options_override_dim(dg_options *options, const char *name, bool is_denotation,
                                         int64_t size, dg_error *err);

/* ---- Sharding, as docs/reference/sharding.md describes it ---- */

/* Named axes with their sizes, such as "dp=2,tp=4", which ranks fill row-major; or "auto". */
DG_API dg_status dg_options_set_mesh(dg_options *options, const char *mesh, dg_error *err);
/* Cuts the tensors whose names match `glob`. `mapping` has a mesh axis, or "-" for whole, for each
 * of their axes: "dp,-,tp". An earlier call has priority over a later one. */
DG_API dg_status dg_options_shard(dg_options *options, const char *glob, const char *mapping,
                                  dg_error *err);
/* Finds the usual plan from the graph's structure, wherever no annotation says otherwise. */
DG_API void dg_options_set_auto_sharding(dg_options *options, bool is_automatic);
/* Refuses a plan with an all-gather or a fallback that was not asked for. */
DG_API void dg_options_set_strict_sharding(dg_options *options, bool is_strict);

/* ---- Running on a mesh ---- */

/* The processes that mpirun has started. Every rank makes the same calls in the same order, with
 * the same model, options and inputs, and from one thread at a time. Each gets the whole outputs.
 * If opening or running a session fails on one rank, it fails on all, with that rank's message. */
typedef struct dg_ranks dg_ranks;

/* Loads the MPI plug-in, and initialises MPI unless the program has. */
DG_API dg_status dg_ranks_join(dg_ranks **ranks, dg_error *err);
/* This process's rank, from 0. */
DG_API int dg_ranks_index(const dg_ranks *ranks);
/* Gives every rank the largest of their values. */
DG_API dg_status dg_ranks_maximum(dg_ranks *ranks, double *value, dg_error *err);
/* Overwrites every other rank's bytes with rank 0's. All give the same size. */
DG_API dg_status dg_ranks_broadcast(dg_ranks *ranks, void *data, size_t size, dg_error *err);
/* The bytes of tensors that this rank has sent since it joined, without the transport's headers. */
DG_API uint64_t dg_ranks_bytes_sent(const dg_ranks *ranks);
/* Waits for all to leave, and finalises MPI if joining initialised it. Returns the first failure
 * that any rank brings in `status` and `err`; a rank that is still at work gets that from its next
 * call. NULL is allowed. */
DG_API dg_status dg_ranks_leave(dg_ranks *ranks, dg_status status, dg_error *err);

/* A session with a mesh runs on these ranks, and only until they are left. It cannot be saved. */
DG_API void dg_options_set_ranks(dg_options *options, dg_ranks *ranks);

/* ---- Sessions ---- */

/* A compiled model. Several threads may use one session at once. */
typedef struct dg_session dg_session;

/* `path` is an ONNX file or a checkpoint: a GGUF file, or a model's folder. `options` may be NULL.
 * An open session needs neither the options nor the file or bytes. */
DG_API dg_status dg_session_open(const char *path, const dg_options *options, dg_session **session,
                                 dg_error *err);
DG_API dg_status dg_session_open_bytes(const void *bytes, size_t size, const dg_options *options,
                                       dg_session **session, dg_error *err);
DG_API void dg_session_free(dg_session *session);

/* An input or output of the model. It lives as long as its session. What cannot be inferred of an
 * output's shape is as the file declares it, and a run does not check that. */
typedef struct dg_tensor_info {
    const char *name;
    dg_dtype dtype;
    int rank;                           /* -1 if unknown */
    int64_t dims[DG_MAX_RANK];          /* -1 where the size is not fixed */
    const char *dim_names[DG_MAX_RANK]; /* NULL where the dim has no name */
    bool has_default;                   /* an input that need not be fed */
    bool is_optional;                   /* it may have no value, and need not be fed either */
    dg_dtype element_dtype;             /* of the tensors in a sequence or an optional */
    /* Where an input's dim has none: what the file has for a name, such as "?". Else NULL. */
    const char *placeholders[DG_MAX_RANK];
} dg_tensor_info;

/* Each returns NULL once `index` is past the last one. */
DG_API const dg_tensor_info *dg_session_input(const dg_session *session, size_t index);
DG_API const dg_tensor_info *dg_session_output(const dg_session *session, size_t index);

/* Likewise: what compiling found worth telling the user. It lives as long as its session. */
DG_API const char *dg_session_warning(const dg_session *session, size_t index);

/* Runs the model on `inputs`, which are matched by name.
 *
 * Each of `outputs` names an output to return. If its `data` is NULL, the call fills in the rest
 * and the caller releases `data` with dg_free. Otherwise its dtype and dims must be the result's,
 * and the result is written there. A call that fails leaves nothing to release, but may have
 * written to the outputs.
 *
 * An input is never written, unless exactly its memory is given as an output too. That updates a
 * KV cache in place. Where the graph does not allow that, the run reads a copy of the input. */
DG_API dg_status dg_session_run(dg_session *session, const dg_array *inputs, size_t n_inputs,
                                dg_array *outputs, size_t n_outputs, dg_error *err);

/* The same, with a function that is told how the run is getting on, and may stop it; or NULL. */
DG_API dg_status dg_session_run_with_progress(dg_session *session, const dg_array *inputs,
                                              size_t n_inputs, dg_array *outputs, size_t n_outputs,
                                              dg_progress_fn *report, void *context, dg_error *err);

/* The same, and times each step. `trace` gets them as JSON, in the form of dg_session_profile's
 * file. The caller releases it with dg_free. */
DG_API dg_status dg_session_run_traced(dg_session *session, const dg_array *inputs, size_t n_inputs,
                                       dg_array *outputs, size_t n_outputs, dg_progress_fn *report,
                                       void *context, char **trace, dg_error *err);

/* Runs the model a few times, and tells where the fastest run spent its time. `tables` gets a text
 * for people, which the caller releases with dg_free. Unless `trace_path` is NULL, each step is
 * written to that file, for Perfetto. */
DG_API dg_status dg_session_profile(dg_session *session, const dg_array *inputs, size_t n_inputs,
                                    const char *trace_path, char **tables, dg_error *err);

/* Writes the rewritten graph as ONNX. `path` is replaced whole, or not at all. */
DG_API dg_status dg_session_save(const dg_session *session, const char *path, dg_error *err);
/* Writes a model to `path` as ONNX that other runtimes load too: folded and cleaned up, but not
 * fused. Of the options, the target, the mesh and those that change results have no effect. A model
 * that already has Dougong's own operators is copied, and keeps them. */
DG_API dg_status dg_save_portable(const char *model, const dg_options *options, const char *path,
                                  dg_error *err);
DG_API dg_status dg_save_portable_bytes(const void *bytes, size_t size, const dg_options *options,
                                        const char *path, dg_error *err);

/* Runs the model as `options` compile it, and again without passes on the reference paths, and
 * compares every output. If they agree, `summary` gets each one's error, as a text that the caller
 * releases with dg_free. If not, the status is DG_ERR_MISMATCH, and the message names the first
 * rewrite or tuned kernel that changes a result. A lossy pass, such as quantize-experts, is no part
 * of that verdict: the summary gives the error that it introduces. */
DG_API dg_status dg_verify(const char *path, const dg_options *options, const dg_array *inputs,
                           size_t n_inputs, char **summary, dg_error *err);

/* ---- Descriptions: each gives a text that the caller releases with dg_free ---- */

typedef enum dg_description {
    DG_DESCRIBE_REPORT,        /* what each pass did and why, for people */
    DG_DESCRIBE_REPORT_JSON,   /* the same for programs, with the warnings */
    DG_DESCRIBE_GRAPH,         /* the graph that runs, a line per node */
    DG_DESCRIBE_MODEL_JSON,    /* the model's producer, version and metadata */
    DG_DESCRIBE_DOT,           /* the graph that runs, as a picture for Graphviz */
    DG_DESCRIBE_FUSION_RESULT, /* the passes' counts, as CANN's fusion_result.json has them */
} dg_description;

DG_API dg_status dg_session_describe(const dg_session *session, dg_description what, char **text,
                                     dg_error *err);
/* Writes the text to a file instead, which is replaced whole or not at all. */
DG_API dg_status dg_session_save_description(const dg_session *session, dg_description what,
                                             const char *path, dg_error *err);

/* With a NULL name these list everything; with a name they describe that one. */
DG_API dg_status dg_describe_ops(const char *name, char **text, dg_error *err);
DG_API dg_status dg_describe_passes(const char *name, char **text, dg_error *err);
DG_API dg_status dg_describe_targets(const char *name, char **text, dg_error *err);

/* As dg_describe_passes, with those of the option pass_file. `options` may be NULL. */
DG_API dg_status dg_options_describe_passes(const dg_options *options, const char *name,
                                            char **text, dg_error *err);
/* Each rule's pattern beside its result, as one picture for Graphviz. */
DG_API dg_status dg_options_draw_pass(const dg_options *options, const char *name, char **dot,
                                      dg_error *err);
/* The guide as a page of Markdown with a picture for each rule: a JSON object that maps relative
 * paths to their texts. An .svg is given as DOT, for Graphviz. */
DG_API dg_status dg_options_guide_files(const dg_options *options, const char *name, char **json,
                                        dg_error *err);
/* Tries rules on graphs that are made from their patterns: those of the selected passes, or else of
 * the pass files, or else the built-in ones. Fails with DG_ERR_MISMATCH if one changes results,
 * or if one that is selected or from a file could not be tried. Then too there is a report, with
 * the smallest such graph; else it is NULL. */
DG_API dg_status dg_check_passes(const dg_options *options, char **report, dg_error *err);

/* A GGUF file's key-value metadata, its tokenizer included, as one JSON object. A text that is no
 * UTF-8 is null, and so is a number that is not finite. The caller releases it with dg_free. */
DG_API dg_status dg_gguf_metadata(const char *path, char **json, dg_error *err);

/* Reads a serialised ONNX TensorProto, as in ONNX's test data. The caller releases the array's
 * `data` with dg_free; its `name` is left alone. */
DG_API dg_status dg_array_read_onnx(const char *path, dg_array *array, dg_error *err);

#ifdef __cplusplus
}
#endif
#endif
