/* The verdict on one tensor of a dump. */
#ifndef DG_DUMP_FINDING_H
#define DG_DUMP_FINDING_H

#include "dump/catalogue.h"
#include "dump/distance.h"

typedef enum dg_finding_kind {
    DG_AGREES,
    DG_RANDOM,     /* its node draws random numbers, so both sides take the dump's */
    DG_WRONG,      /* the dump's own inputs do not give it */
    DG_INHERITED,  /* they do, and yet it differs from the reference */
    DG_DRIFTED,    /* the same, but only since roundings to quantised codes have flipped */
    DG_REARRANGED, /* its elements are right, but not in their places */
    DG_WRONG_SIZE,
    DG_N_FINDING_KINDS,
} dg_finding_kind;

static inline bool dg_is_a_difference(dg_finding_kind kind)
{
    return kind != DG_AGREES && kind != DG_RANDOM && kind != DG_DRIFTED;
}

/* Each of these has two sides. The reference comes from the model's inputs alone. The tensor's own
 * expectation comes from the nearest tensors before it that the dump has. */
enum { DG_REFERENCE, DG_OWN, DG_N_SIDES };

typedef struct dg_finding {
    const dg_named_tensor *tensor;
    const char *file;
    dg_finding_kind kind;
    dg_type type;                      /* the reference's */
    dg_distance distances[DG_N_SIDES]; /* NaN where there is none */
    double tolerances[DG_N_SIDES];
    const char *note; /* how the dump stores it, and what is amiss; may be empty */
} dg_finding;

typedef struct dg_evidence {
    dg_tensor file;
    const dg_tensor *reference;
    /* Gets the dump's elements, unless it is NULL: a constant has no other side. */
    dg_tensor *own;
    double tolerances[DG_N_SIDES]; /* that the dtypes on the way to it call for */
    double fixed_tolerance;        /* the user's, for every float; or 0 */
    double least_magnitude;        /* as for dg_measure_distance */
} dg_evidence;

/* Fills in a finding that has its tensor and file. `dtype` gets the dump's, if `own` has got its
 * elements. False if memory is short. */
bool dg_judge(const dg_evidence *evidence, const dg_machine *machine, dg_finding *finding,
              dg_text *note, dg_dtype *dtype);

#endif
