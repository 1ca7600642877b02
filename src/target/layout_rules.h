/* Which tiled formats a target converts, and with which C0: the "layouts" of rules.json.
 *
 * A refusal names the rule and the target. Its status is DG_ERR_TARGET for a pair of formats that
 * has no conversion, else DG_ERR_DTYPE, else DG_ERR_SHAPE. `target` must not be NULL. Dims may be
 * symbolic and the rank unknown; those pass. */
#ifndef DG_TARGET_LAYOUT_RULES_H
#define DG_TARGET_LAYOUT_RULES_H

#include "target/target.h"
#include "tensor/format.h"

/* False if the target's architecture has no rules of its own, so that the default ones apply. */
bool dg_target_knows_layouts(const dg_target *target);

/* What aclnnNpuFormatCast makes of `plain` when it is asked for `format`. `additional` is the other
 * matmul operand's dtype, or DG_UNDEFINED. */
dg_status dg_target_tile(const dg_target *target, const dg_type *plain, dg_format format,
                         dg_dtype additional, dg_type *tiled, dg_error *err);
/* Whether it converts `storage`, which is in `format`, back to `plain`; and that tensor's type. */
dg_status dg_target_untile(const dg_target *target, const dg_type *plain, dg_format format,
                           const dg_type *storage, dg_type *tiled, dg_error *err);

/* What aclnnTransMatmulWeight makes of a weight: FRACTAL_NZ, with the C0 in `tiled`. The host
 * converts whatever some architecture does. */
dg_status dg_target_tile_weight(const dg_target *target, const dg_type *plain, dg_type *tiled,
                                dg_error *err);
/* The tiles by which aclnnCalculateMatmulWeightSizeV2 sizes a buffer, on every target. */
dg_status dg_tile_weight_buffer(const dg_type *plain, dg_type *tiled, dg_error *err);

#endif
