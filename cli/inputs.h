#ifndef DG_CLI_INPUTS_H
#define DG_CLI_INPUTS_H

#include "arrays.h"
#include "command.h"

/* Reads the files that -i names; with --random, makes up the other inputs. The run itself checks
 * their names, dtypes and shapes. */
bool gather_inputs(array_list *inputs, const dg_session *session, const request *parsed);

#endif
