/* FNV-1a: for tables and checksums, and not against an adversary. */
#ifndef DG_BASE_HASH_H
#define DG_BASE_HASH_H

#include <stddef.h>
#include <stdint.h>

#define DG_EMPTY_HASH UINT64_C(0xcbf29ce484222325)

/* The hash of what `hash` stands for, followed by these bytes. */
static inline uint64_t dg_hash(uint64_t hash, const void *bytes, size_t size)
{
    for (size_t i = 0; i < size; i++)
        /* NOLINTNEXTLINE(clang-analyzer-core.Undefined*): it cannot see an integer's bytes */
        hash = (hash ^ ((const unsigned char *)bytes)[i]) * UINT64_C(0x100000001b3);
    return hash;
}

/* With the high half folded in, since the low bits alone mix poorly. */
static inline uint32_t dg_short_hash(uint64_t hash)
{
    return (uint32_t)(hash ^ hash >> 32);
}

#endif
