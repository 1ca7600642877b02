/* Each name that a pattern defines is one box, with a line for each alternative. What some matches
 * do without is dashed. */
#include "describe/rule_picture.h"

#include "describe/dot.h"
#include "rewrite/pattern.h"

typedef uint64_t name_set;
_Static_assert(DG_MAX_NAMES <= 64, "a name_set has a bit for each name");

struct fate {
    const char *word, *look, *ink;
};

static const struct fate goes = {"goes", "color=\"#cf222e\" fillcolor=\"#ffebe9\"", "#cf222e"};
static const struct fate comes = {"new", DG_DOT_MADE, DG_DOT_MADE_INK};
static const struct fate stays = {"stays", DG_DOT_PLAIN, DG_DOT_QUIET_INK};

/* One half of the picture. */
struct side {
    const char *title;
    const char *id; /* starts those of its nodes */
    const dg_pattern *pattern, *opposite;
    const struct fate *fate;           /* of a node that the opposite side lacks */
    const char *notes, *changed_notes; /* as in dg_rule */
    name_set certain;                  /* the names that every match binds */
    const char *rule;                  /* its name, in a picture of several; else NULL */
    FILE *out;
};

static name_set only(int name)
{
    return (name_set)1 << name;
}

/* The next of the name's alternatives. NULL gives the first, and follows the last. */
static const dg_statement *next_form(const dg_pattern *pattern, int name, const dg_statement *form)
{
    const dg_statement *end = pattern->statements + pattern->n_statements;

    for (form = form ? form + 1 : pattern->statements; form < end; form++) {
        if (form->name == name)
            return form;
    }
    return NULL;
}

/* ---- What a pattern implies ---- */

static name_set names_read(const dg_statement *statement, bool with_optional)
{
    name_set names = 0;

    for (int i = 0; i < statement->n_terms; i++) {
        const dg_pattern_term *term = &statement->terms[i];
        if (term->kind == DG_TERM_NAME && (with_optional || !term->is_optional))
            names |= only(term->name);
    }
    return names;
}

static name_set unread_names(const dg_pattern *pattern)
{
    name_set names = only(pattern->n_names) - 1;

    for (int i = 0; i < pattern->n_statements; i++)
        names &= ~names_read(&pattern->statements[i], true);
    return names;
}

/* These names, and those that are bound with them whichever alternatives match. `known` holds the
 * answer for each single name that has been asked about. */
static name_set certain_names(const dg_pattern *pattern, name_set names, name_set *known)
{
    name_set certain = names;

    for (int name = 0; name < pattern->n_names; name++) {
        if (!(names & only(name)) || !pattern->is_defined[name])
            continue;
        if (!known[name]) {
            name_set common = ~(name_set)0;
            for (const dg_statement *form = NULL; (form = next_form(pattern, name, form));)
                common &= certain_names(pattern, names_read(form, false), known);
            known[name] = common | only(name);
        }
        certain |= known[name];
    }
    return certain;
}

static bool is_constant(const dg_pattern *pattern, int name)
{
    for (int i = 0; i < pattern->n_statements; i++) {
        for (int j = 0; j < pattern->statements[i].n_terms; j++) {
            const dg_pattern_term *term = &pattern->statements[i].terms[j];
            if (term->is_constant && term->name == name)
                return true;
        }
    }
    return false;
}

static int count_forms(const dg_pattern *pattern, int name, bool with_node)
{
    int count = 0;

    for (const dg_statement *form = NULL; (form = next_form(pattern, name, form));)
        count += (form->n_ops > 0) == with_node;
    return count;
}

/* Statements that differ only in their port are outputs of one node. Gives that node's name. */
static int box_of(const dg_pattern *pattern, int name)
{
    const dg_statement *form = next_form(pattern, name, NULL);

    for (const dg_statement *other = pattern->statements; form && other < form; other++) {
        if (other->port != form->port && other->ops[0] == form->ops[0] &&
            names_read(other, true) == names_read(form, true))
            return other->name;
    }
    return name;
}

static bool may_be(const dg_pattern *pattern, int name, const dg_op_def *op)
{
    for (const dg_statement *form = NULL; (form = next_form(pattern, name, form));) {
        for (int i = 0; i < form->n_ops; i++) {
            if (form->ops[i] == op)
                return true;
        }
    }
    return false;
}

/* Whether `to` allows every operator that `from` does, under the same name. */
static bool carries_over(const dg_pattern *from, const dg_pattern *to, const char *name)
{
    for (const dg_statement *form = NULL;
         (form = next_form(from, dg_pattern_find(from, name), form));) {
        for (int i = 0; i < form->n_ops; i++) {
            if (!may_be(to, dg_pattern_find(to, name), form->ops[i]))
                return false;
        }
    }
    return true;
}

static const struct fate *fate_of(const struct side *side, int name)
{
    const char *text = side->pattern->names[name];
    bool is_on_both = carries_over(side->pattern, side->opposite, text) &&
                      carries_over(side->opposite, side->pattern, text);
    return is_on_both ? &stays : side->fate;
}

