/* What a program has been given and has not yet given back. Any thread may call these.
 *
 * A handle is a serial number and never an address, so a stale one is refused and cannot come to
 * stand for a newer object. Contents are copied in and out whole, under the lock. */
#ifndef ACL_REGISTRY_H
#define ACL_REGISTRY_H

#include <stdbool.h>
#include <stddef.h>

enum kind {
    KIND_STREAM,
    KIND_CONTEXT,
    KIND_TENSOR,
    KIND_SCALAR,
    /* These five hold plain C arrays: of int64_t, float, bool, and the members' handles. */
    KIND_INT_ARRAY,
    KIND_FLOAT_ARRAY,
    KIND_BOOL_ARRAY,
    KIND_TENSOR_LIST,
    KIND_SCALAR_LIST,
    KIND_EXECUTOR,
    KIND_DEVICE_MEMORY,
    KIND_HOST_MEMORY,
};

/* NULL if memory is short. */
void *registry_add(enum kind kind, const void *contents, size_t size);
/* Each is false unless the handle is a live one of this kind. `contents` may be NULL for a read or
 * a removal. */
bool registry_size(enum kind kind, const void *handle, size_t *size); /* which never changes */
bool registry_read(enum kind kind, const void *handle, void *contents);
bool registry_write(enum kind kind, const void *handle, const void *contents);
bool registry_swap(enum kind kind, const void *handle, void *contents);
bool registry_remove(enum kind kind, const void *handle, void *contents);

/* False if memory is short. */
bool registry_add_block(enum kind kind, const void *block, size_t size);
/* False unless a live block of this kind starts there. */
bool registry_remove_block(enum kind kind, const void *block);
/* The bytes from `address` to the end of its block; 0 if it lies in none. */
size_t registry_room(const void *address);

/* Gives what it was before. */
bool registry_set_initialised(bool is_initialised);

#endif
