/* The questions that rules.json answers. */
#include "target/document.h"
#include "target/target.h"

static const json_t *shared_entry(const dg_target *target, const char *section, const char *key)
{
    return target ? json_object_get(json_object_get(target->shared, section), key) : NULL;
}

bool dg_target_follows(const dg_target *target, const char *rule)
{
    const json_t *where = shared_entry(target, "rules", rule);

    if (dg_target_is_host(target))
        return json_is_true(json_object_get(where, "host"));

    const json_t *own = json_object_get(json_object_get(target->description, "rules"), rule);
    if (own)
        return json_is_true(own);
    return dg_json_lists_name(json_object_get(where, "families"), target->family) ||
           dg_json_lists_number(json_object_get(where, "architectures"), target->architecture);
}

static const char *separator(size_t n_left)
{
    if (n_left == 0)
        return "";
    return n_left == 1 ? " and " : ", ";
}

dg_text dg_rule_targets_text(const dg_target *target, const char *rule)
{
    const json_t *where = shared_entry(target, "rules", rule);
    const json_t *families = json_object_get(where, "families");
    const json_t *architectures = json_object_get(where, "architectures");
    size_t n_left = json_array_size(families) + json_array_size(architectures);
    dg_text text = {""};

    if (json_is_true(json_object_get(where, "host")))
        dg_text_append(&text, "%s%s", dg_target_name(NULL), separator(n_left));
    for (size_t i = 0; i < json_array_size(families); i++)
        dg_text_append(&text, "%s%s", json_string_value(json_array_get(families, i)),
                       separator(--n_left));
    for (size_t i = 0; i < json_array_size(architectures); i++)
        dg_text_append(&text, "architecture %" JSON_INTEGER_FORMAT "%s",
                       json_integer_value(json_array_get(architectures, i)), separator(--n_left));
    return text;
}

const json_t *dg_architecture_section(const dg_target *target, const char *architecture,
                                      const char *section)
{
    return json_object_get(shared_entry(target, "architectures", architecture), section);
}

const json_t *dg_target_section(const dg_target *target, const char *section)
{
    dg_text key = {""};

    if (dg_target_is_host(target))
        return dg_architecture_section(target, dg_target_name(target), section);
    dg_text_append(&key, "%d", target->architecture);
    return dg_architecture_section(target, key.text, section);
}
