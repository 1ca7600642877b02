/* dougong run --dump, and dougong compare */
#include "dump.h"

#include "dougong/dump.h"
#include "files.h"
#include "npy.h"

#include <dirent.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

/* The library's callbacks hold their messages in its `err`, and end with this. */
static dg_status hand_back(bool ok, char *path, dg_error *err)
{
    hold_messages(NULL);
    free(path);
    return ok ? DG_OK : (err->status = DG_ERR_IO);
}

static bool open_without_passes(job *work, const request *parsed)
{
    dg_session_free(work->session);
    work->session = NULL;
    dg_options_set_optimize(parsed->options, false);
    return job_open(work, parsed);
}

/* ---- Writing ---- */

/* A link could lead out of the folder, and another program's file may be a device's only dump. */
static bool may_replace(const char *path)
{
    struct stat info;

    if (lstat(path, &info) != 0)
        return errno == ENOENT || fail("cannot write \"%s\": %s", path, strerror(errno));
    return (S_ISREG(info.st_mode) && npy_is_ours(path)) ||
           fail("\"%s\" is not from an earlier --dump, so it stays; name another folder", path);
}

static dg_status check_tensor(void *folder, const char *stem, dg_error *err)
{
    hold_messages(err);
    char *path = path_in(folder, stem, ".npy");
    return hand_back(path && may_replace(path), path, err);
}

static dg_status write_tensor(void *folder, const char *stem, const dg_array *tensor, dg_error *err)
{
    hold_messages(err);
    char *path = path_in(folder, stem, ".npy");
    return hand_back(path && npy_write(path, tensor), path, err);
}

bool write_dump(job *work, const request *parsed)
{
    dg_dump_writer writer = {check_tensor, write_tensor, show_progress, (void *)parsed->dump};
    const array_list *inputs = &work->inputs;
    dg_error err;

    return make_folder(parsed->dump) && open_without_passes(work, parsed) &&
           succeeded(dg_session_dump(work->session, inputs->at, inputs->count, &writer, &err),
                     &err);
}

/* ---- Comparing ---- */

static dg_status read_tensor(void *folder, const char *file, dg_dtype dtype, dg_array *content,
                             dg_error *err)
{
    hold_messages(err);
    char *path = path_in(folder, file, "");
    /* A float may be dumped in another dtype, so the library tells what 16 raw bits are. */
    bool ok =
        path && (has_suffix(file, ".npy")
                     ? npy_read(path, dg_dtype_bits(dtype) > 8 ? DG_UNDEFINED : dtype, content)
                     : read_raw(path, content));
    if (!ok)
        dg_free(content->data);
    return hand_back(ok, path, err);
}

static int is_listed(const struct dirent *entry)
{
    return strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0;
}

static bool compare_files(const request *parsed, const char *const *files, size_t n_files)
{
    dg_dump_reader reader = {files,
                             n_files,
                             read_tensor,
                             show_progress,
                             (void *)parsed->dump,
                             parsed->tolerance,
                             parsed->given & FLAG(JSON)};
    job work = {0};
    char *findings = NULL;
    dg_error err;

    bool ok = open_without_passes(&work, parsed) && job_prepare(&work, parsed);
    if (ok) {
        dg_status status = dg_session_compare(work.session, work.inputs.at, work.inputs.count,
                                              &reader, &findings, &err);
        end_progress();
        fputs(findings ? findings : "", stdout);
        fflush(stdout);
        ok = succeeded(status, &err);
    }
    dg_free(findings);
    job_free(&work);
    return ok;
}

static bool compare(const request *parsed)
{
    struct dirent **entries;
    int count = scandir(parsed->dump, &entries, is_listed, alphasort);
    if (count < 0)
        return fail("cannot read the folder \"%s\": %s", parsed->dump, strerror(errno));

    const char **files = calloc((size_t)count + 1, sizeof *files);
    for (int i = 0; files && i < count; i++)
        files[i] = entries[i]->d_name;
    bool ok = allocated(files) && compare_files(parsed, files, (size_t)count);

    for (int i = 0; i < count; i++)
        free(entries[i]);
    free(entries);
    free(files);
    return ok;
}

const command compare_command = {
    .name = "compare",
    .operand = "MODEL",
    .summary = "Compare a device's dump with the model, and find the node that is wrong",
    .details =
        "DIR holds TENSOR.npy or TENSOR.bin for some or all of the model's tensors, plain or\n"
        "tiled, as `run --dump` or CANN's msaccucmp names them. Give the inputs that the\n"
        "device had. The exit status is 1 if a tensor differs.",
    .examples = {"model.onnx -i inputs.npz --against dump",
                 "model.onnx -i x=x.npy --against dump --json"},
    .accepted = INPUT_FLAGS | FLAG(AGAINST) | FLAG(TOLERANCE) | FLAG(JSON) | SESSION_FLAGS,
    .required = FLAG(AGAINST),
    .execute = compare,
};
