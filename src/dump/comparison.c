#include "dump/comparison.h"

#include "base/watch.h"
#include "runtime/stepper.h"

#include <math.h>
#include <stdlib.h>

/* After codes that were not dumped, some of which may have flipped. */
static const double quantised_tolerance = 5e-2;

/* What is known of a value. */
struct trace {
    double tolerances[DG_N_SIDES];
    bool is_dumped, is_suspect;
    bool follows_codes, follows_difference; /* on the way to it, itself included */
};

struct comparer {
    const dg_program *program;
    const dg_dump_files *files;
    dg_comparison *result;
    dg_stepper runs[DG_N_SIDES];
    int n_steps;
    dg_machine machine;
    const char **file_of; /* for each tensor of the catalogue */
    struct trace *traces; /* by value id */
    dg_error *err;
};

/* ---- Matching files to tensors ---- */

static dg_status match_file(struct comparer *comparer, const char *file)
{
    dg_comparison *result = comparer->result;
    dg_stray_file stray = {file};
    const dg_named_tensor *tensor = dg_catalogue_find(&result->catalogue, file, &stray.reason);
    if (!tensor)
        return DG_LIST_PUSH(&result->strays, stray) ? DG_OK : dg_out_of_memory(comparer->err);

    const char **slot = &comparer->file_of[tensor - result->catalogue.tensors.at];
    if (*slot)
        return dg_fail(comparer->err, DG_ERR_ARGUMENT,
                       "both \"%s\" and \"%s\" hold tensor \"%s\"; keep one of them in the dump",
                       *slot, file, tensor->name);
    *slot = file;
    return DG_OK;
}

static dg_status refuse_dump(const struct comparer *comparer, const dg_named_tensor *example)
{
    const dg_comparison *result = comparer->result;
    const dg_stray_file *stray = result->strays.at;

    dg_fail(comparer->err, DG_ERR_ARGUMENT, "%s",
            comparer->files->count ? "no file of the dump holds the result of a node"
                                   : "the dump is empty");
    if (stray)
        dg_fail_append(comparer->err, " (\"%s\": %s)", stray->name, stray->reason);
    if (example)
        dg_fail_append(comparer->err, "; tensor \"%s\", for one, would be in \"%s.npy\"",
                       example->name, example->stem);
    return DG_ERR_ARGUMENT;
}

static dg_status match_files(struct comparer *comparer)
{
    dg_comparison *result = comparer->result;
    const dg_named_tensor *absent = NULL;
    bool has_a_result = false;

    for (size_t i = 0; i < comparer->files->count; i++) {
        if (match_file(comparer, comparer->files->names[i]) != DG_OK)
            return comparer->err->status;
    }
    for (size_t i = 0; i < result->catalogue.tensors.count; i++) {
        const dg_named_tensor *tensor = &result->catalogue.tensors.at[i];
        if (tensor->value->producer && comparer->file_of[i]) {
            has_a_result = true;
        } else if (tensor->value->producer) {
            absent = tensor;
            result->n_absent++;
        }
    }
    return has_a_result ? DG_OK : refuse_dump(comparer, absent);
}

/* ---- Running ---- */

static bool may_flip(const dg_value *value, double tolerance)
{
    return tolerance > 0 && dg_dtype_in(value->type.dtype, DG_TYPES_CODES);
}

/* What the tolerance of a value becomes for those that are computed from it. */
static double passed_on(const dg_value *value, double tolerance)
{
    return may_flip(value, tolerance) ? fmax(tolerance, quantised_tolerance) : tolerance;
}

/* The least precise dtype on the way to a result sets its tolerance. */
static void trace_tolerances(struct comparer *comparer, const dg_node *node, int side)
{
    double tolerance = 0;

    for (int i = 0; i < node->n_inputs; i++) {
        const dg_value *value = dg_input(node, i);
        if (value)
            tolerance = fmax(fmax(tolerance, dg_tolerance_of(value->type.dtype)),
                             passed_on(value, comparer->traces[value->id].tolerances[side]));
    }
    for (int i = 0; i < node->n_outputs; i++)
        comparer->traces[node->outputs[i]->id].tolerances[side] =
            fmax(tolerance, dg_tolerance_of(node->outputs[i]->type.dtype));
}

