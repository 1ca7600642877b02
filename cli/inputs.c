#include "inputs.h"

#include "dougong/language.h"
#include "files.h"
#include "npy.h"
#include "npz.h"
#include "random.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* The sizes that --random gives a dim that nothing fixes. A leading dim is usually a batch. */
enum { DEFAULT_LEADING_SIZE = 1, DEFAULT_SIZE = 16 };
enum { DEFAULT_TOKENS = 4 }; /* the reference paths of --verify are slow */

/* ---- Files ---- */

static bool read_input(array_list *inputs, const name_table *dtypes, const char *argument)
{
    if (has_suffix(argument, ".npz"))
        return npz_read(argument, dtypes, inputs);

    const char *equals = strchr(argument, '=');
    if (!equals)
        return fail("-i takes NAME=FILE.npy, NAME=FILE.pb or FILE.npz, not \"%s\"", argument);
    dg_array *array = array_list_add(inputs, argument, (size_t)(equals - argument));
    if (!array)
        return false;

    const char *path = equals + 1;
    dg_error err;
    if (has_suffix(path, ".pb"))
        return succeeded(dg_array_read_onnx(path, array, &err), &err);
    return npy_read(path, find_dtype(dtypes, array->name), array);
}

static bool read_inputs(array_list *inputs, const dg_session *session, const request *parsed)
{
    const dg_tensor_info *declared;
    name_table dtypes = {0};
    bool ok = true;

    for (size_t i = 0; ok && (declared = dg_session_input(session, i)); i++)
        ok = name_table_add(&dtypes, declared->name, declared->dtype);
    for (size_t i = 0; ok && i < parsed->n_inputs; i++)
        ok = read_input(inputs, &dtypes, parsed->inputs[i]);
    name_table_free(&dtypes);
    return ok;
}

/* ---- Random inputs ---- */

/* Notes the sizes that an array gives to its input's named dims. */
static bool note_sizes(name_table *sizes, const dg_tensor_info *input, const dg_array *array)
{
    for (int axis = 0; axis < input->rank && axis < array->rank; axis++) {
        const char *dim_name = input->dim_names[axis];
        if (dim_name && !name_table_add(sizes, dim_name, array->dims[axis]))
            return false;
    }
    return true;
}

static int64_t choose_size(const name_table *sizes, const dg_tensor_info *input, int axis)
{
    const char *dim_name = input->dim_names[axis];
    int64_t size = input->dims[axis];

    if (size < 0 && dim_name)
        size = name_table_get(sizes, dim_name);
    if (size >= 0)
        return size;

    size = axis == 0 ? DEFAULT_LEADING_SIZE : DEFAULT_SIZE;
    if (dim_name)
        tell("using %s=%" PRId64 "; --dim sets another size", dim_name, size);
    else
        tell("using %" PRId64 " for axis %d of input \"%s\"", size, axis, input->name);
    return size;
}

static bool add_random_input(array_list *inputs, name_table *sizes, const dg_tensor_info *input,
                             unsigned short state[3])
{
    if (input->element_dtype)
        return input->is_optional ||
               fail("input \"%s\" is a sequence, which only Python and C can feed", input->name);
    if (input->rank < 0)
        return fail("--random needs the rank of input \"%s\"; give it with -i", input->name);
    dg_array *array = array_list_add(inputs, input->name, strlen(input->name));
    if (!array)
        return false;

    /* The rank grows with each dim, so that a dim that repeats finds its earlier size. */
    for (array->dtype = input->dtype; array->rank < input->rank;) {
        array->dims[array->rank] = choose_size(sizes, input, array->rank);
        array->rank++;
        if (!note_sizes(sizes, input, array))
            return false;
    }
    dg_error err;
    if (dg_array_allocate(array, &err))
        return fail("input \"%s\": %s", input->name, err.message);
    fill_randomly(array, state);
    return true;
}

/* A checkpoint's inputs must agree with each other. These describe the first tokens of one
 * sequence, and ask for the last one's logits. Its caches start as zeros. */
