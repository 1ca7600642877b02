#include "describe/describe.h"

void dg_print_pass_list(FILE *out)
{
    const dg_stage *stage = NULL;

    for (const dg_pass *pass = dg_next_pass(NULL); pass; pass = dg_next_pass(pass)) {
        if (dg_stage_of(pass) != stage)
            fprintf(out, "%s%s\n", stage ? "\n" : "", dg_stage_of(pass)->name);
        stage = dg_stage_of(pass);
        fprintf(out, "  %-24s %s\n", pass->name, pass->summary);
    }
}

static void print_guards(const dg_guard *const *guards, FILE *out)
{
    for (int i = 0; i < DG_MAX_GUARDS && guards[i]; i++) {
        if (guards[i]->name)
            fprintf(out, "  [%s] %s\n", guards[i]->name, guards[i]->requires);
    }
}

void dg_print_pass(const dg_pass *pass, FILE *out)
{
    fprintf(out, "%s\n%s\n", pass->name, pass->summary);
    const char *paragraphs[] = {pass->details, pass->changed, pass->kept, pass->never};
    for (size_t i = 0; i < DG_COUNT(paragraphs); i++) {
        if (paragraphs[i])
            fprintf(out, "\n%s\n", paragraphs[i]);
    }
    print_guards(pass->preconditions, out);
    for (const dg_rule *rule = pass->rules; rule < pass->rules + pass->n_rules; rule++) {
        fprintf(out, "\n%s\n  before: %s\n  after: %s\n", rule->name, rule->pattern, rule->result);
        print_guards(rule->guards, out);
    }
}
