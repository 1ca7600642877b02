#include "target/operators.h"

#include <string.h>

#define T(name) DG_TYPE(DG_##name)
#define UNKNOWN UINT64_MAX

static const char *const families[] = {"Ascend310B", "Ascend310P",   "Ascend910",
                                       "Ascend910B", "Ascend910_93", "Ascend950"};

static const struct row {
    const char *op, *api;
    dg_dtype_set dtypes[DG_COUNT(families)];
} rows[] = {
#include "target/operator_dtypes.h"
};

dg_text dg_doubt_by_api(const dg_target *target, const char *op, dg_dtype dtype)
{
    const struct row *row = rows;
    dg_dtype_set dtypes = UNKNOWN;
    dg_text doubt = {""};

    while (row < rows + DG_COUNT(rows) && strcmp(row->op, op) != 0)
        row++;
    if (row == rows + DG_COUNT(rows))
        return doubt;
    for (size_t i = 0; i < DG_COUNT(families); i++) {
        if (target->family && strcmp(target->family, families[i]) == 0)
            dtypes = row->dtypes[i];
    }
    if (dg_dtype_in(dtype, DG_TYPES_FLOAT) && !dg_dtype_in(dtype, dtypes))
        dg_text_append(&doubt, "%s does not take %s on %s", row->api, dg_dtype_name(dtype),
                       target->name);
    return doubt;
}
