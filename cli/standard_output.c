#include "standard_output.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static int failure; /* the errno of the first write that failed */

static ssize_t write_fully(void *cookie, const char *bytes, size_t size)
{
    size_t done = 0;
    (void)cookie;

    while (done < size && !failure) {
        ssize_t count = write(STDOUT_FILENO, bytes + done, size - done);
        if (count >= 0)
            done += (size_t)count;
        else if (errno != EINTR)
            failure = errno;
    }
    return (ssize_t)done;
}

bool standard_output_open(void)
{
    FILE *stream = fopencookie(NULL, "w", (cookie_io_functions_t){.write = write_fully});
    if (!allocated(stream))
        return false;
    if (isatty(STDOUT_FILENO))
        setlinebuf(stream);
    stdout = stream;
    return true;
}

bool standard_output_finish(void)
{
    fflush(stdout);
    return !failure || fail("cannot write to standard output: %s", strerror(failure));
}
