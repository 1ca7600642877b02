/* A folder with a file for each tensor of a model. */
#ifndef DG_CLI_DUMP_H
#define DG_CLI_DUMP_H

#include "job.h"

/* For run's --dump: runs the job's inputs again, without passes. */
bool write_dump(const job *work, const request *parsed);

#endif
