"""TensorFlow's messages. Those of a GraphDef are complete, so that an unknown field in its text form is an error."""

from __future__ import annotations

from tensorferry.formats.io.messages import Messages

_TYPES = """INVALID FLOAT DOUBLE INT32 UINT8 INT16 INT8 STRING COMPLEX64 INT64 BOOL QINT8 QUINT8 QINT32 BFLOAT16 QINT16
    QUINT16 UINT16 COMPLEX128 HALF RESOURCE VARIANT UINT32 UINT64 FLOAT8_E5M2 FLOAT8_E4M3FN FLOAT8_E4M3FNUZ
    FLOAT8_E4M3B11FNUZ FLOAT8_E5M2FNUZ INT4 UINT4 INT2 UINT2 FLOAT4_E2M1FN"""
DATA_TYPES = {f"DT_{name}": number for number, name in enumerate(_TYPES.split())}
REFERENCE = 100
"""What is added to a type's number for a reference to a variable of that type."""

_FULL_TYPES = {
    0: "UNSET VAR ANY PRODUCT NAMED",
    20: "FOR_EACH",
    100: "CALLABLE",
    200: "BOOL UINT8 UINT16 UINT32 UINT64 INT8 INT16 INT32 INT64",
    209: "HALF FLOAT DOUBLE COMPLEX64 COMPLEX128 STRING BFLOAT16",
    1000: "TENSOR ARRAY OPTIONAL LITERAL ENCODED SHAPE_TENSOR",
    10102: "DATASET RAGGED ITERATOR",
    10202: "MUTEX_LOCK LEGACY_VARIANT",
}

_GRAPH = {
    "GraphDef": {
        1: "repeated NodeDef node",
        2: "FunctionDefLibrary library",
        3: "int32 version",
        4: "VersionDef versions",
        5: "GraphDebugInfo debug_info",
    },
    "VersionDef": {1: "int32 producer", 2: "int32 min_consumer", 3: "packed int32 bad_consumers"},
    "NodeDef": {
        1: "string name",
        2: "string op",
        3: "repeated string input",
        4: "string device",
        5: "map<AttrValue> attr",
        6: "NodeDebugInfo experimental_debug_info",
        7: "FullTypeDef experimental_type",
    },
    "AttrValue": {
        1: "ListValue list",
        2: "bytes s",
        3: "int64 i",
        4: "float f",
        5: "bool b",
        6: "DataType type",
        7: "TensorShapeProto shape",
        8: "TensorProto tensor",
        9: "string placeholder",
        10: "NameAttrList func",
    },
    "ListValue": {
        2: "repeated bytes s",
        3: "packed int64 i",
        4: "packed float f",
        5: "packed bool b",
        6: "packed DataType type",
        7: "repeated TensorShapeProto shape",
        8: "repeated TensorProto tensor",
        9: "repeated NameAttrList func",
    },
    "NameAttrList": {1: "string name", 2: "map<AttrValue> attr"},
    "TensorShapeProto": {2: "repeated Dim dim", 3: "bool unknown_rank"},
    "Dim": {1: "int64 size", 2: "string name"},
    "TensorProto": {
        1: "DataType dtype",
        2: "TensorShapeProto tensor_shape",
        3: "int32 version_number",
        4: "bytes tensor_content",
        5: "packed float float_val",
        6: "packed double double_val",
        7: "packed int32 int_val",
        8: "repeated bytes string_val",
        9: "packed float scomplex_val",
        10: "packed int64 int64_val",
        11: "packed bool bool_val",
        12: "packed double dcomplex_val",
        13: "packed int32 half_val",
        15: "repeated VariantTensorDataProto variant_val",
        16: "packed uint32 uint32_val",
        17: "packed uint64 uint64_val",
        18: "bytes float8_val",
    },
    "VariantTensorDataProto": {1: "string type_name", 2: "bytes metadata", 3: "repeated TensorProto tensors"},
}

