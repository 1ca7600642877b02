/* A file, as a fusion switch file and as a target. A target that opens is described, and its
 * limits are applied to a model. */
#include "fuzz.h"

#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

static void use_target(const char *path, const dg_options *options)
{
    dg_session *session;
    char *text;
    dg_error err;

    if (accepted(dg_describe_targets(path, &text, &err), &err))
        dg_free(text);

    dg_status status = dg_session_open(SMALL_MODEL, options, &session, &err);
    assert(status != DG_ERR_IO);
    accepted(status, &err);
    dg_session_free(session);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    int file = memfd_create("target", 0);
    ssize_t written = write(file, bytes, size);
    char path[32];

    assert(written == (ssize_t)size);
    snprintf(path, sizeof path, "/proc/self/fd/%d", file);

    dg_options *options = create_options();
    dg_error err;
    accepted(dg_options_set(options, "fusion_switch_file", path, &err), &err);
    if (accepted(dg_options_set_target(options, path, &err), &err))
        use_target(path, options);
    dg_options_free(options);
    close(file);
    return 0;
}
