/* Standard output that remembers why a write failed, which stdio does not. */
#ifndef DG_CLI_STANDARD_OUTPUT_H
#define DG_CLI_STANDARD_OUTPUT_H

#include "message.h"

/* Replaces `stdout`. */
bool standard_output_open(void);
/* Flushes it, and reports any failure. */
bool standard_output_finish(void);

#endif
