/* Whether two small graphs give the same results, but for rounding. */
#ifndef DG_CHECK_JUDGE_H
#define DG_CHECK_JUDGE_H

#include "check/sample.h"
#include "runtime/program.h"

typedef enum dg_verdict {
    DG_SAME_RESULTS,
    DG_OTHER_RESULTS,
    DG_NO_VERDICT, /* the first graph fails, one overflows, or there is no number to compare */
} dg_verdict;

/* Both have been packed, and take the sample's inputs. `difference` is set for DG_OTHER_RESULTS.
 * It fails only if memory is short. */
dg_status dg_judge_programs(const dg_sample *sample, dg_program *before, dg_program *after,
                            dg_verdict *verdict, dg_text *difference, dg_error *err);

#endif
