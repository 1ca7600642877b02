#include "dump/catalogue.h"

#include "graph/model.h"
#include "tensor/container.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

enum { SUFFIX_LENGTH = 4, LONGEST_STEM = NAME_MAX - SUFFIX_LENGTH };

#define DIGITS "0123456789"

/* Stands in a map for a key that several tensors have. */
static const dg_named_tensor several;

/* ---- Names ---- */

/* FNV-1a. The maps' hash is not the same in every process. */
static uint64_t stable_hash(const char *text)
{
    uint64_t hash = 0xcbf29ce484222325;

    for (; *text; text++)
        hash = (hash ^ (unsigned char)*text) * 0x100000001b3;
    return hash;
}

/* Escapes as in a URL. A name that is too long ends in "%~", which no other has, and its hash. */
static dg_text stem_of(const char *name)
{
    enum { KEPT = LONGEST_STEM - (int)sizeof "%~0123456789abcdef" };
    dg_text stem = {""};
    int length = 0;

    for (const char *at = name; *at && length <= LONGEST_STEM; at++) {
        unsigned char byte = (unsigned char)*at;
        if (byte < ' ' || strchr("/%\x7f", byte) || (byte == '.' && at == name))
            length += snprintf(stem.text + length, sizeof "%00", "%%%02X", byte);
        else
            stem.text[length++] = *at;
    }
    if (length <= LONGEST_STEM)
        return stem;
    for (length = KEPT; length > 0 && (stem.text[length] & 0xc0) == 0x80;)
        length--; /* to the start of a UTF-8 character */
    stem.text[length] = '\0';
    dg_text_append(&stem, "%%~%016" PRIx64, stable_hash(name));
    return stem;
}

static bool is_escape(const char *text)
{
    return text[0] == '%' && strspn(text + 1, DIGITS "abcdefABCDEF") >= 2;
}

/* What is left of a name however a tool has made it fit for a file: escapes are undone, each
 * punctuation mark is "_", and none comes first. */
static dg_text loose_name(const char *name, size_t length)
{
    dg_text loose = {""};
    size_t count = 0;

    for (size_t i = 0; i < length && count < sizeof loose.text - 1; i++) {
        int byte = (unsigned char)name[i];
        if (is_escape(name + i)) {
            byte = (int)strtol((char[]){name[i + 1], name[i + 2], '\0'}, NULL, 16);
            i += 2;
        }
        bool is_letter = byte >= 0x80 || ((byte | 0x20) >= 'a' && (byte | 0x20) <= 'z');
        if (is_letter || (byte >= '0' && byte <= '9'))
            loose.text[count++] = (char)byte;
        else if (count > 0)
            loose.text[count++] = '_';
    }
    return loose;
}

static dg_text port_key(const char *node, size_t length, long port)
{
    dg_text key = loose_name(node, length);

    dg_text_append(&key, ".%ld", port);
    return key;
}

/* ---- Listing ---- */

static char *keep_text(dg_catalogue *catalogue, const dg_text *text)
{
    return dg_arena_strndup(&catalogue->texts, text->text, strlen(text->text));
}

/* The list may still move, so until it is indexed `by_stem` says only which stems are taken. */
static bool add(dg_catalogue *catalogue, const char *name, const dg_value *value, int n_steps)
{
    dg_text stem = stem_of(name);
    if (dg_is_container(&value->type) || dg_map_get_name(&catalogue->by_stem, stem.text))
        return true;

    dg_named_tensor tensor = {name, keep_text(catalogue, &stem), value, n_steps};
    return tensor.stem && dg_map_put_name(&catalogue->by_stem, tensor.stem, catalogue) &&
           DG_LIST_PUSH(&catalogue->tensors, tensor);
}

/* Reading a file spells some operators out, and what it adds then shares the name of its node. A
 * checkpoint has no other names. */
static bool has_users_name(const dg_value *value)
{
    return value->name != value->producer->name || value->producer->graph->model->language;
}

static bool add_node(dg_catalogue *catalogue, const dg_node *node, int index)
{
    bool ok = true;

    for (int i = 0; ok && i < node->n_inputs; i++) {
        const dg_value *value = dg_input(node, i);
        if (value && value->constant && value->name != node->name)
            ok = add(catalogue, value->name, value, index);
    }
    for (int i = 0; ok && i < node->n_outputs; i++) {
        if (dg_output_is_needed(node, i) && has_users_name(node->outputs[i]))
            ok = add(catalogue, node->outputs[i]->name, node->outputs[i], index + 1);
    }
    return ok;
}

