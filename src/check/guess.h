/* Random dtypes, shapes, data and attributes, of the kinds that operators tend to accept. */
#ifndef DG_CHECK_GUESS_H
#define DG_CHECK_GUESS_H

#include "check/sample.h"
#include "rewrite/needs.h"

enum { DG_GUESSED_SIZES = 3 };

/* What all the guesses for one graph share, so that they often agree. */
typedef struct dg_guesser {
    uint64_t stream, data_stream;
    const dg_template *template;
    dg_dim sizes[DG_GUESSED_SIZES];
    dg_type base;
    int boldness; /* the percentage of attributes and operands that stray from the usual */
    bool is_positive, follows_sample;
    int list_length; /* of a Slice's operands */
} dg_guesser;

dg_guesser dg_guesser_make(const dg_template *template, const dg_recipe *recipe);

/* From 0 to count - 1. */
int dg_guess_below(dg_guesser *guesser, int count);
bool dg_guess_chance(dg_guesser *guesser, int percent);

/* The condition of the rule's sample that puts this test to the subject, if the graph follows the
 * sample; else NULL. */
const dg_condition *dg_find_in_sample(const dg_guesser *guesser, const char *subject, dg_test test);
/* The same, or else one of a guard's. */
const dg_condition *dg_find_hint(dg_guesser *guesser, const char *subject, dg_test test);

dg_dtype dg_guess_dtype(dg_guesser *guesser, dg_dtype_set allowed);
/* A shape that may go with `neighbour`'s, in a broadcast, a product or otherwise. */
dg_type dg_guess_shape(dg_guesser *guesser, const dg_type *neighbour);
/* Bends the type towards what the rule's guards need of the name. */
void dg_follow_hints(dg_guesser *guesser, const char *name, dg_type *type);
/* Whether the name has the shape, if any, that the graph's sample gives it. */
bool dg_has_sample_shape(dg_guesser *guesser, const char *name, const dg_type *type);
void dg_guess_data(dg_guesser *guesser, const dg_tensor *tensor);

/* ---- guess_parameters.c ---- */

/* For a port that takes sizes, axes or indices of `x`. Gives the type, and DG_MAX_INTS at most. */
dg_type dg_guess_ints(dg_guesser *guesser, const char *port, const dg_type *x, int64_t *ints);

typedef union dg_attr_storage {
    int64_t ints[DG_MAX_INTS];
    float floats[DG_MAX_INTS];
} dg_attr_storage;

/* For a node whose first input is `x`. `values` is a hint, or NULL. The attribute
 * has no kind if it is to be left out. */
dg_attr dg_guess_attr(dg_guesser *guesser, const dg_attr_def *def, bool is_bound,
                      const dg_condition *values, const dg_type *x, dg_attr_storage *storage);

#endif