/* ---- Labels ---- */

/* Empty if the name has none. */
static dg_text find_note(const char *notes, const char *name)
{
    dg_text note = {""};

    for (const char *at = notes; at && *at; at += strspn(at, "; ")) {
        size_t length = strcspn(at, ";"), skipped = strlen(name) + strlen(": ");
        if (strncmp(at, name, strlen(name)) == 0 && at[strlen(name)] == ':')
            dg_text_append(&note, "%.*s", (int)(length - skipped), at + skipped);
        at += length;
    }
    return note;
}

/* One that the rule has changed stands out. */
static void print_note(const struct side *side, int name, const char *before)
{
    dg_text changed = find_note(side->changed_notes, side->pattern->names[name]);
    dg_text note = changed.text[0] ? changed : find_note(side->notes, side->pattern->names[name]);

    if (!note.text[0])
        return;
    fprintf(side->out, "%s<font color=\"%s\">%s", before,
            changed.text[0] ? DG_DOT_MADE_INK : DG_DOT_QUIET_INK, changed.text[0] ? "<b>" : "");
    dg_dot_text(note.text, side->out);
    fputs(changed.text[0] ? "</b></font>" : "</font>", side->out);
}

static void print_term(const struct side *side, const dg_pattern_term *term)
{
    const char *name = side->pattern->names[term->name];
    const char *mark = term->is_optional ? "?" : "";

    if (term->kind == DG_TERM_NUMBER)
        fprintf(side->out, "<font color=\"#8250df\">%.6g</font>", term->number);
    else if (term->kind != DG_TERM_NAME)
        fprintf(side->out, "%.*s", term->source.length, term->source.at);
    else if (term->is_constant)
        fprintf(side->out, "<font color=\"" DG_DOT_CONSTANT_INK "\">%s%s</font>", name, mark);
    else
        fprintf(side->out, "%s%s", name, mark);
}

static void print_form(const struct side *side, const dg_statement *form)
{
    FILE *out = side->out;

    if (form->n_ops == 0) {
        fputs("just ", out);
        print_term(side, &form->terms[0]);
        return;
    }
    for (int i = 0; i < form->n_ops; i++)
        fprintf(out, "%s<b>%s</b>", i ? " | " : "", form->ops[i]->name);
    for (int i = 0; i < form->n_attrs; i++) {
        dg_text attr = {""};
        dg_text_append(&attr, "%.*s", form->attrs[i].source.length, form->attrs[i].source.at);
        fputs(i ? ", " : "&lt;", out);
        dg_dot_text(attr.text, out);
    }
    fputs(form->n_attrs ? "&gt;(" : "(", out);
    for (int i = 0; i < form->n_terms; i++) {
        fputs(i ? ", " : "", out);
        print_term(side, &form->terms[i]);
    }
    fputs(form->allows_more_inputs ? ", ...)" : ")", out);
}

static void print_box_label(const struct side *side, int name, const struct fate *fate)
{
    const dg_pattern *pattern = side->pattern;
    const char *conjunction = "", *new_row = "</td></tr><tr><td colspan=\"2\" align=\"left\">";
    FILE *out = side->out;

    fprintf(out, "<table border=\"0\" cellspacing=\"0\" cellpadding=\"1\"><tr><td align=\"left\">");
    for (int output = 0; output < pattern->n_names; output++) {
        if (box_of(pattern, output) == name)
            fprintf(out, "%s%s", output == name ? "" : ", ", pattern->names[output]);
    }
    fprintf(out, " =</td><td align=\"right\"><font point-size=\"9\" color=\"%s\">  %s</font>",
            fate->ink, fate->word);
    for (const dg_statement *form = NULL; (form = next_form(pattern, name, form));) {
        fprintf(out, "%s%s", new_row, conjunction);
        print_form(side, form);
        conjunction = "or ";
    }
    print_note(side, name, new_row);
    fputs("</td></tr></table>", out);
}

/* ---- Drawing ---- */

static void draw_name(const struct side *side, int name)
{
    const dg_pattern *pattern = side->pattern;
    bool is_certain = (side->certain & only(name)) && count_forms(pattern, name, false) == 0;

    fprintf(side->out, "%s_%d [style=\"filled%s%s\" ", side->id, name,
            pattern->is_defined[name] ? ",rounded" : "", is_certain ? "" : ",dashed");
    if (pattern->is_defined[name]) {
        const struct fate *fate = fate_of(side, name);
        fprintf(side->out, "%s label=<", fate->look);
        print_box_label(side, name, fate);
        fputs(">]\n", side->out);
    } else {
        const char *constant = "shape=note color=\"" DG_DOT_CONSTANT_INK "\" fillcolor=\"#fff8c5\"";
        bool has_note = find_note(side->notes, pattern->names[name]).text[0] ||
                        find_note(side->changed_notes, pattern->names[name]).text[0];
        fprintf(side->out, "%s label=%c%s", is_constant(pattern, name) ? constant : DG_DOT_BOUNDARY,
                has_note ? '<' : '"', pattern->names[name]);
        if (has_note)
            print_note(side, name, "<br/>");
        fputs(has_note ? ">]\n" : "\"]\n", side->out);
    }
}

