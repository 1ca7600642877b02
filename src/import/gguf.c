/* A GGUF file's metadata. */
#include "import/gguf.h"

#include "tensor/element.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>

enum { FIRST_READ = 1 << 20, MOST_ENTRIES = 1 << 16, LONGEST_NAME = 65535, DEEPEST_ARRAY = 4 };
enum { MOST_ITEMS = 1 << 23 }; /* in all the arrays of a file */
enum { STRING = 8, ARRAY = 9 };

/* By GGUF's number for the type of a value. */
static const dg_dtype scalar_dtypes[] = {
    DG_UINT8, DG_INT8,      DG_UINT16,    DG_INT16,  DG_UINT32, DG_INT32,   DG_FLOAT32,
    DG_BOOL,  DG_UNDEFINED, DG_UNDEFINED, DG_UINT64, DG_INT64,  DG_FLOAT64,
};

/* ---- Bytes ---- */

static bool read_more(dg_checkpoint *checkpoint, dg_gguf *gguf, uint64_t size)
{
    if (size > gguf->file->size - gguf->position)
        dg_checkpoint_fail(checkpoint, DG_ERR_MODEL,
                           "it is truncated or damaged: its header goes on past its %zu bytes",
                           gguf->file->size);
    else if (gguf->position + size > DG_MOST_HEADER_BYTES)
        dg_checkpoint_fail(checkpoint, DG_ERR_MODEL, "its header is above the limit of %s",
                           dg_bytes_text(DG_MOST_HEADER_BYTES).text);
    if (!dg_checkpoint_ok(checkpoint))
        return false;

    int64_t wanted = dg_max((int64_t)(gguf->position + size), 2 * (int64_t)gguf->n_read);
    size_t end = (size_t)dg_min(dg_max(wanted, FIRST_READ), (int64_t)gguf->file->size);
    char *bytes = reallocarray(gguf->bytes, end, 1);
    if (!dg_checkpoint_require_memory(checkpoint, bytes))
        return false;
    dg_file_read(gguf->file, gguf->n_read, end - gguf->n_read, bytes + gguf->n_read);
    gguf->bytes = bytes;
    gguf->n_read = end;
    return true;
}

/* Valid until the next call. NULL after a failure. */
static const char *take(dg_checkpoint *checkpoint, dg_gguf *gguf, uint64_t size)
{
    if (!dg_checkpoint_ok(checkpoint) ||
        (size > gguf->n_read - gguf->position && !read_more(checkpoint, gguf, size)))
        return NULL;
    gguf->position += size;
    return gguf->bytes + gguf->position - size;
}

uint64_t dg_gguf_unsigned(dg_checkpoint *checkpoint, dg_gguf *gguf, size_t size)
{
    const char *bytes = take(checkpoint, gguf, size);
    uint64_t number = 0;

    if (bytes)
        memcpy(&number, bytes, size);
    return number;
}

static const char *take_string(dg_checkpoint *checkpoint, dg_gguf *gguf, size_t *length)
{
    *length = dg_gguf_unsigned(checkpoint, gguf, 8);
    return take(checkpoint, gguf, *length);
}

const char *dg_gguf_name(dg_checkpoint *checkpoint, dg_gguf *gguf)
{
    size_t length;
    const char *text = take_string(checkpoint, gguf, &length);

    if (text && length <= LONGEST_NAME && !memchr(text, '\0', length))
        return dg_checkpoint_printf(checkpoint, "%.*s", (int)length, text);
    dg_checkpoint_fail(checkpoint, DG_ERR_MODEL, "the name before byte %zu is damaged",
                       gguf->position);
    return "";
}

/* ---- The header ---- */

