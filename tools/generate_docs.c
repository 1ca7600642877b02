/* Prints the generated pages and pictures as one JSON object, from each path under docs/reference/
 * to its text. A picture is given as DOT; update_docs.py renders it. */
#include "base/page.h"
#include "describe/markdown.h"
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

static void end_file(json_t *files, dg_page *page, const char *path)
{
    dg_error err;
    char *text;

    require(dg_page_close(page, true, &text, &err) == DG_OK, err.message);
    require(json_object_set_new(files, path, json_string(text)) == 0, "cannot store a page");
    free(text);
}

static void add_pass(json_t *files, const dg_pass *pass)
{
    json_t *guide = json_object(), *text;
    const char *name;
    dg_page page;
    dg_error err;

    require(dg_add_guide_files(guide, dg_pipeline, pass, &err) == DG_OK, err.message);
    require(json_object_size(guide) == 1 + pass->n_rules, "two rules of a pass have the same name");
    json_object_foreach(guide, name, text) {
        dg_text path = {""};

        if (strchr(name, '/'))
            fputs(json_string_value(text), begin_file(&page));
        else
            fprintf(begin_file(&page),
                    "%s\n%s\n[All passes, and how to read the pictures](README.md)\n",
                    generated_notice, json_string_value(text));
        dg_text_append(&path, "passes/%s", name);
        end_file(files, &page, path.text);
    }
    json_decref(guide);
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
