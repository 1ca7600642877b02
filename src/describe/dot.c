#include "describe/dot.h"

#include <stdbool.h>
#include <string.h>

#define FONT "fontname=\"Liberation Sans,Arial,sans-serif\""

enum { MOST_LABEL_BYTES = 96 };

void dg_dot_begin(FILE *out)
{
    fputs("digraph dougong {\n"
          "graph [" FONT " fontsize=12 bgcolor=white nodesep=0.3 ranksep=0.3]\n"
          "graph [style=rounded color=\"#d0d7de\" labeljust=l]\n"
          "node [" FONT " fontsize=11 shape=box style=\"rounded,filled\"]\n"
          "node [width=0.4 height=0.3 margin=\"0.1,0.05\"]\n"
          "edge [" FONT " fontsize=9 arrowsize=0.7]\n"
          "edge [color=\"" DG_DOT_QUIET_INK "\" fontcolor=\"" DG_DOT_QUIET_INK "\"]\n",
          out);
}

/* Exporters' names differ at their ends. */
static const char *tail_that_fits(const char *text)
{
    size_t length = strlen(text);
    if (length <= MOST_LABEL_BYTES)
        return text;

    const char *tail = text + length - MOST_LABEL_BYTES;
    while ((*tail & 0xc0) == 0x80)
        tail++;
    return tail;
}

/* Labels are XML, which has no control characters, and no U+FFFE or U+FFFF. */
static int count_forbidden_bytes(const char *text)
{
    if ((unsigned char)*text < ' ' || *text == 0x7f)
        return 1;
    bool is_noncharacter = !strncmp(text, "\xef\xbf\xbe", 3) || !strncmp(text, "\xef\xbf\xbf", 3);
    return is_noncharacter ? 3 : 0;
}

void dg_dot_text(const char *text, FILE *out)
{
    const char *at = tail_that_fits(text);

    if (at != text)
        fputs("...", out);
    if (!*at)
        fputc(' ', out); /* an empty element is a syntax error */
    while (*at) {
        int n_forbidden = count_forbidden_bytes(at);
        if (n_forbidden > 0) {
            while (n_forbidden-- > 0)
                fprintf(out, "\\\\x%02x", (unsigned char)*at++);
        } else if (*at == '\\') {
            fputs("\\\\", out); /* or \N would become the node's id */
            at++;
        } else {
            fprintf(out, strchr("<>&\"", *at) ? "&#%d;" : "%c", *at);
            at++;
        }
    }
}
