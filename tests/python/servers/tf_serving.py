"""Usage: tf_serving.py PORT SECONDS [LOG]  A gRPC server on TensorFlow Serving's own stubs.

Its model `yolo` takes one image, and `pair` two tensors. Each call takes SECONDS, and is written to LOG.
"""

import hashlib
import importlib.util
import json
import sys
import time
import types
from concurrent.futures import ThreadPoolExecutor

import grpc

# The stubs need TensorFlow's protocol buffers, and nothing else of it.
package = types.ModuleType("tensorflow")
package.__path__ = importlib.util.find_spec("tensorflow").submodule_search_locations
sys.modules["tensorflow"] = package
from tensorflow.core.framework import types_pb2  # noqa: E402
from tensorflow_serving.apis import get_model_metadata_pb2 as metadata  # noqa: E402
from tensorflow_serving.apis import predict_pb2  # noqa: E402
from tensorflow_serving.apis import prediction_service_pb2_grpc as service  # noqa: E402

MODELS = {
    "yolo": {"images": ("DT_FLOAT", [-1, 640, 640, 3])},
    "pair": {"ids": ("DT_INT64", [-1, -1]), "scale": ("DT_HALF", [])},
    "huge": {"file": ("DT_STRING", [-1])},
}


class Servicer(service.PredictionServiceServicer):
    def GetModelMetadata(self, request, context):
        if request.model_spec.name not in MODELS or request.metadata_field != ["signature_def"]:
            context.abort(grpc.StatusCode.NOT_FOUND, "Servable not found")
        signatures = metadata.SignatureDefMap()
        for name, (dtype, shape) in MODELS[request.model_spec.name].items():
            tensor = signatures.signature_def["serving_default"].inputs[name]
            tensor.dtype = types_pb2.DataType.Value(dtype)
            tensor.tensor_shape.SetInParent()
            for size in shape:
                tensor.tensor_shape.dim.add(size=size)
        reply = metadata.GetModelMetadataResponse()
        reply.metadata["signature_def"].Pack(signatures)
        return reply

    def Predict(self, request, context):
        spec = request.model_spec
        if spec.name not in MODELS:
            context.abort(grpc.StatusCode.NOT_FOUND, "Servable not found: ü")
        if len(sys.argv) > 3:
            call = {"version": spec.version.value or spec.version_label}
            for name, tensor in request.inputs.items():
                digest = hashlib.sha256(tensor.tensor_content + b"".join(tensor.string_val)).hexdigest()
                shape = [dim.size for dim in tensor.tensor_shape.dim]
                call[name] = [types_pb2.DataType.Name(tensor.dtype), shape, digest]
            with open(sys.argv[3], "a") as log:
                log.write(json.dumps(call) + "\n")
        time.sleep(float(sys.argv[2]))
        reply = predict_pb2.PredictResponse()
        reply.outputs["scores"].tensor_content = bytes(32_000_000 if spec.name == "huge" else 4000)
        return reply


# Few streams a connection, so that a client needs several.
options = [("grpc.max_receive_message_length", -1), ("grpc.max_concurrent_streams", 8)]
server = grpc.server(ThreadPoolExecutor(128), options=options)
service.add_PredictionServiceServicer_to_server(Servicer(), server)
server.add_insecure_port(f"127.0.0.1:{sys.argv[1]}")
server.start()
server.wait_for_termination()
