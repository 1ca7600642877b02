/* A folder with a file for each tensor of a model. */
#ifndef DG_CLI_DUMP_H
#define DG_CLI_DUMP_H

#include "job.h"

/* For run's --dump: replaces the job's session with one that has no passes, and runs that. */
bool write_dump(job *work, const request *parsed);

#endif
