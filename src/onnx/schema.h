/* The numbers that onnx.proto gives to the fields and kinds that Dougong reads or writes. */
#ifndef DG_ONNX_SCHEMA_H
#define DG_ONNX_SCHEMA_H

#include "graph/attr.h"

#include "tensor/dtype.h"

enum {
    ONNX_NEWEST_OPSET = 29,
    DOUGONG_OPSET = 1,
    MICROSOFT_OPSET = 1,
    ONNX_MAX_FILE_BYTES = INT32_MAX, /* protobuf's own limit; so every count fits an int */
};

/* Keys of metadata_props, for what ONNX cannot say. */
#define DG_KEY_ACTIVATIONS "dougong.activations"
#define DG_KEY_AFTER "dougong.after"
#define DG_KEY_DTYPE "dougong.dtype"
#define DG_KEY_FORMAT "dougong.format"
#define DG_KEY_SPECIALISED "dougong.specialised"
#define DG_KEY_MARKS "dougong.marks"
#define DG_KEY_ORIGIN "dougong.origin_format"
#define DG_KEY_SHAPE "dougong.shape"

enum {
    MODEL_IR_VERSION = 1,
    MODEL_PRODUCER_NAME = 2,
    MODEL_PRODUCER_VERSION = 3,
    MODEL_DOMAIN = 4,
    MODEL_VERSION = 5,
    MODEL_DOC_STRING = 6,
    MODEL_GRAPH = 7,
    MODEL_OPSET_IMPORT = 8,
    MODEL_METADATA = 14,
    MODEL_FUNCTION = 25,
    MODEL_CONFIGURATION = 26,
};

enum { OPSET_DOMAIN = 1, OPSET_VERSION = 2 };
enum { ENTRY_KEY = 1, ENTRY_VALUE = 2 };

enum {
    FUNCTION_NAME = 1,
    FUNCTION_INPUT = 4,
    FUNCTION_OUTPUT = 5,
    FUNCTION_NODE = 7,
    FUNCTION_DOC_STRING = 8,
    FUNCTION_OPSET_IMPORT = 9,
    FUNCTION_DOMAIN = 10,
    FUNCTION_DEFAULT = 11,
    FUNCTION_OVERLOAD = 13,
};

enum {
    GRAPH_NODE = 1,
    GRAPH_NAME = 2,
    GRAPH_INITIALIZER = 5,
    GRAPH_DOC_STRING = 10,
    GRAPH_INPUT = 11,
    GRAPH_OUTPUT = 12,
    GRAPH_VALUE_INFO = 13,
    GRAPH_SPARSE_INITIALIZER = 15,
};

enum {
    NODE_INPUT = 1,
    NODE_OUTPUT = 2,
    NODE_NAME = 3,
    NODE_OP_TYPE = 4,
    NODE_ATTRIBUTE = 5,
    NODE_DOMAIN = 7,
    NODE_OVERLOAD = 8,
    NODE_METADATA = 9,
    NODE_DEVICE_CONFIGURATION = 10,
};

enum { CONFIGURATION_NAME = 1, CONFIGURATION_NUM_DEVICES = 2 };
enum { NODE_CONFIGURATION_ID = 1, NODE_CONFIGURATION_SPEC = 2, NODE_CONFIGURATION_STAGE = 3 };
enum { SPEC_TENSOR_NAME = 1, SPEC_DEVICE = 2, SPEC_GROUP = 3, SPEC_SHARDED_DIM = 4 };
enum { SHARDED_DIM_AXIS = 1, SHARDED_DIM_SIMPLE = 2 };
enum { SIMPLE_NUM_SHARDS = 3 };

enum {
    ATTRIBUTE_NAME = 1,
    ATTRIBUTE_FLOAT = 2,
    ATTRIBUTE_INT = 3,
    ATTRIBUTE_STRING = 4,
    ATTRIBUTE_TENSOR = 5,
    ATTRIBUTE_GRAPH = 6,
    ATTRIBUTE_FLOATS = 7,
    ATTRIBUTE_INTS = 8,
    ATTRIBUTE_STRINGS = 9,
    ATTRIBUTE_TYPE_PROTO = 14,
    ATTRIBUTE_TYPE = 20,
    ATTRIBUTE_REFERENCE = 21,
    ATTRIBUTE_SPARSE_TENSOR = 22,
};

/* The values of ATTRIBUTE_TYPE. */
enum {
    HOLDS_FLOAT = 1,
    HOLDS_INT = 2,
    HOLDS_STRING = 3,
    HOLDS_TENSOR = 4,
    HOLDS_GRAPH = 5,
    HOLDS_FLOATS = 6,
    HOLDS_INTS = 7,
    HOLDS_STRINGS = 8,
    HOLDS_TENSORS = 9,
    HOLDS_GRAPHS = 10,
    HOLDS_SPARSE_TENSOR = 11,
    HOLDS_SPARSE_TENSORS = 12,
    HOLDS_TYPE = 13,
    HOLDS_TYPES = 14,
};

enum {
    TENSOR_DIMS = 1,
    TENSOR_DATA_TYPE = 2,
    TENSOR_SEGMENT = 3,
    TENSOR_FLOAT_DATA = 4,
    TENSOR_INT32_DATA = 5,
    TENSOR_INT64_DATA = 7,
    TENSOR_NAME = 8,
    TENSOR_RAW_DATA = 9,
    TENSOR_DOUBLE_DATA = 10,
    TENSOR_UINT64_DATA = 11,
    TENSOR_EXTERNAL_DATA = 13,
    TENSOR_DATA_LOCATION = 14,
    TENSOR_METADATA = 16,
};

enum { LOCATION_EXTERNAL = 1 }; /* a value of TENSOR_DATA_LOCATION */
enum { SPARSE_VALUES = 1, SPARSE_INDICES = 2, SPARSE_DIMS = 3 };
enum { VALUE_NAME = 1, VALUE_TYPE = 2, VALUE_METADATA = 4 };

enum {
    TYPE_TENSOR = 1,
    TYPE_SEQUENCE = 4,
    TYPE_MAP = 5,
    TYPE_OPAQUE = 7,
    TYPE_SPARSE_TENSOR = 8,
    TYPE_OPTIONAL = 9,
};

enum { TENSOR_TYPE_ELEMENT = 1, TENSOR_TYPE_SHAPE = 2 };
enum { CONTAINER_ELEMENT = 1 }; /* of a sequence or an optional */
enum { SHAPE_DIM = 1 };
enum { DIM_VALUE = 1, DIM_PARAM = 2, DIM_DENOTATION = 3 };

/* A dtype that ONNX lacks is stored as the unsigned integer of its width, with DG_KEY_DTYPE. */
static inline dg_dtype dg_onnx_stored_dtype(dg_dtype dtype)
{
    if (dtype == DG_HIFLOAT8)
        return DG_UINT8;
    return dtype == DG_FLOAT4_E1M2 ? DG_UINT4 : dtype;
}

/* The attribute in which a Constant holds a value of this kind, or NULL. */
const char *dg_constant_attr_name(dg_attr_kind kind);

#endif
