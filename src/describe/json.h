/* jansson's constructors give NULL when memory is short, and its setters then fail. */
#ifndef DG_DESCRIBE_JSON_H
#define DG_DESCRIBE_JSON_H

#include <jansson.h>
#include <stdbool.h>

/* Releases `json` and gives NULL, unless there were no failures in filling it. */
json_t *dg_json_whole_or_nothing(json_t *json, int failures);
/* Prints and releases `json`. False if it is NULL. */
bool dg_json_dump(json_t *json, FILE *out);

#endif
