#include "base/suggest.h"

#include <ctype.h>
#include <string.h>

enum { COMPARED_LENGTH = 96 };

/* Levenshtein's distance, blind to letter case. */
static size_t edit_distance(const char *a, const char *b)
{
    size_t a_length = strnlen(a, COMPARED_LENGTH);
    size_t b_length = strnlen(b, COMPARED_LENGTH);
    int64_t row[COMPARED_LENGTH + 1];

    for (size_t j = 0; j <= b_length; j++)
        row[j] = (int64_t)j;
    for (size_t i = 0; i < a_length; i++) {
        int64_t diagonal = row[0]++;
        for (size_t j = 0; j < b_length; j++) {
            bool differs = tolower((unsigned char)a[i]) != tolower((unsigned char)b[j]);
            int64_t best = dg_min(diagonal + differs, dg_min(row[j], row[j + 1]) + 1);
            diagonal = row[j + 1];
            row[j + 1] = best;
        }
    }
    return (size_t)row[b_length];
}

void dg_suggestion_offer(dg_suggestion *suggestion, const char *valid)
{
    /* Part of a long name is nearer to it than to an unrelated name of its own length. */
    bool is_part = strlen(suggestion->typed) >= 4 && strcasestr(valid, suggestion->typed);
    size_t distance = edit_distance(suggestion->typed, valid);
    if (is_part && distance > 2)
        distance = 2;

    if (!suggestion->nearest || distance < suggestion->distance) {
        suggestion->nearest = valid;
        suggestion->distance = distance;
    }
}

dg_status dg_suggestion_fail(const dg_suggestion *suggestion, const char *kind, dg_error *err)
{
    dg_fail(err, DG_ERR_ARGUMENT, "unknown %s \"%s\"", kind, suggestion->typed);
    if (suggestion->nearest)
        dg_fail_append(err, "; did you mean \"%s\"?", suggestion->nearest);
    return err->status;
}

/* At least half of the longer name is right. */
static bool is_close(const dg_suggestion *suggestion)
{
    return suggestion->nearest && (2 * suggestion->distance <= strlen(suggestion->typed) ||
                                   2 * suggestion->distance <= strlen(suggestion->nearest));
}

dg_status dg_suggestion_fail_or_advise(const dg_suggestion *suggestion, const char *kind,
                                       const char *advice, dg_error *err)
{
    if (is_close(suggestion))
        return dg_suggestion_fail(suggestion, kind, err);
    dg_suggestion_fail(&(dg_suggestion){.typed = suggestion->typed}, kind, err);
    dg_fail_append(err, "; %s", advice);
    return err->status;
}
