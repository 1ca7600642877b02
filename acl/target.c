#include "target.h"

#include "dougong/operator.h"
#include "status.h"

#include <stdlib.h>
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

dg_options *open_target(const char *function)
{
    dg_options *options = dg_options_create();
    dg_error err;

    if (!options) {
        fail(function, ACL_ERROR_BAD_ALLOC, "out of memory");
        return NULL;
    }
    if (dg_options_set_target(options, target_name(), &err) != DG_OK) {
        fail(function, ACL_ERROR_INVALID_PARAM, "DOUGONG_TARGET: %s", err.message);
        dg_options_free(options);
        return NULL;
    }
    return options;
}

const char *aclrtGetSocName(void)
{
    static _Thread_local char chip[128];
    dg_options *options = open_target(__func__);

    if (!options)
        return NULL;
    snprintf(chip, sizeof chip, "%s", dg_options_chip(options));
    dg_options_free(options);
    return chip;
}
