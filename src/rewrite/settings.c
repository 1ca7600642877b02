#include "rewrite/settings.h"

/* Skipping padding comes last, since verifying it clears rows of the reference. */
bool dg_move_lossy_option(dg_settings *from, dg_settings *to)
{
    if (from->weight_bits) {
        to->weight_bits = from->weight_bits;
        from->weight_bits = 0;
    } else if (from->expert_dtype) {
        to->expert_dtype = from->expert_dtype;
        from->expert_dtype = DG_UNDEFINED;
    } else if (from->precision == DG_BFLOAT16) {
        to->precision = from->precision;
        from->precision = DG_UNDEFINED;
    } else if (from->skips_padding) {
        to->skips_padding = true;
        from->skips_padding = false;
    } else {
        return false;
    }
    return true;
}
