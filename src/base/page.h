/* A long text that is printed into memory. */
#ifndef DG_BASE_PAGE_H
#define DG_BASE_PAGE_H

#include "base/memory.h"
#include "base/status.h"

#include <stdio.h>

typedef struct dg_page {
    FILE *out;
    DG_LIST(char) text;
} dg_page;

/* False if memory is short. The page must not move while it is open. */
bool dg_page_open(dg_page *page);
/* Hands the text over, for free(), unless `printed` is false or memory ran short on the way. */
dg_status dg_page_close(dg_page *page, bool printed, char **text, dg_error *err);
void dg_page_discard(dg_page *page);

#endif
