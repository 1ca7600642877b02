/* A graph in the making. sample.c puts its nodes together, and sample_call.c makes up each one's
 * operands and attributes. */
#ifndef DG_CHECK_SAMPLER_H
#define DG_CHECK_SAMPLER_H

#include "check/guess.h"
#include "rewrite/formula.h"

enum { DG_MOST_SAMPLE_ELEMENTS = 1 << 17 };

/* What a failed attempt at a node takes back. */
struct dg_sample_progress {
    dg_arguments bound;
    bool has_value[DG_MAX_NAMES], has_variable[DG_MAX_VARIABLES];
    int n_inputs;
};

struct dg_sampler {
    dg_sample *sample;
    const dg_pattern *pattern;
    const dg_recipe *recipe;
    dg_guesser guesser;
    dg_edit edit;
    struct dg_sample_progress made;
    int aliases[DG_MAX_NAMES]; /* the name that `a = b` has led to, or -1 */
};

/* The randomness of one operand or attribute. It stays from one attempt at a node to the next,
 * unless the failure blames it, and so what was right is kept. */
struct dg_guess_slot {
    uint64_t seed;
    bool is_blamed;
};

/* A node in the making. */
struct dg_guessed_call {
    const dg_statement *statement;
    const dg_op_def *op;
    dg_dtype_set wanted;       /* by the reader of its result */
    int sources[DG_MAX_PORTS]; /* for each operand that is a name: the name that has its value */
    struct dg_guess_slot whole, operands[DG_MAX_PORTS], attrs[DG_MAX_ATTRS];

    dg_node_spec spec; /* of this attempt */
    dg_attr_storage storage[DG_MAX_ATTRS];
};

static inline dg_arena *dg_sampler_arena(const struct dg_sampler *sampler)
{
    return &sampler->sample->model->arena;
}

static inline bool dg_sampler_chance(struct dg_sampler *sampler, int percent)
{
    return dg_guess_chance(&sampler->guesser, percent);
}

static inline bool dg_is_small_sample(const dg_type *type)
{
    return dg_type_is_static(type) && dg_type_check_size(type, &(dg_error){0}) == DG_OK &&
           dg_type_count(type) <= DG_MOST_SAMPLE_ELEMENTS;
}

static inline void dg_sampler_bind(struct dg_sampler *sampler, int name, dg_value *value)
{
    sampler->made.bound.values[name] = value;
    sampler->made.has_value[name] = true;
}

/* Gives `call->spec` the operands that it lacks, and its attributes. */
void dg_guess_call(struct dg_sampler *sampler, struct dg_guessed_call *call);

#endif
