/* The public calls about passes: their guides, their pictures, and the check of their rules. */
#include "api/options.h"
#include "base/page.h"
#include "base/watch.h"
#include "check/check.h"
#include "describe/describe.h"
#include "describe/guide.h"
#include "describe/markdown.h"
#include "describe/rule_picture.h"

static const dg_stage *pipeline_of(const dg_options *options)
{
    return options ? options->pipeline : dg_pipeline;
}

/* Finds the pass that a page is to be about, and opens the page. NULL if either fails. */
static const dg_pass *begin(const dg_options *options, const char *name, dg_page *page,
                            dg_error *err)
{
    const dg_pass *pass;

    if (dg_find_pass(pipeline_of(options), name, &pass, err) != DG_OK)
        return NULL;
    if (dg_page_open(page))
        return pass;
    dg_out_of_memory(err);
    return NULL;
}

static dg_status finish(dg_page *page, dg_status status, char **text, dg_error *err)
{
    if (status == DG_OK)
        return dg_page_close(page, true, text, err);
    dg_page_discard(page);
    return status;
}

dg_status dg_options_describe_passes(const dg_options *options, const char *name, char **text,
                                     dg_error *err)
{
    const dg_stage *pipeline = pipeline_of(options);
    const dg_pass *pass = NULL;
    dg_status status = DG_OK;
    dg_page page;

    if (name && dg_find_pass(pipeline, name, &pass, err) != DG_OK)
        return err->status;
    if (!dg_page_open(&page))
        return dg_out_of_memory(err);
    if (pass)
        status = dg_print_guide(pipeline, pass, &dg_terminal_format, page.out, err);
    else
        dg_print_pass_list(pipeline, page.out);
    return finish(&page, status, text, err);
}

dg_status dg_describe_passes(const char *name, char **text, dg_error *err)
{
    return dg_options_describe_passes(NULL, name, text, err);
}

dg_status dg_options_draw_pass(const dg_options *options, const char *name, char **dot,
                               dg_error *err)
{
    dg_page page;
    const dg_pass *pass = begin(options, name, &page, err);

    if (!pass)
        return err->status;
    return finish(&page, dg_draw_rules(pass, page.out, err), dot, err);
}

dg_status dg_options_guide_files(const dg_options *options, const char *name, char **json,
                                 dg_error *err)
{
    dg_page page;
    const dg_pass *pass = begin(options, name, &page, err);

    if (!pass)
        return err->status;

    json_t *files = json_object();
    dg_status status = dg_add_guide_files(files, pipeline_of(options), pass, err);
    if (!dg_json_dump(files, page.out) && status == DG_OK)
        status = dg_out_of_memory(err);
    return finish(&page, status, json, err);
}

/* ---- Checking ---- */

static bool is_to_be_checked(const dg_options *options, const dg_pass *pass)
{
    return dg_filter_allows(&options->passes, pass) &&
           (options->passes.only_selected || !options->pass_file ||
            dg_pass_file_has(options->pass_file, pass));
}

/* Some built-in rules need nodes beside their patterns, or operators that only lowering makes. That
 * is no fault of a build, unless somebody has asked for just those rules. */
static bool must_try_every_rule(const dg_options *options)
{
    return options && (options->pass_file || options->passes.only_selected);
}

static dg_status check_passes(dg_checker *checker, const dg_options *options, dg_error *err)
{
    for (const dg_pass *pass = NULL; (pass = dg_next_pass(options->pipeline, pass));) {
        if (is_to_be_checked(options, pass) && dg_check_pass(checker, pass, err) != DG_OK)
            return err->status;
    }
    return DG_OK;
}

static dg_status check_on_machine(dg_checker *checker, const dg_options *options, dg_error *err)
{
    dg_isa_set isas;
    if (dg_allowed_isas(&isas, err) != DG_OK)
        return err->status;

    dg_scratch scratch = {0};
    dg_machine machine = {dg_kernels_select(isas), {.size = 1}, &scratch};
    dg_settings settings = dg_options_settings(options, checker->target);
    dg_watch watch;
    machine.team.watch =
        dg_watch_start(&watch, options->report_progress, options->progress_context);
    checker->most_seeds = options->most_check_seeds;
    checker->machine = &machine;
    checker->settings = &settings;
    dg_status status = check_passes(checker, options, err);
    checker->machine = NULL;
    checker->settings = NULL;
    dg_scratch_free(&scratch);
    return status;
}

dg_status dg_check_passes(const dg_options *options, char **report, dg_error *err)
{
    dg_options defaults = dg_default_options();
    dg_checker checker = {0};
    dg_page page;

    *report = NULL;
    if (!dg_page_open(&page))
        return dg_out_of_memory(err);
    checker.out = page.out;
    dg_status status = dg_options_target(options, &checker.target, err);
    if (status == DG_OK)
        status = check_on_machine(&checker, options ? options : &defaults, err);
    dg_target_release(checker.target);
    if (finish(&page, status, report, err) != DG_OK)
        return err->status;
    if (checker.n_unsound == 0 && (checker.n_untried == 0 || !must_try_every_rule(options)))
        return DG_OK;
    return dg_fail(err, DG_ERR_MISMATCH, "rules that are wrong: %d; not tried: %d; ok: %d",
                   checker.n_unsound, checker.n_untried, checker.n_sound);
}
