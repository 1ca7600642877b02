/* The generated pages of docs/. */
#ifndef DG_TOOLS_MARKDOWN_H
#define DG_TOOLS_MARKDOWN_H

#include <stdio.h>

extern const char generated_notice[];

void write_pass_index(FILE *out);
void write_operator_table(FILE *out);

#endif
