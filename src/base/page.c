#include "base/page.h"

#include <stdlib.h>
#include <string.h>

static ssize_t append(void *cookie, const char *bytes, size_t size)
{
    dg_page *page = cookie;

    if (!DG_LIST_RESERVE(&page->text, size))
        return 0;
    memcpy(page->text.at + page->text.count, bytes, size);
    page->text.count += size;
    return (ssize_t)size;
}

/* open_memstream would not do: short of memory, glibc's drops text and reports no error. */
bool dg_page_open(dg_page *page)
{
    *page = (dg_page){0};
    page->out = fopencookie(page, "w", (cookie_io_functions_t){.write = append});
    return page->out;
}

dg_status dg_page_close(dg_page *page, bool printed, char **text, dg_error *err)
{
    printed = printed && !ferror(page->out);
    if (fclose(page->out) != 0 || !printed || !DG_LIST_PUSH(&page->text, '\0')) {
        free(page->text.at);
        return dg_out_of_memory(err);
    }
    *text = page->text.at;
    return DG_OK;
}

void dg_page_discard(dg_page *page)
{
    fclose(page->out);
    free(page->text.at);
}
