/* A sharding plan, as ONNX's multi-device fields. They have no partial results, so a tensor that
 * stays partial gets no spec; nor does one that is simply whole. */
#include "graph/subgraphs.h"
#include "onnx/writer.h"

#include <stdlib.h>

static int shard_of(const dg_mesh *mesh, const dg_sharding *sharding, int rank)
{
    int shard = 0;

    for (int axis = 0; axis < sharding->rank; axis++) {
        int8_t cut = sharding->dims_mapping[axis];
        if (cut != DG_UNCUT)
            shard = shard * mesh->sizes[cut] + dg_mesh_coordinate(mesh, rank, cut);
    }
    return shard;
}

/* Each shard has a group, keyed -1, -2... The ranks are sorted into them by counting. */
static void write_owners(dg_writer *writer, const dg_sharding *sharding, int n_shards)
{
    const dg_mesh *mesh = &writer->sharding->mesh;
    dg_encoder *encoder = &writer->encoder;
    int n_ranks = dg_mesh_count_ranks(mesh), n_copies = n_ranks / n_shards;
    int *owners = calloc((size_t)n_ranks + (size_t)n_shards, sizeof *owners);
    if (!owners) {
        encoder->out_of_memory = true;
        return;
    }

    int *n_found = owners + n_ranks;
    for (int rank = 0; rank < n_ranks; rank++) {
        int shard = shard_of(mesh, sharding, rank);
        owners[shard * n_copies + n_found[shard]++] = rank;
    }
    for (int shard = 0; shard < n_shards; shard++)
        dg_encode_int(encoder, SPEC_DEVICE, n_copies == 1 ? owners[shard] : -1 - shard);
    for (int shard = 0; n_copies > 1 && shard < n_shards; shard++) {
        size_t group = dg_encode_begin(encoder, SPEC_GROUP);
        dg_encode_int(encoder, ENTRY_KEY, -1 - shard);
        for (int i = 0; i < n_copies; i++)
            dg_encode_int(encoder, ENTRY_VALUE, owners[shard * n_copies + i]);
        dg_encode_end(encoder, group);
    }
    free(owners);
}

static void write_sharded_dim(dg_encoder *encoder, int axis, dg_dim size, int n_shards)
{
    size_t dim = dg_encode_begin(encoder, SPEC_SHARDED_DIM);
    dg_encode_int(encoder, SHARDED_DIM_AXIS, axis);

    size_t simple = dg_encode_begin(encoder, SHARDED_DIM_SIMPLE);
    if (dg_dim_is_number(size))
        dg_encode_int(encoder, DIM_VALUE, size);
    dg_encode_int(encoder, SIMPLE_NUM_SHARDS, n_shards);
    dg_encode_end(encoder, simple);
    dg_encode_end(encoder, dim);
}

static void write_spec(dg_writer *writer, const char *name, const dg_type *type,
                       const dg_sharding *sharding)
{
    const dg_mesh *mesh = &writer->sharding->mesh;
    dg_encoder *encoder = &writer->encoder;
    size_t spec = dg_encode_begin(encoder, NODE_CONFIGURATION_SPEC);
    int n_shards = 1;

    dg_encode_text(encoder, SPEC_TENSOR_NAME, name);
    for (int axis = 0; axis < sharding->rank; axis++) {
        int8_t cut = sharding->dims_mapping[axis];
        if (cut == DG_UNCUT)
            continue;
        write_sharded_dim(encoder, axis, type->dims[axis], mesh->sizes[cut]);
        n_shards *= mesh->sizes[cut];
    }
    write_owners(writer, sharding, n_shards);
    dg_encode_end(encoder, spec);
}

/* NULL if the operand gets no spec. */
static const dg_sharding *sharding_to_write(const dg_sharding_plan *plan, const dg_node *node,
                                            int operand)
{
    const dg_value *value = dg_operand_value(node, operand);
    bool is_input = operand < node->n_inputs;
    if (!value || !value->uses || (is_input && operand >= dg_count_own_inputs(node)))
        return NULL;

    const dg_node_plan *placed = dg_plan_of_node(plan, node);
    const dg_value_plan *tensor = dg_plan_of_value(plan, value);
    const dg_sharding *sharding = is_input ? &placed->required[operand] : &tensor->held;
    bool is_resharded = is_input ? placed->reshards[operand] : tensor->to_held;
    int8_t cut_of_rows = sharding->rank > 0 ? sharding->dims_mapping[0] : DG_UNCUT;

    /* The rows that a rank has sorted are no block of the tensor. The layer's neighbours say how
     * its tokens are cut. */
    if (cut_of_rows != DG_UNCUT && placed->own_tokens_only >> cut_of_rows & 1)
        return NULL;
    return !sharding->partial && (is_resharded || !dg_sharding_is_whole(sharding)) ? sharding
                                                                                   : NULL;
}

void dg_write_node_sharding(dg_writer *writer, const dg_node *node, const dg_graph_names *names)
{
    const dg_sharding_plan *plan = writer->sharding;
    dg_encoder *encoder = &writer->encoder;
    size_t message = dg_encode_begin(encoder, NODE_DEVICE_CONFIGURATION);
    int stage = dg_plan_of_value(plan, node->outputs[0])->stage;

    dg_encode_text(encoder, NODE_CONFIGURATION_ID, dg_mesh_text(&plan->mesh).text);
    for (int i = 0; i < dg_count_operands(node); i++) {
        const dg_value *value = dg_operand_value(node, i);
        const dg_sharding *sharding = sharding_to_write(plan, node, i);
        if (sharding)
            write_spec(writer, names->values[value->id], &value->type, sharding);
    }
    if (stage != DG_ANY_STAGE)
        dg_encode_int(encoder, NODE_CONFIGURATION_STAGE, stage);
    dg_encode_end(encoder, message);
}

void dg_write_device_configuration(dg_writer *writer)
{
    const dg_mesh *mesh = &writer->sharding->mesh;
    dg_encoder *encoder = &writer->encoder;
    size_t message = dg_encode_begin(encoder, MODEL_CONFIGURATION);

    dg_encode_text(encoder, CONFIGURATION_NAME, dg_mesh_text(mesh).text);
    dg_encode_int(encoder, CONFIGURATION_NUM_DEVICES, dg_mesh_count_ranks(mesh));
    dg_encode_end(encoder, message);
}
