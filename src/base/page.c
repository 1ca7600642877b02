#include "base/page.h"

#include <stdlib.h>

bool dg_page_open(dg_page *page)
{
    *page = (dg_page){0};
    page->out = open_memstream(&page->text, &page->length);
    return page->out;
}

dg_status dg_page_close(dg_page *page, bool printed, char **text, dg_error *err)
{
    printed = printed && !ferror(page->out);
    if (fclose(page->out) != 0 || !printed || !page->text) {
        free(page->text);
        return dg_out_of_memory(err);
    }
    *text = page->text;
    return DG_OK;
}

void dg_page_discard(dg_page *page)
{
    fclose(page->out);
    free(page->text);
}
