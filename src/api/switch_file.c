/* CANN's fusion switch file. It is lines of `PassName:off`, or else JSON:
 * {"Switch": {"GraphFusion": {"ALL": "off", "PassName": "on"}}} */
#include "api/options.h"
#include "base/file.h"
#include "target/document.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

static const char all_passes[] = "ALL";

static bool says(const json_t *state, const char *word)
{
    return json_is_string(state) && strcasecmp(json_string_value(state), word) == 0;
}

/* NULL if there is none. */
static const json_t *find_switch(json_t *switches, const char *name)
{
    const char *key;
    json_t *state;

    json_object_foreach(switches, key, state) {
        if (strcasecmp(key, name) == 0)
            return state;
    }
    return NULL;
}

static dg_status warn(dg_options *options, const char *path, const char *text, dg_error *err)
{
    const char *warning = dg_arena_printf(&options->texts, "%s: %s", path, text);
    return warning && DG_LIST_PUSH(&options->warnings, warning) ? DG_OK : dg_out_of_memory(err);
}

static dg_status check_state(const char *name, const json_t *state, dg_error *err)
{
    if (says(state, "on") || says(state, "off"))
        return DG_OK;
    return dg_fail(err, DG_ERR_ARGUMENT, "\"%s\" must be \"on\" or \"off\"", name);
}

/* A file written for CANN names passes that Dougong lacks, so those only warn. */
static dg_status check_switches(dg_options *options, const char *path, json_t *switches,
                                dg_error *err)
{
    const char *name;
    json_t *state;

    json_object_foreach(switches, name, state) {
        const dg_pass *pass;
        dg_error unknown;

        if (check_state(name, state, err) != DG_OK)
            return err->status;
        if (strcasecmp(name, all_passes) != 0 &&
            dg_find_pass(options->pipeline, name, &pass, &unknown) != DG_OK &&
            warn(options, path, unknown.message, err) != DG_OK)
            return err->status;
    }
    return DG_OK;
}

/* A pass with several names is off if any of them says so. */
static bool is_switched_off(json_t *switches, const dg_pass *pass)
{
    const char *name = pass->name;
    bool is_named = false;

    for (int i = 0; name; name = dg_cann_name(pass, i++)) {
        const json_t *state = find_switch(switches, name);
        if (says(state, "off"))
            return true;
        is_named = is_named || state;
    }
    return !is_named && says(find_switch(switches, all_passes), "off");
}

static dg_status apply_switches(dg_options *options, const char *path, json_t *switches,
                                dg_error *err)
{
    if (check_switches(options, path, switches, err) != DG_OK)
        return err->status;
    for (const dg_pass *pass = dg_next_pass(options->pipeline, NULL); pass;
         pass = dg_next_pass(options->pipeline, pass)) {
        if (is_switched_off(switches, pass) && !DG_LIST_PUSH(&options->passes.disabled, pass))
            return dg_out_of_memory(err);
    }
    return DG_OK;
}

static dg_status apply_json(dg_options *options, const char *path, const json_t *file,
                            dg_error *err)
{
    const json_t *sections = json_object_get(file, "Switch");
    json_t *switches = json_object_get(sections, "GraphFusion");

    if (!json_is_object(sections) || (switches && !json_is_object(switches)))
        return dg_fail(err, DG_ERR_ARGUMENT,
                       "expected {\"Switch\": {\"GraphFusion\": {\"PassName\": \"off\", ...}}}");
    if (!switches)
        return warn(options, path, "\"Switch\" has no \"GraphFusion\", so no pass changes", err);
    return apply_switches(options, path, switches, err);
}

/* ---- The form with a switch on each line ---- */

static const char blanks[] = " \t";
static const char line_ends[] = "\r\n";
static const char name_characters[] =
    "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_-.";

/* Moves past the word and the blanks around it. */
static json_t *take_word(const char **at)
{
    const char *word = *at + strspn(*at, blanks);
    size_t length = strspn(word, name_characters);

    *at = word + length + strspn(word + length, blanks);
    return json_stringn(word, length);
}

static dg_status add_switch(json_t *switches, const json_t *name, json_t *state, dg_error *err)
{
    const char *key = json_string_value(name);
    const json_t *earlier = json_object_get(switches, key);

    if (check_state(key, state, err) != DG_OK)
        return err->status;
    if (earlier && !says(earlier, json_string_value(state)))
        return dg_fail(err, DG_ERR_ARGUMENT, "\"%s\" is both on and off", key);
    return json_object_set(switches, key, state) == 0 ? DG_OK : dg_out_of_memory(err);
}

static dg_status read_line(json_t *switches, const char *at, const char *end, dg_error *err)
{
    json_t *name = take_word(&at);
    bool has_colon = *at == ':';
    dg_status status;

    at += has_colon;
    json_t *state = take_word(&at);
    if (!name || !state)
        status = dg_out_of_memory(err);
    else if (json_string_length(name) == 0 || !has_colon || (at != end && *at != '#'))
        status = dg_fail(err, DG_ERR_ARGUMENT,
                         "expected PassName:off or PassName:on, in ASCII and without quotes; or "
                         "else nothing but JSON");
    else
        status = add_switch(switches, name, state, err);
    json_decref(name);
    json_decref(state);
    return status;
}

static dg_status read_lines(const char *text, json_t *switches, dg_error *err)
{
    for (size_t number = 1; *text; number++) {
        const char *first = text + strspn(text, blanks), *end = text + strcspn(text, line_ends);

        if (first != end && *first != '#' && read_line(switches, first, end, err) != DG_OK)
            return dg_fail_within(err, "line %zu", number);
        text = end + (strncmp(end, line_ends, 2) == 0 ? 2 : *end != '\0');
    }
    return DG_OK;
}

/* ---- The file ---- */

static dg_status apply_text(dg_options *options, const char *path, const char *text, dg_error *err)
{
    const char first = text[strspn(text, " \t\r\n")];
    json_t *json = NULL;
    dg_status status;

    if (first == '\0')
        return dg_fail(err, DG_ERR_ARGUMENT, "it is empty");
    if (first == '{' || first == '[') {
        status = dg_json_parse(text, strlen(text), &json, err);
        if (status == DG_OK)
            status = apply_json(options, path, json, err);
    } else {
        json = json_object();
        status = json ? read_lines(text, json, err) : dg_out_of_memory(err);
        if (status == DG_OK)
            status = apply_switches(options, path, json, err);
    }
    json_decref(json);
    return status;
}

dg_status dg_read_switch_file(dg_options *options, const char *path, dg_error *err)
{
    void *bytes;
    size_t size;
    dg_status status;

    if (dg_file_read_whole(path, &bytes, &size, err) != DG_OK)
        return err->status;

    size_t start = dg_byte_order_mark_size(bytes, size);
    char *text = calloc(size - start + 1, 1);
    if (text && size > 0)
        memcpy(text, (const char *)bytes + start, size - start);
    if (!text)
        status = dg_out_of_memory(err);
    else if (strlen(text) != size - start)
        status =
            dg_fail(err, DG_ERR_ARGUMENT, "it has zero bytes, as UTF-16 does; save it as UTF-8");
    else
        status = apply_text(options, path, text, err);
    free(text);
    free(bytes);
    return status == DG_OK ? DG_OK : dg_fail_within(err, "%s", path);
}
