#include "describe/markdown.h"

#include "base/page.h"
#include "describe/guide.h"
#include "describe/rule_picture.h"

#include <stdlib.h>
#include <string.h>

void dg_write_markdown(const char *text, FILE *out)
{
    bool is_code = false;

    for (; *text; text++) {
        is_code ^= *text == '`';
        if (!is_code && strchr("\\*<|", *text))
            fputc('\\', out);
        fputc(*text, out);
    }
}

/* ---- Paths. A user's name is part of one only if it is safe there, and in a link. ---- */

static bool is_safe(const char *name)
{
    return !name[strspn(name, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-")];
}

static const char *stem_of(const dg_pass *pass)
{
    return is_safe(pass->name) ? pass->name : "pass";
}

static dg_text picture_path(const dg_pass *pass, const dg_rule *rule)
{
    dg_text path = {""};

    if (is_safe(rule->name))
        dg_text_append(&path, "%s/%s.svg", stem_of(pass), rule->name);
    else
        dg_text_append(&path, "%s/rule.%d.svg", stem_of(pass), (int)(rule - pass->rules) + 1);
    return path;
}

/* ---- The page ---- */

static void write_heading(int level, const char *text, FILE *out)
{
    fprintf(out, "%s%.*s ", level > 1 ? "\n" : "", level, "######");
    dg_write_markdown(text, out);
    fputc('\n', out);
}

static void write_paragraph(const char *text, FILE *out)
{
    fputc('\n', out);
    dg_write_markdown(text, out);
    fputc('\n', out);
}

static void write_guard(const char *name, const char *text, FILE *out)
{
    fputs("\n- **", out);
    dg_write_markdown(name, out);
    fputs("**: ", out);
    dg_write_markdown(text, out);
    fputc('\n', out);
}

static void write_rule(const dg_pass *pass, const dg_rule *rule, const char *condition, FILE *out)
{
    fprintf(out, "\n![Rule %s, before and after](%s)\n\n```text\n",
            is_safe(rule->name) ? rule->name : "", picture_path(pass, rule).text);
    dg_print_rule(rule, 0, out);
    fputs("```\n", out);
    if (condition[0])
        write_paragraph(condition, out);
}

static const dg_guide_format markdown = {write_heading, write_paragraph, write_guard, write_rule};

/* Without a rule, it is the page. */
static dg_status add_file(json_t *files, const dg_stage *pipeline, const dg_pass *pass,
                          const dg_rule *rule, dg_error *err)
{
    dg_text path = rule ? picture_path(pass, rule) : (dg_text){""};
    dg_page page;
    char *text;

    if (!rule)
        dg_text_append(&path, "%s.md", stem_of(pass));
    if (!dg_page_open(&page))
        return dg_out_of_memory(err);
    if (rule ? dg_draw_rule(pass, rule, page.out, err)
             : dg_print_guide(pipeline, pass, &markdown, page.out, err)) {
        dg_page_discard(&page);
        return err->status;
    }
    if (dg_page_close(&page, true, &text, err) != DG_OK)
        return err->status;

    int failure = json_object_set_new(files, path.text, json_string(text));
    free(text);
    return failure ? dg_out_of_memory(err) : DG_OK;
}

dg_status dg_add_guide_files(json_t *files, const dg_stage *pipeline, const dg_pass *pass,
                             dg_error *err)
{
    dg_status status = add_file(files, pipeline, pass, NULL, err);

    for (size_t i = 0; status == DG_OK && i < pass->n_rules; i++)
        status = add_file(files, pipeline, pass, &pass->rules[i], err);
    return status;
}
