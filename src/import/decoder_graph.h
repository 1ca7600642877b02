/* The inputs and outputs of a decoder graph, as graph/language.h lists them. */
#ifndef DG_IMPORT_DECODER_GRAPH_H
#define DG_IMPORT_DECODER_GRAPH_H

#include "graph/model.h"

/* Makes the model's graph, with no nodes, and with caches that have no type yet. `info` is copied.
 * False if memory is short. */
bool dg_decoder_graph_create(dg_model *model, const dg_language_info *info, int layers);

/* One of DG_DECODER_TOKENS and its like. */
static inline dg_value *dg_decoder_input(const dg_graph *graph, int index)
{
    return graph->inputs[index].value;
}

/* For a model with a `rope_switch`. */
dg_value *dg_decoder_is_long(const dg_graph *graph);
/* Gives a layer's cache its type. */
dg_value *dg_decoder_cache(dg_graph *graph, int layer, dg_dtype dtype, int64_t kv_heads,
                           int64_t head_size, int64_t value_size);

void dg_decoder_set_next_cache(dg_graph *graph, int layer, dg_value *cache);
void dg_decoder_set_logits(dg_graph *graph, dg_value *logits);

#endif
