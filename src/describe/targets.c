/* The list of targets, and one target's figures, rules and support table. */
#include "describe/describe.h"
#include "graph/print.h"
#include "target/support.h"

#include <jansson.h>

enum { NAME_WIDTH = 30 };

/* 0 stands for unknown. */
static dg_text figure_text(int figure)
{
    dg_text text = {""};

    if (figure)
        dg_text_append(&text, "%d", figure);
    return figure ? text : (dg_text){"unknown"};
}

static dg_text l2_text(const dg_target *target)
{
    return target->l2_bytes ? dg_bytes_text((double)target->l2_bytes) : (dg_text){"unknown"};
}

static void print_list_row(const dg_target *target, const json_t *entry, FILE *out)
{
    const json_t *aliases = json_object_get(entry, "aliases");

    fprintf(out, "%-18s %-13s %5d %9s %13s %8s", target->name, target->family, target->architecture,
            figure_text(target->ai_cores).text, figure_text(target->vector_cores).text,
            l2_text(target).text);
    for (size_t i = 0; i < json_array_size(aliases); i++)
        fprintf(out, "%s%s", i ? ", " : "  ", json_string_value(json_array_get(aliases, i)));
    fputc('\n', out);
}

dg_status dg_print_target_list(FILE *out, dg_error *err)
{
    json_t *entries;
    dg_status status = dg_builtin_targets(&entries, err);
    if (status != DG_OK)
        return status;

    fprintf(out, "%-18s %-13s %5s %9s %13s %8s  %s\n%s\n", "Target", "Family", "Arch", "AI cores",
            "Vector cores", "L2", "Other names", dg_target_name(NULL));
    for (size_t i = 0; status == DG_OK && i < json_array_size(entries); i++) {
        const json_t *entry = json_array_get(entries, i);
        dg_target *target;

        status = dg_target_open(json_string_value(json_object_get(entry, "name")), &target, err);
        if (status == DG_OK)
            print_list_row(target, entry, out);
        dg_target_release(target);
    }
    json_decref(entries);
    return status;
}

static void print_limit(const dg_limit *limit, FILE *out)
{
    for (size_t i = 0; i < limit->needs.count; i++) {
        fputs(limit->only_warns ? "    warns unless " : "    only if ", out);
        dg_print_name(dg_need_text(limit, &limit->needs.at[i]).text, out);
        fputc('\n', out);
    }
}

static void print_support_table(const dg_target *target, FILE *out)
{
    fputs("\nOperators (any other is allowed)\n", out);
    for (const dg_support_row *row = target->rows; row < target->rows + target->n_rows; row++) {
        fprintf(out, "  %-*s %s\n", NAME_WIDTH, row->name, dg_support_name(row->support));
        for (size_t i = 0; row->support != DG_SUPPORT_NO && i < row->n_limits; i++)
            print_limit(&row->limits[i], out);
    }
}

static void print_rules(const dg_target *target, FILE *out)
{
    const char *rule;
    json_t *where;

    fputs("\nRules and passes that depend on the target\n", out);
    json_object_foreach(json_object_get(target->shared, "rules"), rule, where)
        fprintf(out, "  %-3s %s\n", dg_target_follows(target, rule) ? "yes" : "no", rule);
}

void dg_print_target(const dg_target *target, FILE *out)
{
    dg_print_name(target->name, out);
    if (target->is_host) {
        fputs(": this CPU. Every operator and dtype is allowed.\n", out);
    } else {
        fputs(", of the family ", out);
        dg_print_name(target->family, out);
        fprintf(out,
                "\n  architecture  %s\n  AI cores      %s\n  vector cores  %s\n"
                "  L2            %s\n",
                figure_text(target->architecture).text, figure_text(target->ai_cores).text,
                figure_text(target->vector_cores).text, l2_text(target).text);
        print_support_table(target, out);
    }
    print_rules(target, out);
}