static void draw_edges_into(const struct side *side, int name)
{
    const dg_pattern *pattern = side->pattern;
    name_set drawn = 0, always = ~(name_set)0;

    for (const dg_statement *form = NULL; (form = next_form(pattern, name, form));)
        always &= names_read(form, false);

    /* In the order of the operands, which Graphviz then keeps from left to right. */
    for (const dg_statement *form = NULL; (form = next_form(pattern, name, form));) {
        for (int i = 0; i < form->n_terms; i++) {
            int source = form->terms[i].name;
            if (form->terms[i].kind != DG_TERM_NAME || (drawn & only(source)))
                continue;
            drawn |= only(source);
            fprintf(side->out, "%s_%d -> %s_%d%s\n", side->id, box_of(pattern, source), side->id,
                    name, always & only(source) ? "" : " [style=dashed]");
        }
    }
}

/* `y = x` needs no box: x itself leads to the output. */
static bool is_mere_alias(const dg_pattern *pattern, int name)
{
    return (unread_names(pattern) & only(name)) && count_forms(pattern, name, true) == 0;
}

static void draw_output(const struct side *side, int name)
{
    const dg_pattern *pattern = side->pattern;
    int source =
        is_mere_alias(pattern, name) ? next_form(pattern, name, NULL)->terms[0].name : name;

    fprintf(side->out, "%s_output%d [" DG_DOT_BOUNDARY " label=\"%s\"]\n", side->id, name,
            pattern->names[name]);
    fprintf(side->out, "%s_%d -> %s_output%d\n", side->id, box_of(pattern, source), side->id, name);
}

/* A name is an output if nothing reads it, on either side. */
static bool is_output(const struct side *side, int name)
{
    int opposite_name = dg_pattern_find(side->opposite, side->pattern->names[name]);

    return (unread_names(side->pattern) & only(name)) ||
           (opposite_name >= 0 && (unread_names(side->opposite) & only(opposite_name)));
}

static void draw_side(struct side *side)
{
    const dg_pattern *pattern = side->pattern;

    side->certain = certain_names(pattern, unread_names(pattern), (name_set[DG_MAX_NAMES]){0});
    fprintf(side->out, "subgraph cluster_%s {\nlabel=<<b>%s</b>", side->id, side->title);
    if (side->rule) {
        fputs(": ", side->out);
        dg_dot_text(side->rule, side->out);
    }
    fputs("> margin=14\n", side->out);
    for (int name = 0; name < pattern->n_names; name++) {
        if (box_of(pattern, name) == name && !is_mere_alias(pattern, name)) {
            draw_name(side, name);
            draw_edges_into(side, name);
        }
        if (is_output(side, name))
            draw_output(side, name);
    }
    fputs("}\n", side->out);
}

static dg_status draw_sides(const dg_pass *pass, const dg_rule *rule, bool is_alone, FILE *out,
                            dg_error *err)
{
    dg_pattern before, after;
    const char *name = is_alone ? NULL : rule->name;
    int number = is_alone ? 0 : (int)(rule - pass->rules); /* 0 is not printed */
    dg_text before_id = {""}, after_id = {""};

    if (dg_pattern_parse_with(&before, rule->pattern, pass->own_ops, err) != DG_OK ||
        dg_pattern_parse_with(&after, rule->result, pass->own_ops, err) != DG_OK)
        return err->status;
    dg_text_append(&before_id, "Before%.0d", number);
    dg_text_append(&after_id, "After%.0d", number);
    draw_side(&(struct side){"Before", before_id.text, &before, &after, &goes, rule->notes,
                             .rule = name, .out = out});
    draw_side(&(struct side){"After", after_id.text, &after, &before, &comes, rule->notes,
                             rule->notes_after, .rule = name, .out = out});
    return DG_OK;
}

static void begin_picture(FILE *out)
{
    dg_dot_begin(out);
    fputs("ordering=in\n", out);
}

dg_status dg_draw_rule(const dg_pass *pass, const dg_rule *rule, FILE *out, dg_error *err)
{
    begin_picture(out);
    dg_status status = draw_sides(pass, rule, true, out, err);
    fputs("}\n", out);
    return status;
}

dg_status dg_draw_rules(const dg_pass *pass, FILE *out, dg_error *err)
{
    if (pass->n_rules == 0)
        return dg_fail(err, DG_ERR_ARGUMENT, "pass %s has no patterns to draw", pass->name);

    begin_picture(out);
    for (size_t i = 0; i < pass->n_rules; i++) {
        if (draw_sides(pass, &pass->rules[i], false, out, err) != DG_OK)
            return err->status;
    }
    fputs("}\n", out);
    return DG_OK;
}
