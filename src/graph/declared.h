/* The bytes of a weight that is declared but stored nowhere, in a model that is only planned. They
 * read as ordinary numbers, neither 0 nor 1, so that passes treat them as they would real ones. */
#ifndef DG_GRAPH_DECLARED_H
#define DG_GRAPH_DECLARED_H

#include "graph/model.h"

dg_source dg_declared_source(size_t size);
/* It takes NULL. Parts of declared sources are declared too, and so are joins of them. */
bool dg_is_declared(const dg_source *source);
/* NULL if memory is short. */
dg_constant *dg_constant_declare(dg_model *model, const dg_type *type);

#endif
