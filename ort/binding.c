/* IoBinding: the arguments of Run, kept between runs. */
#include "session.h"
#include "value.h"

#include <stdlib.h>
#include <string.h>

/* In the order in which they were first bound. An output without a value gets one from the next
 * run, and later runs write to that. */
struct bound {
    char **names;
    OrtValue **values;
    size_t count;
};

struct OrtIoBinding {
    OrtSession *session;
    struct bound inputs, outputs;
};

static void clear(struct bound *bound)
{
    for (size_t i = 0; i < bound->count; i++) {
        free(bound->names[i]);
        ReleaseValue(bound->values[i]);
    }
    free(bound->names);
    free(bound->values);
    *bound = (struct bound){0};
}

OrtStatus *CreateIoBinding(OrtSession *session, OrtIoBinding **binding)
{
    *binding = calloc(1, sizeof **binding);
    if (*binding)
        (*binding)->session = share_session(session);
    return check_allocated(*binding);
}

void ReleaseIoBinding(OrtIoBinding *binding)
{
    if (!binding)
        return;
    clear(&binding->inputs);
    clear(&binding->outputs);
    ReleaseSession(binding->session);
    free(binding);
}

static bool append_name(struct bound *bound, const char *name)
{
    size_t last = bound->count;
    char **names = reallocarray(bound->names, last + 1, sizeof *names);
    OrtValue **values = reallocarray(bound->values, last + 1, sizeof *values);

    bound->names = names ? names : bound->names;
    bound->values = values ? values : bound->values;
    if (!names || !values || !(names[last] = strdup(name)))
        return false;
    values[bound->count++] = NULL;
    return true;
}

static OrtStatus *bind_value(struct bound *bound, const char *name, const OrtValue *value)
{
    size_t index = 0;

    while (index < bound->count && strcmp(bound->names[index], name) != 0)
        index++;
    if (index == bound->count && !append_name(bound, name))
        return out_of_memory();

    OrtValue *old = bound->values[index];
    bound->values[index] = share_value(value);
    ReleaseValue(old);
    return NULL;
}

OrtStatus *BindInput(OrtIoBinding *binding, const char *name, const OrtValue *value)
{
    const OrtSession *session = binding->session;

    if (!find_port(&session->inputs, name) && !find_port(&session->initializers, name))
        return fail(ORT_FAIL, "unknown input \"%s\"", name);
    return bind_value(&binding->inputs, name, value);
}

/* As in ONNX Runtime, only a run checks the name. */
OrtStatus *BindOutput(OrtIoBinding *binding, const char *name, const OrtValue *value)
{
    return bind_value(&binding->outputs, name, value);
}

OrtStatus *BindOutputToDevice(OrtIoBinding *binding, const char *name, const OrtMemoryInfo *memory)
{
    (void)memory;
    return BindOutput(binding, name, NULL);
}

void ClearBoundInputs(OrtIoBinding *binding)
{
    clear(&binding->inputs);
}

void ClearBoundOutputs(OrtIoBinding *binding)
{
    clear(&binding->outputs);
}

OrtStatus *RunWithBinding(OrtSession *session, const OrtRunOptions *options,
                          const OrtIoBinding *binding)
{
    const struct bound *inputs = &binding->inputs, *outputs = &binding->outputs;

    for (size_t i = 0; i < outputs->count; i++) {
        if (kind_of(outputs->values[i]) != ONNX_TYPE_TENSOR) { /* only a tensor can be refilled */
            ReleaseValue(outputs->values[i]);
            outputs->values[i] = NULL;
        }
    }
    return Run(session, options, (const char *const *)inputs->names,
               (const OrtValue *const *)inputs->values, inputs->count,
               (const char *const *)outputs->names, outputs->count, outputs->values);
}

/* The names follow each other in `text`, with nothing between or after them. */
OrtStatus *GetBoundOutputNames(const OrtIoBinding *binding, OrtAllocator *allocator, char **text,
                               size_t **lengths, size_t *count)
{
    const struct bound *outputs = &binding->outputs;
    size_t total = 0;

    *count = outputs->count;
    OrtStatus *status = AllocatorAlloc(allocator, *count * sizeof **lengths, (void **)lengths);
    if (status)
        return status;
    for (size_t i = 0; i < *count; i++)
        total += (*lengths)[i] = strlen(outputs->names[i]);
    if ((status = AllocatorAlloc(allocator, total, (void **)text))) {
        AllocatorFree(allocator, *lengths);
        return status;
    }

    char *end = *text;
    for (size_t i = 0; i < *count; i++)
        end = mempcpy(end, outputs->names[i], (*lengths)[i]);
    return NULL;
}

OrtStatus *GetBoundOutputValues(const OrtIoBinding *binding, OrtAllocator *allocator,
                                OrtValue ***values, size_t *count)
{
    const struct bound *outputs = &binding->outputs;

    for (size_t i = 0; i < outputs->count; i++) {
        if (!outputs->values[i])
            return fail(ORT_FAIL, "output \"%s\" has no value before a run", outputs->names[i]);
    }

    *count = outputs->count;
    OrtStatus *status = AllocatorAlloc(allocator, *count * sizeof **values, (void **)values);
    for (size_t i = 0; !status && i < *count; i++)
        (*values)[i] = share_value(outputs->values[i]);
    return status;
}