static void skip_values(dg_checkpoint *checkpoint, dg_gguf *gguf, uint64_t type, uint64_t count,
                        int depth)
{
    if (type >= DG_COUNT(scalar_dtypes) || count > MOST_ITEMS - gguf->n_items ||
        depth > DEEPEST_ARRAY) {
        dg_checkpoint_fail(checkpoint, DG_ERR_MODEL,
                           "the value before byte %zu has an unknown type, or is an array above "
                           "the limits of %d items and %d levels",
                           gguf->position, MOST_ITEMS, DEEPEST_ARRAY);
        return;
    }
    gguf->n_items += count;
    if (type != STRING && type != ARRAY) {
        take(checkpoint, gguf, dg_dtype_bytes(scalar_dtypes[type], (int64_t)count));
        return;
    }
    for (size_t length; count > 0 && dg_checkpoint_ok(checkpoint); count--) {
        if (type == STRING) {
            take_string(checkpoint, gguf, &length);
        } else {
            uint64_t item_type = dg_gguf_unsigned(checkpoint, gguf, 4);
            skip_values(checkpoint, gguf, item_type, dg_gguf_unsigned(checkpoint, gguf, 8),
                        depth + 1);
        }
    }
}

static void read_version(dg_checkpoint *checkpoint, dg_gguf *gguf)
{
    const char *magic = gguf->file->size >= 4 ? take(checkpoint, gguf, 4) : NULL;
    if (!magic || memcmp(magic, "GGUF", 4) != 0)
        dg_refuse_file(checkpoint, gguf->file, "GGUF");

    uint64_t version = dg_gguf_unsigned(checkpoint, gguf, 4);
    if (version != 0 && version % 0x10000 == 0)
        dg_checkpoint_fail(checkpoint, DG_ERR_UNSUPPORTED, "it is big-endian");
    if (version != 2 && version != 3)
        dg_checkpoint_fail(checkpoint, DG_ERR_UNSUPPORTED,
                           "it has GGUF version %" PRIu64 "; only 2 and 3 are supported", version);
}

void dg_gguf_read_header(dg_checkpoint *checkpoint, const char *path, dg_gguf *gguf)
{
    gguf->file = dg_checkpoint_open(checkpoint, path);
    if (!gguf->file)
        return;

    read_version(checkpoint, gguf);
    gguf->n_tensors = dg_gguf_unsigned(checkpoint, gguf, 8);
    uint64_t n_entries = dg_gguf_unsigned(checkpoint, gguf, 8);
    if (n_entries > MOST_ENTRIES || gguf->n_tensors > DG_MOST_TENSORS)
        dg_checkpoint_fail(checkpoint, DG_ERR_MODEL,
                           "it claims %" PRIu64 " keys and %" PRIu64
                           " tensors; the limits are %d and %d",
                           n_entries, gguf->n_tensors, MOST_ENTRIES, DG_MOST_TENSORS);
    for (size_t length; gguf->entries.count < n_entries && dg_checkpoint_ok(checkpoint);) {
        dg_checkpoint_require_memory(checkpoint, DG_LIST_PUSH(&gguf->entries, gguf->position));
        take_string(checkpoint, gguf, &length);
        skip_values(checkpoint, gguf, dg_gguf_unsigned(checkpoint, gguf, 4), 1, 0);
    }
    gguf->entries_end = gguf->position;
    dg_blame_file(checkpoint, gguf->file);
}

void dg_gguf_free(dg_gguf *gguf)
{
    free(gguf->bytes);
    free(gguf->entries.at);
}

/* ---- Values, which have all been checked ---- */

static json_t *scalar_json(dg_checkpoint *checkpoint, dg_gguf *gguf, dg_dtype dtype)
{
    uint64_t bits = dg_gguf_unsigned(checkpoint, gguf, dg_dtype_bytes(dtype, 1));

    if (dtype == DG_BOOL)
        return json_boolean(bits);
    if (dg_dtype_in(dtype, DG_TYPES_INTEGER) && (dtype != DG_UINT64 || bits <= INT64_MAX))
        return json_integer(dg_load_int(dtype, &bits, 0));
    double number = dg_load_double(dtype, &bits, 0);
    return isfinite(number) ? json_real(number) : json_null();
}

