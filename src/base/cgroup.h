/* The limits of Linux's control groups, v1 and v2. */
#ifndef DG_BASE_CGROUP_H
#define DG_BASE_CGROUP_H

#include <stdint.h>

/* Each is the least from the process's own group up to the root; INT64_MAX if there is none.
 * `root` is the folder that holds /proc and /sys: "", except in tests. */
int64_t dg_cgroup_cores(const char *root);
int64_t dg_cgroup_memory_bytes(const char *root);

#endif