static void trace_causes(struct comparer *comparer, const dg_node *node)
{
    bool follows_codes = false, follows_difference = false;

    for (const dg_use *use = node->inputs; use < node->inputs + node->n_inputs; use++) {
        const struct trace *trace = use->value ? &comparer->traces[use->value->id] : NULL;
        follows_codes |= trace && trace->follows_codes;
        follows_difference |= trace && trace->follows_difference;
    }
    for (int i = 0; i < node->n_outputs; i++) {
        struct trace *trace = &comparer->traces[node->outputs[i]->id];
        trace->follows_codes =
            follows_codes || may_flip(node->outputs[i], trace->tolerances[DG_REFERENCE]);
        trace->follows_difference = follows_difference;
    }
}

static dg_status step(struct comparer *comparer)
{
    dg_stepper *reference = &comparer->runs[DG_REFERENCE], *own = &comparer->runs[DG_OWN];
    const dg_program *program = comparer->program;
    const dg_node *node = program->instructions[comparer->n_steps++].node;
    dg_error *err = comparer->err, failure;

    for (int side = 0; side < DG_N_SIDES; side++)
        trace_tolerances(comparer, node, side);
    trace_causes(comparer, node);
    if (dg_stepper_step(reference, err) != DG_OK)
        return err->status;

    /* A node may refuse the dump's operands, as a Gather does a wrong index. */
    dg_status status = node->stream ? DG_ERR_VALUE : dg_stepper_step(own, &failure);
    if (status == DG_ERR_MEMORY) {
        *err = failure;
        return status;
    }
    if (status != DG_OK && dg_stepper_imitate(own, reference, err) != DG_OK)
        return err->status;
    return dg_watch_note(comparer->machine.team.watch, "comparing", comparer->n_steps,
                         program->n_instructions, err);
}

/* ---- Judging ---- */

/* The rounding errors of a sum go by its terms, even if those cancel. */
static double least_magnitude(const struct comparer *comparer, const dg_node *node)
{
    const dg_stepper *run = &comparer->runs[DG_REFERENCE];
    const dg_tensor *terms = run->in[0];

    if (!node || node != run->latest->node || !(node->op->flags & DG_OP_SUMMING) ||
        !dg_dtype_in(terms->type.dtype, DG_TYPES_FLOAT))
        return 0;
    return dg_magnitude(terms) / 100;
}

static dg_evidence gather_evidence(const struct comparer *comparer, const dg_value *value)
{
    const dg_constant *constant = value->constant;
    const double *tolerances = comparer->traces[value->id].tolerances;
    dg_evidence evidence = {
        .tolerances = {tolerances[DG_REFERENCE], tolerances[DG_OWN]},
        .fixed_tolerance = comparer->files->tolerance,
        .least_magnitude = least_magnitude(comparer, value->producer),
    };

    if (constant) {
        evidence.reference =
            constant->tensor.data ? &constant->tensor : &constant->packings->tensor;
    } else {
        evidence.reference = dg_stepper_tensor(&comparer->runs[DG_REFERENCE], value);
        evidence.own = dg_stepper_tensor(&comparer->runs[DG_OWN], value);
    }
    return evidence;
}

/* The second run has gone on from the dump, so nothing before this value matters to it. */
static void restart_trace(struct trace *trace, dg_dtype dumped)
{
    trace->is_dumped = true;
    trace->tolerances[DG_OWN] = dg_tolerance_of(dumped);
    trace->tolerances[DG_REFERENCE] =
        fmax(trace->tolerances[DG_REFERENCE], dg_tolerance_of(dumped));
}

static dg_status judge(struct comparer *comparer, const dg_named_tensor *tensor, const char *file)
{
    const dg_dump_files *files = comparer->files;
    dg_comparison *result = comparer->result;
    dg_evidence evidence = gather_evidence(comparer, tensor->value);
    struct trace *trace = &comparer->traces[tensor->value->id];
    dg_finding finding = {tensor, file};
    dg_dtype dtype = DG_UNDEFINED;
    dg_text note = {""};

    if (files->read(files->context, file, tensor->value->type.dtype, &evidence.file,
                    comparer->err) != DG_OK)
        return comparer->err->status;
    if (dg_judge(&evidence, &comparer->machine, &finding, &note, &dtype))
        finding.note = dg_arena_strndup(&result->catalogue.texts, note.text, strlen(note.text));
    free(evidence.file.data);
    dg_scratch_reset(comparer->machine.scratch);

    if (finding.kind == DG_INHERITED && trace->follows_codes && !trace->follows_difference)
        finding.kind = DG_DRIFTED;
    trace->follows_difference |= dg_is_a_difference(finding.kind);
    if (dtype != DG_UNDEFINED)
        restart_trace(trace, dtype);
    if (finding.kind == DG_RANDOM &&
        dg_stepper_imitate(&comparer->runs[DG_REFERENCE], &comparer->runs[DG_OWN], comparer->err))
        return comparer->err->status;
    return finding.note && DG_LIST_PUSH(&result->findings, finding)
               ? DG_OK
               : dg_out_of_memory(comparer->err);
}

