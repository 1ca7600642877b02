#include "base/status.h"

#include "base/text.h"

dg_status dg_vfail(dg_error *err, dg_status status, const char *format, va_list args)
{
    err->status = status;
    err->message[0] = '\0';
    dg_vappend(err->message, sizeof err->message, format, args);
    return status;
}

dg_status dg_fail(dg_error *err, dg_status status, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    dg_vfail(err, status, format, args);
    va_end(args);
    return status;
}

dg_status dg_fail_within(dg_error *err, const char *format, ...)
{
    dg_error cause = *err;
    va_list args;
    va_start(args, format);
    dg_vfail(err, cause.status, format, args);
    va_end(args);
    return dg_fail_append(err, ": %s", cause.message);
}

dg_status dg_fail_append(dg_error *err, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    dg_vappend(err->message, sizeof err->message, format, args);
    va_end(args);
    return err->status;
}
