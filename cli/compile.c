/* dougong compile */
#include "dougong/spmd.h"
#include "job.h"

static bool compile(const request *parsed)
{
    job work = {0};
    dg_error err;

    if (parsed->given & SHARDING_FLAGS)
        return succeeded(dg_save_sharding(parsed->operand, parsed->options, parsed->output, &err),
                         &err);

    bool ok = job_open(&work, parsed) &&
              succeeded(dg_session_save(work.session, parsed->output, &err), &err);

    job_free(&work);
    return ok;
}

const command compile_command = {
    .name = "compile",
    .operand = "MODEL",
    .summary = "Rewrite a model and save it as ONNX",
    .details = "Fusions that are specific to the CPU are not saved; loading applies them again.\n"
               "Other runtimes lack the operators of the domain dougong. To use the file there,\n"
               "--disable the passes that make them.\n"
               "With --mesh, the sharding plan is saved too, in ONNX's multi-device fields.",
    .examples = {"model.onnx -o compiled.onnx", "model.onnx --dim batch=1 -o fixed.onnx",
                 "model.onnx --disable add-layer-norm,add-rms-norm,group-experts -o standard.onnx"},
    /* A file cannot hold what those two do. */
    .accepted =
        (FLAG(OUTPUT) | SHARDING_FLAGS | SESSION_FLAGS) & ~(FLAG(PRECISION) | FLAG(SKIP_PADDING)),
    .required = FLAG(OUTPUT),
    .execute = compile,
};
