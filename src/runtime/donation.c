#include "runtime/donation.h"

#include <stdlib.h>

struct destination {
    uintptr_t address;
    int output;
};

static int compare_destinations(const void *a, const void *b)
{
    const struct destination *first = a, *second = b;
    return (first->address > second->address) - (first->address < second->address);
}

static bool has_memory(const dg_tensor *tensor)
{
    return tensor && tensor->data && dg_type_count(&tensor->type) > 0;
}

const int *dg_find_donations(const dg_graph *graph, const dg_tensor *const *inputs,
                             dg_tensor *const *outputs, dg_scratch *scratch)
{
    int *donations = dg_scratch_take(scratch, (size_t)graph->n_inputs * sizeof *donations);
    struct destination *list = dg_scratch_take(scratch, (size_t)graph->n_outputs * sizeof *list);
    size_t count = 0;

    if (!donations || !list)
        return NULL;
    for (int i = 0; i < graph->n_outputs; i++) {
        if (has_memory(outputs[i]))
            list[count++] = (struct destination){(uintptr_t)outputs[i]->data, i};
    }
    qsort(list, count, sizeof *list, compare_destinations);
    for (int i = 0; i < graph->n_inputs; i++) {
        struct destination key = {(uintptr_t)inputs[i]->data};
        const struct destination *found =
            bsearch(&key, list, count, sizeof *list, compare_destinations);
        donations[i] = found && has_memory(inputs[i]) ? found->output : DG_NO_OUTPUT;
    }
    return donations;
}

bool dg_donation_is_safe(const dg_plan *plan, const dg_graph *graph, int input, int output,
                         const dg_tensor *destination)
{
    const dg_feed *feed = &plan->feeds[input];
    const dg_type *fed = &plan->slots[graph->inputs[input].value->id].tensor.type;
    int index = plan->slots[graph->outputs[output].use.value->id].buffer;

    /* Such a result is copied to the caller after the last step. */
    if (index == DG_NO_BUFFER || plan->buffers[index].output != output)
        return feed->last_step < plan->n_steps;
    return feed->last_step < plan->buffers[index].first_step ||
           (feed->heir == index && dg_type_count(fed) == dg_type_count(&destination->type));
}
