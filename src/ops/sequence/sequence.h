/* What the operators on sequences and optionals share. See tensor/container.h for their form. */
#ifndef DG_OPS_SEQUENCE_SEQUENCE_H
#define DG_OPS_SEQUENCE_SEQUENCE_H

#include "ops/movement.h"
#include "tensor/container.h"

#define DG_TYPES_SEQUENCE DG_TYPE(DG_SEQUENCE)

/* Each is a `why_no_sharding`. */
#define DG_CONTAINERS_ARE_WHOLE "a sequence or an optional has no axes to cut"
#define DG_SUBGRAPHS_ARE_WHOLE "a plan does not reach into subgraphs"

/* The type of an input as it was at load. Only that one says what a container holds. */
static inline const dg_type *dg_loaded_type(const dg_node *node, int input)
{
    return &dg_input(node, input)->type;
}

static inline dg_collector dg_run_collector(const dg_run *run)
{
    return (dg_collector){run->machine->scratch->budget};
}

/* Makes what has been collected an output of the node. */
dg_status dg_run_give_collected(const dg_run *run, int index, dg_collector *collector);
/* Makes output 0 a sequence of copies. `tensor_at` gets `parameter` and an index below `count`. */
typedef dg_tensor dg_tensor_at_fn(const dg_run *run, int64_t parameter, int64_t index);
dg_status dg_run_give_sequence(const dg_run *run, int64_t count, dg_tensor_at_fn *tensor_at,
                               int64_t parameter);
/* Makes a copy of the tensor an output whose size depends on data. */
dg_status dg_run_give_copy(const dg_run *run, int index, const dg_tensor *tensor);

/* The index that a position means to this node, in a sequence of `count`; -1 if there is none. An
 * insertion may also be at the end. */
int64_t dg_sequence_index(const dg_node *node, int64_t position, int64_t count);
/* Whether the parts of a SplitToSequence lose its axis. `split` is NULL or the type of that input,
 * and `size` the number in a scalar one. */
bool dg_split_drops_axis(const dg_node *node, const dg_type *split, dg_dim size);

/* `on_load` of these operators: where the structure of a container is known, its tensors take its
 * place. */
void dg_dissolve_container(dg_edit *edit, dg_node *node);

#endif
