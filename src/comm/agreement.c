#include "comm/agreement.h"

#include <stdlib.h>
#include <string.h>

enum { TO_COPY_FIRST = 2, TO_COMPARE_FACTS = 3, LONGEST_QUOTE = 400 };

dg_status dg_ranks_copy_first(dg_ranks *ranks, void *data, size_t bytes, dg_error *err)
{
    uint64_t tensor_bytes = ranks->bytes_sent; /* these are no tensor's */
    dg_rank_line all = {0, 1, ranks->count};
    dg_status status = dg_broadcast(ranks, TO_COPY_FIRST, all, 0, data, bytes, err);

    ranks->bytes_sent = tensor_bytes;
    return status;
}

static int quoted_length(const char *text, const char *ends)
{
    return (int)dg_min((int64_t)strcspn(text, ends), LONGEST_QUOTE);
}

static dg_status find_difference(const char *own, const char *first, dg_error *err)
{
    size_t line = 0, subject = 0, value = 0;

    for (size_t i = 0; own[i] == first[i]; i++) {
        if (own[i] == '\0')
            return DG_OK;
        if (own[i] == '\n')
            line = i + 1;
        if (own[i] == '\t')
            subject = line;
        if (own[i] == '\n' || own[i] == '\t')
            value = i + 1;
    }
    return dg_fail(err, DG_ERR_ARGUMENT, "%.*s differs from rank 0's: %.*s here, but %.*s there",
                   quoted_length(own + subject, "\t"), own + subject,
                   quoted_length(own + value, "\n"), own + value,
                   quoted_length(first + value, "\n"), first + value);
}

dg_status dg_ranks_compare(dg_ranks *ranks, const char *facts, dg_error *err)
{
    uint64_t size = strlen(facts) + 1;

    if (dg_ranks_meet(ranks, TO_COMPARE_FACTS, err) != DG_OK ||
        dg_ranks_copy_first(ranks, &size, sizeof size, err) != DG_OK)
        return err->status;

    char *first = ranks->index == 0 ? strdup(facts) : calloc(size, 1);
    if (!first)
        return dg_out_of_memory(err);
    dg_status status = dg_ranks_copy_first(ranks, first, size, err);
    if (status == DG_OK)
        status = find_difference(facts, first, err);
    free(first);
    return status == DG_OK ? dg_ranks_meet(ranks, TO_COMPARE_FACTS, err) : status;
}
