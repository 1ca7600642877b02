#include "executor.h"

#include "descriptors.h"

#include <stdalign.h>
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

struct block {
    struct block *previous;
    alignas(max_align_t) char bytes[];
};

void *executor_allocate(struct executor *executor, size_t bytes)
{
    struct block *block = bytes < PTRDIFF_MAX / 2 ? malloc(sizeof *block + bytes) : NULL;

    if (!block)
        return NULL;
    block->previous = executor->memory;
    executor->memory = block;
    return block->bytes;
}

void executor_release(struct executor *executor)
{
    for (struct stage *stage = executor->first_stage; stage; stage = stage->next)
        dg_operator_free(stage->prepared);
    while (executor->memory) {
        struct block *previous = executor->memory->previous;
        free(executor->memory);
        executor->memory = previous;
    }
}

static aclnnStatus run_stage(const char *function, const struct stage *stage)
{
    dg_error err;

    if (stage->run)
        return stage->run(function, stage->context);
    if (dg_operator_run(stage->prepared, stage->inputs, stage->outputs, &err) == DG_OK)
        return ACLNN_SUCCESS;
    reword(&err, &stage->wording);
    return fail(function, status_of(&err), "%s", err.message);
}

static aclnnStatus run(const char *function, const struct executor *executor)
{
    aclnnStatus status = ACLNN_SUCCESS;

    for (const struct span *span = executor->spans; span && !status; span = span->next)
        status = check_span(function, span);
    for (const struct stage *stage = executor->first_stage; stage && !status; stage = stage->next)
        status = run_stage(function, stage);
    return status;
}

aclnnStatus executor_take(const char *function, const aclOpExecutor *handle, aclnnStatus if_null,
                          struct executor *executor)
{
    *executor = (struct executor){.is_taken = true};
    if (!handle)
        return fail_on_null(function, if_null, "executor");
    if (!registry_swap(KIND_EXECUTOR, handle, executor))
        return fail(function, ACLNN_ERR_PARAM_INVALID,
                    "executor was never created, or has been run already or destroyed");
    if (executor->is_taken)
        return fail(function, ACLNN_ERR_PARAM_INVALID, "executor is in use by another thread");
    return ACLNN_SUCCESS;
}

static void *address_now(const aclTensor *handle, const void *before)
{
    struct tensor tensor = {.data = (void *)before};

    registry_read(KIND_TENSOR, handle, &tensor);
    return tensor.data;
}

void executor_follow_tensors(const struct executor *executor)
{
    for (struct span *span = executor->spans; span; span = span->next)
        span->data = address_now(span->handle, span->data);
    for (struct stage *stage = executor->first_stage; stage; stage = stage->next) {
        for (size_t i = 0; i < stage->n_inputs; i++)
            stage->inputs[i] = address_now(stage->input_handles[i], stage->inputs[i]);
        for (size_t i = 0; i < stage->n_outputs; i++)
            stage->outputs[i] = address_now(stage->output_handles[i], stage->outputs[i]);
    }
}

aclnnStatus execute(const char *function, aclOpExecutor *handle, aclrtStream stream)
{
    struct executor executor;

    if (stream && !registry_read(KIND_STREAM, stream, NULL))
        return fail_on_handle(function, ACLNN_ERR_PARAM_INVALID, "stream");

    aclnnStatus status = executor_take(function, handle, ACLNN_ERR_PARAM_NULLPTR, &executor);
    if (status != ACLNN_SUCCESS)
        return status;
    if (executor.is_repeatable)
        executor_follow_tensors(&executor);
    status = run(function, &executor);
    if (executor.is_repeatable) {
        registry_write(KIND_EXECUTOR, handle, &executor);
    } else {
        registry_remove(KIND_EXECUTOR, handle, NULL);
        executor_release(&executor);
    }
    return status;
}
