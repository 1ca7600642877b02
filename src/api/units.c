#include "api/units.h"

#include "base/text.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

bool dg_parse_count(const char *text, int64_t least, int64_t most, int64_t *count)
{
    char *end;
    long long number = strtoll(text, &end, 10);

    if (end == text || *end || number < least || number > most)
        return false;
    *count = number;
    return true;
}

/* As GNU's tools have it: K and KiB are 1024 bytes, and KB is 1000. 0 if it is no unit. */
static double bytes_in_unit(const char *unit)
{
    static const char prefixes[] = "KMGT";
    if (!*unit || strcasecmp(unit, "B") == 0)
        return 1;

    const char *prefix = strchr(prefixes, toupper((unsigned char)*unit++));
    bool is_decimal = strcasecmp(unit, "B") == 0;
    if (!prefix ||
        !(is_decimal || !*unit || strcasecmp(unit, "i") == 0 || strcasecmp(unit, "iB") == 0))
        return 0;
    return pow(is_decimal ? 1000 : 1024, (double)(prefix - prefixes + 1));
}

bool dg_parse_bytes(const char *text, int64_t *bytes)
{
    const char *unit;
    double number = dg_parse_double(text, &unit);
    double scale = bytes_in_unit(unit + strspn(unit, " "));
    double size = ceil(number * scale);

    if (unit == text || scale == 0 || (scale == 1 && size != number) ||
        !(number >= 0 && size <= 0x1p63))
        return false;
    *bytes = size < 0x1p63 ? (int64_t)size : INT64_MAX;
    return true;
}

/* 0 if there is none of this name. */
static double size_of_unit(const char *name, const dg_unit *units)
{
    while (units->name && strcmp(units->name, name) != 0)
        units++;
    return units->size;
}

bool dg_parse_seconds(const char *text, double *seconds)
{
    static const dg_unit units[] = {{"s", 1},          {"ms", 1e-3}, {"us", 1e-6},
                                    {"\u00b5s", 1e-6}, {"ns", 1e-9}, {NULL}};
    const char *unit;
    double time = dg_parse_double(text, &unit);

    time *= size_of_unit(unit + strspn(unit, " "), units);
    if (!(time > 0 && time <= 60))
        return false;
    *seconds = time;
    return true;
}

bool dg_parse_rate(const char *text, const dg_unit *units, double *rate)
{
    static const char prefixes[] = "MGTP";
    const char *unit;
    double number = dg_parse_double(text, &unit);

    unit += strspn(unit, " ");
    const char *prefix = *unit ? strchr(prefixes, toupper((unsigned char)*unit)) : NULL;
    if (!prefix)
        return false;
    number *= pow(1000, (double)(prefix - prefixes + 2)) * size_of_unit(unit + 1, units);
    if (!(number >= 1 && isfinite(number)))
        return false;
    *rate = number;
    return true;
}
