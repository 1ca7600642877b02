/* CANN's pass of the same name, guard for guard. The in-place operator is only a permission: the
 * memory planner decides which buffers really are overwritten. */
#include "graph/model.h"
#include "graph/transaction.h"
#include "passes/common.h"
#include "passes/passes.h"

#include <math.h>

enum { N_OUTPUTS = 4 };
enum { DYNAMIC_WIDTH = 5120 };

static const char *const addends[] = {"x1", "x2"};

static bool is_not_training(dg_match *match)
{
    return !dg_match_settings(match)->is_training ||
           dg_refuse(match, "ge.graphRunMode is 1, which means training");
}

/* The operator's definition has already seen to 4 or 5 inputs. */
static bool has_every_output(dg_match *match)
{
    int count = dg_match_root(match)->n_outputs;

    return count == N_OUTPUTS ||
           dg_refuse(match, "the node has %d of the %d outputs", count, N_OUTPUTS);
}

static bool addends_have_one_reader(dg_match *match)
{
    for (size_t i = 0; i < DG_COUNT(addends); i++) {
        const dg_value *addend = dg_bound(match, addends[i]);
        if (dg_has_one_use(addend))
            continue;

        dg_text readers = dg_other_readers_text(match, addend);
        return dg_refuse(match, "%s (\"%s\") is also read by %s", addends[i], addend->name,
                         readers.text[0] ? readers.text : "another input of this node");
    }
    return true;
}

static bool outputs_can_be_continuous(dg_match *match)
{
    if (!dg_attr_int(dg_match_root(match), "continuous_output"))
        return true;

    for (size_t i = 0; i < DG_COUNT(addends); i++) {
        const dg_node *producer = dg_bound(match, addends[i])->producer;
        if (producer && producer->n_outputs > 1)
            return dg_refuse(
                match, "continuous_output is set, and %s is one of the %d outputs of node \"%s\"",
                addends[i], producer->n_outputs, producer->name);
    }
    return true;
}

static bool dynamic_width_fits(dg_match *match)
{
    const dg_type *x1 = dg_bound_type(match, "x1");

    if (dg_type_is_static(x1) || (x1->rank > 0 && x1->dims[x1->rank - 1] == DYNAMIC_WIDTH))
        return true;
    return dg_refuse(match, "x1 has the dynamic shape %s, whose last dim is not %d",
                     dg_bound_shape_text(match, "x1").text, DYNAMIC_WIDTH);
}

/* Near an end of the band the rounded sizes look alike, so the distance is given too. */
static bool refuse_size(dg_match *match, int64_t bytes, const char *relation, double bound)
{
    double distance = fabs((double)bytes - bound);

    return dg_refuse(match, "x1 is %s, %s = %s by %s", dg_bytes_text((double)bytes).text, relation,
                     dg_bytes_text(bound).text, dg_bytes_text(ceil(distance)).text);
}

static bool size_is_in_band(dg_match *match)
{
    const dg_type *x1 = dg_bound_type(match, "x1");
    int64_t l2 = dg_match_settings(match)->l2_bytes;

    if (!dg_type_is_static(x1))
        return true;
    if (l2 <= 0)
        return dg_refuse(match, "the size of L2 is not known; the option l2_size gives it");

    int64_t bytes = (int64_t)dg_type_bytes(x1);
    if (bytes - l2 > l2)
        return refuse_size(match, bytes, "above 2*L2", 2 * (double)l2);
    if (4 * bytes < l2 / 2)
        return refuse_size(match, bytes, "below L2/8", (double)l2 / 8);
    return true;
}

static bool has_one_dtype(dg_match *match)
{
    dg_dtype_set dtype = DG_TYPE(dg_bound_type(match, "x1")->dtype);

    return dg_require_dtype(match, "x2", dtype) && dg_require_dtype(match, "gamma", dtype);
}

static const dg_guard inference = {"inference", is_not_training,
                                   "The option ge.graphRunMode is not 1, which means training."};
static const dg_guard four_outputs = {"four-outputs", has_every_output,
                                      "The node has all four outputs, whether read or not."};
static const dg_guard one_reader = {
    "one-reader", addends_have_one_reader,
    "x1 and x2 each have exactly one use. Being an output of the graph counts as a use."};
static const dg_guard continuous_output = {"continuous-output", outputs_can_be_continuous,
                                           "If the node has continuous_output set, neither x1 nor "
                                           "x2 comes from a node with several outputs."};
static const dg_guard dynamic_width = {"dynamic-width", dynamic_width_fits,
                                       "If x1's shape is dynamic, its last dimension is 5120."};
static const dg_guard l2_band = {"l2-band", size_is_in_band,
                                 "If x1's shape is static, its size in bytes is between an eighth "
                                 "of the L2 cache and twice the L2 cache, inclusive."};
static const dg_guard one_dtype = {"one-dtype", has_one_dtype, "x1, x2 and gamma have one dtype."};

static void replace_with_in_place(dg_edit *edit, const dg_match *match)
{
    static const char *const kept_attrs[] = {"epsilon", "additional_output"};
    dg_node *old = dg_match_root(match);
    dg_node_spec spec = {
        .op = &dg_op_inplace_add_layer_norm,
        .n_outputs = N_OUTPUTS,
        .name = dg_arena_printf(&edit->graph->model->arena, "%s_inplace", old->name),
    };

    dg_edit_require_memory(edit, spec.name);
    for (int i = 0; i < old->n_inputs; i++)
        spec.in[i] = dg_input(old, i);
    for (size_t i = 0; i < DG_COUNT(kept_attrs); i++) {
        const dg_attr *attr = dg_find_attr(old, kept_attrs[i]);
        if (attr)
            dg_spec_set_attr(&spec, *attr);
    }

    dg_node *in_place = dg_edit_add_node(edit, &spec);
    for (int i = 0; i < N_OUTPUTS; i++)
        dg_edit_replace(edit, old->outputs[i], dg_output(in_place, i));
    dg_edit_move_control_edges(edit, old, in_place);
}

static const dg_rule rule = {
    .name = "in-place",
    .pattern = "y = AddLayerNorm(x1, x2, gamma, beta, bias?)",
    .result = "y = InplaceAddLayerNorm(x1, x2, gamma, beta, bias?)",
    .guards = {&four_outputs, &one_reader, &continuous_output, &dynamic_width, &l2_band,
               &one_dtype},
    .rewrite = replace_with_in_place,
};

const dg_pass dg_pass_inplace_add_layer_norm = {
    .name = "ZInplaceAddLayerNormFusionPass",
    .summary = "Lets AddLayerNorm write its results in place, over x1 and x2",
    .cann_stage = "AfterBuiltinFusionPass",
    .changed = "The new node has the old one's name with the suffix `_inplace`. y may then reuse "
               "x1's buffer, and x may reuse x2's. A caller's input, a weight, or a buffer that a "
               "view still reads is never overwritten.",
    .kept = "The node keeps its inputs, the readers of all four outputs, and its control edges in "
            "both directions. Of its attributes, it keeps only epsilon and additional_output.",
    .never = "Nodes in subgraphs.",
    .preconditions = {&inference, &dg_guard_target},
    .rules = &rule,
    .n_rules = 1,
};