static json_t *string_json(dg_checkpoint *checkpoint, dg_gguf *gguf)
{
    size_t length;
    const char *text = take_string(checkpoint, gguf, &length);

    errno = 0;
    json_t *json = json_stringn(text, length);
    return json || errno == ENOMEM ? json : json_null();
}

/* NULL if memory is short. */
static json_t *value_json(dg_checkpoint *checkpoint, dg_gguf *gguf, uint64_t type)
{
    if (type == STRING)
        return string_json(checkpoint, gguf);
    if (type != ARRAY)
        return scalar_json(checkpoint, gguf, scalar_dtypes[type]);

    uint64_t item_type = dg_gguf_unsigned(checkpoint, gguf, 4);
    json_t *list = json_array();
    for (uint64_t count = dg_gguf_unsigned(checkpoint, gguf, 8); count > 0; count--) {
        if (json_array_append_new(list, value_json(checkpoint, gguf, item_type)) != 0) {
            json_decref(list);
            return NULL;
        }
    }
    return list;
}

static void add_entry(dg_checkpoint *checkpoint, json_t *object, const char *key, json_t *value)
{
    if (json_object_get(object, key))
        dg_checkpoint_fail(checkpoint, DG_ERR_MODEL, "key \"%s\" is there twice", key);
    dg_checkpoint_require_memory(checkpoint, value);
    errno = 0;
    if (json_object_set_new(object, key, value) != 0 &&
        dg_checkpoint_require_memory(checkpoint, errno != ENOMEM))
        dg_checkpoint_fail(checkpoint, DG_ERR_MODEL, "a key of its metadata is no UTF-8");
}

static const json_t *entries_json(dg_checkpoint *checkpoint, dg_gguf *gguf, bool has_tokenizer)
{
    json_t *object = dg_checkpoint_keep(checkpoint, json_object());

    for (size_t i = 0; i < gguf->entries.count && dg_checkpoint_ok(checkpoint); i++) {
        gguf->position = gguf->entries.at[i];
        const char *key = dg_gguf_name(checkpoint, gguf);
        uint64_t type = dg_gguf_unsigned(checkpoint, gguf, 4);
        if (has_tokenizer || type != ARRAY || strstr(key, "tokenizer.") != key)
            add_entry(checkpoint, object, key, value_json(checkpoint, gguf, type));
    }
    return object;
}

const json_t *dg_gguf_json(dg_checkpoint *checkpoint, dg_gguf *gguf)
{
    return entries_json(checkpoint, gguf, true);
}

const json_t *dg_gguf_settings(dg_checkpoint *checkpoint, dg_gguf *gguf)
{
    return entries_json(checkpoint, gguf, false);
}

/* Moves to the first string of the array under `key`, and gives their number. */
static int64_t find_strings(dg_checkpoint *checkpoint, dg_gguf *gguf, const char *key)
{
    for (size_t i = 0; i < gguf->entries.count; i++) {
        gguf->position = gguf->entries.at[i];
        if (strcmp(dg_gguf_name(checkpoint, gguf), key) == 0 &&
            dg_gguf_unsigned(checkpoint, gguf, 4) == ARRAY &&
            dg_gguf_unsigned(checkpoint, gguf, 4) == STRING)
            return (int64_t)dg_gguf_unsigned(checkpoint, gguf, 8);
    }
    return 0;
}

void dg_gguf_find_texts(dg_checkpoint *checkpoint, dg_gguf *gguf, const char *key,
                        const char *const *texts, size_t count, int64_t *indices)
{
    int64_t n_strings = find_strings(checkpoint, gguf, key);

    for (size_t i = 0; i < count; i++)
        indices[i] = -1;
    for (int64_t index = 0; index < n_strings; index++) {
        size_t length;
        const char *string = take_string(checkpoint, gguf, &length);
        for (size_t i = 0; string && length > 0 && i < count; i++) {
            if (*texts[i] == *string && strlen(texts[i]) == length &&
                memcmp(texts[i], string, length) == 0)
                indices[i] = index;
        }
    }
}
