/* What a node of GenAI's graph does to the tokens. */
#ifndef DG_IMPORT_GENAI_NODES_H
#define DG_IMPORT_GENAI_NODES_H

#include "graph/graph.h"

/* The tokens of a step belong to many sequences, so nothing but attention may mix them. The flags
 * say whether its first two inputs vary with the tokens. */
bool dg_keeps_tokens_apart(const dg_node *node, bool first_varies, bool second_varies);
/* A file may drop all but the last token before its head, by a Gather and an Unsqueeze. */
bool dg_keeps_last_token(const dg_node *node);
/* 0 unless the node is LongRoPE's choice: If(length > the switch). */
int64_t dg_rope_switch_of(const dg_node *node);

#endif
