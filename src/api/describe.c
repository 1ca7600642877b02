#include "api/describe.h"

#include "base/page.h"
#include "base/suggest.h"
#include "graph/print.h"
#include "ops/ops.h"

#include <strings.h>

static bool print_graph(const dg_session *session, FILE *out)
{
    dg_graph_print(session->program->graph, out);
    return true;
}

dg_status dg_session_describe(const dg_session *session, dg_description what, char **text,
                              dg_error *err)
{
    static bool (*const printers[])(const dg_session *, FILE *) = {
        [DG_DESCRIBE_REPORT] = dg_print_report,
        [DG_DESCRIBE_REPORT_JSON] = dg_print_report_json,
        [DG_DESCRIBE_GRAPH] = print_graph,
        [DG_DESCRIBE_MODEL_JSON] = dg_print_model_json,
    };
    dg_page page;

    if ((size_t)what >= DG_COUNT(printers))
        return dg_fail(err, DG_ERR_ARGUMENT, "%d is not a dg_description", (int)what);
    if (!dg_page_open(&page))
        return dg_out_of_memory(err);
    return dg_page_close(&page, printers[what](session, page.out), text, err);
}

static dg_status find_op(const char *name, const dg_op_def **found, dg_error *err)
{
    dg_suggestion suggestion = {.typed = name};

    for (const dg_op_def *const *op = dg_ops; *op; op++) {
        *found = *op;
        if (strcasecmp((*op)->name, name) == 0)
            return DG_OK;
        dg_suggestion_offer(&suggestion, (*op)->name);
    }
    return dg_suggestion_fail(&suggestion, "operator", err);
}

dg_status dg_describe_ops(const char *name, char **text, dg_error *err)
{
    const dg_op_def *op = NULL;
    dg_page page;

    if (name && find_op(name, &op, err) != DG_OK)
        return err->status;
    if (!dg_page_open(&page))
        return dg_out_of_memory(err);
    if (op)
        dg_print_op(op, page.out);
    else
        dg_print_op_list(page.out);
    return dg_page_close(&page, true, text, err);
}

dg_status dg_describe_passes(const char *name, char **text, dg_error *err)
{
    const dg_pass *pass = NULL;
    dg_page page;

    if (name && dg_find_pass(name, &pass, err) != DG_OK)
        return err->status;
    if (!dg_page_open(&page))
        return dg_out_of_memory(err);
    if (pass)
        dg_print_pass(pass, page.out);
    else
        dg_print_pass_list(page.out);
    return dg_page_close(&page, true, text, err);
}
