#include "job.h"

#include "inputs.h"
#include "ranks.h"

#include <string.h>

void tell_warnings(const dg_session *session)
{
    const char *warning;

    for (size_t i = 0; (warning = dg_session_warning(session, i)); i++)
        tell("warning: %s", warning);
}

bool job_open(job *work, const request *parsed)
{
    dg_error err;

    ranks_set_in(parsed->options);
    if (!succeeded(dg_session_open(parsed->operand, parsed->options, &work->session, &err), &err))
        return false;
    tell_warnings(work->session);
    return true;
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
    dg_status status = dg_session_run_with_progress(work->session, work->inputs.at,
                                                    work->inputs.count, work->outputs.at,
                                                    work->outputs.count, show_progress, NULL, &err);
    return succeeded(status, &err);
}

void job_free(job *work)
{
    array_list_free(&work->outputs);
    array_list_free(&work->inputs);
    dg_session_free(work->session);
}
