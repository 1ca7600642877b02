#include "ops/attention/paged_attention.h"

int64_t dg_page_elements(dg_dtype dtype, int64_t head_size, int64_t value_size)
{
    int64_t scale_bytes = dtype == DG_INT8 ? 2 * sizeof(float) : 0;
    return DG_PAGE_TOKENS * (head_size + value_size + scale_bytes);
}
