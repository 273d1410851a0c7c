"""Usage: kserve_model.py HTTP_PORT GRPC_PORT LOG  KServe's own server, with a model that logs its inputs."""

import json
import sys

http_port, grpc_port, log_path = int(sys.argv[1]), int(sys.argv[2]), sys.argv[3]
del sys.argv[1:]

import grpc  # noqa: E402
import kserve  # noqa: E402
import numpy as np  # noqa: E402
import uvicorn  # noqa: E402


class Model(kserve.Model):
    def __init__(self):
        super().__init__("m")
        self.ready = True

    async def get_input_types(self):
        return [
            {"name": "x", "datatype": "FP32", "shape": [-1, 2, 3]},
            {"name": "mask", "datatype": "INT64", "shape": [-1, 4]},
        ]

    async def predict(self, payload, headers=None, response_headers=None):
        arrays = {tensor.name: tensor.as_numpy() for tensor in payload.inputs}
        with open(log_path, "a") as log:
            log.write(json.dumps({name: [str(a.dtype), a.tolist()] for name, a in arrays.items()}) + "\n")
        output = kserve.InferOutput("y", [2], "FP32")
        output.set_data_from_numpy(np.ones(2, np.float32), binary_data=payload.use_binary_outputs)
        return kserve.InferResponse("1", self.name, [output], use_binary_outputs=payload.use_binary_outputs)


def keep_to_loopback():
    """KServe has no setting for the address that it listens on."""
    configure, make_server = uvicorn.Config.__init__, grpc.aio.server

    def loopback_server(*arguments, **options):
        server = make_server(*arguments, **options)
        add_port = server.add_insecure_port
        server.add_insecure_port = lambda _: add_port(f"127.0.0.1:{grpc_port}")
        return server

    uvicorn.Config.__init__ = lambda self, *a, **options: configure(
        self, *a, **options | {"host": "127.0.0.1"}
    )
    grpc.aio.server = loopback_server


keep_to_loopback()
kserve.ModelServer(http_port=http_port, grpc_port=grpc_port, enable_grpc=True).start([Model()])