static bool add_prompt_input(array_list *inputs, const dg_tensor_info *input, int64_t n_tokens,
                             const dg_language *language, unsigned short state[3])
{
    int64_t n_pages = (n_tokens + language->page_tokens - 1) / language->page_tokens;
    bool is_table = strcmp(input->name, "page_table") == 0;
    bool is_rows = strcmp(input->name, "logit_rows") == 0;
    int64_t first_size = input->rank > 1 ? n_pages : n_tokens;
    dg_array *array = array_list_add(inputs, input->name, strlen(input->name));
    dg_error err;

    if (!array)
        return false;
    array->dtype = input->dtype;
    array->rank = input->rank;
    for (int axis = 0; axis < input->rank; axis++) {
        int64_t size = axis == 0 && (is_table || is_rows) ? 1 : first_size;
        array->dims[axis] = input->dims[axis] < 0 ? size : input->dims[axis];
    }
    if (dg_array_allocate(array, &err))
        return fail("input \"%s\": %s", input->name, err.message);

    int32_t *numbers = memset(array->data, 0, dg_array_bytes(array));
    for (int64_t i = 0, count = dg_array_count(array); array->dtype == DG_INT32 && i < count; i++) {
        if (strcmp(input->name, "tokens") == 0)
            numbers[i] = (int32_t)(erand48(state) * (double)language->vocabulary);
        else if (is_table || strcmp(input->name, "positions") == 0)
            numbers[i] = (int32_t)i;
        else if (is_rows)
            numbers[i] = (int32_t)(n_tokens - count + i);
    }
    return true;
}

/* As many as -i or --dim says. */
static int64_t count_prompt_tokens(const array_list *inputs, const dg_session *session)
{
    const dg_tensor_info *tokens = dg_session_input(session, 0);
    const dg_array *given = array_list_find(inputs, tokens->name);

    if (given)
        return dg_array_count(given);
    return tokens->dims[0] >= 0 ? tokens->dims[0] : DEFAULT_TOKENS;
}

static bool add_random_inputs(array_list *inputs, const dg_session *session, int64_t seed)
{
    unsigned short state[3] = {0, (uint16_t)seed, (uint16_t)(seed >> 16)};
    const dg_tensor_info *input;
    name_table sizes = {0};
    dg_language language;
    bool is_checkpoint = dg_session_language(session, &language);
    int64_t n_tokens = is_checkpoint ? count_prompt_tokens(inputs, session) : 0;
    bool ok = true;

    for (size_t i = 0; ok && (input = dg_session_input(session, i)); i++) {
        const dg_array *given = array_list_find(inputs, input->name);
        ok = !given || note_sizes(&sizes, input, given);
    }
    erand48(state); /* the first value after a small seed is always near 0 */
    for (size_t i = 0; ok && (input = dg_session_input(session, i)); i++) {
        if (!input->has_default && !array_list_find(inputs, input->name))
            ok = is_checkpoint ? add_prompt_input(inputs, input, n_tokens, &language, state)
                               : add_random_input(inputs, &sizes, input, state);
    }
    name_table_free(&sizes);
    return ok;
}

/* ---- Together ---- */

bool gather_inputs(array_list *inputs, const dg_session *session, const request *parsed)
{
    if (!read_inputs(inputs, session, parsed))
        return false;
    if (parsed->given & FLAG(RANDOM))
        return add_random_inputs(inputs, session, parsed->seed);
    if (inputs->count == 0 && dg_session_language(session, &(dg_language){0}))
        return fail("this is a language model: use `dougong generate`, `dougong bench` with "
                    "--prompt-tokens or --new-tokens, or --random");
    if (inputs->count == 0 && dg_session_input(session, 0) &&
        !dg_session_input(session, 0)->has_default)
        return fail("the model needs input \"%s\"; give inputs with -i, or use --random",
                    dg_session_input(session, 0)->name);
    return true;
}
