/* An operator's first phase: reading its arguments, and saying which of Dougong's operators do it.
 *
 * The first failure sticks: later calls do nothing and give absent operands, and plan_end returns
 * the status. So a first phase is written straight through. */
#ifndef ACL_PLAN_H
#define ACL_PLAN_H

#include "chips.h"
#include "descriptors.h"
#include "executor.h"

enum { CANN_MAX_RANK = 8 }; /* of an argument, on an Ascend target */

struct plan {
    const char *function;
    aclnnStatus status;
    bool is_ascend; /* then CANN's own limits apply */
    enum chip chip;
    const struct api_rules *rules; /* NULL if none apply */
    /* What CANN returns varies with the operator. */
    aclnnStatus shape_status; /* for shapes that one of Dougong's operators refuses */
    aclnnStatus view_status;  /* for a view past its storage shape */
    aclnnStatus null_status;
    const dg_options *options;
    struct executor executor;
};

void plan_begin(struct plan *plan, const char *function);
/* Hands out the executor, or releases it after a failure. */
aclnnStatus plan_end(struct plan *plan, uint64_t *workspaceSize, aclOpExecutor **executor);

bool plan_is_ok(const struct plan *plan);
void plan_fail(struct plan *plan, aclnnStatus status, const char *format, ...) PRINTF(3, 4);
/* Passes on what Dougong said of an argument. */
void plan_blame(struct plan *plan, const char *name, const dg_error *err);
/* Fails with ACLNN_ERR_PARAM_INVALID unless the condition holds. */
void plan_require(struct plan *plan, bool condition, const char *format, ...) PRINTF(3, 4);
/* As on a device, a null pointer is reported in preference to any other mistake. */
void plan_require_pointer(struct plan *plan, const char *name, const void *pointer);

/* ---- Arguments ---- */

enum argument_flags {
    REQUIRED = 0,
    OPTIONAL = 1 << 0,
    WITHOUT_DATA = 1 << 1,
    UNCHECKED = 1 << 2, /* but for the chip's rules: the caller calls check_tensor */
};

struct tensor read_tensor(struct plan *plan, const char *name, const aclTensor *handle,
                          unsigned flags);
struct tensor read_scalar(struct plan *plan, const char *name, const aclScalar *handle);
/* Any array or list. The copy lives as long as the executor; an absent one is empty. */
struct array read_array(struct plan *plan, enum kind kind, const char *name, const void *handle,
                        unsigned flags);
/* What read_tensor checks: the descriptor, and that it lies within its allocation. */
void check_tensor(struct plan *plan, const char *name, const struct tensor *tensor, unsigned flags);
/* Each element becomes several of 4 bits, along the axis that is innermost in memory. */
void see_as_nibbles(struct plan *plan, struct tensor *tensor, dg_dtype dtype);

/* These name an argument as the function's parameter is named. */
#define TENSOR(plan, argument, flags) read_tensor(plan, #argument, argument, flags)
#define INT_ARRAY(plan, argument, flags) \
    read_array(plan, KIND_INT_ARRAY, #argument, argument, flags)
// clang-format off
#define INT_ATTRIBUTE(name, argument) {#argument, {(name), DG_ATTRIBUTE_INT, .i = (argument)}}
#define FLOAT_ATTRIBUTE(name, argument) \
    {#argument, {(name), DG_ATTRIBUTE_FLOAT, .f = (float)(argument)}}
// clang-format on

/* ---- Steps ---- */

enum { MAX_INPUTS = 10, MAX_OUTPUTS = 4, MAX_ATTRIBUTES = 8 };

struct binding {
    const char *port;
    struct tensor tensor;
};

/* One of Dougong's operators. An absent input is left out, and an absent output is a temporary. */
struct step {
    const char *op;
    struct binding inputs[MAX_INPUTS];
    struct binding outputs[MAX_OUTPUTS];
    struct attribute {
        const char *argument; /* NULL if the caller did not give it */
        dg_attribute value;
    } attributes[MAX_ATTRIBUTES];
};

/* Fills in the step's temporaries, and gives its first output. */
struct tensor plan_add(struct plan *plan, struct step *step);
/* To a dense temporary. */
struct tensor plan_copy(struct plan *plan, struct tensor tensor, dg_dtype dtype);
/* The tensor itself if it has this dtype, else a temporary. */
struct tensor plan_cast(struct plan *plan, struct tensor tensor, dg_dtype dtype);
/* Copies to `out`, in its dtype. */
void plan_store(struct plan *plan, struct tensor tensor, struct tensor out);
/* Between a plain format and a tiled one, whose side may be described as its storage array. */
struct tensor plan_convert(struct plan *plan, struct tensor from, dg_format from_format,
                           struct tensor to, dg_format to_format);

/* Has the second phase call a function, with a copy of the context. */
void plan_add_kernel(struct plan *plan, kernel *run, const void *context, size_t size);
/* An empty stage, with room for the addresses. NULL after a failure. */
struct stage *plan_add_stage(struct plan *plan, size_t n_inputs, size_t n_outputs);
void stage_add_input(struct stage *stage, const struct tensor *tensor);
void stage_add_output(struct stage *stage, const struct tensor *tensor);
/* Passes on why Dougong refused a stage's operator. */
void plan_refuse(struct plan *plan, const struct stage *stage, dg_error *err);

/* Its elements are not initialised. */
struct tensor plan_temporary(struct plan *plan, const char *name, dg_descriptor descriptor);
/* Memory that lives as long as the executor. NULL after a failure. */
void *plan_allocate(struct plan *plan, size_t bytes);

#endif
