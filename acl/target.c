#include "target.h"

#include "dougong/operator.h"
#include "status.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

static const char *target_name(void)
{
    const char *name = getenv("DOUGONG_TARGET");
    return name && *name ? name : "host";
}

bool targets_ascend(void)
{
    return strcasecmp(target_name(), "host") != 0;
}

/* Opening a target takes many times as long as a small operator, so each is opened once. */
static struct opened {
    struct opened *next;
    dg_options *options;
    char name[];
} * _Atomic opened_targets;

static const dg_options *open_anew(const char *function, const char *name)
{
    struct opened *opened = malloc(sizeof *opened + strlen(name) + 1);
    dg_options *options = opened ? dg_options_create() : NULL;
    dg_error err;

    if (options && dg_options_set_target(options, name, &err) == DG_OK) {
        opened->options = options;
        memcpy(opened->name, name, strlen(name) + 1);
        do
            opened->next = atomic_load(&opened_targets);
        while (!atomic_compare_exchange_weak(&opened_targets, &opened->next, opened));
        return options;
    }
    if (options)
        fail(function, ACL_ERROR_INVALID_PARAM, "DOUGONG_TARGET: %s", err.message);
    else
        fail(function, ACL_ERROR_BAD_ALLOC, "out of memory");
    dg_options_free(options);
    free(opened);
    return NULL;
}

const dg_options *open_target(const char *function)
{
    const char *name = target_name();

    for (const struct opened *one = atomic_load(&opened_targets); one; one = one->next) {
        if (strcmp(one->name, name) == 0)
            return one->options;
    }
    return open_anew(function, name);
}

const char *aclrtGetSocName(void)
{
    const dg_options *options = open_target(__func__);
    return options ? dg_options_chip(options) : NULL;
}
