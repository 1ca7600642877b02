/* Parses an Einsum's equation. */
#include "ops/matmul/einsum.h"

#include <string.h>

enum { N_CAPITALS = 26, N_LETTERS = 2 * N_CAPITALS, LABELS_END = N_LETTERS + DG_MAX_RANK };
enum { NO_ELLIPSIS = -1 };

struct parser {
    dg_edit *edit;
    const char *text, *next;
    int ellipsis_rank; /* the largest so far */
};

dg_label_set dg_labels_of(const dg_einsum_term *term)
{
    dg_label_set labels = 0;

    for (int axis = 0; axis < term->rank; axis++)
        labels |= dg_label_bit(term->labels[axis]);
    return labels;
}

static bool refuse(const struct parser *parser, const char *reason)
{
    dg_edit_fail(parser->edit, DG_ERR_MODEL, "equation \"%s\" %s", parser->text, reason);
    return false;
}

/* Spaces may stand anywhere. */
static bool take(struct parser *parser, const char *token)
{
    parser->next += strspn(parser->next, " ");
    if (strncmp(parser->next, token, strlen(token)) != 0)
        return false;
    parser->next += strlen(token);
    return true;
}

/* -1 if no letter comes next. */
static int take_letter(struct parser *parser)
{
    char letter = *parser->next;

    if (letter >= 'A' && letter <= 'Z')
        return *parser->next++ - 'A';
    if (letter >= 'a' && letter <= 'z')
        return *parser->next++ - 'a' + N_CAPITALS;
    return -1;
}

/* `ellipsis` becomes the number of letters that come before it. */
static bool read_letters(struct parser *parser, dg_einsum_term *term, int *ellipsis)
{
    *ellipsis = NO_ELLIPSIS;
    term->rank = 0;
    while (term->rank <= DG_MAX_RANK) {
        if (take(parser, "...")) {
            if (*ellipsis != NO_ELLIPSIS)
                return refuse(parser, "has two ellipses in one term");
            *ellipsis = term->rank;
            continue;
        }
        int label = take_letter(parser);
        if (label < 0)
            return true;
        term->labels[term->rank++] = label;
    }
    return refuse(parser, "has a term with more axes than a tensor can have");
}

/* Ellipses of different lengths align on the right, as shapes do when they broadcast. */
static void spell_ellipsis(dg_einsum_term *term, int place, int count)
{
    memmove(term->labels + place + count, term->labels + place,
            (size_t)(term->rank - place) * sizeof *term->labels);
    for (int i = 0; i < count; i++)
        term->labels[place + i] = LABELS_END - count + i;
    term->rank += count;
}

static bool read_input(struct parser *parser, const dg_value *input, dg_einsum_term *term)
{
    int rank = input->type.rank;
    int ellipsis;

    if (!read_letters(parser, term, &ellipsis))
        return false;
    if (rank == DG_RANK_UNKNOWN && ellipsis != NO_ELLIPSIS) {
        dg_edit_fail(parser->edit, DG_ERR_UNSUPPORTED,
                     "\"%s\" has an ellipsis, so its rank must be known", input->name);
        return false;
    }
    if (ellipsis != NO_ELLIPSIS && rank > term->rank) {
        parser->ellipsis_rank = (int)dg_max(parser->ellipsis_rank, rank - term->rank);
        spell_ellipsis(term, ellipsis, rank - term->rank);
    }
    if (rank == DG_RANK_UNKNOWN || rank == term->rank)
        return true;
    dg_edit_fail(parser->edit, DG_ERR_SHAPE,
                 "equation \"%s\" names %d axes of \"%s\", which has %d", parser->text, term->rank,
                 input->name, rank);
    return false;
}

/* Without an arrow, the output has the ellipsis and then the letters that occur once. */
static bool imply_output(struct parser *parser, dg_label_set once, dg_einsum_term *output)
{
    for (int label = 0; label < N_LETTERS; label++) {
        if (!(once & dg_label_bit(label)))
            continue;
        if (output->rank == DG_MAX_RANK)
            return refuse(parser, "gives more axes than a tensor can have");
        output->labels[output->rank++] = label;
    }
    spell_ellipsis(output, 0, parser->ellipsis_rank);
    return true;
}

static bool read_output(struct parser *parser, dg_label_set seen, dg_einsum_term *output)
{
    int ellipsis;

    if (!read_letters(parser, output, &ellipsis))
        return false;
    if (ellipsis != NO_ELLIPSIS)
        spell_ellipsis(output, ellipsis, parser->ellipsis_rank);
    if (dg_labels_of(output) & ~seen)
        return refuse(parser, "has a letter in its output that no input has");
    if (__builtin_popcountll(dg_labels_of(output)) != output->rank)
        return refuse(parser, "repeats a letter in its output");
    return true;
}

bool dg_read_equation(dg_edit *edit, const dg_node *node, dg_equation *equation)
{
    const char *text = dg_attr_string(node, "equation");
    struct parser parser = {edit, text, text};
    dg_label_set seen = 0, repeated = 0;

    *equation = (dg_equation){0};
    if (node->n_inputs > DG_MAX_PORTS) {
        dg_edit_fail(edit, DG_ERR_UNSUPPORTED, "it has %d inputs, above the limit of %d",
                     node->n_inputs, DG_MAX_PORTS);
        return false;
    }
    for (int i = 0; i < node->n_inputs; i++) {
        dg_einsum_term *term = &equation->inputs[i];
        if (!read_input(&parser, dg_input(node, i), term))
            return false;
        if (take(&parser, ",") != (i + 1 < node->n_inputs))
            return refuse(&parser, "does not have a term for each input");
        for (int axis = 0; axis < term->rank; axis++) {
            repeated |= seen & dg_label_bit(term->labels[axis]);
            seen |= dg_label_bit(term->labels[axis]);
        }
    }

    bool has_output = take(&parser, "->")
                          ? read_output(&parser, seen, &equation->output)
                          : imply_output(&parser, seen & ~repeated, &equation->output);
    if (has_output && *parser.next)
        return refuse(&parser, "has a character that does not belong there");
    if (has_output && equation->output.rank > DG_MAX_RANK)
        return refuse(&parser, "gives more axes than a tensor can have");
    return has_output;
}
