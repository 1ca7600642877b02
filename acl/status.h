/* Each thread's last error, and Dougong's messages in aclnn's words. */
#ifndef ACL_STATUS_H
#define ACL_STATUS_H

#include "aclnn/aclnn_base.h"
#include "dougong/types.h"

#include <stdarg.h>

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define PRINTF(format_index, first_argument) \
    __attribute__((format(printf, format_index, first_argument)))

/* Each records "<function>: <text>" for aclGetRecentErrMsg, and returns the status. */
int fail(const char *function, int status, const char *format, ...) PRINTF(3, 4);
int vfail(const char *function, int status, const char *format, va_list args) PRINTF(3, 0);

/* To the standard error, unless CANN's log level is above that of warnings. */
void log_warning(const char *format, ...) PRINTF(1, 2);

int fail_on_null(const char *function, int status, const char *argument);
/* For a handle that the registry does not know. */
int fail_on_handle(const char *function, int status, const char *argument);

aclnnStatus status_of(const dg_error *err);

enum { MAX_NAMES = 24 };

/* What the caller calls an operator's ports and attributes. */
struct wording {
    struct name {
        const char *dougong, *aclnn;
    } names[MAX_NAMES];
    size_t count;
};

/* Does nothing if `aclnn` is NULL, or there is no room or no need. */
void add_name(struct wording *wording, const char *dougong, const char *aclnn);
/* Appends the text with the caller's names, which also replace their own snake case. True if it met
 * any. */
bool translate(const char *text, const struct wording *wording, dg_error *translation);
/* Puts the caller's names in a message of that operator. If it names no argument, as "the inner
 * sizes are 3 and 4" does not, they are all listed before it. */
void reword(dg_error *err, const struct wording *wording);

#endif
