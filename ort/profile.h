/* A trace of a session's runs, with the events and keys of ONNX Runtime's. */
#ifndef DOUGONG_ORT_PROFILE_H
#define DOUGONG_ORT_PROFILE_H

#include "status.h"

struct profile;

/* NULL if memory is short. */
struct profile *start_profile(const char *prefix);
/* Writes the file, unless the program has asked for it already. NULL is allowed. */
void close_profile(struct profile *profile);

/* False for NULL, and once the file is written. */
bool is_recording(const struct profile *profile);
/* In microseconds. */
int64_t profile_time(const struct profile *profile);
/* `trace` is Dougong's, of a run that has just ended. What memory is too short for is left out. */
void record_run(struct profile *profile, int64_t start, const char *trace);

#endif
