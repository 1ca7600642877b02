#include "base/text.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

void dg_text_append(dg_text *text, const char *format, ...)
{
    size_t used = strlen(text->text);
    va_list args;

    va_start(args, format);
    vsnprintf(text->text + used, sizeof text->text - used, format, args);
    va_end(args);
}

bool dg_text_is_full(const dg_text *text)
{
    return strlen(text->text) == sizeof text->text - 1;
}
