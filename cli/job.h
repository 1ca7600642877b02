/* The steps that the commands on a model share. */
#ifndef DG_CLI_JOB_H
#define DG_CLI_JOB_H

#include "arrays.h"
#include "command.h"

/* Start with a zeroed job, and free it whether or not its steps succeed. */
typedef struct job {
    dg_session *session;
    array_list inputs;
    array_list outputs;
} job;

void tell_warnings(const dg_session *session);

/* Compiles the request's model, and passes its warnings on. */
bool job_open(job *work, const request *parsed);
/* Gathers the inputs that -i and --random give, and asks for every output. */
bool job_prepare(job *work, const request *parsed);
/* Replaces the outputs of any earlier run. */
bool job_run(job *work);
void job_free(job *work);

#endif
