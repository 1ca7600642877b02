/* GGUF's quantised types. A row of a weight is a sequence of *records*, each with the codes of some
 * consecutive elements and their scales. GGUF calls them blocks. */
#ifndef DG_TENSOR_QUANT_TYPE_H
#define DG_TENSOR_QUANT_TYPE_H

#include "base/util.h"

/* name, GGUF's number, elements, and a record's bytes: before its 32-bit words, in them, after. */
#define DG_QUANT_TYPES(X)         \
    X(Q4_0, 2, 32, 2, 16, 0)      \
    X(Q4_1, 3, 32, 4, 16, 0)      \
    X(Q5_0, 6, 32, 2, 20, 0)      \
    X(Q5_1, 7, 32, 4, 20, 0)      \
    X(Q8_0, 8, 32, 2, 32, 0)      \
    X(Q2_K, 10, 256, 0, 80, 4)    \
    X(Q3_K, 11, 256, 0, 108, 2)   \
    X(Q4_K, 12, 256, 4, 140, 0)   \
    X(Q5_K, 13, 256, 4, 172, 0)   \
    X(Q6_K, 14, 256, 0, 208, 2)   \
    X(IQ4_NL, 20, 32, 2, 16, 0)   \
    X(IQ4_XS, 23, 256, 4, 132, 0) \
    X(MXFP4, 39, 32, 1, 16, 0)

#define DG_QUANT_NAME(name, ...) DG_QUANT_##name,
typedef enum dg_quant_id { DG_QUANT_TYPES(DG_QUANT_NAME) DG_N_QUANT_TYPES } dg_quant_id;
#undef DG_QUANT_NAME

enum {
    DG_QUANT_GROUP = 32, /* divides the elements of every record */
    DG_MOST_QUANT_ELEMENTS = 256,
    DG_MOST_QUANT_BYTES = 210,
};

typedef struct dg_quant_type {
    const char *name;
    dg_quant_id id;
    int gguf_number;
    int elements, bytes; /* of a record */
    int head, tail;      /* the bytes before and after its words */
} dg_quant_type;

#define DG_QUANT_ROW(name, number, elements, head, words, tail) \
    {#name, DG_QUANT_##name, number, elements, (head) + (words) + (tail), head, tail},

extern const dg_quant_type dg_quant_types[DG_N_QUANT_TYPES];

/* Both give NULL if there is none. */
const dg_quant_type *dg_quant_type_named(const char *name);
const dg_quant_type *dg_quant_type_numbered(int64_t gguf_number);

/* What the codes of IQ4_NL and IQ4_XS stand for, and twice what MXFP4's do. */
extern const int8_t dg_iq4_values[16], dg_doubled_e2m1[16];

/* One element of consecutive records. */
float dg_record_element(const dg_quant_type *type, const void *records, int64_t index);
/* The first `count` elements of consecutive records, which may have any alignment. */
void dg_dequantise_records(const dg_quant_type *type, const void *records, int64_t count,
                           float *to);

#endif
