/* A pass's guide as a page of Markdown, with a picture for each rule. */
#ifndef DG_DESCRIBE_MARKDOWN_H
#define DG_DESCRIBE_MARKDOWN_H

#include "describe/json.h"
#include "passes/pipeline.h"

/* Only code between backticks is markup. */
void dg_write_markdown(const char *text, FILE *out);

/* Gives `files` the text of "PASS.md", and the DOT of each "PASS/RULE.svg". */
dg_status dg_add_guide_files(json_t *files, const dg_stage *pipeline, const dg_pass *pass,
                             dg_error *err);

#endif
