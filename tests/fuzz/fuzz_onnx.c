/* An ONNX file, through reading, compiling, describing and a run on small inputs. */
#include "dougong/spmd.h"
#include "fuzz.h"

#include <string.h>
#include <time.h>

enum { MOST_ARRAYS = 16, MOST_ELEMENTS = 4096, OPEN_DIM_SIZE = 2 };

/* A file's size picks how it is compiled, so each input stays a plain model. */
enum mode { ON_HOST, ON_ASCEND, UNOPTIMISED, SHARDED, N_MODES };

static clock_t deadline;

/* A model may rightly loop for ever. */
static bool has_time(const dg_progress *progress)
{
    (void)progress;
    return clock() < deadline;
}

/* False if the input is too large. */
static bool make_input(const dg_tensor_info *input, dg_array *array)
{
    double count = 1;
    dg_error err;

    *array = (dg_array){input->name, input->dtype, input->rank < 0 ? 1 : input->rank};
    for (int axis = 0; axis < array->rank; axis++) {
        bool is_fixed = input->rank >= 0 && input->dims[axis] >= 0;
        array->dims[axis] = is_fixed ? input->dims[axis] : OPEN_DIM_SIZE;
        count *= (double)array->dims[axis];
    }
    if (count > MOST_ELEMENTS || !accepted(dg_array_allocate(array, &err), &err))
        return false;

    memset(array->data, 0, dg_array_bytes(array));
    for (int64_t i = 0; i < dg_array_count(array); i++)
        dg_array_set(array, i, (double)((i + 1) % 3));
    return true;
}

static void run(dg_session *session)
{
    dg_array inputs[MOST_ARRAYS] = {0}, outputs[MOST_ARRAYS] = {0};
    size_t n_inputs = 0, n_outputs = 0;
    const dg_tensor_info *info;
    dg_error err;

    while (n_inputs < MOST_ARRAYS && (info = dg_session_input(session, n_inputs)) &&
           make_input(info, &inputs[n_inputs]))
        n_inputs++;
    while (n_outputs < MOST_ARRAYS && (info = dg_session_output(session, n_outputs)))
        outputs[n_outputs++].name = info->name;

    dg_status status = dg_session_run_with_progress(session, inputs, n_inputs, outputs, n_outputs,
                                                    has_time, NULL, &err);
    accepted(status, &err);
    for (int i = 0; i < MOST_ARRAYS; i++) {
        dg_free(inputs[i].data);
        dg_free(outputs[i].data);
    }
}

static void compile_and_run(const uint8_t *bytes, size_t size, const dg_options *options)
{
    dg_session *session;
    char *text;
    dg_error err;

    if (!accepted(dg_session_open_bytes(bytes, size, options, &session, &err), &err))
        return;
    for (dg_description what = DG_DESCRIBE_REPORT; what <= DG_DESCRIBE_FUSION_RESULT; what++) {
        if (accepted(dg_session_describe(session, what, &text, &err), &err))
            dg_free(text);
    }
    run(session);
    dg_session_free(session);
}

static void plan_sharding(const uint8_t *bytes, size_t size, const dg_options *options)
{
    char *text;
    dg_error err;

    if (accepted(dg_describe_sharding_bytes(bytes, size, options, true, &text, &err), &err))
        dg_free(text);
}

static dg_options *options_for(enum mode mode)
{
    dg_options *options = create_options();
    dg_error err;

    dg_options_set_progress(options, has_time, NULL);
    dg_options_set_optimize(options, mode != UNOPTIMISED);
    dg_options_set_auto_sharding(options, mode == SHARDED);
    if (mode == ON_ASCEND)
        dg_options_set_target(options, "Ascend950", &err);
    if (mode == SHARDED)
        dg_options_set_mesh(options, "dp=2,tp=2", &err);
    return options;
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    static dg_options *options[N_MODES]; /* a target takes longer to open than a small model */
    enum mode mode = size % N_MODES;

    if (!options[mode])
        options[mode] = options_for(mode);
    deadline = clock() + CLOCKS_PER_SEC / 4;
    (mode == SHARDED ? plan_sharding : compile_and_run)(bytes, size, options[mode]);
    return 0;
}
