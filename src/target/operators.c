#include "target/operators.h"

#include <string.h>

#define T(name) DG_TYPE(DG_##name)
#define UNKNOWN 0
#define ANY UINT64_MAX

static const char *const families[] = {"Ascend310B", "Ascend310P",   "Ascend910",
                                       "Ascend910B", "Ascend910_93", "Ascend950"};

static const struct row {
    const char *op, *api;
    dg_dtype_set dtypes[DG_COUNT(families)];
} rows[] = {
#include "target/operator_dtypes.h"
};

/* NULL if the operator follows no API. */
static const struct row *row_of(const char *op)
{
    for (size_t i = 0; i < DG_COUNT(rows); i++) {
        if (strcmp(rows[i].op, op) == 0)
            return &rows[i];
    }
    return NULL;
}

static dg_dtype_set dtypes_on(const dg_target *target, const struct row *row)
{
    if (strncmp(target->family, "Ascend", strlen("Ascend")) != 0) /* its own table says it all */
        return ANY;
    for (size_t i = 0; row && i < DG_COUNT(families); i++) {
        if (strcmp(target->family, families[i]) == 0)
            return row->dtypes[i];
    }
    return row && row->dtypes[0] == ANY ? ANY : UNKNOWN;
}

bool dg_is_known_by_api(const dg_target *target, const char *op)
{
    return dtypes_on(target, row_of(op)) != UNKNOWN;
}

dg_text dg_doubt_by_api(const dg_target *target, const char *op, dg_dtype dtype)
{
    const struct row *row = row_of(op);
    dg_dtype_set dtypes = dtypes_on(target, row);
    dg_text doubt = {""};

    if (row && dtypes != UNKNOWN && dg_dtype_in(dtype, DG_TYPES_FLOAT & ~dtypes))
        dg_text_append(&doubt, "%s does not take %s on %s", row->api, dg_dtype_name(dtype),
                       target->name);
    return doubt;
}
