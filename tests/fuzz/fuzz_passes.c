/* A JSON file, as a pass file. Its passes are described, drawn, applied to a model and saved with
 * it, and each rule meets a few graphs that are made from its pattern. */
#include "api/options.h"
#include "fuzz.h"

static void describe(const dg_options *options, const dg_pass *pass)
{
    char *text;
    dg_error err;

    if (accepted(dg_options_describe_passes(options, pass->name, &text, &err), &err))
        dg_free(text);
    if (accepted(dg_options_draw_pass(options, pass->name, &text, &err), &err))
        dg_free(text);
    if (accepted(dg_options_guide_files(options, pass->name, &text, &err), &err))
        dg_free(text);
}

static void apply(const dg_options *options)
{
    dg_session *session;
    dg_error err;

    if (accepted(dg_session_open(SMALL_MODEL, options, &session, &err), &err))
        accepted(dg_session_save(session, "saved.onnx", &err), &err);
    dg_session_free(session);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    dg_options *options = create_options();
    memory_file file = open_memory_file(bytes, size);
    char *report;
    dg_error err;

    options->most_check_seeds = 8;
    if (accepted(dg_options_set(options, "pass_file", file.path, &err), &err)) {
        for (size_t i = 0; i < options->pass_file->n_passes; i++)
            describe(options, &options->pass_file->passes[i]);
        apply(options);
        accepted(dg_check_passes(options, &report, &err), &err);
        dg_free(report);
    }
    dg_options_free(options);
    close(file.descriptor);
    return 0;
}