static dg_status judge_all(struct comparer *comparer)
{
    const dg_catalogue *catalogue = &comparer->result->catalogue;
    dg_status status = DG_OK;

    for (size_t i = 0; status == DG_OK && i < catalogue->tensors.count; i++) {
        const char *file = comparer->file_of[i];
        while (status == DG_OK && file && comparer->n_steps < catalogue->tensors.at[i].n_steps)
            status = step(comparer);
        if (status == DG_OK && file)
            status = judge(comparer, &catalogue->tensors.at[i], file);
    }
    return status;
}

/* ---- Conclusions ---- */

static bool is_suspect(const struct comparer *comparer, const dg_node *node)
{
    for (int i = 0; i < node->n_outputs; i++) {
        if (comparer->traces[node->outputs[i]->id].is_suspect)
            return true;
    }
    return false;
}

/* The nearest first. The nodes that an operator was spelled out into count once. */
static bool find_suspects(struct comparer *comparer, const dg_named_tensor *wrong)
{
    const char *latest = wrong->value->producer ? wrong->value->producer->name : NULL;

    comparer->traces[wrong->value->id].is_suspect = true;
    for (int i = wrong->n_steps - 1; i >= 0; i--) {
        const dg_node *node = comparer->program->instructions[i].node;
        if (!is_suspect(comparer, node))
            continue;
        for (const dg_use *use = node->inputs; use < node->inputs + node->n_inputs; use++) {
            if (use->value && !comparer->traces[use->value->id].is_dumped)
                comparer->traces[use->value->id].is_suspect = true;
        }
        if (node->name != latest && !DG_LIST_PUSH(&comparer->result->suspects, node))
            return false;
        latest = node->name;
    }
    return true;
}

static dg_status conclude(struct comparer *comparer)
{
    dg_comparison *result = comparer->result;

    for (size_t i = result->findings.count; i-- > 0;) {
        const dg_finding *finding = &result->findings.at[i];
        if (dg_is_a_difference(finding->kind))
            result->first_difference = finding;
        if (dg_is_a_difference(finding->kind) && finding->kind != DG_INHERITED)
            result->first_wrong = finding;
    }
    if (result->first_wrong && !find_suspects(comparer, result->first_wrong->tensor))
        return dg_out_of_memory(comparer->err);
    return DG_OK;
}

static dg_status compare(struct comparer *comparer, dg_program *program,
                         const dg_tensor *const *inputs)
{
    dg_catalogue *catalogue = &comparer->result->catalogue;
    dg_error *err = comparer->err;

    if (!dg_catalogue_make(catalogue, program))
        return dg_out_of_memory(err);
    comparer->file_of = calloc(catalogue->tensors.count + 1, sizeof *comparer->file_of);
    comparer->traces = calloc((size_t)program->graph->n_values + 1, sizeof *comparer->traces);
    if (!comparer->file_of || !comparer->traces)
        return dg_out_of_memory(err);

    dg_status status = match_files(comparer);
    for (int side = 0; status == DG_OK && side < DG_N_SIDES; side++)
        status =
            dg_stepper_begin(&comparer->runs[side], program, &comparer->machine.team, inputs, err);
    if (status == DG_OK)
        status = judge_all(comparer);
    return status == DG_OK ? conclude(comparer) : status;
}

dg_status dg_compare_dump(dg_program *program, const dg_team *team, const dg_tensor *const *inputs,
                          const dg_dump_files *files, dg_comparison *comparison, dg_error *err)
{
    dg_scratch scratch = {0};
    struct comparer comparer = {program, files, comparison,
                                .machine = {program->kernels, *team, &scratch}, .err = err};
    dg_status status = compare(&comparer, program, inputs);

    for (int side = 0; side < DG_N_SIDES; side++)
        dg_stepper_free(&comparer.runs[side]);
    free(comparer.file_of);
    free(comparer.traces);
    dg_scratch_free(&scratch);
    return status;
}

void dg_comparison_free(dg_comparison *comparison)
{
    dg_catalogue_free(&comparison->catalogue);
    free(comparison->findings.at);
    free(comparison->strays.at);
    free(comparison->suspects.at);
}
