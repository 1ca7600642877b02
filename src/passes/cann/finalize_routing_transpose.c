/* CANN's pass for the transposed weight of a GroupedMatmulFinalizeRouting. See passes/cann/swap.h.
 */
#include "passes/cann/swap.h"
#include "passes/passes.h"

static bool weight_is_nd(dg_match *match)
{
    const dg_value *source = dg_bound(match, "w_source");
    const dg_type *declared = dg_bound(match, "w")->declared;
    dg_format format =
        declared && dg_format_is_tiled(declared->format) ? declared->format : source->type.format;

    if (dg_format_is_tiled(format))
        return dg_refuse(match, "the weight \"%s\" is %s", source->name, dg_format_name(format));
    return true;
}

static const dg_guard nd_weight = {"format", weight_is_nd, "The weight is ND."};

#define NODE "y = GroupedMatmulFinalizeRouting(x, w, scale, ...)"
#define FLAG_CLEAR "y: transpose_w = false;"
#define FLAG_SET "y: transpose_w = true;"
#define CHANNEL_SCALE_NOTES                                                                        \
    DG_SWAP_NOTES("scale", "[E, N, 1]", "[N, 1] or [E, N, 1]", "[1, N] or [E, 1, N]", "[E, 1, N]") \
    "scale: [E, 1, N];"
#define GUARDS                                                                               \
    &dg_guard_swap_flag, &dg_guard_swap_types, &dg_guard_swap_ranks, &dg_guard_one_consumer, \
        &nd_weight, &dg_guard_true_swap, &dg_guard_bitcast_width, &dg_guard_packed_along_k

// clang-format off
#define SAMPLE(e, operands) \
    DG_SAMPLE(operands DG_SHAPED("group_list", e) DG_SHAPED("row_index", 4) DG_SET("y.output_bs", 3))
#define CHANNEL_SAMPLE(e) \
    SAMPLE(e, DG_WEIGHT_SAMPLE("int8", 2, e) DG_TYPED("scale_source", "float32", e,6,1) \
              DG_SHAPED("scale_flat", e,6,1) DG_SHAPED("scale_turned", e,1,6) \
              DG_SHAPED("scale_swapped", e,1,6) DG_SET("scale.type", 0))
#define MX_SAMPLE(e) SAMPLE(e, DG_WEIGHT_SAMPLE("float8_e4m3fn", 36, e) DG_MX_SCALE_SAMPLE(e))
// clang-format on

