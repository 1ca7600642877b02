#include "executor.h"

#include "registry.h"

#include <stdlib.h>

aclnnStatus check_span(const char *function, const struct span *span)
{
    size_t room = registry_room(span->data);

    if (span->bytes <= room)
        return ACLNN_SUCCESS;
    if (!span->data)
        return fail(function, ACLNN_ERR_PARAM_NULLPTR, "the data of %s is null", span->name);
    if (room == 0)
        return fail(function, ACLNN_ERR_PARAM_INVALID,
                    "the data of %s is not from aclrtMalloc, or has been freed", span->name);
    return fail(function, ACLNN_ERR_PARAM_INVALID, "%s needs %zu bytes, but its allocation has %zu",
                span->name, span->bytes, room);
}

void executor_release(struct executor *executor)
{
    for (size_t i = 0; i < executor->n_stages; i++)
        dg_operator_free(executor->stages[i].prepared);
    for (size_t i = 0; i < executor->n_temporaries; i++)
        free(executor->temporaries[i]);
}

static aclnnStatus run(const char *function, const struct executor *executor)
{
    for (size_t i = 0; i < executor->n_spans; i++) {
        aclnnStatus status = check_span(function, &executor->spans[i]);
        if (status != ACLNN_SUCCESS)
            return status;
    }
    for (size_t i = 0; i < executor->n_stages; i++) {
        const struct stage *stage = &executor->stages[i];
        dg_error err;
        if (dg_operator_run(stage->prepared, stage->inputs, stage->outputs, &err) != DG_OK) {
            reword(&err, &stage->wording);
            return fail(function, status_of(&err), "%s", err.message);
        }
    }
    return ACLNN_SUCCESS;
}

aclnnStatus execute(const char *function, aclOpExecutor *handle, aclrtStream stream)
{
    struct executor executor;

    if (!handle)
        return fail_on_null(function, ACLNN_ERR_PARAM_NULLPTR, "executor");
    if (aclrtSynchronizeStream(stream) != ACL_SUCCESS)
        return fail_on_handle(function, ACLNN_ERR_PARAM_INVALID, "stream");
    if (!registry_remove(KIND_EXECUTOR, handle, &executor))
        return fail(function, ACLNN_ERR_PARAM_INVALID,
                    "executor was never created, or has been run already");

    aclnnStatus status = run(function, &executor);
    executor_release(&executor);
    return status;
}
