/* Short texts for messages. They are returned by value, so `f(x).text` can go straight to printf.
 */
#ifndef DG_BASE_TEXT_H
#define DG_BASE_TEXT_H

#include "base/util.h"

#include <stdbool.h>

typedef struct dg_text {
    char text[320];
} dg_text;

/* What does not fit is dropped. */
void dg_text_append(dg_text *text, const char *format, ...) DG_PRINTF(2, 3);
bool dg_text_is_full(const dg_text *text);

#endif
