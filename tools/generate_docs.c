/* Prints the generated pages and pictures as one JSON object, from each path under docs/ to its
 * text. A picture is given as DOT; update_docs.py renders it. */
#include "base/page.h"
#include "describe/rule_picture.h"
#include "markdown.h"
#include "passes/pipeline.h"

#include <jansson.h>
#include <stdlib.h>

/* This program runs only for the project's developers, and gives up at the first failure. */
static void require(bool condition, const char *message)
{
    if (!condition) {
        fprintf(stderr, "generate_docs: %s\n", message);
        exit(EXIT_FAILURE);
    }
}

static FILE *begin_file(dg_page *page)
{
    require(dg_page_open(page), "out of memory");
    return page->out;
}

DG_PRINTF(3, 4) static void end_file(json_t *files, dg_page *page, const char *path_format, ...)
{
    dg_text path = {""};
    dg_error err;
    char *text;
    va_list args;

    va_start(args, path_format);
    dg_text_vappend(&path, path_format, args);
    va_end(args);
    require(dg_page_close(page, true, &text, &err) == DG_OK, err.message);
    require(!json_object_get(files, path.text), "two rules of a pass have the same name");
    require(json_object_set_new(files, path.text, json_string(text)) == 0, "cannot store a page");
    free(text);
}

static void add_pass(json_t *files, const dg_pass *pass)
{
    dg_page page;
    dg_error err;

    require(write_guide(pass, begin_file(&page), &err) == DG_OK, err.message);
    end_file(files, &page, "passes/%s.md", pass->name);
    for (size_t i = 0; i < pass->n_rules; i++) {
        require(dg_draw_rule(pass, &pass->rules[i], begin_file(&page), &err) == DG_OK, err.message);
        end_file(files, &page, "passes/%s/%s.svg", pass->name, pass->rules[i].name);
    }
}

int main(void)
{
    json_t *files = json_object();
    dg_page page;

    write_operator_table(begin_file(&page));
    end_file(files, &page, "operators.md");
    write_pass_index(begin_file(&page));
    end_file(files, &page, "passes/README.md");
    for (const dg_pass *pass = dg_next_pass(dg_pipeline, NULL); pass;
         pass = dg_next_pass(dg_pipeline, pass))
        add_pass(files, pass);

    require(json_dumpf(files, stdout, 0) == 0 && fflush(stdout) == 0, "cannot write");
    json_decref(files);
    return EXIT_SUCCESS;
}
