/* Adds two matrices through each C interface, as a program would, for bench/suites/interfaces.py.
 * Each function gives the mean seconds of a call, or ends the process with a message. */
#include "dougong/dougong.h"

#include <acl/acl.h>
#include <aclnnop/aclnn_add.h>
#include <onnxruntime_c_api.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

/* The model has the inputs "a" and "b", and the output "y". */
struct job {
    const char *model;
    int64_t threads, calls, dims[2];
    float *a, *b, *y;
};

DG_API double time_c_api(const struct job *job);
DG_API double time_ort_api(const struct job *job, const OrtApiBase *base);
DG_API double time_aclnn(const struct job *job);

static void require(bool succeeded, const char *message)
{
    if (succeeded)
        return;
    fprintf(stderr, "%s\n", message);
    exit(1);
}

static double now(void)
{
    struct timespec time;

    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

static size_t bytes_of(const struct job *job)
{
    return (size_t)(job->dims[0] * job->dims[1]) * sizeof(float);
}

/* The first calls are not timed, and leave their result in the job. */
static double time_calls(const struct job *job, void (*call)(void *caller, float *y), void *caller)
{
    call(caller, job->y);
    call(caller, job->y);

    double start = now();
    for (int64_t i = 0; i < job->calls; i++)
        call(caller, NULL);
    return (now() - start) / (double)job->calls;
}

/* ---- Dougong's own ---- */

struct own_caller {
    dg_session *session;
    dg_array inputs[2];
};

static void call_own(void *context, float *y)
{
    const struct own_caller *caller = context;
    dg_array output = {"y"};
    dg_error err;

    require(dg_session_run(caller->session, caller->inputs, 2, &output, 1, &err) == DG_OK,
            err.message);
    if (y)
        memcpy(y, output.data, dg_array_bytes(&output));
    dg_free(output.data);
}

double time_c_api(const struct job *job)
{
    struct own_caller caller = {
        .inputs = {{"a", DG_FLOAT32, 2, {job->dims[0], job->dims[1]}, job->a},
                   {"b", DG_FLOAT32, 2, {job->dims[0], job->dims[1]}, job->b}}};
    dg_options *options = dg_options_create();
    dg_error err = {.message = "out of memory"};

    require(options && dg_options_set_threads(options, (int)job->threads, &err) == DG_OK &&
                dg_session_open(job->model, options, &caller.session, &err) == DG_OK,
            err.message);

    double seconds = time_calls(job, call_own, &caller);
    dg_session_free(caller.session);
    dg_options_free(options);
    return seconds;
}

/* ---- ONNX Runtime's, from either library ---- */

struct ort_caller {
    const OrtApi *api;
    OrtSession *session;
    OrtValue *inputs[2];
    size_t bytes;
};

static void check_ort(const OrtApi *api, OrtStatus *status)
{
    require(!status, status ? api->GetErrorMessage(status) : "");
}

static void call_ort(void *context, float *y)
{
    const struct ort_caller *caller = context;
    const OrtApi *api = caller->api;
    const char *input_names[] = {"a", "b"}, *output_name = "y";
    OrtValue *output = NULL;
    void *data;

    check_ort(api, api->Run(caller->session, NULL, input_names,
                            (const OrtValue *const *)caller->inputs, 2, &output_name, 1, &output));
    check_ort(api, api->GetTensorMutableData(output, &data));
    if (y)
        memcpy(y, data, caller->bytes);
    api->ReleaseValue(output);
}

double time_ort_api(const struct job *job, const OrtApiBase *base)
{
    const OrtApi *api = base->GetApi(ORT_API_VERSION);
    struct ort_caller caller = {api, .bytes = bytes_of(job)};
    OrtEnv *env;
    OrtSessionOptions *options;
    OrtMemoryInfo *cpu;

    require(api, "this ONNX Runtime is too old");
    check_ort(api, api->CreateEnv(ORT_LOGGING_LEVEL_WARNING, "bench", &env));
    check_ort(api, api->CreateSessionOptions(&options));
    check_ort(api, api->SetIntraOpNumThreads(options, (int)job->threads));
    check_ort(api, api->CreateSession(env, job->model, options, &caller.session));
    check_ort(api, api->CreateCpuMemoryInfo(OrtDeviceAllocator, OrtMemTypeDefault, &cpu));
    for (int i = 0; i < 2; i++)
        check_ort(api, api->CreateTensorWithDataAsOrtValue(
                           cpu, i ? job->b : job->a, caller.bytes, job->dims, 2,
                           ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT, &caller.inputs[i]));

    double seconds = time_calls(job, call_ort, &caller);
    for (int i = 0; i < 2; i++)
        api->ReleaseValue(caller.inputs[i]);
    api->ReleaseMemoryInfo(cpu);
    api->ReleaseSession(caller.session);
    api->ReleaseSessionOptions(options);
    api->ReleaseEnv(env);
    return seconds;
}

/* ---- aclnn: both phases, on tensors that are in its own memory already ---- */

struct acl_caller {
    void *data[3];
    aclTensor *tensors[3];
    aclScalar *one;
    size_t bytes;
};

static void check_acl(int status)
{
    require(status == 0, status ? aclGetRecentErrMsg() : "");
}

static void call_acl(void *context, float *y)
{
    const struct acl_caller *caller = context;
    aclOpExecutor *executor;
    uint64_t workspace;

    check_acl(aclnnAddGetWorkspaceSize(caller->tensors[0], caller->tensors[1], caller->one,
                                       caller->tensors[2], &workspace, &executor));
    check_acl(aclnnAdd(NULL, workspace, executor, NULL));
    if (y)
        memcpy(y, caller->data[2], caller->bytes);
}

double time_aclnn(const struct job *job)
{
    struct acl_caller caller = {.one = aclCreateScalar(&(float){1}, ACL_FLOAT), bytes_of(job)};
    const float *contents[] = {job->a, job->b, job->y};
    const int64_t strides[] = {job->dims[1], 1};

    for (int i = 0; i < 3; i++) {
        check_acl(aclrtMalloc(&caller.data[i], caller.bytes, ACL_MEM_MALLOC_HUGE_FIRST));
        memcpy(caller.data[i], contents[i], caller.bytes);
        caller.tensors[i] = aclCreateTensor(job->dims, 2, ACL_FLOAT, strides, 0, ACL_FORMAT_ND,
                                            job->dims, 2, caller.data[i]);
    }

    double seconds = time_calls(job, call_acl, &caller);
    for (int i = 0; i < 3; i++) {
        aclDestroyTensor(caller.tensors[i]);
        aclrtFree(caller.data[i]);
    }
    aclDestroyScalar(caller.one);
    return seconds;
}
