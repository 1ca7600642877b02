/* The calls of dougong/dump.h. */
#include "dougong/dump.h"

#include "api/descriptor.h"
#include "api/session.h"
#include "base/page.h"
#include "describe/comparison.h"
#include "runtime/stepper.h"

#include <stdlib.h>

static dg_status check_session(const dg_session *session, dg_error *err)
{
    if (session->model->ranks)
        return dg_fail(err, DG_ERR_UNSUPPORTED,
                       "a session on a mesh has no dump: a rank holds only blocks of the tensors");
    if (!session->general.filter.none)
        return dg_fail(err, DG_ERR_ARGUMENT,
                       "passes remove tensors, so a dump needs a session that is not optimised");
    return DG_OK;
}

/* ---- Writing ---- */

static dg_status write_tensors(const dg_dump_writer *writer, const dg_catalogue *catalogue,
                               dg_stepper *stepper, dg_error *err)
{
    size_t count = catalogue->tensors.count;
    dg_status status = DG_OK;
    int n_steps = 0;

    for (size_t i = 0; status == DG_OK && writer->check && i < count; i++) {
        if (!catalogue->tensors.at[i].value->constant)
            status = writer->check(writer->context, catalogue->tensors.at[i].stem, err);
    }
    for (size_t i = 0; status == DG_OK && i < count; i++) {
        const dg_named_tensor *named = &catalogue->tensors.at[i];
        for (; status == DG_OK && n_steps < named->n_steps; n_steps++)
            status = dg_stepper_step(stepper, err);
        if (status == DG_OK) /* a step that was stopped leaves its results unfinished */
            status = dg_watch_note(stepper->machine.team.watch, "dumping", (int64_t)i,
                                   (int64_t)count, err);
        if (status != DG_OK || named->value->constant)
            continue;
        dg_array array = dg_array_of_tensor(named->name, dg_stepper_tensor(stepper, named->value));
        status = writer->write(writer->context, named->stem, &array, err);
    }
    return status;
}

static dg_status dump(const void *writer, dg_program *program, const dg_team *team,
                      const dg_tensor *const *inputs, dg_error *err)
{
    dg_catalogue catalogue;
    dg_stepper stepper = {0};
    dg_status status = dg_catalogue_make(&catalogue, program) ? DG_OK : dg_out_of_memory(err);

    if (status == DG_OK)
        status = dg_stepper_begin(&stepper, program, team, inputs, err);
    if (status == DG_OK)
        status = write_tensors(writer, &catalogue, &stepper, err);
    dg_stepper_free(&stepper);
    dg_catalogue_free(&catalogue);
    return status;
}

dg_status dg_session_dump(dg_session *session, const dg_array *inputs, size_t n_inputs,
                          const dg_dump_writer *writer, dg_error *err)
{
    dg_watch watch;

    if (check_session(session, err) != DG_OK)
        return err->status;
    return dg_session_call(session, dg_watch_start(&watch, writer->report, writer->context), inputs,
                           n_inputs, dump, writer, err);
}

/* ---- Comparing ---- */

struct request {
    const dg_dump_reader *reader;
    char **findings;
};

static dg_status read_file(const void *context, const char *name, dg_dtype dtype,
                           dg_tensor *content, dg_error *err)
{
    const dg_dump_reader *reader = context;
    dg_array array = {name};

    if (reader->read(reader->context, name, dtype, &array, err) != DG_OK)
        return err->status;
    *content = (dg_tensor){.data = array.data};
    if (dg_checked_type(array.dtype, array.rank, array.dims, &content->type, err) == DG_OK)
        return DG_OK;
    free(array.data);
    return dg_fail_within(err, "\"%s\"", name);
}

static dg_status tell(const struct request *request, const dg_comparison *comparison, dg_error *err)
{
    dg_page page;
    if (!dg_page_open(&page))
        return dg_out_of_memory(err);

    bool printed = (request->reader->wants_json ? dg_print_comparison_json
                                                : dg_print_comparison)(comparison, page.out);
    if (dg_page_close(&page, printed, request->findings, err) != DG_OK)
        return err->status;
    if (!comparison->first_difference)
        return DG_OK;
    return dg_fail(err, DG_ERR_MISMATCH, "the dump differs from the model, first in tensor \"%s\"",
                   comparison->first_difference->tensor->name);
}

static dg_status compare(const void *context, dg_program *program, const dg_team *team,
                         const dg_tensor *const *inputs, dg_error *err)
{
    const struct request *request = context;
    const dg_dump_reader *reader = request->reader;
    dg_dump_files files = {reader->files, reader->n_files, read_file, reader, reader->tolerance};
    dg_comparison comparison = {0};
    dg_status status = dg_compare_dump(program, team, inputs, &files, &comparison, err);

    if (status == DG_OK)
        status = tell(request, &comparison, err);
    dg_comparison_free(&comparison);
    return status;
}

dg_status dg_session_compare(dg_session *session, const dg_array *inputs, size_t n_inputs,
                             const dg_dump_reader *reader, char **findings, dg_error *err)
{
    dg_watch watch;

    *findings = NULL;
    if (check_session(session, err) != DG_OK)
        return err->status;
    return dg_session_call(session, dg_watch_start(&watch, reader->report, reader->context), inputs,
                           n_inputs, compare, &(struct request){reader, findings}, err);
}
