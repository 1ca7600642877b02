#include "base/budget.h"

#include "base/results.h"
#include "base/text.h"
#include "base/util.h"

bool dg_budget_take(dg_budget *budget, size_t bytes)
{
    if (budget && bytes > (size_t)dg_max(budget->limit - budget->used, 0)) {
        budget->refusal.wanted = bytes < INT64_MAX ? (int64_t)bytes : INT64_MAX;
        budget->refusal.used = budget->used;
        return false;
    }
    dg_budget_add(budget, bytes);
    return true;
}

void dg_budget_add(dg_budget *budget, size_t bytes)
{
    if (budget)
        budget->used += (int64_t)bytes;
}

void dg_budget_give_back(dg_budget *budget, size_t bytes)
{
    if (budget)
        budget->used -= (int64_t)bytes;
}

void *dg_budget_alloc(dg_budget *budget, size_t bytes)
{
    if (!dg_budget_take(budget, bytes))
        return NULL;

    void *buffer = dg_result_alloc(bytes);
    if (!buffer)
        dg_budget_give_back(budget, bytes);
    return buffer;
}

dg_status dg_budget_explain(const dg_budget *budget, dg_status status, dg_error *err)
{
    if (status != DG_ERR_MEMORY || budget->refusal.wanted == 0)
        return status;
    return dg_fail_append(err, ": %s more would exceed memory_limit, which is %s, with %s in use",
                          dg_bytes_text((double)budget->refusal.wanted).text,
                          dg_bytes_text((double)budget->limit).text,
                          dg_bytes_text((double)budget->refusal.used).text);
}
