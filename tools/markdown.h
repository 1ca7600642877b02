/* The generated pages of docs/. */
#ifndef DG_TOOLS_MARKDOWN_H
#define DG_TOOLS_MARKDOWN_H

#include "rewrite/pass.h"

#include <stdio.h>

dg_status write_guide(const dg_pass *pass, FILE *out, dg_error *err);
void write_pass_index(FILE *out);
void write_operator_table(FILE *out);

#endif
