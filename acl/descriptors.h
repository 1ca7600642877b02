/* What the registry holds for each kind of descriptor. */
#ifndef ACL_DESCRIPTORS_H
#define ACL_DESCRIPTORS_H

#include "aclnn/aclnn_base.h"
#include "dougong/operator.h"
#include "registry.h"

/* Also an operand of a plan, which may be a temporary. An absent one has no dtype. */
struct tensor {
    const char *name;            /* in a plan: the argument that it is, or comes from */
    dg_descriptor descriptor;    /* its dtype or format is undefined if Dougong lacks that */
    int dtype_code, format_code; /* as the caller gave them */
    bool is_contiguous;
    bool is_viewed_as_tiles; /* the caller gave the storage shape as the view */
    void *data;
    const aclTensor *handle; /* in a plan: the caller's tensor whose data it is */
};

struct scalar {
    dg_dtype dtype;
    char bytes[16];
};

/* A copy of an array or list. */
struct array {
    uint64_t count;
    union {
        const void *data;
        const int64_t *ints;
        const float *floats;
        const bool *bools;
        const aclTensor *const *tensors;
        const aclScalar *const *scalars;
    };
};

/* The size of an element of an array or list of this kind. */
size_t element_size(enum kind kind);

/* A copy that the program releases with delete[], as it does CANN's. NULL if memory is short. */
int64_t *hand_out_dims(const int64_t *dims, int rank);

/* FRACTAL_NZ, or one of its variants. */
bool is_nz(dg_format format);
bool is_empty(const dg_descriptor *descriptor);
bool has_one_element(const dg_descriptor *descriptor);
/* Gives an NZ tensor the shape of the matrices that were tiled, and its tiles if its storage shape
 * is flat. True if its view was their transpose. */
bool see_nz_as_stored(struct tensor *tensor);
void swap_last_two(int64_t *values, int count);
/* A tiled tensor as the plain array that stores it; any other as it is. */
struct tensor as_storage(struct tensor tensor);

#endif
