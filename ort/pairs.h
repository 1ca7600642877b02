/* A small map from texts to texts, which it owns. All zeros is an empty one. */
#ifndef DOUGONG_ORT_PAIRS_H
#define DOUGONG_ORT_PAIRS_H

#include "status.h"

struct OrtKeyValuePairs {
    char **keys, **values;
    size_t count;
};

/* Both replace the value of a key that is there already. */
OrtStatus *set_pair(OrtKeyValuePairs *pairs, const char *key, const char *value);
OrtStatus *set_pairs(OrtKeyValuePairs *pairs, const OrtKeyValuePairs *from);
void free_pairs(OrtKeyValuePairs *pairs);

#endif