static bool index_by(dg_catalogue *catalogue, dg_map *map, dg_text key, dg_named_tensor *tensor)
{
    const char *kept = keep_text(catalogue, &key);

    return kept &&
           dg_map_put_name(map, kept, dg_map_get_name(map, kept) ? (void *)&several : tensor);
}

static bool index_tensor(dg_catalogue *catalogue, dg_named_tensor *tensor)
{
    const dg_node *node = tensor->value->producer;

    return dg_map_put_name(&catalogue->by_stem, tensor->stem, tensor) &&
           index_by(catalogue, &catalogue->by_loose_name,
                    loose_name(tensor->name, strlen(tensor->name)), tensor) &&
           (!node ||
            index_by(catalogue, &catalogue->by_port,
                     port_key(node->name, strlen(node->name), tensor->value->port), tensor));
}

bool dg_catalogue_make(dg_catalogue *catalogue, const dg_program *program)
{
    const dg_graph *graph = program->graph;
    bool ok = true;

    *catalogue = (dg_catalogue){0};
    for (int i = 0; ok && i < graph->n_inputs; i++)
        ok = add(catalogue, graph->inputs[i].value->name, graph->inputs[i].value, 0);
    for (int i = 0; ok && i < program->n_instructions; i++)
        ok = add_node(catalogue, program->instructions[i].node, i);
    for (int i = 0; ok && i < graph->n_outputs; i++)
        ok = add(catalogue, graph->outputs[i].name, graph->outputs[i].use.value,
                 program->n_instructions);
    for (size_t i = 0; ok && i < catalogue->tensors.count; i++)
        ok = index_tensor(catalogue, &catalogue->tensors.at[i]);
    return ok;
}

void dg_catalogue_free(dg_catalogue *catalogue)
{
    free(catalogue->tensors.at);
    dg_map_free(&catalogue->by_stem);
    dg_map_free(&catalogue->by_loose_name);
    dg_map_free(&catalogue->by_port);
    dg_arena_free(&catalogue->texts);
}

/* ---- Finding ---- */

/* What follows the dot and the digits at `text`; NULL if it does not start with those. */
static const char *after_number(const char *text)
{
    size_t n_digits = *text == '.' ? strspn(text + 1, DIGITS) : 0;
    return n_digits > 0 ? text + 1 + n_digits : NULL;
}

/* CANN names a file after a node, with no dot left in the node's name. msaccucmp converts a card's
 * dump to TYPE.NODE.TASK...TIME.output.PORT[.SHAPE], and takes NODE.PORT.TIME from a framework. */
static const dg_named_tensor *find_by_port(const dg_catalogue *catalogue, const char *stem)
{
    const char *output = strstr(stem, ".output."), *dot = stem + strcspn(stem, ".");
    const char *node = stem, *port = dot, *time = after_number(dot);

    if (output && output > dot) {
        node = dot + 1;
        port = output + strlen(".output");
    } else if (!time || !after_number(time) || *after_number(time)) {
        return NULL;
    }
    if (!after_number(port))
        return NULL;
    return dg_map_get_name(&catalogue->by_port,
                           port_key(node, strcspn(node, "."), strtol(port + 1, NULL, 10)).text);
}

const dg_named_tensor *dg_catalogue_find(const dg_catalogue *catalogue, const char *file,
                                         const char **reason)
{
    const char *suffix = strrchr(file, '.');
    dg_text stem = {""};

    *reason = "not a .npy or .bin file";
    if (!suffix || (strcmp(suffix, ".npy") != 0 && strcmp(suffix, ".bin") != 0))
        return NULL;
    dg_text_append(&stem, "%.*s", (int)(suffix - file), file);

    const dg_named_tensor *found = dg_map_get_name(&catalogue->by_stem, stem.text);
    if (!found)
        found = dg_map_get_name(&catalogue->by_loose_name,
                                loose_name(stem.text, strlen(stem.text)).text);
    if (!found)
        found = find_by_port(catalogue, stem.text);

    if (found == &several)
        *reason = "its name fits several tensors";
    else if (strstr(stem.text, ".input."))
        *reason = "an input of an operator; only outputs are compared";
    else
        *reason = "no tensor has this name";
    return found == &several ? NULL : found;
}
