/* Comparing a device's dump with a model, tensor by tensor.
 *
 * The model runs twice, in step. One run is the reference. The other goes on from each tensor that
 * the dump has, so it gives what the next node should have made of the device's own operands. */
#ifndef DG_DUMP_COMPARISON_H
#define DG_DUMP_COMPARISON_H

#include "dump/finding.h"

typedef struct dg_dump_files {
    const char *const *names;
    size_t count;
    /* Gives data for free(). `dtype` is the tensor's. */
    dg_status (*read)(const void *context, const char *name, dg_dtype dtype, dg_tensor *content,
                      dg_error *err);
    const void *context;
    double tolerance; /* as `fixed_tolerance` */
} dg_dump_files;

typedef struct dg_stray_file {
    const char *name, *reason;
} dg_stray_file;

/* A zeroed one may be freed. It borrows the files' names, and the program's. */
typedef struct dg_comparison {
    dg_catalogue catalogue;
    DG_LIST(dg_finding) findings; /* in the graph's order */
    DG_LIST(dg_stray_file) strays;
    size_t n_absent; /* the results that the dump lacks */
    /* The first finding that is a difference, and the first that is no inherited one; or NULL. */
    const dg_finding *first_difference, *first_wrong;
    /* The nodes before `first_wrong`'s that lead to it through results that the dump lacks. */
    DG_LIST(const dg_node *) suspects;
} dg_comparison;

dg_status dg_compare_dump(dg_program *program, const dg_team *team, const dg_tensor *const *inputs,
                          const dg_dump_files *files, dg_comparison *comparison, dg_error *err);
void dg_comparison_free(dg_comparison *comparison);

#endif
