/* The tensors that a model's file names, and the names of their files in a dump. */
#ifndef DG_DUMP_CATALOGUE_H
#define DG_DUMP_CATALOGUE_H

#include "base/map.h"
#include "runtime/program.h"

typedef struct dg_named_tensor {
    const char *name;
    const char *stem; /* of its file: the name, if a file may have that */
    const dg_value *value;
    int n_steps; /* the instructions that have run when it is looked at */
} dg_named_tensor;

/* A zeroed one may be freed. */
typedef struct dg_catalogue {
    DG_LIST(dg_named_tensor) tensors; /* in the graph's order; a constant before its first reader */
    dg_map by_stem;
    dg_map by_loose_name, by_port; /* for other tools' names */
    dg_arena texts;
} dg_catalogue;

/* Of a program that no pass has changed. It leaves out sequences, optionals, the insides of
 * subgraphs, and optional results that nothing reads. False if memory is short. */
bool dg_catalogue_make(dg_catalogue *catalogue, const dg_program *program);
void dg_catalogue_free(dg_catalogue *catalogue);

/* The tensor that a file of a dump holds. If there is none, gives NULL and the reason. */
const dg_named_tensor *dg_catalogue_find(const dg_catalogue *catalogue, const char *file,
                                         const char **reason);

#endif
