/* One operator, without a model, on tensors as they lie in the caller's memory.
 *
 * `options` give the target and the number of threads; NULL means the defaults. */
#ifndef DOUGONG_OPERATOR_H
#define DOUGONG_OPERATOR_H

#include "dougong/dougong.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Where a tensor's elements lie, from some address on. Strides and the offset count elements. What
 * follows `dims` may be left zero, for a dense row-major tensor. */
typedef struct dg_descriptor {
    const char *port; /* the operator's name for this input or output */
    dg_dtype dtype;
    int rank;
    int64_t dims[DG_MAX_RANK]; /* the logical shape, whatever the format */
    int64_t offset;
    dg_format format;

    /* Read only in a plain format. A stride may be negative, and an input's may be 0. */
    bool has_strides;
    int64_t strides[DG_MAX_RANK];

    /* Read only in a tiled format, whose storage is dense. The last dim is C0. */
    int storage_rank;
    int64_t storage_dims[DG_MAX_RANK];
} dg_descriptor;

/* Checks a descriptor, and gives the size that a buffer needs to hold all that it reaches. */
DG_API dg_status dg_descriptor_bytes(const dg_descriptor *descriptor, size_t *bytes, dg_error *err);

typedef enum dg_attribute_kind {
    DG_ATTRIBUTE_INT,
    DG_ATTRIBUTE_FLOAT,
    DG_ATTRIBUTE_STRING,
    DG_ATTRIBUTE_INTS,
} dg_attribute_kind;

/* Only the fields of its kind are read. */
typedef struct dg_attribute {
    const char *name;
    dg_attribute_kind kind;
    int64_t i;
    float f;
    const char *s;
    const int64_t *ints;
    size_t n_ints;
} dg_attribute;

/* The operator, its ports and its attributes have the names that dg_describe_ops gives. Ports come
 * in any order, and a variadic one once for each tensor. Any output may be left out. */
typedef struct dg_operator_call {
    const char *name;
    const dg_attribute *attributes;
    size_t n_attributes;
    const dg_descriptor *inputs;
    size_t n_inputs;
    dg_descriptor *outputs;
    size_t n_outputs;
} dg_operator_call;

/* A call that has been checked. Several threads may run one at once. */
typedef struct dg_operator dg_operator;

/* Checks the call without any data, and keeps nothing of it or of the options. An output whose
 * dtype is DG_UNDEFINED is filled in, as the result laid out densely; any other must describe the
 * result. Among the refusals are:
 *
 *     DG_ERR_DTYPE, DG_ERR_SHAPE   the operator does not take or give that dtype, or that shape
 *     DG_ERR_TARGET                the call is valid, but the target refuses it
 *     DG_ERR_MODEL                 an input is missing, or an attribute is missing or unknown */
DG_API dg_status dg_operator_prepare(const dg_operator_call *call, const dg_options *options,
                                     dg_operator **prepared, dg_error *err);

/* Takes an address for each of the call's descriptors, in their order. Nothing need be aligned, and
 * only the outputs' own elements are written. An output may share memory with inputs, which are
 * then read first: passing one address twice works in place. */
DG_API dg_status dg_operator_run(dg_operator *prepared, const void *const *inputs,
                                 void *const *outputs, dg_error *err);
DG_API void dg_operator_free(dg_operator *prepared);

/* ---- For programs that speak CANN's language ---- */

/* The dtype that has this number (aclDataType); DG_UNDEFINED if there is none. */
DG_API dg_dtype dg_dtype_from_code(int code);
/* The target's chip: for a family, its default one. It lives until the target is changed. */
DG_API const char *dg_options_chip(const dg_options *options);
/* DG_ERR_TARGET if the target's support table says "no" of this operator or aclnn interface. */
DG_API dg_status dg_options_require(const dg_options *options, const char *name, dg_error *err);
/* Whether the target follows one of the rules that `dougong targets NAME` lists. */
DG_API bool dg_options_follows(const dg_options *options, const char *rule);

#ifdef __cplusplus
}
#endif
#endif
