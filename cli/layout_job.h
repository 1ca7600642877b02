/* The steps that the layout commands share. A file is .npy by its name, and else a raw dump. */
#ifndef DG_CLI_LAYOUT_JOB_H
#define DG_CLI_LAYOUT_JOB_H

#include "command.h"
#include "dougong/layout.h"

/* Free the job whether or not its steps succeed. */
typedef struct layout_job {
    const request *parsed;
    dg_tiling tiling;
    bool converts_back;
    dg_array plain;
    dg_array stored; /* a raw dump is a row of uint8 */
} layout_job;

/* Takes the formats, the shape and the dtype from the flags. */
bool layout_job_start(layout_job *work, const request *parsed);
void layout_job_free(layout_job *work);

/* Each completes the tiling with what the file says. */
bool read_plain(layout_job *work, const char *path);
bool read_stored(layout_job *work, const char *path);
bool write_array(const dg_array *array, const char *path);

/* By the target's rules for a conversion to the tiled format. */
bool resolve_tiling(layout_job *work);
/* By its rules for a conversion back, from the stored array; prints nothing. */
dg_status resolve_from_storage(layout_job *work, dg_error *err);

/* "[17, 33]" */
typedef struct integers_text {
    char text[DG_MAX_RANK * sizeof "-9223372036854775808, "];
} integers_text;

integers_text list_text(const int64_t *values, int count);

#endif
