/* A fixed tolerance would blame a rule for every ill-conditioned graph, such as a difference of
 * near numbers. So where results differ, both graphs run again with each step's last bits shaken,
 * and an element may differ by some multiple of how far that moves it. */
#include "check/judge.h"

#include "base/random.h"
#include "ops/ops.h"
#include "tensor/compare.h"
#include "tensor/element.h"

#include <math.h>
#include <stdlib.h>

enum { SHAKEN_RUNS = 32, MOST_SHAKEN_UNITS = 2, NOISE_FACTOR = 4 };

struct results {
    dg_tensor at[DG_MOST_SAMPLE_OUTPUTS];
    bool reads_infinity, overflows;
    uint64_t *stream; /* NULL unless it is shaken */
};

/* ---- Running ---- */

static bool has_infinity(const dg_tensor *tensor)
{
    bool is_float = tensor && dg_dtype_in(tensor->type.dtype, DG_TYPES_FLOAT);

    for (int64_t i = 0; is_float && i < dg_type_count(&tensor->type); i++) {
        if (isinf(dg_load_double(tensor->type.dtype, tensor->data, i)))
            return true;
    }
    return false;
}

static void shake(const dg_tensor *tensor, uint64_t *stream)
{
    dg_dtype dtype = tensor->type.dtype;
    dg_dtype bits = dtype == DG_FLOAT64 ? DG_INT64 : dtype == DG_FLOAT32 ? DG_INT32 : DG_INT16;
    /* Attributes, and the statistics of norms, are float32 even for float64. */
    int64_t unit = dtype == DG_FLOAT64 ? 1 << 29 : 1;

    for (int64_t i = 0; dg_dtype_in(dtype, DG_TYPES_FLOAT) && i < dg_type_count(&tensor->type);
         i++) {
        double number = dg_load_double(dtype, tensor->data, i);
        int64_t units = (int64_t)(dg_random_bits(stream) % (2 * MOST_SHAKEN_UNITS + 1));
        if (number != 0 && isfinite(number))
            dg_store_int(bits, tensor->data, i,
                         (int64_t)((uint64_t)dg_load_int(bits, tensor->data, i) +
                                   (uint64_t)((units - MOST_SHAKEN_UNITS) * unit)));
    }
}

static dg_status before_step(void *context, const dg_run *run)
{
    struct results *results = context;

    results->reads_infinity = false;
    for (int i = 0; i < run->node->n_inputs; i++)
        results->reads_infinity |= has_infinity(run->in[i]);
    return DG_OK;
}

/* What a Cast rounds away is its purpose, and no noise. */
static void after_step(void *context, const dg_run *run)
{
    struct results *results = context;
    const dg_op_def *op = run->node->op;
    bool is_exact = op == &dg_op_cast || op == &dg_op_cast_like || (op->flags & DG_OP_VIEW);

    for (int i = 0; i < run->node->n_outputs; i++) {
        results->overflows |= !results->reads_infinity && has_infinity(run->out[i]);
        if (results->stream && run->out[i] && !is_exact)
            shake(run->out[i], results->stream);
    }
}

static dg_status run_program(const dg_sample *sample, dg_program *program, struct results *results,
                             dg_error *err)
{
    const dg_tensor *inputs[DG_MOST_SAMPLE_INPUTS];
    dg_tensor *outputs[DG_MOST_SAMPLE_OUTPUTS];

    for (int i = 0; i < DG_MOST_SAMPLE_INPUTS; i++)
        inputs[i] = &sample->inputs[i];
    for (int i = 0; i < DG_MOST_SAMPLE_OUTPUTS; i++)
        outputs[i] = &results->at[i];

    dg_status status =
        dg_program_run(program, &(dg_team){.size = 1},
                       &(dg_observer){before_step, after_step, results}, inputs, outputs, err);
    if (status != DG_OK)
        *results = (struct results){0};
    return status;
}

static void free_results(struct results *results)
{
    for (int i = 0; i < DG_MOST_SAMPLE_OUTPUTS; i++)
        free(results->at[i].data);
}

/* ---- Comparing one output ---- */

static double element(const dg_tensor *tensor, int64_t index)
{
    return dg_load_double(tensor->type.dtype, tensor->data, index);
}

static double distance(double a, double b)
{
    if (a == b || (isnan(a) && isnan(b)))
        return 0;
    return isfinite(a) && isfinite(b) ? fabs(a - b) : INFINITY;
}

/* -1 if no element is finite. */
static double largest_magnitude(const dg_tensor *tensor)
{
    double largest = -1;

    for (int64_t i = 0; i < dg_type_count(&tensor->type); i++) {
        if (isfinite(element(tensor, i)))
            largest = fmax(largest, fabs(element(tensor, i)));
    }
    return largest;
}

