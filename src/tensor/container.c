#include "tensor/container.h"

#include <stdlib.h>

/* Every part of a container fills whole words. */
enum { WORD = sizeof(int64_t) };
/* The last words, counted back from the end. */
enum { DTYPE = 1, COUNT = 2, TRAILER_WORDS = 2 };

/* ---- Types ---- */

dg_type dg_container_type(dg_dtype container, dg_dtype dtype, int rank)
{
    dg_contents contents = {(uint8_t)dtype, container == DG_OPTIONAL_TENSOR, (int16_t)rank};
    return (dg_type){container, 1, {DG_DIM_UNKNOWN}, .contents = contents};
}

dg_type dg_element_type(const dg_type *container)
{
    dg_type type = {container->contents.dtype,
                    (int)dg_max(container->contents.rank, DG_RANK_UNKNOWN)};

    for (int axis = 0; axis < type.rank; axis++)
        type.dims[axis] = DG_DIM_UNKNOWN;
    return type;
}

int dg_common_rank(int a, int b)
{
    if (a == DG_RANK_OF_NONE || b == DG_RANK_OF_NONE)
        return (int)dg_max(a, b);
    return a == b ? a : DG_RANK_UNKNOWN;
}

/* ---- Reading ---- */

static const int64_t *end_of(const dg_tensor *container)
{
    return (const int64_t *)container->data + container->type.dims[0] / WORD;
}

int64_t dg_container_count(const dg_tensor *container)
{
    return dg_container_has_value(container) ? end_of(container)[-COUNT] : 0;
}

/* They count words. */
static const int64_t *offsets_of(const dg_tensor *container)
{
    return end_of(container) - TRAILER_WORDS - dg_container_count(container);
}

dg_tensor dg_container_at(const dg_tensor *container, int64_t index)
{
    int64_t *rank = (int64_t *)container->data + offsets_of(container)[index];
    dg_dtype dtype = (dg_dtype)end_of(container)[-DTYPE];

    return (dg_tensor){dg_type_make(dtype, (int)*rank, rank + 1), rank + 1 + *rank};
}

static bool element_is_intact(const dg_tensor *container, int64_t index)
{
    const int64_t *words = container->data;
    int64_t n_words = offsets_of(container) - words, at = offsets_of(container)[index];

    if (at < 0 || at >= n_words || words[at] < 0 ||
        words[at] > dg_min(DG_MAX_RANK, n_words - at - 1))
        return false;
    dg_type type = dg_container_at(container, index).type;
    return dg_type_is_static(&type) && dg_type_check_size(&type, &(dg_error){0}) == DG_OK &&
           dg_type_bytes(&type) <= (size_t)(n_words - at - 1 - type.rank) * WORD;
}

static bool is_intact(const dg_tensor *container)
{
    int64_t size = container->type.dims[0];

    if (size % WORD != 0 || size / WORD < TRAILER_WORDS)
        return false;
    int64_t count = dg_container_count(container);
    bool ok = count >= 0 && count <= size / WORD - TRAILER_WORDS &&
              (container->type.dtype == DG_SEQUENCE || count == 1) &&
              (uint64_t)end_of(container)[-DTYPE] < DG_DTYPE_LIMIT;
    for (int64_t i = 0; ok && i < count; i++)
        ok = element_is_intact(container, i);
    return ok;
}

dg_status dg_container_check(const dg_tensor *container, const dg_type *wanted, dg_error *err)
{
    const dg_contents *contents = &wanted->contents;

    if (!dg_container_has_value(container) && contents->is_optional)
        return DG_OK;
    if (!is_intact(container))
        return dg_fail(err, DG_ERR_ARGUMENT, "its bytes are not those of a %s",
                       dg_dtype_name(wanted->dtype));

    dg_dtype dtype = (dg_dtype)end_of(container)[-DTYPE];
    if (dtype != contents->dtype)
        return dg_fail(err, DG_ERR_DTYPE, "it holds %s, but the model takes %s",
                       dg_dtype_name(dtype), dg_type_text(NULL, wanted).text);
    for (int64_t i = 0; contents->rank >= 0 && i < dg_container_count(container); i++) {
        int rank = dg_container_at(container, i).type.rank;
        if (rank != contents->rank)
            return dg_fail(err, DG_ERR_SHAPE, "it has rank %d, but the model takes rank %d", rank,
                           contents->rank);
    }
    return DG_OK;
}

/* ---- Writing ---- */

/* NULL once memory has run short. */
static int64_t *add_words(dg_collector *collector, int64_t count)
{
    size_t size = (size_t)count * WORD;

    collector->has_failed = collector->has_failed || !dg_budget_take(collector->budget, size) ||
                            !dg_result_reserve(&collector->bytes, size);
    if (collector->has_failed)
        return NULL;
    void *words = collector->bytes.at + collector->bytes.count;
    collector->bytes.count += size;
    return words;
}

void dg_collector_reserve(dg_collector *collector, int64_t count, size_t bytes)
{
    enum { MOST_WORDS = 3 + DG_MAX_RANK }; /* beside the data: the shape, padding and an offset */
    size_t words = (size_t)count * MOST_WORDS + collector->offsets.count + TRAILER_WORDS;

    /* Its pages are only touched, and counted, as elements come. */
    if (!dg_result_reserve(&collector->bytes, bytes + words * WORD))
        collector->has_failed = true;
}

void *dg_collect_room(dg_collector *collector, const dg_type *type)
{
    int64_t offset = (int64_t)collector->bytes.count / WORD;
    int64_t n_words = 1 + type->rank + dg_ceil_div((int64_t)dg_type_bytes(type), WORD);
    int64_t *words = add_words(collector, n_words);

    if (!words || !DG_LIST_PUSH(&collector->offsets, offset)) {
        collector->has_failed = true;
        return NULL;
    }
    words[n_words - 1] = 0; /* the padding */
    words[0] = type->rank;
    memcpy(words + 1, type->dims, (size_t)type->rank * WORD);
    return words + 1 + type->rank;
}

void dg_collect(dg_collector *collector, const dg_tensor *element)
{
    void *room = dg_collect_room(collector, &element->type);

    if (room && dg_type_count(&element->type) > 0)
        memcpy(room, element->data, dg_type_bytes(&element->type));
}

void dg_collect_range(dg_collector *collector, const dg_tensor *container, int64_t begin,
                      int64_t end)
{
    for (int64_t i = begin; i < end; i++) {
        dg_tensor element = dg_container_at(container, i);
        dg_collect(collector, &element);
    }
}

bool dg_collector_finish(dg_collector *collector, const dg_type *type, dg_tensor *container)
{
    int64_t count = (int64_t)collector->offsets.count;
    int64_t *words = add_words(collector, count + TRAILER_WORDS);

    if (words) {
        for (int64_t i = 0; i < count; i++)
            words[i] = collector->offsets.at[i];
        words[count + TRAILER_WORDS - COUNT] = count;
        words[count + TRAILER_WORDS - DTYPE] = type->contents.dtype;
        *container =
            (dg_tensor){{type->dtype, 1, {(int64_t)collector->bytes.count}}, collector->bytes.at};
        collector->bytes.at = NULL;
    }
    dg_collector_free(collector);
    return words;
}

void dg_collector_free(dg_collector *collector)
{
    dg_result_free(collector->bytes.at);
    free(collector->offsets.at);
    *collector = (dg_collector){0};
}
