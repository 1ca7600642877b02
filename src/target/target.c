/* Opening a target: finding its description, and completing it from those that it is based on. */
#include "target/target.h"

#include "base/suggest.h"
#include "target/document.h"
#include "target/embedded.h"
#include "target/support.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

static const char host_name[] = "host";

static const char *text_at(const json_t *object, const char *key)
{
    return json_string_value(json_object_get(object, key));
}

/* ---- The built-in descriptions ---- */

static dg_status read_catalogue(json_t **catalogue, dg_error *err)
{
    return dg_json_parse(dg_targets_json, sizeof dg_targets_json, catalogue, err);
}

dg_status dg_builtin_targets(json_t **targets, dg_error *err)
{
    json_t *catalogue;

    if (read_catalogue(&catalogue, err) != DG_OK)
        return err->status;
    *targets = json_incref(json_object_get(catalogue, "targets"));
    json_decref(catalogue);
    return DG_OK;
}

/* Offers the suggestion every name that it passes. NULL if none is the one that was typed. */
static json_t *find_entry(const json_t *catalogue, dg_suggestion *suggestion)
{
    const json_t *targets = json_object_get(catalogue, "targets");

    for (size_t i = 0; i < json_array_size(targets); i++) {
        json_t *entry = json_array_get(targets, i);
        const json_t *aliases = json_object_get(entry, "aliases");
        if (strcasecmp(text_at(entry, "name"), suggestion->typed) == 0 ||
            dg_json_lists_name(aliases, suggestion->typed))
            return entry;

        dg_suggestion_offer(suggestion, text_at(entry, "name"));
        for (size_t k = 0; k < json_array_size(aliases); k++)
            dg_suggestion_offer(suggestion, json_string_value(json_array_get(aliases, k)));
    }
    return NULL;
}

/* The entry that `key` names; NULL if there is no such key. */
static dg_status follow(const json_t *catalogue, const json_t *entry, const char *key,
                        json_t **named, dg_error *err)
{
    dg_suggestion suggestion = {.typed = text_at(entry, key)};

    *named = suggestion.typed ? find_entry(catalogue, &suggestion) : NULL;
    if (*named || !suggestion.typed)
        return DG_OK;
    dg_suggestion_fail(&suggestion, "family or chip", err);
    return dg_fail_within(err, "%s", key);
}

/* ---- Inheritance. Each function returns false if memory is short. ---- */

static bool copy_key(json_t *to, const json_t *from, const char *key)
{
    json_t *value = json_object_get(from, key);
    return !value || json_object_set(to, key, value) == 0;
}

static bool copy_figures(json_t *description, const json_t *entry)
{
    return copy_key(description, entry, "ai_cores") &&
           copy_key(description, entry, "vector_cores") && copy_key(description, entry, "l2_mib");
}

/* A row keeps the limits that it inherits unless it gives its own. */
static bool overlay_row(json_t *operators, const char *name, json_t *given)
{
    json_t *row = json_object_get(operators, name);

    if (!row) {
        row = json_object();
        if (json_object_set_new(operators, name, row) != 0)
            return false;
    }
    if (json_is_object(given))
        return json_object_update(row, given) == 0;
    return json_object_set(row, "support", given) == 0;
}

static bool overlay(json_t *description, const json_t *entry)
{
    json_t *rules = json_object_get(entry, "rules");
    const char *name;
    json_t *row;

    json_object_foreach(json_object_get(entry, "operators"), name, row) {
        if (!overlay_row(json_object_get(description, "operators"), name, row))
            return false;
    }
    if (rules && json_object_update(json_object_get(description, "rules"), rules) != 0)
        return false;
    return copy_key(description, entry, "name") && copy_key(description, entry, "family") &&
           copy_key(description, entry, "architecture") && copy_figures(description, entry);
}

/* ---- Descriptions ---- */

static bool is_anything(const json_t *json)
{
    return json != NULL;
}

static bool is_mib(const json_t *json)
{
    return json_is_number(json) && json_number_value(json) >= 0 &&
           json_number_value(json) <= INT_MAX;
}

static const dg_json_key description_keys[] = {
    {"name", dg_json_is_name, "a name"},
    {"base", dg_json_is_name, "the name of a family or chip"},
    {"family", dg_json_is_name, "a name"},
    {"aliases", dg_json_is_names, "a list of names"},
    {"architecture", is_anything}, /* one that cannot be read counts as unknown */
    {"default_chip", dg_json_is_name, "the name of a chip"},
    {"ai_cores", dg_json_is_count, "a whole number, 0 or more"},
    {"vector_cores", dg_json_is_count, "a whole number, 0 or more"},
    {"l2_mib", is_mib, "a number of MiB, 0 or more"},
    {"operators", dg_json_is_object, "an object"},
    {"rules", dg_json_is_object, "an object"},
    {NULL},
};

/* An entry without a base starts from the catalogue's common part, and is a family of its own. */
static dg_status inherit(const json_t *catalogue, json_t *entry, json_t *description, dg_error *err)
{
    json_t *name = json_object_get(entry, "name");
    json_t *base;
    json_t *chip;

    if (dg_json_check_keys(entry, description_keys, err) != DG_OK ||
        follow(catalogue, entry, "base", &base, err) != DG_OK ||
        follow(catalogue, entry, "default_chip", &chip, err) != DG_OK)
        return err->status;
    if (!name)
        return dg_fail(err, DG_ERR_ARGUMENT, "\"name\" is missing");

    if (base) {
        if (inherit(catalogue, base, description, err) != DG_OK)
            return err->status;
    } else if (!overlay(description, json_object_get(catalogue, "common")) ||
               json_object_set(description, "family", name) != 0) {
        return dg_out_of_memory(err);
    }
    if (!copy_figures(description, chip) || !overlay(description, entry))
        return dg_out_of_memory(err);
    return DG_OK;
}

