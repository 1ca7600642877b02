/* Ascend's tensor formats: from a type's logical shape, format and C0 to how it is stored. */
#ifndef DG_TENSOR_FORMAT_H
#define DG_TENSOR_FORMAT_H

#include "tensor/layout.h"

enum {
    DG_FORMAT_COUNT = DG_FORMAT_FRACTAL_Z_3D + 1,
    DG_TILE_ROWS = 16, /* whatever the dtype; only a tile's width, C0, varies */
    DG_MAX_C0 = 256,
};

/* FRACTAL_NZ, or one of its variants with a fixed C0. */
bool dg_format_is_nz(dg_format format);
/* Whether `tiled` can store a tensor whose axes the plain format `origin` names. */
bool dg_format_accepts_origin(dg_format tiled, dg_format origin);
/* The commonest origin of a tiled format: ND, NCHW or NCDHW. */
dg_format dg_format_usual_origin(dg_format tiled);

/* The C0 that the format's name fixes, or else the dtype's own: the elements in 32 bytes. */
int dg_format_c0(dg_format format, dg_dtype dtype);

/* `plain` in a tiled format; its format becomes the origin. Check the result. */
dg_type dg_type_tiled(const dg_type *plain, dg_format format, int c0);
/* Refuses a rank, origin or C0 that the format cannot have, an odd row of 4-bit elements in NZ,
 * and a size above DG_MAX_ELEMENTS with padding. What is symbolic or unknown passes. */
dg_status dg_type_check_format(const dg_type *type, dg_error *err);
/* Sets the C0 of a tiled type to the last dim of a storage shape, and checks both the type and
 * that the shape is not provably another than its own. */
dg_status dg_type_adopt_storage(dg_symbols *symbols, dg_type *type, const dg_type *storage,
                                dg_error *err);

/* After that: takes the dims that are not numbers from the storage shape. Fails on one that padding
 * hides. */
dg_status dg_type_fill_open_dims(dg_type *type, const dg_type *storage, dg_error *err);

/* These need a type that has passed the check. It may be plain. */

/* The ND type of the array that holds it. Dims may be symbolic, and the rank unknown. */
dg_type dg_type_storage(dg_symbols *symbols, const dg_type *type);
/* For a static type. */
dg_layout dg_type_layout(const dg_type *type);

/* "FRACTAL_NZ", "FRACTAL_NZ(C0=16)" for an unusual C0, "NC1HWC0(NHWC)" for an unusual origin. */
dg_text dg_format_text(const dg_type *type);

#endif
