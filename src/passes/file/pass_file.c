#include "base/file.h"
#include "base/suggest.h"
#include "passes/file/reader.h"

#include <stdlib.h>
#include <strings.h>

static const char default_stage[] = "fusion";

static const dg_json_key file_keys[] = {
    {"passes", dg_json_is_entries, DG_TAKES_ENTRIES},
    {"operators", dg_json_is_entries, DG_TAKES_ENTRIES},
    {NULL},
};

static const dg_json_key pass_keys[] = {
    {"name", dg_json_is_label, DG_TAKES_LABEL},
    {"rules", dg_json_is_entries, DG_TAKES_ENTRIES},
    {"stage", dg_json_is_label, "the name of a stage"},
    {"before", dg_json_is_label, "the name of a pass"},
    {"summary", dg_json_is_text, DG_TAKES_TEXT},
    {"details", dg_json_is_text, DG_TAKES_TEXT},
    {"changed", dg_json_is_text, DG_TAKES_TEXT},
    {"kept", dg_json_is_text, DG_TAKES_TEXT},
    {"never", dg_json_is_text, DG_TAKES_TEXT},
    {NULL},
};

static const char *string_at(const json_t *json, const char *key)
{
    return json_string_value(json_object_get(json, key));
}

/* ---- The pipeline ---- */

static size_t count_passes(const dg_pass *const *passes)
{
    size_t count = 0;
    while (passes[count])
        count++;
    return count;
}

/* Each stage gets room for all of the file's passes. NULL if memory is short. */
static dg_stage *copy_pipeline(const dg_stage *pipeline, size_t room, dg_arena *arena)
{
    size_t n_stages = 0;
    while (pipeline[n_stages].name)
        n_stages++;

    dg_stage *copy = dg_arena_copy(arena, pipeline, n_stages + 1, sizeof *copy);
    for (size_t i = 0; copy && i < n_stages; i++) {
        size_t count = count_passes(copy[i].passes);
        void *passes = dg_arena_alloc(arena, count + room + 1, sizeof(dg_pass *));
        if (!passes)
            return NULL;
        copy[i].passes = memcpy(passes, copy[i].passes, count * sizeof(dg_pass *));
    }
    return copy;
}

static dg_status find_stage(const dg_stage *pipeline, const char *name, const dg_stage **stage,
                            dg_error *err)
{
    dg_suggestion suggestion = {.typed = name};

    for (*stage = pipeline; (*stage)->name; ++*stage) {
        if (strcasecmp((*stage)->name, name) == 0)
            return DG_OK;
        dg_suggestion_offer(&suggestion, (*stage)->name);
    }
    return dg_suggestion_fail(&suggestion, "stage", err);
}

/* Lowering leaves operators that no user may name, so there users' passes come first. */
static dg_status find_place(const dg_pass_file *file, const json_t *json, const dg_stage **stage,
                            size_t *index, dg_error *err)
{
    const char *stage_name = string_at(json, "stage"), *before = string_at(json, "before");
    const dg_pass *next = NULL;

    if (before && dg_find_pass(file->pipeline, before, &next, err) != DG_OK)
        return dg_fail_within(err, "before");
    if (!stage_name)
        stage_name = next ? dg_stage_of(file->pipeline, next)->name : default_stage;
    if (find_stage(file->pipeline, stage_name, stage, err) != DG_OK)
        return err->status;

    const dg_pass *const *passes = (*stage)->passes;
    bool is_lowering = (*stage)->phase == DG_LOWERING;
    for (*index = 0; passes[*index] && passes[*index] != next; ++*index) {
        if (is_lowering && !dg_pass_file_has(file, passes[*index]))
            return DG_OK;
    }
    if (passes[*index] != next)
        return dg_fail(err, DG_ERR_ARGUMENT, "before: stage %s has no pass %s", stage_name, before);
    return DG_OK;
}

static dg_status insert_pass(const dg_pass_file *file, const json_t *json, const dg_pass *pass,
                             dg_error *err)
{
    const dg_stage *stage = file->pipeline;
    const dg_pass *namesake;
    size_t index = 0;

    if (dg_find_pass(file->pipeline, pass->name, &namesake, &(dg_error){0}) == DG_OK)
        return dg_fail(err, DG_ERR_ARGUMENT, "there is a pass of that name already");
    if (find_place(file, json, &stage, &index, err) != DG_OK)
        return err->status;

    const dg_pass **place = (const dg_pass **)stage->passes + index;
    memmove(place + 1, place, count_passes(place) * sizeof(dg_pass *));
    *place = pass;
    return DG_OK;
}

/* ---- Reading ---- */

