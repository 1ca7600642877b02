/* ONNX's multi-device fields, as a file has them. They are hints: only sharding reads them. */
#ifndef DG_GRAPH_DEVICE_SPEC_H
#define DG_GRAPH_DEVICE_SPEC_H

#include "tensor/tensor.h"

typedef struct dg_device_configuration {
    const char *name;
    int64_t n_devices;
} dg_device_configuration;

/* The devices that hold copies of one shard. */
typedef struct dg_device_group {
    const int64_t *devices;
    int count;
} dg_device_group;

typedef struct dg_sharded_axis {
    int64_t axis; /* may be negative */
    int64_t n_shards;
} dg_sharded_axis;

/* How one input or output of one node is sharded, or the node's pipeline stage. Nothing in it has
 * been checked. */
typedef struct dg_device_spec {
    const char *configuration, *node;
    const char *tensor;  /* NULL if it gives the stage */
    const char *problem; /* why it can't be followed on any mesh; or NULL */
    bool is_input;
    dg_sharded_axis *axes;
    int n_axes;
    dg_device_group *owners; /* of each shard, row-major over `axes` */
    int n_owners;
    int64_t stage;
    struct dg_device_spec *next;
} dg_device_spec;

typedef struct dg_device_specs {
    dg_device_configuration *configurations;
    int n_configurations;
    dg_device_spec *first; /* those of the main graph */
} dg_device_specs;

#endif
