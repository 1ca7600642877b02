/* Short texts for messages. They are returned by value, so `f(x).text` can go straight to printf.
 */
#ifndef DG_BASE_TEXT_H
#define DG_BASE_TEXT_H

#include "base/util.h"

#include <stdarg.h>
#include <stdbool.h>

typedef struct dg_text {
    char text[640];
} dg_text;

/* Adds to the string in `buffer`. What does not fit becomes "...", between UTF-8 characters. */
void dg_vappend(char *buffer, size_t size, const char *format, va_list args) DG_PRINTF(3, 0);

void dg_text_append(dg_text *text, const char *format, ...) DG_PRINTF(2, 3);
void dg_text_vappend(dg_text *text, const char *format, va_list args) DG_PRINTF(2, 0);
bool dg_text_is_full(const dg_text *text);

/* "640 B", "1.5 KiB", "128 MiB"... */
dg_text dg_bytes_text(double bytes);

/* As strtod, but with a decimal point whatever the host program's locale. */
double dg_parse_double(const char *text, const char **end);

#endif
