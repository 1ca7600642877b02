#include "status.h"

#include "target.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

static _Thread_local char last_error[sizeof(dg_error) + 256];

const char *aclGetRecentErrMsg(void)
{
    return !last_error[0] && targets_ascend() ? NULL : last_error;
}

/* CANN's rules: the newer name of the switch wins, and level 4 silences even errors. */
static bool logs_to_stdout(void)
{
    const char *prints = getenv("ASCEND_LOG_PRINT_TO_STDOUT");
    const char *level = getenv("ASCEND_GLOBAL_LOG_LEVEL");

    if (!prints || !*prints)
        prints = getenv("ASCEND_SLOG_PRINT_TO_STDOUT");
    return prints && strcmp(prints, "1") == 0 && !(level && strcmp(level, "4") == 0);
}

int vfail(const char *function, int status, const char *format, va_list args)
{
    size_t length = (size_t)snprintf(last_error, sizeof last_error, "%s: ", function);

    vsnprintf(last_error + length, sizeof last_error - length, format, args);
    if (logs_to_stdout()) {
        printf("[ERROR] %s (status %d)\n", last_error, status);
        fflush(stdout); /* a program that ignores the status may crash next */
    }
    return status;
}

int fail(const char *function, int status, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    vfail(function, status, format, args);
    va_end(args);
    return status;
}

void log_warning(const char *format, ...)
{
    const char *level = getenv("ASCEND_GLOBAL_LOG_LEVEL");
    dg_error text;
    va_list args;

    va_start(args, format);
    vsnprintf(text.message, sizeof text.message, format, args);
    va_end(args);
    if (!level || (strcmp(level, "3") != 0 && strcmp(level, "4") != 0))
        fprintf(stderr, "[WARNING] Dougong: %s\n", text.message);
}

int fail_on_null(const char *function, int status, const char *argument)
{
    return fail(function, status, "%s is null", argument);
}

int fail_on_handle(const char *function, int status, const char *argument)
{
    return fail(function, status, "%s was never created, or has been destroyed", argument);
}

aclnnStatus status_of(const dg_error *err)
{
    switch (err->status) {
    case DG_ERR_MODEL: /* these dtypes need an input that others do not */
        return ACLNN_ERR_PARAM_NULLPTR;
    case DG_ERR_TARGET:
        return ACLNN_ERR_RUNTIME_ERROR;
    case DG_ERR_MEMORY:
    case DG_ERR_INTERNAL:
        return ACLNN_ERR_INNER;
    default:
        return ACLNN_ERR_PARAM_INVALID;
    }
}

/* ---- Rewording ---- */

void add_name(struct wording *wording, const char *dougong, const char *aclnn)
{
    for (size_t i = 0; i < wording->count; i++) {
        if (wording->names[i].dougong == dougong)
            return;
    }
    if (aclnn && wording->count < MAX_NAMES)
        wording->names[wording->count++] = (struct name){dougong, aclnn};
}

static void append(dg_error *err, const char *text, size_t length)
{
    size_t used = strlen(err->message);
    snprintf(err->message + used, sizeof err->message - used, "%.*s", (int)length, text);
}

static bool is_word(const char *text, size_t length, const char *word)
{
    return strlen(word) == length && strncmp(text, word, length) == 0;
}

static bool is_snake_case_of(const char *word, size_t length, const char *name)
{
    for (size_t i = 0; i < length; i++) {
        if (word[i] != '_' && tolower((unsigned char)*name++) != word[i])
            return false;
    }
    return memchr(word, '_', length) && (!*name || strcmp(name, "Optional") == 0);
}

/* NULL if the word names no argument. */
static const char *aclnn_name(const struct wording *wording, const char *word, size_t length)
{
    /* Ports of these two names are meant only where they are quoted. */
    if (word[length] != '"' && (is_word(word, length, "input") || is_word(word, length, "output")))
        return NULL;
    for (size_t i = 0; i < wording->count; i++) {
        const struct name *name = &wording->names[i];
        if ((name->dougong && is_word(word, length, name->dougong)) ||
            is_snake_case_of(word, length, name->aclnn))
            return name->aclnn;
    }
    return NULL;
}

bool translate(const char *text, const struct wording *wording, dg_error *translation)
{
    static const char letters[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_";
    bool has_name = false;

    while (*text) {
        size_t length = strspn(text, letters);
        const char *name = aclnn_name(wording, text, length);
        append(translation, name ? name : text, name ? strlen(name) : length);
        has_name |= name != NULL;

        size_t gap = strcspn(text + length, letters);
        append(translation, text + length, gap);
        text += length + gap;
    }
    return has_name;
}

void reword(dg_error *err, const struct wording *wording)
{
    const char *after_operator = strstr(err->message, ": ");
    dg_error reason = {0};
    bool has_name = translate(after_operator ? after_operator + 2 : err->message, wording, &reason);
    bool blames_arguments = err->status != DG_ERR_TARGET && err->status != DG_ERR_MEMORY;

    err->message[0] = '\0';
    for (size_t i = 0; blames_arguments && !has_name && i < wording->count; i++) {
        const char *name = wording->names[i].aclnn;
        append(err, name, strlen(name));
        append(err, i + 1 < wording->count ? ", " : ": ", 2);
    }
    append(err, reason.message, strlen(reason.message));
}