_FUNCTIONS = {
    "FunctionDefLibrary": {
        1: "repeated FunctionDef function",
        2: "repeated GradientDef gradient",
        3: "repeated RegisteredGradient registered_gradients",
    },
    "FunctionDef": {
        1: "OpDef signature",
        3: "repeated NodeDef node_def",
        4: "map<string> ret",
        5: "map<AttrValue> attr",
        6: "map<string> control_ret",
        7: "repeated ArgAttrsEntry arg_attr",
        8: "repeated NumberEntry resource_arg_unique_id",
    },
    "OpDef": {
        1: "string name",
        2: "repeated ArgDef input_arg",
        3: "repeated ArgDef output_arg",
        4: "repeated AttrDef attr",
        5: "string summary",
        6: "string description",
        16: "bool is_aggregate",
        17: "bool is_stateful",
        18: "bool is_commutative",
        19: "bool allows_uninitialized_input",
        20: "repeated string control_output",
        21: "bool is_distributed_communication",
    },
    "ArgDef": {
        1: "string name",
        2: "string description",
        3: "DataType type",
        4: "string type_attr",
        5: "string number_attr",
        6: "string type_list_attr",
        7: "repeated DtypeAndShape handle_data",
        16: "bool is_ref",
        17: "FullTypeDef experimental_full_type",
    },
    "AttrDef": {
        1: "string name",
        2: "string type",
        3: "AttrValue default_value",
        4: "string description",
        5: "bool has_minimum",
        6: "int64 minimum",
        7: "AttrValue allowed_values",
    },
}

_NEVER_READ = {
    "GradientDef": {1: "string function_name", 2: "string gradient_func"},
    "RegisteredGradient": {1: "string gradient_func", 2: "string registered_op_type"},
    "ArgAttrsEntry": {1: "uint32 key", 2: "ArgAttrs value"},
    "ArgAttrs": {1: "map<AttrValue> attr"},
    "NumberEntry": {1: "uint32 key", 2: "uint32 value"},
    "DtypeAndShape": {1: "DataType dtype", 2: "TensorShapeProto shape"},
    "FullTypeDef": {1: "FullTypeId type_id", 2: "repeated FullTypeDef args", 3: "string s", 4: "int64 i"},
    "NodeDebugInfo": {1: "repeated bytes original_node_names", 2: "repeated bytes original_func_names"},
    "GraphDebugInfo": {
        1: "repeated bytes files",
        2: "map<StackTrace> traces",
        4: "repeated FrameEntry frames_by_id",
        5: "map<fixed64> name_to_trace_id",
        6: "repeated TraceEntry traces_by_id",
    },
    "FrameEntry": {1: "fixed64 key", 2: "FileLineCol value"},
    "TraceEntry": {1: "fixed64 key", 2: "StackTrace value"},
    "StackTrace": {1: "repeated FileLineCol file_line_cols", 2: "packed fixed64 frame_id"},
    "FileLineCol": {1: "int32 file_index", 2: "int32 line", 3: "int32 col", 4: "bytes func", 5: "bytes code"},
}

_SAVED = {
    "SavedModel": {1: "int64 saved_model_schema_version", 2: "repeated MetaGraphDef meta_graphs"},
    "MetaGraphDef": {
        1: "MetaInfoDef meta_info_def",
        2: "GraphDef graph_def",
        3: "SaverDef saver_def",
        5: "map<SignatureDef> signature_def",
    },
    "MetaInfoDef": {
        1: "string meta_graph_version",
        2: "OpList stripped_op_list",
        4: "repeated string tags",
        5: "string tensorflow_version",
    },
    "OpList": {1: "repeated OpDef op"},
    "SaverDef": {3: "string restore_op_name"},
    "SignatureDef": {1: "map<TensorInfo> inputs", 2: "map<TensorInfo> outputs", 3: "string method_name"},
    "TensorInfo": {1: "string name", 2: "DataType dtype", 3: "TensorShapeProto tensor_shape"},
    "BundleHeaderProto": {1: "int32 num_shards", 2: "int32 endianness"},
    "BundleEntryProto": {
        1: "DataType dtype",
        2: "TensorShapeProto shape",
        3: "int32 shard_id",
        4: "int64 offset",
        5: "int64 size",
        6: "fixed32 crc32c",
        7: "repeated TensorSliceProto slices",
    },
    "TensorSliceProto": {1: "repeated Extent extent"},
    "Extent": {1: "int64 start", 2: "int64 length = -1"},
}

pb = Messages(
    "tensorflow",
    {**_GRAPH, **_FUNCTIONS, **_NEVER_READ, **_SAVED},
    enums={
        "DataType": DATA_TYPES | {f"{name}_REF": REFERENCE + number for name, number in DATA_TYPES.items() if number},
        "FullTypeId": {
            f"TFT_{name}": number
            for first, names in _FULL_TYPES.items()
            for number, name in enumerate(names.split(), first)
        },
    },
)
