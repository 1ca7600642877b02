/* Messages for the user, on stderr. Throughout the command, a function that returns false has
 * already said why. */
#ifndef DG_CLI_MESSAGE_H
#define DG_CLI_MESSAGE_H

#include "dougong/dougong.h"

#define COUNT(array) (sizeof(array) / sizeof *(array))

void tell(const char *format, ...) __attribute__((format(printf, 1, 2)));
void tell_error(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* A dg_progress_fn. On a terminal it keeps one line up to date, until end_progress erases it. */
bool show_progress(const dg_progress *progress);
void end_progress(void);

/* From now on nothing is printed, and the latest error goes into `held`; NULL ends that. */
void hold_messages(dg_error *held);

/* Reports an error, and is false. */
#define fail(...) (tell_error(__VA_ARGS__), false)

/* Follows each call of the library, and reports its failure if it failed. */
static inline bool succeeded(dg_status status, const dg_error *err)
{
    end_progress();
    return status == DG_OK || fail("%s", err->message);
}

/* Reports a failed allocation, if it failed. */
static inline bool allocated(const void *memory)
{
    return memory || fail("out of memory");
}

#endif
