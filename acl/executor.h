/* What an operator's first phase leaves for its second: Dougong's operators, to be run in order. */
#ifndef ACL_EXECUTOR_H
#define ACL_EXECUTOR_H

#include "dougong/operator.h"
#include "status.h"

/* Enough for every aclnn operator here, whatever its arguments. */
enum { MAX_INPUTS = 10, MAX_OUTPUTS = 4, MAX_STAGES = 10, MAX_SPANS = 16 };

struct stage {
    dg_operator *prepared;
    const void *inputs[MAX_INPUTS];
    void *outputs[MAX_OUTPUTS];
    struct wording wording;
};

/* The memory of one of the caller's tensors. */
struct span {
    const char *name;
    const void *data;
    size_t bytes;
};

struct executor {
    struct stage stages[MAX_STAGES];
    void *temporaries[MAX_STAGES];
    struct span spans[MAX_SPANS]; /* checked in both phases: a program may free one in between */
    size_t n_stages, n_temporaries, n_spans;
};

/* Fails, as `function`, unless the span lies within a live allocation. */
aclnnStatus check_span(const char *function, const struct span *span);

void executor_release(struct executor *executor);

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
