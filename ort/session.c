#include "session.h"

#include "compile.h"
#include "environment.h"
#include "memory.h"
#include "options.h"
#include "type_info.h"

#include <stdlib.h>
#include <string.h>

typedef const dg_tensor_info *port_fn(const dg_session *session, size_t index);

static bool has_default(const dg_tensor_info *port)
{
    return port->has_default;
}

static bool lacks_default(const dg_tensor_info *port)
{
    return !port->has_default;
}

static bool is_optional_tensor(const dg_tensor_info *port)
{
    return port->dtype == DG_OPTIONAL_TENSOR;
}

static bool list_ports(struct ports *ports, const dg_session *compiled, port_fn *port,
                       bool (*belongs)(const dg_tensor_info *port))
{
    size_t total = 0;

    while (port(compiled, total))
        total++;
    ports->at = calloc(total + 1, sizeof *ports->at);
    for (size_t i = 0; ports->at && i < total; i++) {
        if (belongs(port(compiled, i)))
            ports->at[ports->count++] = port(compiled, i);
    }
    return ports->at;
}

static OrtStatus *fill_session(OrtSession *session, const OrtEnv *env, const struct model *model,
                               const OrtSessionOptions *options)
{
    OrtStatus *status = compile(env, model, options, &session->compiled);

    if (status)
        return status;
    if (!list_ports(&session->inputs, session->compiled, dg_session_input, lacks_default) ||
        !list_ports(&session->initializers, session->compiled, dg_session_input, has_default) ||
        !list_ports(&session->optional_tensors, session->compiled, dg_session_input,
                    is_optional_tensor) ||
        !list_ports(&session->outputs, session->compiled, dg_session_output, lacks_default))
        return out_of_memory();
    log_warnings(env, session->compiled);
    if (!options->profile_prefix)
        return NULL;
    session->profile = start_profile(options->profile_prefix);
    return check_allocated(session->profile);
}

static OrtStatus *create_session(const OrtEnv *env, struct model model,
                                 const OrtSessionOptions *options, OrtSession **created)
{
    static const OrtSessionOptions defaults;

    *created = NULL;
    if (!env || !(model.path || model.bytes))
        return fail(ORT_INVALID_ARGUMENT, "the %s is NULL", env ? "model" : "environment");

    OrtSession *session = calloc(1, sizeof *session);
    if (!session)
        return out_of_memory();
    session->references = 1;

    OrtStatus *status = fill_session(session, env, &model, options ? options : &defaults);
    if (status)
        ReleaseSession(session);
    else
        *created = session;
    return status;
}

OrtStatus *CreateSession(const OrtEnv *env, const char *path, const OrtSessionOptions *options,
                         OrtSession **session)
{
    return create_session(env, (struct model){.path = path}, options, session);
}

OrtStatus *CreateSessionFromArray(const OrtEnv *env, const void *bytes, size_t size,
                                  const OrtSessionOptions *options, OrtSession **session)
{
    return create_session(env, (struct model){.bytes = bytes, .size = size}, options, session);
}

OrtStatus *CreateSessionWithPrepackedWeightsContainer(const OrtEnv *env, const char *path,
                                                      const OrtSessionOptions *options,
                                                      OrtPrepackedWeightsContainer *container,
                                                      OrtSession **session)
{
    (void)container;
    return CreateSession(env, path, options, session);
}

OrtStatus *CreateSessionFromArrayWithPrepackedWeightsContainer(
    const OrtEnv *env, const void *bytes, size_t size, const OrtSessionOptions *options,
    OrtPrepackedWeightsContainer *container, OrtSession **session)
{
    (void)container;
    return CreateSessionFromArray(env, bytes, size, options, session);
}

OrtSession *share_session(OrtSession *session)
{
    atomic_fetch_add(&session->references, 1);
    return session;
}

void ReleaseSession(OrtSession *session)
{
    if (!session || atomic_fetch_sub(&session->references, 1) > 1)
        return;
    close_profile(session->profile);
    dg_session_free(session->compiled);
    free(session->inputs.at);
    free(session->initializers.at);
    free(session->optional_tensors.at);
    free(session->outputs.at);
    free(session);
}

/* ---- Inputs and outputs ---- */

const dg_tensor_info *find_port(const struct ports *ports, const char *name)
{
    for (size_t i = 0; i < ports->count; i++) {
        if (strcmp(ports->at[i]->name, name) == 0)
            return ports->at[i];
    }
    return NULL;
}

static OrtStatus *check_index(const struct ports *ports, size_t index)
{
    if (index >= ports->count)
        return fail(ORT_FAIL, "index %zu is out of range: there are %zu", index, ports->count);
    return NULL;
}

static OrtStatus *give_name(const struct ports *ports, size_t index, OrtAllocator *allocator,
                            char **name)
{
    OrtStatus *status = check_index(ports, index);
    return status ? status : give_text(allocator, ports->at[index]->name, name);
}

static OrtStatus *give_type(const struct ports *ports, size_t index, OrtTypeInfo **info)
{
    OrtStatus *status = check_index(ports, index);
    return status ? status : describe_type(ports->at[index], info);
}

static OrtStatus *give_memory(const struct ports *ports, const OrtMemoryInfo **memory, size_t count)
{
    if (count != ports->count)
        return fail(ORT_INVALID_ARGUMENT, "the array has %zu elements, not %zu", count,
                    ports->count);
    for (size_t i = 0; i < count; i++)
        memory[i] = &cpu_memory;
    return NULL;
}

OrtStatus *SessionGetInputCount(const OrtSession *session, size_t *count)
{
    *count = session->inputs.count;
    return NULL;
}

OrtStatus *SessionGetOutputCount(const OrtSession *session, size_t *count)
{
    *count = session->outputs.count;
    return NULL;
}

OrtStatus *SessionGetOverridableInitializerCount(const OrtSession *session, size_t *count)
{
    *count = session->initializers.count;
    return NULL;
}

OrtStatus *SessionGetInputName(const OrtSession *session, size_t index, OrtAllocator *allocator,
                               char **name)
{
    return give_name(&session->inputs, index, allocator, name);
}

OrtStatus *SessionGetOutputName(const OrtSession *session, size_t index, OrtAllocator *allocator,
                                char **name)
{
    return give_name(&session->outputs, index, allocator, name);
}

OrtStatus *SessionGetOverridableInitializerName(const OrtSession *session, size_t index,
                                                OrtAllocator *allocator, char **name)
{
    return give_name(&session->initializers, index, allocator, name);
}

OrtStatus *SessionGetInputTypeInfo(const OrtSession *session, size_t index, OrtTypeInfo **info)
{
    return give_type(&session->inputs, index, info);
}

OrtStatus *SessionGetOutputTypeInfo(const OrtSession *session, size_t index, OrtTypeInfo **info)
{
    return give_type(&session->outputs, index, info);
}

OrtStatus *SessionGetOverridableInitializerTypeInfo(const OrtSession *session, size_t index,
                                                    OrtTypeInfo **info)
{
    return give_type(&session->initializers, index, info);
}

OrtStatus *SessionGetMemoryInfoForInputs(const OrtSession *session, const OrtMemoryInfo **memory,
                                         size_t count)
{
    return give_memory(&session->inputs, memory, count);
}

OrtStatus *SessionGetMemoryInfoForOutputs(const OrtSession *session, const OrtMemoryInfo **memory,
                                          size_t count)
{
    return give_memory(&session->outputs, memory, count);
}
