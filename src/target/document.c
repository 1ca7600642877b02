#include "target/document.h"

#include "base/file.h"
#include "base/suggest.h"

#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

dg_status dg_json_load(const void *bytes, size_t size, json_t **json, dg_error *err)
{
    json_error_t error;

    errno = 0;
    *json = json_loadb(bytes ? bytes : "", size, JSON_REJECT_DUPLICATES, &error);
    if (*json)
        return DG_OK;
    /* jansson reports a string that it could not allocate as a fault in the syntax. */
    if (errno == ENOMEM)
        return dg_out_of_memory(err);
    if (bytes && size >= 2 &&
        (memcmp(bytes, "\xFF\xFE", 2) == 0 || memcmp(bytes, "\xFE\xFF", 2) == 0))
        return dg_fail(err, DG_ERR_ARGUMENT, "it is in UTF-16; save it as UTF-8");
    return dg_fail(err, DG_ERR_ARGUMENT, "line %d, column %d: %s", error.line, error.column,
                   error.text);
}

dg_status dg_json_parse(const void *bytes, size_t size, json_t **object, dg_error *err)
{
    if (dg_json_load(bytes, size, object, err) != DG_OK)
        return err->status;
    if (json_is_object(*object))
        return DG_OK;
    json_decref(*object);
    *object = NULL;
    return dg_fail(err, DG_ERR_ARGUMENT, "it must hold a JSON object, not a list");
}

size_t dg_byte_order_mark_size(const void *bytes, size_t size)
{
    static const char mark[] = {'\xEF', '\xBB', '\xBF'};
    return size >= sizeof mark && memcmp(bytes, mark, sizeof mark) == 0 ? sizeof mark : 0;
}

dg_status dg_json_read_file(const char *path, json_t **object, dg_error *err)
{
    void *bytes;
    size_t size;

    *object = NULL;
    if (dg_file_read_whole(path, &bytes, &size, err) != DG_OK)
        return err->status;

    size_t start = dg_byte_order_mark_size(bytes, size);
    dg_status status = dg_json_parse((const char *)bytes + start, size - start, object, err);
    free(bytes);
    return status == DG_OK ? DG_OK : dg_fail_within(err, "%s", path);
}

static dg_status check_key(const char *name, const json_t *value, const dg_json_key *keys,
                           dg_error *err)
{
    dg_suggestion suggestion = {.typed = name};

    for (const dg_json_key *key = keys; key->name; key++) {
        dg_suggestion_offer(&suggestion, key->name);
        if (strcmp(key->name, name) != 0)
            continue;
        if (key->accepts(value))
            return DG_OK;
        return dg_fail(err, DG_ERR_ARGUMENT, "\"%s\" must be %s", name, key->takes);
    }
    return dg_suggestion_fail(&suggestion, "key", err);
}

dg_status dg_json_check_keys(json_t *json, const dg_json_key *keys, dg_error *err)
{
    const char *name;
    json_t *value;

    if (!json_is_object(json))
        return dg_fail(err, DG_ERR_ARGUMENT, "it must be an object");
    json_object_foreach(json, name, value) {
        if (check_key(name, value, keys, err) != DG_OK)
            return err->status;
    }
    return DG_OK;
}

bool dg_json_is_name(const json_t *json)
{
    return json_string_length(json) > 0;
}

bool dg_json_is_text(const json_t *json)
{
    const unsigned char *c = (const unsigned char *)json_string_value(json);

    for (; c && *c; c++) {
        bool is_c1 = c[0] == 0xc2 && c[1] < 0xa0;
        if ((*c < ' ' || *c == 0x7f || is_c1) && !strchr("\t\r\n", *c))
            return false;
    }
    return c != NULL;
}

bool dg_json_is_list(const json_t *json)
{
    return json_is_array(json);
}

bool dg_json_is_word(const json_t *json, const char *word)
{
    return json_is_string(json) && strcmp(json_string_value(json), word) == 0;
}

bool dg_json_is_names(const json_t *json)
{
    for (size_t i = 0; i < json_array_size(json); i++) {
        if (!dg_json_is_name(json_array_get(json, i)))
            return false;
    }
    return json_array_size(json) > 0;
}

bool dg_json_is_count(const json_t *json)
{
    return json_is_integer(json) && json_integer_value(json) >= 0 &&
           json_integer_value(json) <= INT_MAX;
}

bool dg_json_is_flag(const json_t *json)
{
    return json_is_boolean(json);
}

bool dg_json_is_object(const json_t *json)
{
    return json_is_object(json);
}

bool dg_json_lists_name(const json_t *list, const char *name)
{
    for (size_t i = 0; i < json_array_size(list); i++) {
        const char *item = json_string_value(json_array_get(list, i));
        if (item && strcasecmp(item, name) == 0)
            return true;
    }
    return false;
}

bool dg_json_lists_number(const json_t *list, double number)
{
    for (size_t i = 0; i < json_array_size(list); i++) {
        const json_t *item = json_array_get(list, i);
        if (json_is_number(item) && json_number_value(item) == number)
            return true;
    }
    return false;
}
