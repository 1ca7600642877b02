/* The caller's arrays for one run, checked and put in the graph's order. */
#ifndef DG_API_CALL_H
#define DG_API_CALL_H

#include "api/session.h"

typedef struct dg_call {
    const dg_tensor **inputs; /* for each of the graph's: the feed, or else the default */
    dg_tensor **outputs;      /* for each of the graph's; NULL if it is not wanted */
    dg_tensor *fed, *wanted;  /* in the caller's order */
    size_t n_fed, n_wanted;
} dg_call;

/* Free the call even if this fails. */
dg_status dg_call_prepare(dg_call *call, const dg_session *session, const dg_array *inputs,
                          size_t n_inputs, const dg_array *outputs, size_t n_outputs,
                          dg_error *err);
void dg_call_free(dg_call *call);

#endif
