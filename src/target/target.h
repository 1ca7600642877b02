/* A target is a set of rules: which operators, types, layouts and passes apply.
 *
 * targets.json describes the families and chips, and rules.json says where each named rule holds.
 * Both are built in. `host` allows every operator, so it never reads the first. */
#ifndef DG_TARGET_TARGET_H
#define DG_TARGET_TARGET_H

#include "base/memory.h"
#include "base/status.h"
#include "base/text.h"

#include <stdatomic.h>

struct json_t;

typedef enum dg_support { DG_SUPPORT_YES, DG_SUPPORT_NO, DG_SUPPORT_UNKNOWN } dg_support;

/* It never changes once it is open, so options and sessions share it. A figure is 0 if unknown. */
typedef struct dg_target {
    const char *name;
    const char *family;
    bool is_host;
    int architecture; /* 3510 for dav_3510 */
    int ai_cores, vector_cores;
    int64_t l2_bytes;
    const struct dg_support_row *rows; /* see target/support.h */
    size_t n_rows;
    size_t n_common_rows; /* the first ones, which every target but host has */

    struct json_t *description; /* with all that it inherits; it holds the texts above */
    struct json_t *shared;      /* rules.json */
    dg_arena arena;
    atomic_int references;
} dg_target;

/* Takes a name or alias in any letter case, NULL for `host`, or the path of a description: a text
 * that ends in ".json" or holds a slash. */
dg_status dg_target_open(const char *name, dg_target **target, dg_error *err);
/* Each open and each share needs a release. NULL is allowed. */
dg_target *dg_target_share(dg_target *target);
void dg_target_release(dg_target *target);

/* The built-in descriptions as they are written, in an array. Release it with json_decref. */
dg_status dg_builtin_targets(struct json_t **targets, dg_error *err);

/* ---- Questions. A NULL target, as in a bare model, is a host on which no rule holds. ---- */

const char *dg_target_name(const dg_target *target);
/* Its name, or that of the default chip that it stands for. */
const char *dg_target_chip(const dg_target *target);
bool dg_target_is_host(const dg_target *target);

/* `rule` is a key of rules.json: "indice_dtype", or the name of a pass. */
bool dg_target_follows(const dg_target *target, const char *rule);
/* Where the rule holds: "host, architecture 3510 and architecture 9201". Every target gives the
 * same answer. */
dg_text dg_rule_targets_text(const dg_target *target, const char *rule);

/* What rules.json holds under architectures.<architecture>.<section>, where `architecture` is a
 * number or "host"; or NULL. It lives as long as the target. */
const struct json_t *dg_architecture_section(const dg_target *target, const char *architecture,
                                             const char *section);
/* The same, for the target's own architecture. */
const struct json_t *dg_target_section(const dg_target *target, const char *section);

#endif
