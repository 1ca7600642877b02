/* The commonest bounds-checked calls of libboundscheck, which CANN installs. */
#ifndef DOUGONG_SECUREC_H
#define DOUGONG_SECUREC_H

#include "acl/acl.h"

#include <errno.h>
#include <string.h>

#define EOK 0

typedef int errno_t;

/* After a failure, each leaves `dest` as it was. */
static inline errno_t memcpy_s(void *dest, size_t destMax, const void *src, size_t count)
{
    if (!dest || !src)
        return EINVAL;
    if (destMax == 0 || count > destMax)
        return ERANGE;
    memmove(dest, src, count);
    return EOK;
}

static inline errno_t memset_s(void *dest, size_t destMax, int value, size_t count)
{
    if (!dest)
        return EINVAL;
    if (destMax == 0 || count > destMax)
        return ERANGE;
    memset(dest, value, count);
    return EOK;
}

static inline errno_t strcpy_s(char *dest, size_t destMax, const char *src)
{
    return memcpy_s(dest, destMax, src, src ? strlen(src) + 1 : 0);
}

#endif
