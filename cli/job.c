#include "job.h"

#include "inputs.h"
#include "ranks.h"

#include <jansson.h>
#include <string.h>

static bool read_report(job *work)
{
    char *text;
    dg_error err;

    if (!succeeded(dg_session_describe(work->session, DG_DESCRIBE_REPORT_JSON, &text, &err), &err))
        return false;
    json_t *report = json_loads(text, 0, NULL);
    dg_free(text);
    if (!allocated(report))
        return false;

    const json_t *warnings = json_object_get(report, "warnings");
    for (size_t i = 0; i < json_array_size(warnings); i++)
        tell("warning: %s", json_string_value(json_array_get(warnings, i)));
    work->n_unsupported = json_array_size(json_object_get(report, "unsupported"));
    json_decref(report);
    return true;
}

bool job_open(job *work, const request *parsed)
{
    dg_error err;

    ranks_set_in(parsed->options);
    dg_status status = dg_session_open(parsed->operand, parsed->options, &work->session, &err);

    return succeeded(status, &err) && read_report(work);
}

bool job_prepare(job *work, const request *parsed)
{
    const dg_tensor_info *output;

    for (size_t i = 0; (output = dg_session_output(work->session, i)); i++) {
        if (!array_list_find(&work->outputs, output->name) &&
            !array_list_add(&work->outputs, output->name, strlen(output->name)))
            return false;
    }
    return gather_inputs(&work->inputs, work->session, parsed);
}

bool job_run(job *work)
{
    dg_error err;

    array_list_drop_data(&work->outputs);
    dg_status status = dg_session_run(work->session, work->inputs.at, work->inputs.count,
                                      work->outputs.at, work->outputs.count, &err);
    return succeeded(status, &err);
}

void job_free(job *work)
{
    array_list_free(&work->outputs);
    array_list_free(&work->inputs);
    dg_session_free(work->session);
}
