/* Continues a list of token ids with a language model, and prints the next twenty.
 *
 *     cc generate_tokens.c $(pkg-config --cflags --libs dougong) -o generate_tokens
 *     ./generate_tokens model.gguf 504 3575 282 4649 314
 */
#include <dougong/language.h>

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

enum { MOST_PROMPT_TOKENS = 1000 };

static dg_status print_reply(dg_scheduler *scheduler, dg_error *err)
{
    while (!dg_scheduler_is_idle(scheduler)) {
        const dg_event *events;
        size_t n_events;

        if (dg_scheduler_step(scheduler, &events, &n_events, NULL, NULL, err) != DG_OK)
            return err->status;
        for (size_t i = 0; i < n_events; i++)
            printf("%" PRId32 "%c", events[i].token, events[i].finish ? '\n' : ' ');
    }
    return DG_OK;
}

static dg_status generate(dg_language_model *model, const int32_t *prompt, size_t n_prompt,
                          dg_error *err)
{
    dg_language language;
    dg_scheduler *scheduler;

    dg_session_language(dg_language_model_session(model), &language);
    dg_request request = {prompt, n_prompt, .max_tokens = 20, .sampling = language.sampling};

    dg_status status = dg_scheduler_create(model, &scheduler, err);
    if (status == DG_OK)
        status = dg_scheduler_add(scheduler, &request, NULL, err);
    if (status == DG_OK)
        status = print_reply(scheduler, err);
    dg_scheduler_free(scheduler);
    return status;
}

int main(int argc, char **argv)
{
    int32_t prompt[MOST_PROMPT_TOKENS];

    if (argc < 3 || argc - 2 > MOST_PROMPT_TOKENS) {
        fprintf(stderr, "usage: %s MODEL TOKEN...\n", argv[0]);
        return 2;
    }
    for (int i = 2; i < argc; i++)
        prompt[i - 2] = (int32_t)strtol(argv[i], NULL, 10);

    dg_language_model *model;
    dg_error err;
    dg_status status = dg_language_model_open(argv[1], NULL, &model, &err);
    if (status == DG_OK) {
        status = generate(model, prompt, (size_t)argc - 2, &err);
        dg_language_model_free(model);
    }
    if (status != DG_OK)
        fprintf(stderr, "%s\n", err.message);
    return status == DG_OK ? 0 : 1;
}
