/* What every picture shares: the look, and text that stays text in Graphviz's HTML-like labels. */
#ifndef DG_DESCRIBE_DOT_H
#define DG_DESCRIBE_DOT_H

#include <stdio.h>

/* Attributes of nodes. */
#define DG_DOT_PLAIN "color=\"#6e7781\" fillcolor=\"#f6f8fa\""
#define DG_DOT_MADE "color=\"#1a7f37\" fillcolor=\"#dafbe1\""
#define DG_DOT_BOUNDARY "shape=ellipse margin=\"0.04,0.02\" color=\"#0969da\" fillcolor=\"#ddf4ff\""

/* Colours of text. */
#define DG_DOT_QUIET_INK "#57606a"
#define DG_DOT_MADE_INK "#1a7f37"
#define DG_DOT_CONSTANT_INK "#9a6700"

/* Opens the digraph, which the caller closes with a brace. */
void dg_dot_begin(FILE *out);

/* Prints UTF-8 text inside a label. Of a very long one only the end is kept. */
void dg_dot_text(const char *text, FILE *out);

#endif
