/* The all-to-all exchanges of a mixture of experts. The members of a group hold the experts in
 * blocks, and a member *serves* a token if it has one of the token's experts. A token's row goes to
 * or from only those that serve it, once each. All know the choices, so no count is sent. */
#ifndef DG_COMM_TOKENS_H
#define DG_COMM_TOKENS_H

#include "comm/redistribute.h"

typedef struct dg_token_choices {
    const int32_t *experts; /* [the group's tokens][n_chosen]; one out of range is nobody's */
    int64_t n_chosen, n_experts;
} dg_token_choices;

/* Axis 0 of the job is the tokens. The members' boxes are alike on the others, and are overwritten.
 *
 * A job that does not reduce is a dispatch: a member gets the rows that it serves, and zeros for
 * the rest. One that does is a combine: it adds what the members that serve a token hold of it, in
 * their order. If all members want all tokens, each combines some of the columns, and they then
 * gather those. */
dg_status dg_exchange_tokens(const dg_machine *machine, const dg_redistribution *job,
                             const dg_token_choices *choices, dg_error *err);

#endif
