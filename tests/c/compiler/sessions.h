/* Running any model on made-up inputs, and reducing results to a number that can be compared. */
#ifndef DG_TESTS_SESSIONS_H
#define DG_TESTS_SESSIONS_H

#include "dougong/dougong.h"
#include "graphs.h"

#include <glob.h>
#include <limits.h>
#include <unistd.h>

#define FIXTURE(name) "tests/fixtures/" name ".onnx"

enum { MOST_ARRAYS = 64 };

struct arrays {
    dg_array at[MOST_ARRAYS];
    size_t count;
};

static inline void free_arrays(struct arrays *arrays)
{
    while (arrays->count > 0)
        dg_free(arrays->at[--arrays->count].data);
}

static inline dg_session *open_session(const char *path, int threads)
{
    dg_options *options = dg_options_create();
    dg_session *session;
    dg_error err;

    assert_ok(dg_options_set_threads(options, threads, &err), &err);
    assert_ok(dg_session_open(path, options, &session, &err), &err);
    dg_options_free(options);
    return session;
}

/* A decoder's mask covers both its past and its new tokens. */
static inline int64_t size_of_dim(const char *name, int64_t batch, int64_t length)
{
    if (name && strcmp(name, "batch") == 0)
        return batch;
    return name && strcmp(name, "total") == 0 ? 2 * length : length;
}

/* Integers are 1 and 0 by turns, which suits ids, masks and positions. The names are the session's.
 */
static inline struct arrays make_inputs(const dg_session *session, int64_t batch, int64_t length)
{
    struct arrays inputs = {0};
    uint64_t seed = 1;
    dg_error err;

    for (const dg_tensor_info *info; (info = dg_session_input(session, inputs.count));) {
        assert_true(inputs.count < MOST_ARRAYS);
        dg_array *array = &inputs.at[inputs.count++];
        *array = (dg_array){info->name, info->dtype, (int)dg_max(info->rank, 0)};
        for (int axis = 0; axis < array->rank; axis++)
            array->dims[axis] = info->dims[axis] >= 0
                                    ? info->dims[axis]
                                    : size_of_dim(info->dim_names[axis], batch, length);
        assert_ok(dg_array_allocate(array, &err), &err);
        memset(array->data, 0, dg_array_bytes(array));

        bool is_real = dg_dtype_in(array->dtype, DG_TYPES_FLOAT);
        for (int64_t i = 0, count = dg_array_count(array); i < count; i++)
            dg_array_set(array, i, is_real ? random_float(&seed) : i % 2 == 0);
    }
    return inputs;
}

/* Leaves an input one row for the whole batch, which calls for the general program. NULL is none.
 */
static inline void share_one_row(struct arrays *inputs, const char *name)
{
    for (size_t i = 0; name && i < inputs->count; i++) {
        if (strcmp(inputs->at[i].name, name) == 0)
            inputs->at[i].dims[0] = 1;
    }
}

static inline void digest_bytes(uint64_t *digest, const void *bytes, size_t size)
{
    for (size_t i = 0; i < size; i++)
        *digest = (*digest + ((const uint8_t *)bytes)[i] + 1) * 0x9e3779b97f4a7c15U;
}

static inline void digest_file(uint64_t *digest, const char *path)
{
    void *bytes;
    size_t size;
    dg_error err;

    assert_ok(dg_read_file(path, &bytes, &size, &err), &err);
    digest_bytes(digest, bytes, size);
    dg_free(bytes);
}

/* It asserts nothing, so any thread may call it. */
static inline dg_status digest_run(uint64_t *digest, dg_session *session,
                                   const struct arrays *inputs, dg_error *err)
{
    struct arrays outputs = {0};

    for (const dg_tensor_info *info;
         outputs.count < MOST_ARRAYS && (info = dg_session_output(session, outputs.count));)
        outputs.at[outputs.count++].name = info->name;
    if (dg_session_run(session, inputs->at, inputs->count, outputs.at, outputs.count, err) != DG_OK)
        return err->status;

    for (const dg_array *array = outputs.at; array < outputs.at + outputs.count; array++) {
        digest_bytes(digest, array->dims, (size_t)array->rank * sizeof *array->dims);
        digest_bytes(digest, array->data, dg_array_bytes(array));
    }
    free_arrays(&outputs);
    return DG_OK;
}

/* ---- A temporary folder for a test's files ---- */

struct folder {
    char path[NAME_MAX], file[PATH_MAX];
};

static inline struct folder make_folder(void)
{
    struct folder folder = {P_tmpdir "/dougong-test-XXXXXX"};

    assert_non_null(mkdtemp(folder.path));
    snprintf(folder.file, sizeof folder.file, "%s/saved.onnx", folder.path);
    return folder;
}

/* Gives the number of files, and calls `action` on each unless it is NULL. */
static inline size_t visit_files(const struct folder *folder, int (*action)(const char *path))
{
    char pattern[PATH_MAX];
    glob_t found = {0};

    snprintf(pattern, sizeof pattern, "%s/*", folder->path);
    glob(pattern, 0, NULL, &found);
    size_t count = found.gl_pathc;
    for (size_t i = 0; action && i < count; i++)
        assert_int_equal(action(found.gl_pathv[i]), 0);
    globfree(&found);
    return count;
}

static inline void remove_folder(const struct folder *folder)
{
    visit_files(folder, unlink);
    assert_int_equal(rmdir(folder->path), 0);
}

#endif