/* 3510, "3510" or "dav_3510"; anything else gives 0. */
static int read_architecture(const json_t *json)
{
    static const char prefix[] = "dav_";
    const char *text = json_string_value(json);
    char *end;

    if (!text)
        return dg_json_is_count(json) ? (int)json_integer_value(json) : 0;
    if (strncasecmp(text, prefix, strlen(prefix)) == 0)
        text += strlen(prefix);
    long number = strtol(text, &end, 10);
    return *end || number < 0 || number > INT_MAX ? 0 : (int)number;
}

static dg_status check_own_rule(const dg_target *target, const char *rule, const json_t *holds,
                                dg_error *err)
{
    dg_suggestion suggestion = {.typed = rule};
    const char *name;
    json_t *where;

    if (!json_is_boolean(holds))
        return dg_fail(err, DG_ERR_ARGUMENT, "\"%s\" must be true or false", rule);
    json_object_foreach(json_object_get(target->shared, "rules"), name, where) {
        if (strcmp(name, rule) == 0)
            return DG_OK;
        dg_suggestion_offer(&suggestion, name);
    }
    return dg_suggestion_fail(&suggestion, "rule", err);
}

static dg_status describe(dg_target *target, const json_t *catalogue, json_t *entry, dg_error *err)
{
    json_t *description = json_pack("{sn sn s{} s{}}", "name", "family", "rules", "operators");
    const char *rule;
    json_t *holds;

    target->description = description;
    if (!description)
        return dg_out_of_memory(err);
    if (inherit(catalogue, entry, description, err) != DG_OK)
        return err->status;
    if (!copy_key(description, entry, "default_chip"))
        return dg_out_of_memory(err);
    json_object_foreach(json_object_get(description, "rules"), rule, holds) {
        if (check_own_rule(target, rule, holds, err) != DG_OK)
            return dg_fail_within(err, "rules");
    }

    target->name = text_at(description, "name");
    target->family = text_at(description, "family");
    target->architecture = read_architecture(json_object_get(description, "architecture"));
    target->ai_cores = (int)json_integer_value(json_object_get(description, "ai_cores"));
    target->vector_cores = (int)json_integer_value(json_object_get(description, "vector_cores"));
    target->l2_bytes =
        (int64_t)(json_number_value(json_object_get(description, "l2_mib")) * 1024 * 1024);
    target->n_common_rows =
        json_object_size(json_object_get(json_object_get(catalogue, "common"), "operators"));
    return dg_read_support_table(target, err);
}

static dg_status describe_file(dg_target *target, const json_t *catalogue, const char *path,
                               dg_error *err)
{
    json_t *entry;

    if (dg_json_read_file(path, &entry, err) != DG_OK)
        return err->status;
    dg_status status = describe(target, catalogue, entry, err);
    json_decref(entry);
    return status == DG_OK ? DG_OK : dg_fail_within(err, "%s", path);
}

static dg_status describe_builtin(dg_target *target, const json_t *catalogue, const char *name,
                                  dg_error *err)
{
    dg_suggestion suggestion = {.typed = name};

    dg_suggestion_offer(&suggestion, host_name);
    json_t *entry = find_entry(catalogue, &suggestion);
    if (!entry)
        return dg_suggestion_fail_or_advise(&suggestion, "target",
                                            "`dougong targets` lists the names", err);
    return describe(target, catalogue, entry, err);
}

static bool is_path(const char *name)
{
    const char *extension = strrchr(name, '.');
    return strchr(name, '/') || (extension && strcasecmp(extension, ".json") == 0);
}

static dg_status fill_in(dg_target *target, const char *name, dg_error *err)
{
    json_t *catalogue;

    if (dg_json_parse(dg_rules_json, sizeof dg_rules_json, &target->shared, err) != DG_OK)
        return err->status;
    if (!name || strcasecmp(name, host_name) == 0) {
        target->name = target->family = host_name;
        target->is_host = true;
        return DG_OK;
    }

    if (read_catalogue(&catalogue, err) != DG_OK)
        return err->status;
    dg_status status =
        (is_path(name) ? describe_file : describe_builtin)(target, catalogue, name, err);
    json_decref(catalogue);
    return status;
}

dg_status dg_target_open(const char *name, dg_target **target, dg_error *err)
{
    *target = calloc(1, sizeof **target);
    if (!*target)
        return dg_out_of_memory(err);

    atomic_init(&(*target)->references, 1);
    if (fill_in(*target, name, err) == DG_OK)
        return DG_OK;
    dg_target_release(*target);
    *target = NULL;
    return err->status;
}

dg_target *dg_target_share(dg_target *target)
{
    if (target)
        atomic_fetch_add(&target->references, 1);
    return target;
}

void dg_target_release(dg_target *target)
{
    if (!target || atomic_fetch_sub(&target->references, 1) > 1)
        return;
    json_decref(target->description);
    json_decref(target->shared);
    dg_arena_free(&target->arena);
    free(target);
}

const char *dg_target_name(const dg_target *target)
{
    return target ? target->name : host_name;
}

const char *dg_target_chip(const dg_target *target)
{
    const char *chip = target ? text_at(target->description, "default_chip") : NULL;
    return chip ? chip : dg_target_name(target);
}

bool dg_target_is_host(const dg_target *target)
{
    return !target || target->is_host;
}
