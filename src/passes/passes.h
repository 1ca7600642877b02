/* Every pass. pipeline.c says when each runs. */
#ifndef DG_PASSES_PASSES_H
#define DG_PASSES_PASSES_H

#include "rewrite/pass.h"

extern const dg_pass dg_pass_constant_folding;

#endif
