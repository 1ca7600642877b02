/* The public calls that give text: about a session, and about operators, passes and targets. */
#include "describe/describe.h"

#include "api/session.h"
#include "base/new_file.h"
#include "base/page.h"
#include "base/suggest.h"
#include "graph/print.h"
#include "ops/ops.h"

#include <strings.h>

static dg_status print_description(const dg_session *session, dg_description what, FILE *out,
                                   dg_error *err)
{
    bool printed = true;

    switch (what) {
    case DG_DESCRIBE_REPORT:
        printed = dg_print_report(&session->report, session->model->graph, out);
        break;
    case DG_DESCRIBE_REPORT_JSON:
        printed = dg_print_report_json(&session->report, out);
        break;
    case DG_DESCRIBE_GRAPH:
        dg_graph_print(session->program->graph, out);
        break;
    case DG_DESCRIBE_MODEL_JSON:
        printed = dg_print_model_json(session->model, out);
        break;
    case DG_DESCRIBE_DOT:
        printed = dg_draw_graph(session->program->graph, out);
        break;
    case DG_DESCRIBE_FUSION_RESULT:
        printed = dg_print_fusion_result(&session->report, out);
        break;
    default:
        return dg_fail(err, DG_ERR_ARGUMENT, "%d is not a dg_description", (int)what);
    }
    return printed ? DG_OK : dg_out_of_memory(err);
}

const char *dg_session_warning(const dg_session *session, size_t index)
{
    return index < session->report.warnings.count ? session->report.warnings.at[index] : NULL;
}

dg_status dg_session_describe(const dg_session *session, dg_description what, char **text,
                              dg_error *err)
{
    dg_page page;

    if (!dg_page_open(&page))
        return dg_out_of_memory(err);
    if (print_description(session, what, page.out, err) == DG_OK)
        return dg_page_close(&page, true, text, err);
    dg_page_discard(&page);
    return err->status;
}

dg_status dg_session_save_description(const dg_session *session, dg_description what,
                                      const char *path, dg_error *err)
{
    dg_new_file file;

    if (dg_new_file_open(&file, path, err) != DG_OK)
        return err->status;
    if (print_description(session, what, file.stream, err) == DG_OK)
        return dg_new_file_commit(&file, err);
    dg_new_file_discard(&file);
    return err->status;
}

static dg_status check_op_name(const char *name, dg_error *err)
{
    dg_suggestion suggestion = {.typed = name};

    for (const dg_op_def *const *op = dg_ops; *op; op++) {
        if (strcasecmp((*op)->name, name) == 0)
            return DG_OK;
        dg_suggestion_offer(&suggestion, (*op)->name);
    }
    return dg_suggestion_fail(&suggestion, "operator", err);
}

/* In every domain that has the name. */
static void print_ops_named(const char *name, FILE *out)
{
    const char *separator = "";

    for (const dg_op_def *op = dg_next_op_by_name(NULL); op; op = dg_next_op_by_name(op)) {
        if (strcasecmp(op->name, name) == 0) {
            fputs(separator, out);
            dg_print_op(op, out);
            separator = "\n";
        }
    }
}

dg_status dg_describe_ops(const char *name, char **text, dg_error *err)
{
    dg_page page;

    if (name && check_op_name(name, err) != DG_OK)
        return err->status;
    if (!dg_page_open(&page))
        return dg_out_of_memory(err);
    if (name)
        print_ops_named(name, page.out);
    else
        dg_print_op_list(page.out);
    return dg_page_close(&page, true, text, err);
}

static dg_status print_targets(const char *name, FILE *out, dg_error *err)
{
    dg_target *target;

    if (!name)
        return dg_print_target_list(out, err);
    if (dg_open_checked_target(name, &target, err) != DG_OK)
        return err->status;
    dg_print_target(target, out);
    dg_target_release(target);
    return DG_OK;
}

dg_status dg_describe_targets(const char *name, char **text, dg_error *err)
{
    dg_page page;

    if (!dg_page_open(&page))
        return dg_out_of_memory(err);
    if (print_targets(name, page.out, err) == DG_OK)
        return dg_page_close(&page, true, text, err);
    dg_page_discard(&page);
    return err->status;
}
