/* A file, as a fusion switch file and as a target. A target that opens is described, and its
 * limits are applied to a model. */
#include "fuzz.h"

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
    memory_file file = open_memory_file(bytes, size);
    dg_options *options = create_options();
    dg_error err;
    accepted(dg_options_set(options, "fusion_switch_file", file.path, &err), &err);
    if (accepted(dg_options_set_target(options, file.path, &err), &err))
        use_target(file.path, options);
    dg_options_free(options);
    close(file.descriptor);
    return 0;
}
