/* What an operator's first phase leaves for its second: stages, to be run in order. */
#ifndef ACL_EXECUTOR_H
#define ACL_EXECUTOR_H

#include "dougong/operator.h"
#include "status.h"

/* Work that is no operator of Dougong's. It records a failure as one of `function`. */
typedef aclnnStatus kernel(const char *function, void *context);

/* One of Dougong's operators, or else a kernel. */
struct stage {
    struct stage *next;
    dg_operator *prepared;
    const void **inputs;
    void **outputs;
    size_t n_inputs, n_outputs;
    const aclTensor **input_handles, **output_handles; /* NULL for a temporary */
    struct wording wording;
    kernel *run;
    void *context;
};

/* The memory of one of the caller's tensors. */
struct span {
    struct span *next;
    const char *name;
    const void *data;
    size_t bytes;
    const aclTensor *handle;
};

struct executor {
    struct stage *first_stage, *last_stage;
    struct span *spans, *last_span; /* checked in both phases: a program may free one in between */
    struct block *memory;           /* which holds the stages and the spans too */
    bool is_repeatable;
    bool is_taken; /* then this only holds its place in the registry */
};

/* Fails, as `function`, unless the span lies within a live allocation. */
aclnnStatus check_span(const char *function, const struct span *span);

/* NULL if memory is short. */
void *executor_allocate(struct executor *executor, size_t bytes);
void executor_release(struct executor *executor);

/* Gives one thread the executor, until it writes it back to the registry or removes it. */
aclnnStatus executor_take(const char *function, const aclOpExecutor *handle, aclnnStatus if_null,
                          struct executor *executor);
/* Takes up the addresses that the caller's tensors have now, of those that still exist. */
void executor_follow_tensors(const struct executor *executor);

/* The second phase of any operator. */
aclnnStatus execute(const char *function, aclOpExecutor *handle, aclrtStream stream);

/* Defines it under an operator's name. */
#define SECOND_PHASE(function)                                                             \
    aclnnStatus function(void *workspace, uint64_t workspaceSize, aclOpExecutor *executor, \
                         aclrtStream stream)                                               \
    {                                                                                      \
        (void)workspace;                                                                   \
        (void)workspaceSize;                                                               \
        return execute(__func__, executor, stream);                                        \
    }

#endif
