#include "message.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

#define ERASE_LINE "\r\033[K"

static dg_error *held_error;
static bool shows_progress;

bool show_progress(const dg_progress *progress)
{
    if (held_error || !isatty(STDERR_FILENO))
        return true;
    fprintf(stderr, ERASE_LINE "dougong: %s, %" PRId64 " of %" PRId64, progress->activity,
            progress->done, progress->total);
    shows_progress = true;
    return true;
}

void end_progress(void)
{
    if (shows_progress)
        fputs(ERASE_LINE, stderr);
    shows_progress = false;
}

void hold_messages(dg_error *held)
{
    held_error = held;
}

__attribute__((format(printf, 2, 0))) static void print_line(const char *prefix, const char *format,
                                                             va_list args)
{
    fputs(prefix, stderr);
    vfprintf(stderr, format, args);
    fputc('\n', stderr);
}

void tell(const char *format, ...)
{
    va_list args;
    va_start(args, format);
    if (!held_error)
        print_line("dougong: ", format, args);
    va_end(args);
}

void tell_error(const char *format, ...)
{
    va_list args;
    va_start(args, format);
    if (held_error)
        vsnprintf(held_error->message, sizeof held_error->message, format, args);
    else
        print_line("dougong: error: ", format, args);
    va_end(args);
}
