/* A pass's guide, made from its definition alone. A format decides how it looks. */
#ifndef DG_DESCRIBE_GUIDE_H
#define DG_DESCRIBE_GUIDE_H

#include "passes/pipeline.h"

#include <stdio.h>

/* Texts are plain, but for code between backticks. */
typedef struct dg_guide_format {
    void (*heading)(int level, const char *text, FILE *out); /* 1 is the title */
    void (*paragraph)(const char *text, FILE *out);
    void (*guard)(const char *name, const char *text, FILE *out);
    /* `condition` is a paragraph, and may be empty. */
    void (*rule)(const dg_pass *pass, const dg_rule *rule, const char *condition, FILE *out);
} dg_guide_format;

extern const dg_guide_format dg_terminal_format;

dg_status dg_print_guide(const dg_stage *pipeline, const dg_pass *pass,
                         const dg_guide_format *format, FILE *out, dg_error *err);

/* The pattern and the result, a statement a line. */
void dg_print_rule(const dg_rule *rule, int indent, FILE *out);

#endif
