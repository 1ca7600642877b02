/* A model's settings, with their types and ranges checked: a JSON file of its folder, or a GGUF
 * file's metadata. A key that is absent takes its default. One that is null or has no default
 * gives the caller's fallback. */
#ifndef DG_IMPORT_CONFIG_H
#define DG_IMPORT_CONFIG_H

#include "import/checkpoint.h"

typedef struct dg_config {
    dg_checkpoint *checkpoint;
    const json_t *json, *defaults; /* either may be NULL */
    const char *key_prefix;        /* in front of each key of `json`; or NULL */
    const char *place;             /* in front of a key in a message; or NULL */
} dg_config;

/* A file of the checkpoint's folder. */
dg_config dg_config_read(dg_checkpoint *checkpoint, const char *name);
/* For a checkpoint that is itself such a file. */
dg_config dg_config_read_alone(dg_checkpoint *checkpoint);
/* The object under a key; an empty one if there is none. */
dg_config dg_config_within(const dg_config *config, const char *key);

/* Whether the file itself gives it, and not as null. */
bool dg_config_has(const dg_config *config, const char *key);
/* NULL for the fallback. Every function takes a NULL key as one that is absent. */
const json_t *dg_config_get(const dg_config *config, const char *key);

enum { DG_NO_FALLBACK = -1 };

/* A whole number up to `most`. 0 is refused unless it is the fallback. A failure gives 1. */
int64_t dg_config_count(const dg_config *config, const char *key, int64_t fallback, int64_t most);
/* The same for any number that float32 holds. */
double dg_config_number(const dg_config *config, const char *key, double fallback);
bool dg_config_flag(const dg_config *config, const char *key, bool fallback);
const char *dg_config_text(const dg_config *config, const char *key, const char *fallback);
/* A list of this length; NULL if there is none. */
const json_t *dg_config_list(const dg_config *config, const char *key, int64_t length);

/* Fails with: config.json: "rope_type" is "dynamic", but <text> */
void dg_config_refuse(const dg_config *config, const char *key, dg_status status,
                      const char *format, ...) DG_PRINTF(4, 5);
/* `only` is a JSON object with a list for each key: the values that it may have. */
void dg_config_require(const dg_config *config, const char *only);

/* Parses an object that is written in the source, with ' for each ". */
json_t *dg_config_literal(dg_checkpoint *checkpoint, const char *text);

#endif