/* As for --verify. */
static double tolerance_of(const dg_tensor *expected)
{
    dg_dtype dtype = expected->type.dtype;
    double relative = dtype == DG_BFLOAT16 ? 5e-2 : dtype == DG_FLOAT16 ? 1e-2 : 1e-4;

    return dg_dtype_in(dtype, DG_TYPES_FLOAT) ? relative * fmax(largest_magnitude(expected), 1e-2)
                                              : 0;
}

/* The first element that differs by more than the tolerance and its noise allow, or -1. */
static int64_t first_difference(const dg_tensor *actual, const dg_tensor *expected,
                                const double *noise)
{
    double tolerance = tolerance_of(expected);

    for (int64_t i = 0; i < dg_type_count(&expected->type); i++) {
        if (distance(element(actual, i), element(expected, i)) >
            tolerance + (noise ? NOISE_FACTOR * noise[i] : 0))
            return i;
    }
    return -1;
}

struct trial {
    const dg_sample *sample;
    dg_program *programs[2];
    struct results results[2];
    dg_error *err;
};

static dg_status measure_noise(const struct trial *trial, int output, double *noise)
{
    uint64_t stream = 0;

    for (int i = 0; i < 2 * SHAKEN_RUNS; i++) {
        const dg_tensor *steady = &trial->results[i % 2].at[output];
        struct results shaken = {.stream = &stream};
        dg_status status = run_program(trial->sample, trial->programs[i % 2], &shaken, trial->err);
        bool is_alike =
            status == DG_OK && dg_shapes_provably_equal(&shaken.at[output].type, &steady->type);
        if (status == DG_ERR_MEMORY)
            return status;
        for (int64_t j = 0; is_alike && j < dg_type_count(&steady->type); j++)
            noise[j] = fmax(noise[j], distance(element(&shaken.at[output], j), element(steady, j)));
        free_results(&shaken);
    }
    return DG_OK;
}

static dg_status compare_output(const struct trial *trial, int output, dg_text *text)
{
    const dg_tensor *expected = &trial->results[0].at[output];
    const dg_tensor *actual = &trial->results[1].at[output];
    dg_difference difference = dg_compare_tensors(actual, expected);
    bool has_numbers = difference.index >= 0 && dg_dtype_in(actual->type.dtype, DG_TYPES_ALL);

    if (difference.error == 0 || (has_numbers && first_difference(actual, expected, NULL) < 0))
        return DG_OK;
    if (has_numbers) {
        double *noise = calloc((size_t)dg_type_count(&expected->type), sizeof *noise);
        dg_status status = noise ? measure_noise(trial, output, noise) : DG_ERR_MEMORY;
        difference = (dg_difference){INFINITY, first_difference(actual, expected, noise)};
        free(noise);
        if (status != DG_OK || difference.index < 0)
            return status == DG_OK ? DG_OK : dg_out_of_memory(trial->err);
    }
    dg_text_append(text, "%s: %s", trial->programs[0]->graph->outputs[output].name,
                   dg_difference_text(actual, expected, difference).text);
    return DG_OK;
}

static dg_status judge(struct trial *trial, dg_verdict *verdict, dg_text *difference)
{
    const dg_tensor *root = &trial->results[0].at[0];
    dg_error *err = trial->err;

    if (run_program(trial->sample, trial->programs[0], &trial->results[0], err) != DG_OK)
        return err->status;
    if (trial->results[0].overflows)
        return DG_OK;
    if (run_program(trial->sample, trial->programs[1], &trial->results[1], err) != DG_OK) {
        *verdict = DG_OTHER_RESULTS;
        dg_text_append(difference, "the rewritten graph fails: %s", err->message);
        return err->status;
    }
    if (trial->results[1].overflows)
        return DG_OK;
    for (int i = 0; !difference->text[0] && i < trial->programs[0]->graph->n_outputs; i++) {
        if (compare_output(trial, i, difference) != DG_OK)
            return err->status;
    }
    if (difference->text[0])
        *verdict = DG_OTHER_RESULTS;
    else if (!dg_dtype_in(root->type.dtype, DG_TYPES_FLOAT) || largest_magnitude(root) >= 0)
        *verdict = DG_SAME_RESULTS;
    return DG_OK;
}

dg_status dg_judge_programs(const dg_sample *sample, dg_program *before, dg_program *after,
                            dg_verdict *verdict, dg_text *difference, dg_error *err)
{
    struct trial trial = {sample, {before, after}, .err = err};

    *verdict = DG_NO_VERDICT;
    *difference = (dg_text){""};
    dg_status status = judge(&trial, verdict, difference);
    free_results(&trial.results[0]);
    free_results(&trial.results[1]);
    return status == DG_ERR_MEMORY ? status : DG_OK;
}
