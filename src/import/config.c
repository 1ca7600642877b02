#include "import/config.h"

#include "target/document.h"

#include <float.h>

static dg_config read_file(dg_checkpoint *checkpoint, const char *path, const char *place)
{
    dg_config config = {checkpoint, .place = place};
    struct stat status;
    json_t *json;

    if (stat(path, &status) == 0 && status.st_size > DG_MOST_HEADER_BYTES)
        dg_checkpoint_fail(checkpoint, DG_ERR_UNSUPPORTED, "%sit is above the limit of %s", place,
                           dg_bytes_text(DG_MOST_HEADER_BYTES).text);
    if (!dg_checkpoint_ok(checkpoint))
        return config;

    if (dg_json_read_file(path, &json, checkpoint->err) == DG_OK)
        config.json = dg_checkpoint_keep(checkpoint, json);
    else if (checkpoint->err->status == DG_ERR_ARGUMENT)
        checkpoint->status = checkpoint->err->status = DG_ERR_MODEL;
    else
        checkpoint->status = checkpoint->err->status;
    return config;
}

dg_config dg_config_read(dg_checkpoint *checkpoint, const char *name)
{
    return read_file(checkpoint, dg_folder_path(checkpoint, name),
                     dg_checkpoint_printf(checkpoint, "%s: ", name));
}

dg_config dg_config_read_alone(dg_checkpoint *checkpoint)
{
    return read_file(checkpoint, checkpoint->path, "");
}

json_t *dg_config_literal(dg_checkpoint *checkpoint, const char *text)
{
    size_t length = strlen(text);
    char *quoted = dg_checkpoint_alloc(checkpoint, length, 1);

    for (size_t i = 0; quoted && i < length; i++)
        quoted[i] = (char)(text[i] == '\'' ? '"' : text[i]);
    return quoted ? dg_checkpoint_keep(checkpoint, json_loadb(quoted, length, 0, NULL)) : NULL;
}

static const char *full_key(const dg_config *config, const char *key)
{
    if (!config->key_prefix)
        return key;
    return dg_checkpoint_printf(config->checkpoint, "%s%s", config->key_prefix, key);
}

bool dg_config_has(const dg_config *config, const char *key)
{
    const json_t *value = key ? json_object_get(config->json, full_key(config, key)) : NULL;
    return value && !json_is_null(value);
}

const json_t *dg_config_get(const dg_config *config, const char *key)
{
    if (!key)
        return NULL;

    const json_t *value = json_object_get(config->json, full_key(config, key));
    if (json_is_null(value) && config->checkpoint->is_gguf) /* which has no null of its own */
        dg_checkpoint_fail(config->checkpoint, DG_ERR_MODEL, "\"%s\" is not finite, or no UTF-8",
                           full_key(config, key));
    if (!value)
        value = json_object_get(config->defaults, key);
    return json_is_null(value) ? NULL : value;
}

/* As the user wrote it, if that is short. */
static dg_text value_text(const json_t *value)
{
    enum { LONGEST = 100 };
    dg_text text = {""};

    if (!value)
        return (dg_text){"missing"};
    size_t length = json_dumpb(value, text.text, LONGEST, JSON_ENCODE_ANY | JSON_REAL_PRECISION(8));
    if (length > 0 && length <= LONGEST)
        return text;
    if (json_is_array(value))
        return (dg_text){"a list"};
    return json_is_object(value) ? (dg_text){"an object"} : (dg_text){"a text"};
}

void dg_config_refuse(const dg_config *config, const char *key, dg_status status,
                      const char *format, ...)
{
    dg_text reason = {""};
    va_list args;

    va_start(args, format);
    dg_text_vappend(&reason, format, args);
    va_end(args);
    dg_checkpoint_fail(config->checkpoint, status, "%s\"%s\" is %s, but %s",
                       config->place ? config->place : "", full_key(config, key),
                       value_text(dg_config_get(config, key)).text, reason.text);
}

dg_config dg_config_within(const dg_config *config, const char *key)
{
    const json_t *value = dg_config_get(config, key);

    if (value && !json_is_object(value))
        dg_config_refuse(config, key, DG_ERR_MODEL, "must be an object");
    return (dg_config){config->checkpoint, value,
                       .place = dg_checkpoint_printf(
                           config->checkpoint, "%s%s: ", config->place ? config->place : "", key)};
}

int64_t dg_config_count(const dg_config *config, const char *key, int64_t fallback, int64_t most)
{
    const json_t *value = dg_config_get(config, key);
    if (!value && fallback != DG_NO_FALLBACK)
        return fallback;

    int least = fallback != 0;
    double number = json_is_number(value) ? json_number_value(value) : -1;
    if (number >= least && number <= (double)most && number == (double)(int64_t)number)
        return (int64_t)number;
    dg_config_refuse(config, key, DG_ERR_MODEL, "must be a whole number from %d to %" PRId64, least,
                     most);
    return 1;
}

double dg_config_number(const dg_config *config, const char *key, double fallback)
{
    const json_t *value = dg_config_get(config, key);
    if (!value && fallback != DG_NO_FALLBACK)
        return fallback;

    double number = json_is_number(value) ? json_number_value(value) : -1;
    if ((number >= FLT_MIN && number <= FLT_MAX) || (number == 0 && fallback == 0))
        return number;
    dg_config_refuse(config, key, DG_ERR_MODEL, "must be a number %s 0, within float32's range",
                     fallback == 0 ? "from" : "above");
    return 1;
}

bool dg_config_flag(const dg_config *config, const char *key, bool fallback)
{
    const json_t *value = dg_config_get(config, key);

    if (value && !json_is_boolean(value))
        dg_config_refuse(config, key, DG_ERR_MODEL, "must be true or false");
    return value ? json_is_true(value) : fallback;
}

const char *dg_config_text(const dg_config *config, const char *key, const char *fallback)
{
    const json_t *value = dg_config_get(config, key);

    if (value && !json_is_string(value))
        dg_config_refuse(config, key, DG_ERR_MODEL, "must be a text");
    return json_is_string(value) ? json_string_value(value) : fallback;
}

const json_t *dg_config_list(const dg_config *config, const char *key, int64_t length)
{
    const json_t *value = dg_config_get(config, key);

    if (!value || (json_is_array(value) && (int64_t)json_array_size(value) == length))
        return value;
    dg_config_refuse(config, key, DG_ERR_MODEL, "must be a list of %" PRId64, length);
    return NULL;
}

static bool lists(const json_t *list, const json_t *value)
{
    if (json_is_number(value))
        return dg_json_lists_number(list, json_number_value(value));
    for (size_t i = 0; i < json_array_size(list); i++) {
        if (json_equal(json_array_get(list, i), value))
            return true;
    }
    return false;
}

void dg_config_require(const dg_config *config, const char *only)
{
    json_t *choices_by_key = dg_config_literal(config->checkpoint, only), *choices;
    const char *key;

    json_object_foreach(choices_by_key, key, choices) {
        const json_t *value = dg_config_get(config, key);
        if (value && !lists(choices, value))
            dg_config_refuse(config, key, DG_ERR_UNSUPPORTED, "only %s is supported",
                             value_text(json_array_get(choices, 0)).text);
    }
}
