"""The cluster's `sitecustomize`. Ray has no setting for where a replica's own port listens."""

import sys

if any(word.endswith("default_worker.py") for word in sys.orig_argv):
    from ray._common import tls_utils

    add_port = tls_utils.add_port_to_grpc_server
    tls_utils.add_port_to_grpc_server = lambda server, address: add_port(
        server, address.replace("[::]", "127.0.0.1")
    )
