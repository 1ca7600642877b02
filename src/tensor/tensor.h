/* A tensor's type, and a tensor with its data. */
#ifndef DG_TENSOR_TENSOR_H
#define DG_TENSOR_TENSOR_H

#include "base/status.h"
#include "tensor/dim.h"

enum { DG_RANK_UNKNOWN = -1 };

/* What load time knows of the tensors in a sequence or an optional; see tensor/container.h. */
typedef struct dg_contents {
    uint8_t dtype;
    bool is_optional;
    int16_t rank; /* of every one; or DG_RANK_UNKNOWN, or DG_RANK_OF_NONE */
} dg_contents;

typedef struct dg_type {
    dg_dtype dtype;
    int rank;                 /* or DG_RANK_UNKNOWN */
    dg_dim dims[DG_MAX_RANK]; /* the logical shape, whatever the format */
    dg_format format;         /* only ports that say so accept anything but DG_FORMAT_ND */
    int c0;                   /* the width of a tile, in the formats that have tiles */
    dg_format origin;         /* in a tiled convolution format: the plain one that names the axes */
    dg_contents contents;     /* zeroed but in a container */
} dg_type;

typedef struct dg_tensor {
    dg_type type; /* every dim is a number */
    void *data;   /* aligned to its element size */
    /* For a weight that was packed for its kernel: how `data` is arranged. Else NULL. */
    const struct dg_layout *packed;
} dg_tensor;

dg_type dg_type_make(dg_dtype dtype, int rank, const dg_dim *dims);

/* Whether the rank is known and every dim is a number. */
bool dg_type_is_static(const dg_type *type);
/* Refuses a negative dim, and a size above DG_MAX_ELEMENTS. */
dg_status dg_type_check_size(const dg_type *type, dg_error *err);

/* These need a static type whose size has been checked. */
int64_t dg_type_count(const dg_type *type);
int64_t dg_type_count_axes(const dg_type *type, int begin, int end);
size_t dg_type_bytes(const dg_type *type); /* as stored, with a tiled format's padding */
/* Row-major, in elements. */
void dg_type_strides(const dg_type *type, int64_t *strides);

/* Those of a container's tensors count too. */
static inline bool dg_same_dtypes(const dg_type *a, const dg_type *b)
{
    return a->dtype == b->dtype && a->contents.dtype == b->contents.dtype;
}

bool dg_formats_equal(const dg_type *a, const dg_type *b); /* C0 and origin too */
bool dg_shapes_provably_equal(const dg_type *a, const dg_type *b);
bool dg_shapes_provably_differ(const dg_type *a, const dg_type *b);

/* "[batch, 128]", and "float32[batch, 128]" or "float16[64, 32] FRACTAL_NZ". `symbols` may be
 * NULL. */
dg_text dg_dims_text(const dg_symbols *symbols, const dg_dim *dims, int count);
dg_text dg_shape_text(const dg_symbols *symbols, const dg_type *type);
dg_text dg_type_text(const dg_symbols *symbols, const dg_type *type);
/* "float32", or "sequence(float32)". */
dg_text dg_dtypes_text(const dg_type *type);

#endif
