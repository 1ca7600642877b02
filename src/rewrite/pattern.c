#include "rewrite/pattern.h"

#include "rewrite/parser.h"

#include <string.h>

enum { MOST_BYTES_SHOWN = 100 };

bool dg_is_plain_name(const char *name)
{
    size_t length = strspn(name, DG_LETTERS DG_DIGITS);
    return strspn(name, DG_LETTERS) > 0 && !name[length] && length <= DG_MAX_NAME_LENGTH;
}

static int find_name(const dg_name *names, int count, const char *name)
{
    for (int i = 0; i < count; i++) {
        if (dg_same_name(names[i], name))
            return i;
    }
    return -1;
}

int dg_pattern_find(const dg_pattern *pattern, const char *name)
{
    return find_name(pattern->names, pattern->n_names, name);
}

int dg_pattern_find_variable(const dg_pattern *pattern, const char *name)
{
    return find_name(pattern->variables, pattern->n_variables, name);
}

const dg_statement *dg_next_output(const dg_pattern *pattern, const dg_statement *statement)
{
    const dg_statement *next = statement + 1;
    bool exists = next < pattern->statements + pattern->n_statements;
    return exists && next->source.at == statement->source.at ? next : NULL;
}

const dg_statement *dg_first_output(const dg_pattern *pattern, const dg_statement *statement)
{
    while (statement > pattern->statements && statement[-1].source.at == statement->source.at)
        statement--;
    return statement;
}

/* ---- Failures ---- */

dg_status dg_fail_at(const dg_pattern *pattern, const char *at, dg_error *err)
{
    const char *start = pattern->text;
    int statement = 1;

    for (const char *end; (end = memchr(start, ';', (size_t)(at - start))); statement++)
        start = end + 1;
    start += dg_min((int64_t)strspn(start, DG_SPACE), at - start);

    int length = (int)dg_min((int64_t)strcspn(start, ";"), MOST_BYTES_SHOWN);
    while (length > 0 && (start[length] & 0xc0) == 0x80)
        length--;
    return dg_fail_within(err, "statement %d, column %d of \"%.*s\"", statement,
                          (int)(at - start) + 1, length, start);
}

dg_status dg_pattern_fail(const dg_pattern *pattern, const char *at, dg_error *err,
                          const char *format, ...)
{
    va_list args;

    va_start(args, format);
    dg_vfail(err, DG_ERR_ARGUMENT, format, args);
    va_end(args);
    return dg_fail_at(pattern, at, err);
}
