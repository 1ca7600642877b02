/* CANN's pass for the transposed weight of a GroupedMatmulSwigluQuantV2. See passes/cann/swap.h. */
#include "passes/cann/swap.h"
#include "passes/passes.h"

/* Pattern 6 serves e2m1, which is always MX, and HiFloat8, which never is. */
static bool scale_suits_weight(dg_match *match)
{
    dg_dtype dtype = dg_bound_type(match, "w")->dtype;
    return dtype == (dg_bound(match, "scale_source") ? DG_FLOAT4_E2M1 : DG_HIFLOAT8);
}

static const dg_guard scale_of_pattern_6 = {
    NULL, scale_suits_weight,
    "The weight is e2m1 and its scale is swapped, or it is HiFloat8 and its scale is untouched."};

#define NODE "y = GroupedMatmulSwigluQuantV2(x, x_scale, groups, w, scale, ...)"
#define FLAG_CLEAR "y: transpose_weight = false;"
#define FLAG_SET "y: transpose_weight = true;"
#define GUARDS                                                                               \
    &dg_guard_swap_flag, &dg_guard_swap_types, &dg_guard_swap_ranks, &dg_guard_one_consumer, \
        &dg_guard_true_swap, &dg_guard_bitcast_width, &dg_guard_packed_along_k

// clang-format off
#define CHANNEL_SAMPLE(e) \
    DG_SAMPLE(DG_WEIGHT_SAMPLE("int8", 2, e) DG_TYPED("scale", "float32", e,6) \
              DG_TYPED("x_scale", "float32", 4) DG_SHAPED("groups", e))
#define MX_SAMPLE_OF(e, weight) \
    DG_SAMPLE(weight DG_MX_SCALE_SAMPLE(e) DG_TYPED("x_scale", "float8_e8m0", 4,1,2) \
              DG_SHAPED("groups", e) DG_SET("y.dequant_mode", 2) DG_SET("y.quant_mode", 2) \
              DG_SET("y.quant_dtype", 36))
#define MX_SAMPLE(e) MX_SAMPLE_OF(e, DG_WEIGHT_SAMPLE("float8_e4m3fn", 36, e))
// clang-format on

/* Where two patterns fit, the higher is the one reported. */
static const dg_rule rules[] = {
    {
        .name = "SW6",
        .pattern = DG_EITHER_SWAP("w") "w_typed = Bitcast(w_swapped); w_typed = w_swapped;" DG_TAIL(
            "w_swapped") DG_EITHER_SWAP("scale")
            DG_MAYBE_BITCAST("scale") "scale = untouched;" NODE,
        .result = "w_typed = Bitcast(w_source); w_typed = w_source;" DG_TAIL("w_source")
            DG_FROM_EITHER("scale") "scale = untouched;" NODE,
        .guards = {&scale_of_pattern_6, GUARDS, &dg_guard_tail},
        .rewrite = dg_absorb_swaps,
        .sample = MX_SAMPLE_OF(2, DG_PACKED_WEIGHT_SAMPLE),
        .notes = DG_PACKED_WEIGHT_NOTES DG_MX_SCALE_NOTES FLAG_CLEAR,
        .notes_after = DG_PACKED_WEIGHT_AFTER DG_MX_SCALE_AFTER FLAG_SET,
    },
    {
        .name = "SW5",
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
        .name = "SW4",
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
        .name = "SW3",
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
        .name = "SW2",
        .pattern = DG_CHAIN("w") DG_MAYBE_BITCAST("w") NODE,
        .result = DG_FROM_EITHER("w") NODE,
        .guards = {&dg_guard_not_mx, GUARDS},
        .rewrite = dg_absorb_swaps,
        .sample = CHANNEL_SAMPLE(1),
        .notes = DG_WEIGHT_NOTES FLAG_CLEAR,
        .notes_after = DG_WEIGHT_AFTER FLAG_SET,
    },
    {
        .name = "SW1",
        .pattern = DG_DIRECT("w") DG_MAYBE_BITCAST("w") NODE,
        .result = DG_FROM_EITHER("w") NODE,
        .guards = {&dg_guard_not_mx, GUARDS},
        .rewrite = dg_absorb_swaps,
        .sample = CHANNEL_SAMPLE(2),
        .notes = DG_WEIGHT_NOTES FLAG_CLEAR,
        .notes_after = DG_WEIGHT_AFTER FLAG_SET,
    },
};

const dg_pass dg_pass_swiglu_quant_transpose = {
    .name = "GroupedMatmulSwigluQuantTransposeFusionPass",
    .summary = "Absorbs a transpose of GroupedMatmulSwigluQuantV2's weight and MX scale",
    .cann_stage = "AfterInferShape",
    .details = DG_SWAP_FORMS_TEXT DG_SHAPE_LETTERS_TEXT
    " The picture of pattern 6 shows the shapes for a source that is packed in bytes.",
    .changed =
        "transpose_weight becomes true. The weight's descriptor goes from [E, K, N] to "
        "[E, N, K], and an MX scale's from [E, Kb, N, 2] to [E, N, Kb, 2]. " DG_TAIL_CHANGE_TEXT,
    .kept = DG_SWAP_KEPT_TEXT " A per-channel scale is untouched.",
    .never = "A swap of x or of its scale is not fused. An int4 weight is not fused. An MX node "
             "with only one side swapped is not fused. " DG_UNSOUND_SWAPS_TEXT,
    .preconditions = {&dg_guard_target},
    .rules = rules,
    .n_rules = DG_COUNT(rules),
};