/* Where two patterns fit, the higher is the one reported. */
static const dg_rule rules[] = {
    {
        .name = "FR6",
        .pattern = DG_EITHER_SWAP("w") "w_typed = Bitcast(w_swapped);" DG_TAIL("w_swapped")
            DG_EITHER_SWAP("scale") DG_MAYBE_BITCAST("scale") NODE,
        .result = "w_typed = Bitcast(w_source);" DG_TAIL("w_source") DG_FROM_EITHER("scale") NODE,
        .guards = {&dg_guard_mx, GUARDS, &dg_guard_tail},
        .rewrite = dg_absorb_swaps,
        .sample = SAMPLE(2, DG_PACKED_WEIGHT_SAMPLE DG_MX_SCALE_SAMPLE(2)),
        .notes = DG_PACKED_WEIGHT_NOTES DG_MX_SCALE_NOTES FLAG_CLEAR,
        .notes_after = DG_PACKED_WEIGHT_AFTER DG_MX_SCALE_AFTER FLAG_SET,
    },
    {
        .name = "FR5",
        .pattern = DG_EITHER_SWAP("w") DG_MAYBE_BITCAST("w") DG_EITHER_SWAP("scale")
            DG_BITCAST("scale") NODE,
        .result = DG_FROM_EITHER("w") DG_FROM_BITCAST("scale") NODE,
        .guards = {&dg_guard_mx, GUARDS},
        .rewrite = dg_absorb_swaps,
        .sample = MX_SAMPLE(1),
        .notes = DG_WEIGHT_NOTES DG_MX_SCALE_NOTES FLAG_CLEAR,
        .notes_after = DG_WEIGHT_AFTER DG_MX_SCALE_AFTER FLAG_SET,
    },
    {
        .name = "FR4",
        .pattern = DG_EITHER_SWAP("w") DG_MAYBE_BITCAST("w") DG_EITHER_SWAP("scale")
            DG_NO_BITCAST("scale") NODE,
        .result = DG_FROM_EITHER("w") DG_FROM_SOURCE("scale") NODE,
        .guards = {&dg_guard_mx, &dg_guard_some_chain, GUARDS},
        .rewrite = dg_absorb_swaps,
        .near_miss = "w_swapped",
        .sample = MX_SAMPLE(1),
        .notes = DG_WEIGHT_NOTES DG_MX_SCALE_NOTES FLAG_CLEAR,
        .notes_after = DG_WEIGHT_AFTER DG_MX_SCALE_AFTER FLAG_SET,
    },
    {
        .name = "FR3",
        .pattern =
            DG_DIRECT("w") DG_MAYBE_BITCAST("w") DG_DIRECT("scale") DG_NO_BITCAST("scale") NODE,
        .result = DG_FROM_EITHER("w") DG_FROM_SOURCE("scale") NODE,
        .guards = {&dg_guard_mx, GUARDS},
        .rewrite = dg_absorb_swaps,
        .sample = MX_SAMPLE(2),
        .notes = DG_WEIGHT_NOTES DG_MX_SCALE_NOTES FLAG_CLEAR,
        .notes_after = DG_WEIGHT_AFTER DG_MX_SCALE_AFTER FLAG_SET,
    },
    {
        .name = "FR2",
        .pattern =
            DG_CHAIN("w") DG_MAYBE_BITCAST("w") DG_CHAIN("scale") DG_MAYBE_BITCAST("scale") NODE,
        .result = DG_FROM_EITHER("w") DG_FROM_EITHER("scale") NODE,
        .guards = {&dg_guard_not_mx, GUARDS},
        .rewrite = dg_absorb_swaps,
        .near_miss = "w_turned",
        .sample = CHANNEL_SAMPLE(1),
        .notes = DG_WEIGHT_NOTES CHANNEL_SCALE_NOTES FLAG_CLEAR,
        .notes_after = DG_WEIGHT_AFTER "scale: [E, N, 1];" FLAG_SET,
    },
    {
        .name = "FR1",
        .pattern =
            DG_DIRECT("w") DG_MAYBE_BITCAST("w") DG_CHAIN("scale") DG_MAYBE_BITCAST("scale") NODE,
        .result = DG_FROM_EITHER("w") DG_FROM_EITHER("scale") NODE,
        .guards = {&dg_guard_not_mx, GUARDS},
        .rewrite = dg_absorb_swaps,
        .near_miss = "w_swapped",
        .sample = CHANNEL_SAMPLE(2),
        .notes = DG_WEIGHT_NOTES CHANNEL_SCALE_NOTES FLAG_CLEAR,
        .notes_after = DG_WEIGHT_AFTER "scale: [E, N, 1];" FLAG_SET,
    },
};

const dg_pass dg_pass_finalize_routing_transpose = {
    .name = "GroupedMatmulFinalizeRoutingTransposeFusionPass",
    .summary = "Absorbs a transpose of GroupedMatmulFinalizeRouting's weight and scale",
    .cann_stage = "AfterInferShape",
    .details = DG_SWAP_FORMS_TEXT DG_SHAPE_LETTERS_TEXT,
    .changed =
        "transpose_w becomes true. The weight's descriptor goes from [E, K, N] to [E, N, K], "
        "an MX scale's from [E, Kb, N, 2] to [E, N, Kb, 2], and a per-channel scale's from "
        "[E, 1, N] to [E, N, 1]. " DG_TAIL_CHANGE_TEXT,
    .kept = DG_SWAP_KEPT_TEXT,
    .never = "A swap of x or of its token scale is not fused. An int4 or FRACTAL_NZ weight is not "
             "fused. An MX node with only one side swapped is not fused. A per-channel scale must "
             "come from a chain, so a plain [E, N] scale blocks the pass. " DG_UNSOUND_SWAPS_TEXT,
    .preconditions = {&dg_guard_target},
    .rules = rules,
    .n_rules = DG_COUNT(rules),
};
