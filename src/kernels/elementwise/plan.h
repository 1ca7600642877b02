/* How the tuned path computes a chain: a block of elements at a time, through a few buffers that
 * stay in the first cache. An input that is broadcast, or of another dtype than a kernel's, is laid
 * out in a buffer first, so one kernel serves every shape and width. */
#ifndef DG_KERNELS_ELEMENTWISE_PLAN_H
#define DG_KERNELS_ELEMENTWISE_PLAN_H

#include "kernels/elementwise/elementwise.h"
#include "kernels/walk.h"

enum {
    DG_CHAIN_ARENA_BYTES = 24 << 10,
    DG_MAX_CHAIN_BLOCK = 2048, /* elements, if there are buffers */
    DG_MAX_CHAIN_TILE = DG_MAX_CHAIN_BLOCK / 2,

    /* A step may convert each argument, and its result. */
    DG_MAX_CHAIN_ACTIONS = DG_MAX_CHAIN_STEPS * (DG_MAX_ARGUMENTS + 2),
    /* The places of a block's values: each input's, the output's, and then plain buffers. */
    DG_OUTPUT_PLACE = DG_MAX_CHAIN_INPUTS,
    DG_MAX_CHAIN_PLACES = DG_OUTPUT_PLACE + 1 + DG_MAX_CHAIN_ACTIONS,

    DG_WHOLE_OPERAND = DG_MAX_BROADCASTS, /* in the walk: the output, and inputs of its shape */
    DG_NO_OPERAND = -1,                   /* for a single number */
};

_Static_assert((int)DG_MAX_BROADCASTS < (int)DG_WALK_OPERANDS, "a walk follows every shape");

/* A kernel, or else a conversion, which has a formula if it has a scale. */
typedef struct dg_chain_action {
    dg_block_fn *kernel;
    const dg_formula *formula;
    uint8_t from, to;                        /* the dtypes of a conversion */
    uint8_t n_in, in[DG_MAX_ARGUMENTS], out; /* places */
    bool lasts; /* it converts an input, and need not be repeated until that changes */
} dg_chain_action;

typedef struct dg_chain_input {
    const char *data;
    int size, operand;
    bool is_spread;  /* a block's elements are not consecutive in it */
    bool is_uniform; /* they are all one, and its readers take that as it is */
} dg_chain_input;

/* A tile is the last axes of the walk, as far as they are short. A block is a run of tiles. */
typedef struct dg_chain_plan {
    const dg_kernels *kernels;
    int n_inputs, n_actions, n_places;
    int output_size;
    int cost; /* of an element, where adding two floats is 1 */

    dg_walk tiles; /* the axes of a tile follow its own */
    int full_rank; /* with those */
    int64_t tile_size, tiles_per_block;

    dg_chain_input inputs[DG_MAX_CHAIN_INPUTS];
    uint8_t buffer_sizes[DG_MAX_CHAIN_PLACES]; /* of an element; 0 for a place without a buffer */
    dg_chain_action actions[DG_MAX_CHAIN_ACTIONS];
} dg_chain_plan;

/* It reads only the type of the job's output. */
void dg_plan_chain(dg_chain_plan *plan, const dg_kernels *kernels, const dg_chain_job *job);

/* One thread's buffers. */
typedef struct dg_chain_worker {
    const dg_chain_plan *plan;
    char *places[DG_MAX_CHAIN_PLACES];
    /* The part of each input that its place holds, so that a number or a row is laid out once. */
    int64_t held_offsets[DG_MAX_CHAIN_INPUTS], held_counts[DG_MAX_CHAIN_INPUTS];
    _Alignas(DG_CACHE_LINE) char arena[DG_CHAIN_ARENA_BYTES];
} dg_chain_worker;

/* For a chain that gives float32, and whose results are wanted in any pieces. */
typedef struct dg_chain_reader {
    dg_chain_worker worker;
    int64_t held_tile; /* the latest of which only a part was wanted */
    float tile[DG_MAX_CHAIN_TILE];
} dg_chain_reader;

void dg_begin_reading(dg_chain_reader *reader, const dg_chain_plan *plan);
/* Writes `count` results, from number `first` on. */
void dg_read_chain(dg_chain_reader *reader, int64_t first, int64_t count, float *out);

#endif
