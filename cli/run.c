/* dougong run */
#include "dump.h"
#include "files.h"
#include "job.h"
#include "npy.h"
#include "npz.h"
#include "ranks.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

enum { SHOWN_ELEMENTS = 8 };

/* For a dtype that dg_array_get reads. A double would round the widest integers. */
static void print_element(const dg_array *array, int64_t index)
{
    double value = 0;

    dg_array_get(array, index, &value);
    if (array->dtype == DG_INT64)
        printf("%" PRId64, ((const int64_t *)array->data)[index]);
    else if (array->dtype == DG_UINT64)
        printf("%" PRIu64, ((const uint64_t *)array->data)[index]);
    else if (value == trunc(value) && fabs(value) <= UINT32_MAX)
        printf("%.0f", value);
    else
        printf("%g", value);
}

static void print_statistics(const dg_array *array, int64_t count)
{
    double lowest = NAN;
    double highest = NAN;
    double sum = 0;
    int64_t n_nans = 0;

    for (int64_t i = 0; i < count; i++) {
        double value = 0;
        dg_array_get(array, i, &value);
        lowest = fmin(lowest, value);
        highest = fmax(highest, value);
        if (isnan(value))
            n_nans++;
        else
            sum += value;
    }
    double mean = n_nans < count ? sum / (double)(count - n_nans) : NAN;
    printf("  min %g, max %g, mean %g", lowest, highest, mean);
    if (n_nans)
        printf(", %" PRId64 " NaN", n_nans);
    printf("\n");
}

static void print_summary(const dg_array *array)
{
    int64_t count = dg_array_count(array);
    double first;

    printf("%s: %s[", array->name, dg_dtype_name(array->dtype));
    for (int axis = 0; axis < array->rank; axis++)
        printf("%s%" PRId64, axis ? ", " : "", array->dims[axis]);
    printf("]\n");
    if (count == 0 || !dg_array_get(array, 0, &first))
        return;

    for (int64_t i = 0; i < count && i < SHOWN_ELEMENTS; i++) {
        fputs(i ? ", " : "  ", stdout);
        print_element(array, i);
    }
    puts(count > SHOWN_ELEMENTS ? ", ..." : "");
    if (count > SHOWN_ELEMENTS)
        print_statistics(array, count);
}

static bool check_outputs_fit(const array_list *outputs, const char *path)
{
    return !path || !has_suffix(path, ".npy") || outputs->count == 1 ||
           fail("%s can hold one array, but the model has %zu outputs; name a .npz file", path,
                outputs->count);
}

static bool is_container(const dg_array *array)
{
    return array->dtype == DG_SEQUENCE || array->dtype == DG_OPTIONAL_TENSOR;
}

static void print_output(const dg_array *output)
{
    dg_array tensor;
    size_t count = 0;

    if (!is_container(output)) {
        print_summary(output);
        return;
    }
    for (; dg_array_unpack(output, count, &tensor); count++)
        print_summary(&tensor);
    if (count == 0)
        printf("%s: %s\n", output->name, output->dims[0] ? "an empty sequence" : "no value");
}

static bool deliver(const array_list *outputs, const char *path)
{
    if (!ranks_is_first())
        return true;
    for (size_t i = 0; path && i < outputs->count; i++) {
        if (is_container(&outputs->at[i]))
            return fail("%s cannot hold output \"%s\", which is no plain tensor", path,
                        outputs->at[i].name);
    }
    if (path)
        return has_suffix(path, ".npy") ? npy_write(path, outputs->at) : npz_write(path, outputs);
    for (size_t i = 0; i < outputs->count; i++)
        print_output(&outputs->at[i]);
    return true;
}

static bool verify(const job *work, const request *parsed)
{
    char *summary;
    dg_error err;

    if (!(parsed->given & FLAG(VERIFY)))
        return true;
    dg_status status = dg_verify(parsed->operand, parsed->options, work->inputs.at,
                                 work->inputs.count, &summary, &err);
    if (!succeeded(status, &err))
        return false;
    if (ranks_is_first())
        fputs(summary, stdout);
    dg_free(summary);
    return true;
}

static bool profile(const job *work, const request *parsed)
{
    char *tables;
    dg_error err;

    if (!(parsed->given & (FLAG(PROFILE) | FLAG(TRACE))))
        return true;
    dg_status status = dg_session_profile(work->session, work->inputs.at, work->inputs.count,
                                          ranks_is_first() ? parsed->trace : NULL, &tables, &err);
    if (!succeeded(status, &err))
        return false;
    if (ranks_is_first() && parsed->given & FLAG(PROFILE))
        fputs(tables, stdout);
    dg_free(tables);
    return true;
}

static bool run(const request *parsed)
{
    job work = {0};
    bool ok = job_open(&work, parsed) && job_prepare(&work, parsed) &&
              check_outputs_fit(&work.outputs, parsed->output) && job_run(&work) &&
              verify(&work, parsed) && deliver(&work.outputs, parsed->output) &&
              profile(&work, parsed) && (!parsed->dump || write_dump(&work, parsed));

    job_free(&work);
    return ok;
}

const command run_command = {
    .name = "run",
    .operand = "MODEL",
    .summary = "Run a model once",
    .details =
        "Prints a summary of each output, or with -o writes them all to a .npz file.\n"
        "A model's only output may go to a .npy file instead.\n"
        "If --verify finds a difference, it names the first pass or kernel that causes it.\n"
        "With --mesh, start one process for each rank with mpirun; rank 0 gives the outputs.",
    .examples = {"model.onnx -i ids=ids.npy -i mask=mask.npy -o outputs.npz",
                 "model.onnx -i inputs.npz", "model.onnx --random --dim batch=4 --verify",
                 "model.onnx --random --profile --trace trace.json"},
    .accepted = INPUT_FLAGS | FLAG(OUTPUT) | FLAG(DUMP) | FLAG(VERIFY) | FLAG(PROFILE) |
                FLAG(TRACE) | SESSION_FLAGS | SHARDING_FLAGS,
    .exclusive = FLAG(DUMP) | FLAG(MESH),
    .runs_on_ranks = true,
    .execute = run,
};
