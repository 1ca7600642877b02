/* The public calls that profile a run. */
#include "runtime/profile.h"

#include "api/session.h"
#include "base/new_file.h"
#include "base/page.h"
#include "describe/describe.h"

#include <stdlib.h>

/* The count is fixed, since all ranks must run equally often. The first run also binds. */
enum { N_RUNS = 6 };

/* Leaves the fastest run in `best`: it is the one that other work has disturbed least. */
static dg_status time_runs(dg_session *session, const dg_array *inputs, size_t n_inputs,
                           dg_profile *best, dg_error *err)
{
    dg_profile latest = {0};
    dg_status status = DG_OK;

    for (int i = 0; status == DG_OK && i < N_RUNS; i++) {
        dg_observer observer = dg_profile_start(&latest);
        status = dg_session_run_observed(session, &observer, NULL, inputs, n_inputs, NULL, 0, err);
        dg_profile_stop(&latest);
        if (i == 0 || latest.seconds < best->seconds) {
            dg_profile slower = *best;
            *best = latest;
            latest = slower;
        }
    }
    dg_profile_free(&latest);
    return status;
}

static dg_status save_trace(const dg_profile *profile, const char *path, dg_error *err)
{
    dg_new_file file;

    if (dg_new_file_open(&file, path, err) != DG_OK)
        return err->status;
    if (dg_print_trace(profile, file.stream))
        return dg_new_file_commit(&file, err);
    dg_new_file_discard(&file);
    return dg_out_of_memory(err);
}

static dg_status make_text(const dg_profile *profile, bool (*print)(const dg_profile *, FILE *),
                           char **text, dg_error *err)
{
    dg_page page;

    if (!dg_page_open(&page))
        return dg_out_of_memory(err);
    return dg_page_close(&page, print(profile, page.out), text, err);
}

/* The file comes last, so that a call that fails has replaced nothing. */
static dg_status hand_over(const dg_profile *profile, const char *trace_path, char **tables,
                           dg_error *err)
{
    if (make_text(profile, dg_print_profile, tables, err) != DG_OK)
        return err->status;
    if (!trace_path || save_trace(profile, trace_path, err) == DG_OK)
        return DG_OK;
    free(*tables);
    *tables = NULL;
    return err->status;
}

dg_status dg_session_profile(dg_session *session, const dg_array *inputs, size_t n_inputs,
                             const char *trace_path, char **tables, dg_error *err)
{
    dg_profile profile = {0};
    dg_status status = time_runs(session, inputs, n_inputs, &profile, err);

    if (status == DG_OK)
        status = hand_over(&profile, trace_path, tables, err);
    dg_profile_free(&profile);
    return status;
}

/* For a run that has succeeded in a call that then fails. */
static void take_back(dg_array *outputs, const dg_array *requests, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (!requests[i].data)
            free(outputs[i].data);
        outputs[i] = requests[i];
    }
}

dg_status dg_session_run_traced(dg_session *session, const dg_array *inputs, size_t n_inputs,
                                dg_array *outputs, size_t n_outputs, dg_progress_fn *report,
                                void *context, char **trace, dg_error *err)
{
    dg_array *requests = calloc(n_outputs + 1, sizeof *requests);
    if (!requests)
        return dg_out_of_memory(err);
    for (size_t i = 0; i < n_outputs; i++)
        requests[i] = outputs[i];

    dg_watch watch;
    dg_profile profile = {0};
    dg_observer observer = dg_profile_start(&profile);
    dg_status status =
        dg_session_run_observed(session, &observer, dg_watch_start(&watch, report, context), inputs,
                                n_inputs, outputs, n_outputs, err);
    if (status == DG_OK && make_text(&profile, dg_print_trace, trace, err) != DG_OK) {
        status = err->status;
        take_back(outputs, requests, n_outputs);
    }
    dg_profile_free(&profile);
    free(requests);
    return status;
}
