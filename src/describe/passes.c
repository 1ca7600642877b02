/* The passes, for a terminal. */
#include "describe/describe.h"
#include "describe/guide.h"

#include <string.h>

enum { LINE_WIDTH = 80, INDENT = 2, NAME_WIDTH = 24 };

void dg_print_wrapped(const char *text, int column, int indent, FILE *out)
{
    for (const char *word = text; *word; word += strspn(word, " ")) {
        int length = (int)strcspn(word, " ");
        if (word != text && column + 1 + length > LINE_WIDTH)
            column = fprintf(out, "\n%*s", indent, "") - 1;
        else if (word != text)
            column += fprintf(out, " ");
        column += fprintf(out, "%.*s", length, word);
        word += length;
    }
    fputc('\n', out);
}

/* A name, and beside it a text that starts on the next line if the name is too long. */
static void print_entry(const char *name, const char *text, FILE *out)
{
    int text_column = INDENT + NAME_WIDTH;

    if (strlen(name) < NAME_WIDTH)
        fprintf(out, "%*s%-*s", INDENT, "", NAME_WIDTH, name);
    else
        fprintf(out, "%*s%s\n%*s", INDENT, "", name, text_column, "");
    dg_print_wrapped(text, text_column, text_column, out);
}

void dg_print_pass_list(const dg_stage *pipeline, FILE *out)
{
    const dg_stage *stage = NULL;

    for (const dg_pass *pass = dg_next_pass(pipeline, NULL); pass;
         pass = dg_next_pass(pipeline, pass)) {
        if (dg_stage_of(pipeline, pass) != stage)
            fprintf(out, "%s%s\n", stage ? "\n" : "", dg_stage_of(pipeline, pass)->name);
        stage = dg_stage_of(pipeline, pass);
        print_entry(pass->name, pass->summary, out);
    }
}

static void print_heading(int level, const char *text, FILE *out)
{
    fprintf(out, "%s%*s%s\n", level > 1 ? "\n" : "", level > 2 ? INDENT : 0, "", text);
}

static void print_indented(const char *text, int indent, FILE *out)
{
    fprintf(out, "%*s", indent, "");
    dg_print_wrapped(text, indent, indent, out);
}

static void print_paragraph(const char *text, FILE *out)
{
    print_indented(text, INDENT, out);
}

static void print_guard(const char *name, const char *text, FILE *out)
{
    fputc('\n', out);
    print_entry(name, text, out);
}

static void print_rule(const dg_pass *pass, const dg_rule *rule, const char *condition, FILE *out)
{
    (void)pass;
    dg_print_rule(rule, 2 * INDENT, out);
    if (condition[0])
        print_indented(condition, 2 * INDENT, out);
}

const dg_guide_format dg_terminal_format = {print_heading, print_paragraph, print_guard,
                                            print_rule};
