#include "base/text.h"

#include <locale.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { ELLIPSIS_LENGTH = 3 };

void dg_vappend(char *buffer, size_t size, const char *format, va_list args)
{
    size_t used = strlen(buffer);
    if ((size_t)vsnprintf(buffer + used, size - used, format, args) < size - used)
        return;

    size_t cut = size - 1 - ELLIPSIS_LENGTH;
    while (cut > 0 && (buffer[cut] & 0xc0) == 0x80)
        cut--;
    memset(buffer + cut, '.', size - 1 - cut);
}

void dg_text_vappend(dg_text *text, const char *format, va_list args)
{
    dg_vappend(text->text, sizeof text->text, format, args);
}

void dg_text_append(dg_text *text, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    dg_text_vappend(text, format, args);
    va_end(args);
}

bool dg_text_is_full(const dg_text *text)
{
    return strlen(text->text) == sizeof text->text - 1;
}

dg_text dg_bytes_text(double bytes)
{
    static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB"};
    dg_text text = {""};
    size_t unit = 0;

    for (; bytes >= 1024 && unit + 1 < DG_COUNT(units); unit++)
        bytes /= 1024;
    dg_text_append(&text, "%.4g %s", bytes, units[unit]);
    return text;
}

double dg_parse_double(const char *text, const char **end)
{
    char *stop;
    locale_t plain = newlocale(LC_ALL_MASK, "C", NULL);
    double number = strtod_l(text, &stop, plain);

    freelocale(plain);
    *end = stop;
    return number;
}
