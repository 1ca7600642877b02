#include "message.h"

#include <stdarg.h>
#include <stdio.h>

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
    print_line("dougong: ", format, args);
    va_end(args);
}

void tell_error(const char *format, ...)
{
    va_list args;
    va_start(args, format);
    print_line("dougong: error: ", format, args);
    va_end(args);
}
