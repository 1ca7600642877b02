/* Running a session, in the caller's thread or in a new one. */
#include "containers.h"
#include "options.h"
#include "session.h"
#include "value.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

/* The caller's arguments. An output that is NULL is for the run to create. */
struct run {
    OrtSession *session;
    const OrtRunOptions *options;
    const char *const *input_names;
    const OrtValue *const *inputs;
    size_t n_inputs;
    const char *const *output_names;
    size_t n_outputs;
    OrtValue **outputs;
};

static OrtStatus *check_arguments(const struct run *run)
{
    for (size_t i = 0; i < run->n_inputs; i++) {
        if (!run->input_names[i])
            return fail(ORT_INVALID_ARGUMENT, "input %zu has no name", i);
        if (!run->inputs[i])
            return fail(ORT_INVALID_ARGUMENT, "input \"%s\" is NULL", run->input_names[i]);
    }
    if (run->n_outputs == 0)
        return fail(ORT_INVALID_ARGUMENT, "no output is asked for");
    if (run->options && atomic_load(&run->options->is_terminated))
        return fail(ORT_FAIL, "stopped on request: the run's options have the terminate flag");
    return NULL;
}

static dg_array array_of(const OrtValue *value, const char *name)
{
    static const max_align_t no_elements;
    dg_array array = value ? value->array : (dg_array){0};

    array.name = name;
    if (value && dg_array_count(&array) == 0) /* NULL would ask for a new output */
        array.data = (void *)&no_elements;
    return array;
}

static dg_status run_compiled(const struct run *run, const dg_array *inputs, dg_array *outputs,
                              dg_error *err)
{
    const OrtSession *session = run->session;
    void *is_terminated = run->options ? (void *)&run->options->is_terminated : NULL;
    dg_progress_fn *watch = is_terminated ? goes_on : NULL;

    if (!is_recording(session->profile))
        return dg_session_run_with_progress(session->compiled, inputs, run->n_inputs, outputs,
                                            run->n_outputs, watch, is_terminated, err);

    int64_t start = profile_time(session->profile);
    char *trace;
    if (dg_session_run_traced(session->compiled, inputs, run->n_inputs, outputs, run->n_outputs,
                              watch, is_terminated, &trace, err) != DG_OK)
        return err->status;
    record_run(session->profile, start, trace);
    dg_free(trace);
    return DG_OK;
}

static OrtStatus *run_arrays(const struct run *run, dg_array *inputs, dg_array *outputs)
{
    OrtStatus *status = NULL;
    dg_error err;

    for (size_t i = 0; !status && i < run->n_inputs; i++) {
        inputs[i] = array_of(run->inputs[i], run->input_names[i]);
        if (kind_of(run->inputs[i]) == ONNX_TYPE_TENSOR &&
            find_port(&run->session->optional_tensors, inputs[i].name))
            status = wrap_optional(&inputs[i]);
    }
    if (!status && run_compiled(run, inputs, outputs, &err) != DG_OK)
        status = failure_to_run(&err);
    for (size_t i = 0; i < run->n_inputs; i++) {
        if (inputs[i].dtype == DG_OPTIONAL_TENSOR && kind_of(run->inputs[i]) == ONNX_TYPE_TENSOR)
            dg_free(inputs[i].data);
    }
    return status;
}

/* The caller gets all the new outputs, or none. */
static OrtStatus *run_into(const struct run *run, dg_array *arrays, OrtValue **created)
{
    dg_array *results = arrays + run->n_inputs;
    OrtStatus *status = NULL;

    for (size_t i = 0; !status && i < run->n_outputs; i++) {
        results[i] = array_of(run->outputs[i], run->output_names[i]);
        if (!run->outputs[i])
            status = check_allocated(created[i] = create_output());
        else if (!results[i].data)
            status = fail(ORT_INVALID_ARGUMENT, "the data of output %zu is NULL", i);
    }
    if (!status)
        status = run_arrays(run, arrays, results);
    for (size_t i = 0; i < run->n_outputs; i++) {
        if (status) {
            ReleaseValue(created[i]);
        } else if (created[i]) {
            unwrap_optional(&results[i]);
            created[i]->array = results[i];
            run->outputs[i] = created[i];
        }
    }
    return status;
}

static OrtStatus *perform(const struct run *run)
{
    OrtStatus *status = check_arguments(run);
    if (status)
        return status;

    dg_array *arrays = calloc(run->n_inputs + run->n_outputs, sizeof *arrays);
    OrtValue **created = calloc(run->n_outputs, sizeof *created);
    status = arrays && created ? run_into(run, arrays, created) : out_of_memory();
    free(arrays);
    free(created);
    return status;
}

OrtStatus *Run(OrtSession *session, const OrtRunOptions *options, const char *const *input_names,
               const OrtValue *const *inputs, size_t n_inputs, const char *const *output_names,
               size_t n_outputs, OrtValue **outputs)
{
    return perform(&(struct run){session, options, input_names, inputs, n_inputs, output_names,
                                 n_outputs, outputs});
}

/* The caller keeps the run's arguments alive until `finish`, which takes over the status. */
struct job {
    struct run run;
    RunAsyncCallbackFn finish;
    void *context;
};

static void *work(void *argument)
{
    struct job job = *(struct job *)argument;
    OrtStatus *status = perform(&job.run);

    free(argument);
    ReleaseSession(job.run.session);
    job.finish(job.context, job.run.outputs, status ? 0 : job.run.n_outputs, status);
    return NULL;
}

OrtStatus *RunAsync(OrtSession *session, const OrtRunOptions *options,
                    const char *const *input_names, const OrtValue *const *inputs, size_t n_inputs,
                    const char *const *output_names, size_t n_outputs, OrtValue **outputs,
                    RunAsyncCallbackFn finish, void *context)
{
    struct job *job = malloc(sizeof *job);
    if (!job)
        return out_of_memory();
    *job = (struct job){
        {share_session(session), options, input_names, inputs, n_inputs, output_names, n_outputs,
         outputs},
        finish,
        context,
    };

    pthread_t thread;
    int error = pthread_create(&thread, NULL, work, job);
    if (error) {
        ReleaseSession(session);
        free(job);
        return fail(ORT_FAIL, "cannot start a thread for the run: %s", strerror(error));
    }
    pthread_detach(thread);
    return NULL;
}
