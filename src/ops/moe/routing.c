#include "ops/moe/routing.h"

#include "ops/index/indexing.h"

dg_status dg_sort_by_expert(const dg_run *run, const dg_tensor *choices, int64_t n_experts,
                            dg_routing *routing)
{
    const int64_t n_rows = dg_type_count(&choices->type), k = choices->type.dims[1];
    int32_t *order = dg_run_scratch(run, dg_dtype_bytes(DG_INT32, n_rows));
    /* First the counts, then each expert's next free row. */
    int64_t *next = dg_run_scratch(run, dg_dtype_bytes(DG_INT64, n_experts));

    *routing = (dg_routing){n_rows, n_experts, k, order, next};
    if (!order || !next)
        return run->err->status;
    memset(next, 0, (size_t)n_experts * sizeof *next);
    for (int64_t position = 0; position < n_rows; position++) {
        int64_t expert = dg_index_at(choices, position);
        if (expert < 0 || expert >= n_experts)
            return dg_run_fail(run, DG_ERR_VALUE,
                               "expert_idx[%" PRId64 ", %" PRId64 "] is %" PRId64
                               ", which is out of range for %" PRId64 " experts",
                               position / k, position % k, expert, n_experts);
        next[expert]++;
    }
    for (int64_t expert = 0, start = 0; expert < n_experts; expert++) {
        int64_t count = next[expert];
        next[expert] = start;
        start += count;
    }
    for (int32_t position = 0; position < n_rows; position++)
        order[next[dg_index_at(choices, position)]++] = position;
    return DG_OK;
}
