/* dougong passes NAME --guide DIR */
#ifndef DG_CLI_GUIDE_H
#define DG_CLI_GUIDE_H

#include "command.h"

bool write_guide(const request *parsed);

#endif
