#ifndef ACL_TARGET_H
#define ACL_TARGET_H

#include "dougong/dougong.h"

/* Options with the target that DOUGONG_TARGET names now, which last as long as the process. NULL
 * after a failure, which is recorded as one of `function`. */
const dg_options *open_target(const char *function);
/* Whether it names a chip, which refuses what CANN refuses. The host is lenient. */
bool targets_ascend(void);

#endif
