#include "npz.h"

#include "files.h"
#include "npy.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <zip.h>

static const char suffix[] = ".npy";

static zip_t *open_archive(const char *path, const uint8_t *bytes, size_t size)
{
    zip_error_t error;

    zip_error_init(&error);
    zip_source_t *source = zip_source_buffer_create(bytes, size, false, &error);
    /* libzip takes an empty buffer for an archive of nothing. */
    zip_t *archive = source && size ? zip_open_from_source(source, ZIP_RDONLY, &error) : NULL;
    if (!archive) {
        tell_error("cannot read %s: %s", path, size ? zip_error_strerror(&error) : "it is empty");
        zip_source_free(source);
    }
    zip_error_fini(&error);
    return archive;
}

static bool extract(zip_t *archive, const zip_stat_t *entry, const char *origin, uint8_t *bytes)
{
    zip_file_t *file = zip_fopen_index(archive, entry->index, 0);
    if (!file)
        return fail("cannot read %s: %s", origin, zip_strerror(archive));

    /* The checksum is compared on reading past the end. */
    uint8_t beyond;
    bool is_whole = zip_fread(file, bytes, entry->size) == (zip_int64_t)entry->size &&
                    zip_fread(file, &beyond, 1) == 0;
    zip_fclose(file);
    return is_whole || fail("cannot read %s: the archive is damaged", origin);
}

static bool read_entry(zip_t *archive, const char *path, zip_uint64_t index,
                       const name_table *dtypes, array_list *arrays)
{
    zip_stat_t entry;
    if (zip_stat_index(archive, index, 0, &entry) != 0)
        return fail("cannot read %s: %s", path, zip_strerror(archive));

    const char *dot = strrchr(entry.name, '.');
    if (!dot || strcmp(dot, suffix) != 0 || entry.size == 0)
        return fail("%s: \"%s\" is not a .npy file", path, entry.name);
    dg_array *array = array_list_add(arrays, entry.name, (size_t)(dot - entry.name));
    if (!array)
        return false;

    char origin[1024];
    snprintf(origin, sizeof origin, "%s (%s)", path, entry.name);
    uint8_t *bytes = malloc(entry.size);
    bool ok = allocated(bytes) && extract(archive, &entry, origin, bytes) &&
              npy_decode(origin, bytes, entry.size, find_dtype(dtypes, array->name), array);
    free(bytes);
    return ok;
}

/* From a copy in memory, so that every array is of one version of the file. */
bool npz_read(const char *path, const name_table *dtypes, array_list *arrays)
{
    size_t size;
    uint8_t *bytes = read_file(path, &size);
    zip_t *archive = bytes ? open_archive(path, bytes, size) : NULL;
    bool ok = archive;

    for (zip_int64_t i = 0; ok && i < zip_get_num_entries(archive, 0); i++)
        ok = read_entry(archive, path, (zip_uint64_t)i, dtypes, arrays);
    if (archive)
        zip_discard(archive);
    free(bytes);
    return ok;
}

static bool add_entry(zip_t *archive, const char *name, const dg_array *array)
{
    size_t size;
    uint8_t *bytes = npy_encode(array, &size);
    if (!bytes)
        return false;

    /* The source takes over the bytes, and the archive the source, but only on success. */
    zip_source_t *source = zip_source_buffer(archive, bytes, size, true);
    if (!allocated(source)) {
        free(bytes);
        return false;
    }
    zip_int64_t index = zip_file_add(archive, name, source, ZIP_FL_ENC_GUESS);
    if (index < 0)
        zip_source_free(source);
    if (index < 0 || zip_set_file_compression(archive, (zip_uint64_t)index, ZIP_CM_STORE, 0) != 0)
        return fail("cannot store output \"%s\": %s", array->name, zip_strerror(archive));
    return true;
}

static bool add_array(zip_t *archive, const dg_array *array)
{
    char *name;
    if (asprintf(&name, "%s%s", array->name, suffix) < 0)
        return allocated(NULL);

    bool ok = add_entry(archive, name, array);
    free(name);
    return ok;
}

static bool fill_archive(zip_source_t *memory, const char *path, const array_list *arrays)
{
    zip_t *archive = zip_open_from_source(memory, ZIP_TRUNCATE, NULL);
    if (!allocated(archive))
        return false;
    zip_source_keep(memory); /* closing the archive would free it */

    bool ok = true;
    for (size_t i = 0; ok && i < arrays->count; i++)
        ok = add_array(archive, &arrays->at[i]);
    if (ok && zip_close(archive) != 0)
        ok = fail("cannot write %s: %s", path, zip_strerror(archive));
    if (!ok)
        zip_discard(archive);
    return ok;
}

static bool save_archive(zip_source_t *memory, const char *path)
{
    zip_stat_t info;
    dg_error err;

    if (zip_source_stat(memory, &info) != 0 || zip_source_open(memory) != 0)
        return fail("cannot write %s: %s", path, zip_error_strerror(zip_source_error(memory)));

    uint8_t *bytes = malloc(info.size);
    bool is_read = bytes && zip_source_read(memory, bytes, info.size) == (zip_int64_t)info.size;
    bool ok =
        is_read ? succeeded(dg_write_file(path, bytes, info.size, &err), &err) : allocated(NULL);
    free(bytes);
    zip_source_close(memory);
    return ok;
}

/* The archive is made in memory, since libzip would replace a link, a pipe or a device. */
bool npz_write(const char *path, const array_list *arrays)
{
    zip_source_t *memory = zip_source_buffer_create(NULL, 0, false, NULL);
    bool ok = allocated(memory) && fill_archive(memory, path, arrays) && save_archive(memory, path);

    zip_source_free(memory);
    return ok;
}
