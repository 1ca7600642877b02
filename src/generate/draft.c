/* The longer a repetition has lasted, the longer it is likely to go on. So a draft needs a match of
 * some length, and is about as long as its match. */
#include "generate/draft.h"

enum {
    LEAST_MATCH = 4,
    CAUTION_STEP = 2, /* what each level of caution adds to that */
    MOST_CAUTION = 12,
    MARGIN = 2, /* a draft is so much shorter than its match */
    LONGEST_MATCH = DG_MOST_DRAFTED + MARGIN,
};

/* The longest earlier occurrence of the text's end, and of those the latest. Gives its length, and
 * where it ends. */
static size_t find_match(const int32_t *tokens, size_t length, size_t *match_end)
{
    size_t longest = 0;

    for (size_t end = length - 1; end > longest && longest < LONGEST_MATCH; end--) {
        size_t n = 0;
        while (n < end && n < LONGEST_MATCH && tokens[end - 1 - n] == tokens[length - 1 - n])
            n++;
        if (n > longest) {
            longest = n;
            *match_end = end;
        }
    }
    return longest;
}

size_t dg_draft(const dg_drafter *drafter, int32_t *tokens, size_t length, size_t room)
{
    size_t match_end = 0;
    size_t match = find_match(tokens, length, &match_end);

    if (match < LEAST_MATCH + CAUTION_STEP * (size_t)drafter->caution)
        return 0;

    size_t count = match - MARGIN < room ? match - MARGIN : room;
    for (size_t i = 0; i < count; i++) /* it may read what it has written: the text is in a loop */
        tokens[length + i] = tokens[match_end + i];
    return count;
}

/* In single steps, on a mixture of experts: there each row brings more experts in, until most are
 * read. On a dense model it is less. */
static double cost_of(size_t n_drafted)
{
    return 0.15 * (double)n_drafted + 0.25 * (double)dg_min((int64_t)n_drafted, 4);
}

void dg_draft_note(dg_drafter *drafter, size_t n_drafted, size_t n_right)
{
    if ((double)n_right < cost_of(n_drafted))
        drafter->caution += drafter->caution < MOST_CAUTION;
    else if (n_drafted > 0)
        drafter->caution -= drafter->caution > 0;
}
