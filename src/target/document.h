/* Reading JSON that a user wrote. */
#ifndef DG_TARGET_DOCUMENT_H
#define DG_TARGET_DOCUMENT_H

#include "base/status.h"

#include <jansson.h>

/* Gives an object or a list; or else NULL, and fails with the line and column. */
dg_status dg_json_load(const void *bytes, size_t size, json_t **json, dg_error *err);
/* The same for an object alone. Only the second names the file. */
dg_status dg_json_parse(const void *bytes, size_t size, json_t **object, dg_error *err);
dg_status dg_json_read_file(const char *path, json_t **object, dg_error *err);

/* How many of a file's first bytes are UTF-8's byte order mark: 3 or 0. */
size_t dg_byte_order_mark_size(const void *bytes, size_t size);

/* A key that an object may have. A list of them ends with one that has no name. */
typedef struct dg_json_key {
    const char *name;
    bool (*accepts)(const json_t *value);
    const char *takes; /* "a list of names" */
} dg_json_key;

/* Fails, with the nearest key, unless `json` is an object that has only such keys and values. */
dg_status dg_json_check_keys(json_t *json, const dg_json_key *keys, dg_error *err);

/* For `accepts`. */
bool dg_json_is_name(const json_t *json);
bool dg_json_is_text(const json_t *json); /* without control characters, but for white space */
bool dg_json_is_list(const json_t *json);
bool dg_json_is_names(const json_t *json);
bool dg_json_is_count(const json_t *json);
bool dg_json_is_flag(const json_t *json);
bool dg_json_is_object(const json_t *json);

bool dg_json_is_word(const json_t *json, const char *word);

/* Whether `list` is an array that holds this name, in any letter case, or this number. */
bool dg_json_lists_name(const json_t *list, const char *name);
bool dg_json_lists_number(const json_t *list, double number);

#endif
