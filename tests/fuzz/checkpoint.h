/* Opening a checkpoint, and giving it a prompt and one more token. */
#ifndef DG_TESTS_FUZZ_CHECKPOINT_H
#define DG_TESTS_FUZZ_CHECKPOINT_H

#include "dougong/language.h"
#include "fuzz.h"

#include <stdlib.h>

static inline void take_steps(dg_language_model *model)
{
    static const int32_t tokens[] = {0, 1, 0};
    dg_language language;
    dg_sequence *sequence;
    dg_error err;

    dg_session_language(dg_language_model_session(model), &language);
    if (!accepted(dg_sequence_create(model, &sequence, &err), &err))
        return;

    float *logits = calloc((size_t)language.vocabulary, sizeof *logits);
    for (size_t count = 3; logits && count > 0; count /= 2) {
        dg_extension extension = {sequence, tokens, count, 1};
        accepted(dg_language_model_step(model, &extension, 1, logits, NULL, NULL, &err), &err);
    }
    free(logits);
    dg_sequence_free(sequence);
}

static inline void use_checkpoint(const char *path)
{
    dg_options *options = create_options();
    dg_language_model *model;
    dg_error err;

    if (accepted(dg_language_model_open(path, options, &model, &err), &err)) {
        take_steps(model);
        dg_language_model_free(model);
    }
    dg_options_free(options);
}

#endif