static dg_status read_pass(const dg_pass_reader *reader, json_t *json, dg_pass *pass)
{
    dg_error *err = reader->err;
    json_t *list = json_object_get(json, "rules");

    if (dg_check_entry(json, pass_keys, 2, err) ||
        dg_read_text(reader, json, "summary", &pass->summary) ||
        dg_read_text(reader, json, "details", &pass->details) ||
        dg_read_text(reader, json, "changed", &pass->changed) ||
        dg_read_text(reader, json, "kept", &pass->kept) ||
        dg_read_text(reader, json, "never", &pass->never))
        return err->status;

    dg_rule *rules = dg_arena_alloc(reader->arena, json_array_size(list), sizeof *rules);
    if (!rules)
        return dg_out_of_memory(err);
    pass->name = string_at(json, "name");
    pass->summary = pass->summary ? pass->summary : "A pass from a file";
    pass->own_ops = reader->ops;
    pass->rules = rules;
    pass->n_rules = json_array_size(list);
    for (size_t i = 0; i < pass->n_rules; i++) {
        if (dg_read_rule(reader, json_array_get(list, i), &rules[i]) ||
            dg_check_name_is_new(list, i, err))
            return dg_fail_within_entry(json_array_get(list, i), "rule", i, err);
    }
    return DG_OK;
}

static dg_status read_operators(dg_pass_file *file, dg_pass_reader *reader)
{
    json_t *list = json_object_get(file->json, "operators");
    size_t count = 0;

    while (file->earlier && file->earlier->ops[count])
        count++;
    file->ops =
        dg_arena_alloc(&file->arena, count + json_array_size(list) + 1, sizeof(dg_op_def *));
    if (!file->ops)
        return dg_out_of_memory(reader->err);
    if (count > 0)
        memcpy(file->ops, file->earlier->ops, count * sizeof(dg_op_def *));
    reader->ops = file->ops;

    for (size_t i = 0; i < json_array_size(list); i++) {
        dg_defined_op *function = dg_arena_alloc(&file->arena, 1, sizeof *function);
        if (!function)
            return dg_out_of_memory(reader->err);
        if (dg_read_operator(reader, json_array_get(list, i), function) != DG_OK)
            return dg_fail_within_entry(json_array_get(list, i), "operator", i, reader->err);
        file->ops[count++] = &function->op;
    }
    return DG_OK;
}

static dg_status read_file(dg_pass_file *file, dg_error *err)
{
    dg_pass_reader reader = {&file->arena, .err = err};
    json_t *list = json_object_get(file->json, "passes");

    if (dg_check_entry(file->json, file_keys, 1, err) || read_operators(file, &reader))
        return err->status;
    file->n_passes = json_array_size(list);
    file->passes = dg_arena_alloc(&file->arena, file->n_passes, sizeof *file->passes);
    file->pipeline = copy_pipeline(file->earlier ? file->earlier->pipeline : dg_pipeline,
                                   file->n_passes, &file->arena);
    if (!file->passes || !file->pipeline)
        return dg_out_of_memory(err);

    for (size_t i = 0; i < file->n_passes; i++) {
        json_t *json = json_array_get(list, i);
        if (read_pass(&reader, json, &file->passes[i]) ||
            insert_pass(file, json, &file->passes[i], err))
            return dg_fail_within_entry(json, "pass", i, err);
    }
    return DG_OK;
}

/* So that a model, given by mistake, is not read whole. */
static dg_status check_size(const char *path, dg_error *err)
{
    struct stat facts;

    if (stat(path, &facts) == 0 && facts.st_size > DG_MOST_PASS_FILE_BYTES)
        return dg_fail(err, DG_ERR_ARGUMENT, "%s: it has %s, but a pass file may have at most %s",
                       path, dg_bytes_text((double)facts.st_size).text,
                       dg_bytes_text(DG_MOST_PASS_FILE_BYTES).text);
    return DG_OK;
}

dg_status dg_pass_file_open(const char *path, dg_pass_file *earlier, dg_pass_file **opened,
                            dg_error *err)
{
    dg_pass_file *file = calloc(1, sizeof *file);
    if (!file)
        return dg_out_of_memory(err);

    atomic_init(&file->references, 1);
    file->earlier = dg_pass_file_share(earlier);
    if (check_size(path, err) == DG_OK && dg_json_read_file(path, &file->json, err) == DG_OK) {
        if (read_file(file, err) == DG_OK) {
            *opened = file;
            return DG_OK;
        }
        dg_fail_within(err, "%s", path);
    }
    dg_pass_file_release(file);
    return err->status;
}

dg_pass_file *dg_pass_file_share(dg_pass_file *file)
{
    if (file)
        atomic_fetch_add(&file->references, 1);
    return file;
}

void dg_pass_file_release(dg_pass_file *file)
{
    while (file && atomic_fetch_sub(&file->references, 1) == 1) {
        dg_pass_file *earlier = file->earlier;
        json_decref(file->json);
        dg_arena_free(&file->arena);
        free(file);
        file = earlier;
    }
}

bool dg_pass_file_has(const dg_pass_file *file, const dg_pass *pass)
{
    for (; file; file = file->earlier) {
        for (size_t i = 0; i < file->n_passes; i++) {
            if (&file->passes[i] == pass)
                return true;
        }
    }
    return false;
}
