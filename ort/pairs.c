#include "pairs.h"

#include <stdlib.h>
#include <string.h>

/* The count if there is no such key. */
static size_t find_key(const OrtKeyValuePairs *pairs, const char *key)
{
    size_t index = 0;

    while (index < pairs->count && strcmp(pairs->keys[index], key) != 0)
        index++;
    return index;
}

static bool make_room(char ***texts, size_t count)
{
    char **grown = reallocarray(*texts, count, sizeof *grown);

    if (grown)
        *texts = grown;
    return grown;
}

static bool append_key(OrtKeyValuePairs *pairs, const char *key)
{
    size_t last = pairs->count;

    if (!make_room(&pairs->keys, last + 1) || !make_room(&pairs->values, last + 1))
        return false;
    pairs->keys[last] = strdup(key);
    pairs->values[last] = NULL;
    pairs->count += pairs->keys[last] != NULL;
    return pairs->keys[last];
}

OrtStatus *set_pair(OrtKeyValuePairs *pairs, const char *key, const char *value)
{
    if (!key || !*key || !value)
        return fail(ORT_INVALID_ARGUMENT, "an entry needs a key and a value");

    size_t index = find_key(pairs, key);
    char *copy = strdup(value);
    if (!copy || (index == pairs->count && !append_key(pairs, key))) {
        free(copy);
        return out_of_memory();
    }
    free(pairs->values[index]);
    pairs->values[index] = copy;
    return NULL;
}

OrtStatus *set_pairs(OrtKeyValuePairs *pairs, const OrtKeyValuePairs *from)
{
    OrtStatus *status = NULL;

    for (size_t i = 0; !status && i < from->count; i++)
        status = set_pair(pairs, from->keys[i], from->values[i]);
    return status;
}

void free_pairs(OrtKeyValuePairs *pairs)
{
    for (size_t i = 0; i < pairs->count; i++) {
        free(pairs->keys[i]);
        free(pairs->values[i]);
    }
    free(pairs->keys);
    free(pairs->values);
}

void CreateKeyValuePairs(OrtKeyValuePairs **pairs)
{
    *pairs = calloc(1, sizeof **pairs);
}

void ReleaseKeyValuePairs(OrtKeyValuePairs *pairs)
{
    if (pairs)
        free_pairs(pairs);
    free(pairs);
}

void AddKeyValuePair(OrtKeyValuePairs *pairs, const char *key, const char *value)
{
    ReleaseStatus(set_pair(pairs, key, value));
}

void RemoveKeyValuePair(OrtKeyValuePairs *pairs, const char *key)
{
    size_t index = find_key(pairs, key);
    if (index == pairs->count)
        return;

    free(pairs->keys[index]);
    free(pairs->values[index]);
    pairs->count--;
    pairs->keys[index] = pairs->keys[pairs->count];
    pairs->values[index] = pairs->values[pairs->count];
}

const char *GetKeyValue(const OrtKeyValuePairs *pairs, const char *key)
{
    size_t index = find_key(pairs, key);
    return index < pairs->count ? pairs->values[index] : NULL;
}

void GetKeyValuePairs(const OrtKeyValuePairs *pairs, const char *const **keys,
                      const char *const **values, size_t *count)
{
    *keys = (const char *const *)pairs->keys;
    *values = (const char *const *)pairs->values;
    *count = pairs->count;
}
