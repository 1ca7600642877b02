/* Ascend's tiled formats: what a tensor's storage looks like, conversion both ways, and a check of
 * what a device stored. docs/ascend/layouts.md has the formulas and each target's rules.
 *
 * `options` give the target and the number of threads; NULL means the defaults. A target refuses
 * a pair of formats with DG_ERR_TARGET, before it looks at dtypes (DG_ERR_DTYPE) or at the shape
 * (DG_ERR_SHAPE). */
#ifndef DOUGONG_LAYOUT_H
#define DOUGONG_LAYOUT_H

#include "dougong/dougong.h"

#ifdef __cplusplus
extern "C" {
#endif

/* A tensor in a plain format and in a tiled one. Fill in the first five fields, then resolve it. */
typedef struct dg_tiling {
    dg_dtype dtype;
    int rank;
    int64_t dims[DG_MAX_RANK]; /* the logical shape */
    dg_format plain_format;    /* DG_FORMAT_UNDEFINED stands for the usual: ND, NCHW or NCDHW */
    dg_format format;

    int c0;
    int storage_rank;
    int64_t storage_dims[DG_MAX_RANK];
    size_t bytes;    /* of the storage */
    int64_t padding; /* how many of the stored elements it is */
    bool is_assumed; /* the target's own rules are not known, so another's were used */
} dg_tiling;

/* ---- Resolving. A call that fails leaves the tiling as it was. ---- */

/* For a conversion to `format`, as aclnnNpuFormatCast makes it. The target may answer FRACTAL_NZ
 * with one of its variants. `additional` is the other matmul operand's dtype, or DG_UNDEFINED. */
DG_API dg_status dg_tiling_resolve(dg_tiling *tiling, dg_dtype additional,
                                   const dg_options *options, dg_error *err);
/* For a conversion back, from storage whose `storage_rank` and `storage_dims` are filled in too.
 * The last of those is C0. */
DG_API dg_status dg_tiling_resolve_stored(dg_tiling *tiling, const dg_options *options,
                                          dg_error *err);
/* For a matmul weight, as aclnnTransMatmulWeight converts it; this also sets `format`. */
DG_API dg_status dg_tiling_resolve_weight(dg_tiling *tiling, const dg_options *options,
                                          dg_error *err);

/* The elements that CANN says a weight's buffer needs for conversion in place. With a dtype it is
 * aclnnCalculateMatmulWeightSizeV2, and with DG_UNDEFINED aclnnCalculateMatmulWeightSize. */
DG_API dg_status dg_matmul_weight_size(dg_dtype dtype, int rank, const int64_t *dims,
                                       const dg_options *options, int64_t *count, dg_error *err);

/* ---- Using a resolved tiling. Of its results, these read only `c0`. ---- */

/* `strides` are those of `plain`, in elements; they may be 0 or negative, and NULL means dense.
 * `capacity` is the size of the destination in bytes. Nothing need be aligned. The two sides may
 * overlap, so passing one buffer twice converts in place. Padding is written as zero bits. */
DG_API dg_status dg_tiling_pack(const dg_tiling *tiling, const void *plain, const int64_t *strides,
                                void *stored, size_t capacity, const dg_options *options,
                                dg_error *err);
/* The plain side is dense. Padding is never read. */
DG_API dg_status dg_tiling_unpack(const dg_tiling *tiling, const void *stored, void *plain,
                                  size_t capacity, const dg_options *options, dg_error *err);

/* Where a logical index is stored, counted in elements, and the inverse. In padding, the index
 * lies outside the logical shape. */
DG_API dg_status dg_tiling_offset(const dg_tiling *tiling, const int64_t *index, int64_t *offset,
                                  dg_error *err);
DG_API dg_status dg_tiling_index(const dg_tiling *tiling, int64_t offset, int64_t *index,
                                 bool *is_padding, dg_error *err);

/* The usual reasons why storage differs from what was expected. */
typedef enum dg_cause {
    DG_CAUSE_STILL_ND = 1 << 0,
    DG_CAUSE_TRANSPOSED = 1 << 1,
    DG_CAUSE_ANOTHER_C0 = 1 << 2,
    DG_CAUSE_TILE_ORDER_SWAPPED = 1 << 3,
    DG_CAUSE_NIBBLES_SWAPPED = 1 << 4,
    DG_CAUSE_WRONG_LENGTH = 1 << 5,
} dg_cause;

typedef struct dg_verdict {
    bool ok;                          /* the length and every element are right */
    int64_t n_wrong;                  /* elements that differ or are missing */
    int64_t first_wrong[DG_MAX_RANK]; /* the lowest logical index among them */
    int64_t n_nonzero_padding;        /* it has no bearing on `ok` */
    unsigned causes;                  /* the dg_causes that, together, were found */
    char diagnosis[1024];             /* for people, a line a finding; empty if `ok` */
} dg_verdict;

/* Compares `size` bytes of storage with the dense `plain`, index by index and bit for bit. A
 * mismatch is a verdict, not a failure. */
DG_API dg_status dg_tiling_check(const dg_tiling *tiling, const void *plain, const void *stored,
                                 size_t size, dg_verdict *verdict, dg_error *err);

#ifdef __cplusplus
}
#endif
#endif
