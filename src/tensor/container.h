/* Sequences and optionals. Such a container is one tensor of bytes, with a dtype of its own, so the
 * passes and the runtime treat it as they do any result whose size depends on data.
 *
 * The bytes are the elements, each after its shape; then their offsets; then their count and dtype.
 * An optional without a value has no bytes at all. One with a value is that sequence itself, or a
 * container of that one tensor. */
#ifndef DG_TENSOR_CONTAINER_H
#define DG_TENSOR_CONTAINER_H

#include "base/budget.h"
#include "base/results.h"
#include "tensor/tensor.h"

/* ---- Types ---- */

/* In `dg_contents`: it has no elements, so it suits any rank. */
enum { DG_RANK_OF_NONE = -2 };

static inline bool dg_is_container(const dg_type *type)
{
    return dg_dtype_in(type->dtype, DG_TYPES_CONTAINER);
}

/* Of a DG_SEQUENCE or DG_OPTIONAL_TENSOR whose elements have this dtype and rank. */
dg_type dg_container_type(dg_dtype container, dg_dtype dtype, int rank);
/* The type of any element: a dtype, and perhaps a rank. */
dg_type dg_element_type(const dg_type *container);
/* The rank of the elements of two containers together. */
int dg_common_rank(int a, int b);

/* ---- Reading ---- */

/* For bytes from outside, which are aligned for int64: fails unless they are a container that a
 * value of type `wanted` may be. */
dg_status dg_container_check(const dg_tensor *container, const dg_type *wanted, dg_error *err);

static inline bool dg_container_has_value(const dg_tensor *container)
{
    return container->type.dims[0] > 0;
}

int64_t dg_container_count(const dg_tensor *container);
/* It points into the container. */
dg_tensor dg_container_at(const dg_tensor *container, int64_t index);

/* ---- Writing ---- */

/* A container that grows. A lack of memory sticks, and shows at the end. */
typedef struct dg_collector {
    dg_budget *budget; /* or NULL */
    dg_result_bytes bytes;
    DG_LIST(int64_t) offsets;
    bool has_failed;
} dg_collector;

/* Makes room for so many more elements, with this many bytes of data in all, and for finishing. No
 * element then moves. */
void dg_collector_reserve(dg_collector *collector, int64_t count, size_t bytes);
/* Adds an element, and gives the memory for its data; NULL once memory has run short. */
void *dg_collect_room(dg_collector *collector, const dg_type *type);
void dg_collect(dg_collector *collector, const dg_tensor *element);
/* Adds the elements from `begin` up to `end` of another container. */
void dg_collect_range(dg_collector *collector, const dg_tensor *container, int64_t begin,
                      int64_t end);
/* Hands the bytes over, for free(), as a container of this type. False if memory ran short. Either
 * way the collector holds nothing afterwards. */
bool dg_collector_finish(dg_collector *collector, const dg_type *type, dg_tensor *container);
void dg_collector_free(dg_collector *collector);

#endif
