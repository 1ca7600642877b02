#ifndef DG_BASE_STATUS_H
#define DG_BASE_STATUS_H

#include "base/util.h"
#include "dougong/types.h"

#include <inttypes.h>
#include <stdarg.h>

/* Each records the failure in `err` and returns its status. */
dg_status dg_fail(dg_error *err, dg_status status, const char *format, ...) DG_PRINTF(3, 4);
dg_status dg_vfail(dg_error *err, dg_status status, const char *format, va_list args)
    DG_PRINTF(3, 0);

/* Inline, so that static analysis sees that it never gives DG_OK. */
static inline dg_status dg_out_of_memory(dg_error *err)
{
    dg_fail(err, DG_ERR_MEMORY, "out of memory");
    return DG_ERR_MEMORY;
}

/* Puts "<text>: " in front of the recorded message, to say where the failure happened. */
dg_status dg_fail_within(dg_error *err, const char *format, ...) DG_PRINTF(2, 3);
/* Adds to the end of the recorded message. */
dg_status dg_fail_append(dg_error *err, const char *format, ...) DG_PRINTF(2, 3);

#endif
