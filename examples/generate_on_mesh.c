/* Shards a language model over the processes that mpirun starts, and prints the likeliest tokens
 * after a first one.
 *
 *     mpirun -n 2 generate_on_mesh model.gguf tp=2 504 */
#include <dougong/language.h>

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

enum { N_TOKENS = 20 };

/* Every rank makes the same calls, and gets the same logits. So all choose the same token. */
static dg_status continue_from(dg_language_model *model, int32_t token, bool prints, dg_error *err)
{
    const dg_sampling greedy = {.repetition_penalty = 1, .top_p = 1};
    dg_extension next = {.tokens = &token, .n_tokens = 1, .n_logits = 1};
    dg_language language;

    dg_session_language(dg_language_model_session(model), &language);
    float *logits = calloc((size_t)language.vocabulary, sizeof *logits);
    dg_status status = dg_sequence_create(model, &next.sequence, err);

    for (int i = 1; status == DG_OK && i <= N_TOKENS; i++) {
        status = dg_language_model_step(model, &next, 1, logits, NULL, NULL, err);
        if (status == DG_OK)
            status = dg_language_model_sample(model, &greedy, logits, NULL, 0, &token, err);
        if (status == DG_OK && prints)
            printf("%" PRId32 "%c", token, i < N_TOKENS ? ' ' : '\n');
    }
    dg_sequence_free(next.sequence);
    free(logits);
    return status;
}

int main(int argc, char **argv)
{
    dg_error err = {DG_ERR_MEMORY, "out of memory"};
    dg_language_model *model = NULL;
    dg_ranks *ranks;

    if (argc != 4 || dg_ranks_join(&ranks, &err) != DG_OK) {
        fprintf(stderr, "%s\n", argc != 4 ? "give a model, a mesh and a token" : err.message);
        return 1;
    }
    bool is_first = dg_ranks_index(ranks) == 0;
    dg_options *options = dg_options_create();
    dg_status status = options ? dg_options_set_mesh(options, argv[2], &err) : DG_ERR_MEMORY;

    if (status == DG_OK) {
        dg_options_set_ranks(options, ranks);
        status = dg_language_model_open(argv[1], options, &model, &err);
    }
    if (status == DG_OK)
        status = continue_from(model, (int32_t)strtol(argv[3], NULL, 10), is_first, &err);
    dg_language_model_free(model);
    dg_options_free(options);

    status = dg_ranks_leave(ranks, status, &err); /* which tells rank 0 of any rank's failure */
    if (status != DG_OK && is_first)
        fprintf(stderr, "%s\n", err.message);
    return status == DG_OK ? 0 : 1;
}
