"""A model as a Ray Serve application.

Serve is imported on use, which spares each worker of Ray Data the time.
"""

from typing import TYPE_CHECKING, Any

from fusee._core import InputError, Model
from fusee._options import precision_name
from fusee.ray._ports import Outputs, Ports
from fusee.ray._weights import Source, described, share

if TYPE_CHECKING:
    from ray.serve import Application
    from ray.serve.handle import DeploymentHandle


def application(
    model: Source,
    *,
    outputs: Outputs = None,
    max_batch_size: int = 16,
    batch_wait_timeout_s: float = 0.005,
    max_body_bytes: int = 16 << 20,
    precision: str | None = None,
    file_on_nodes: bool = False,
    **deployment: Any,
) -> "Application":
    """A model as an application, for `ray.serve.run` or to bind into another.

    Args:
        model: A `Model` or the path of a file. It reaches replicas through the object store, which
            keeps it for as long as this process lives.
        outputs: The results to send, or a dict from a key to its result. By default, all.
        max_batch_size: The most requests in a call. They are joined only where that is proved safe.
        batch_wait_timeout_s: How long a request may wait for others.
        max_body_bytes: The limit on an HTTP request.
        precision: As for `fusee.load`. By default, the model's own.
        file_on_nodes: Each replica opens the path itself, so the service can outlive this process.
        deployment: Options of `ray.serve.deployment`, such as `num_replicas`.
    """
    import ray.serve

    from fusee.ray._replica import Replica

    for name, count in (("max_batch_size", max_batch_size), ("max_body_bytes", max_body_bytes)):
        if type(count) is not int or count < 1:
            raise InputError(f"{name} must be a positive integer, not {count!r}.")
    if not batch_wait_timeout_s >= 0:
        raise InputError(f"batch_wait_timeout_s must be 0 or more, not {batch_wait_timeout_s!r}.")
    if precision is not None:
        precision = precision_name(precision)
    if not file_on_nodes:
        ports = Ports.of(described(model))
        outputs = {name: ports.results[at].name for name, at in ports.chosen(outputs).items()}
    elif isinstance(model, Model):
        raise InputError("With file_on_nodes, the model must be a path.")
    # Serve's own default would never let a batch fill. The next one gathers while one runs.
    deployment = {"name": "Fusee", "max_ongoing_requests": 2 * max_batch_size + 2} | deployment
    source = model if file_on_nodes else share(model)
    return ray.serve.deployment(**deployment)(Replica).bind(
        source, precision, outputs, max_batch_size, batch_wait_timeout_s, max_body_bytes
    )


def serve(
    model: Source,
    *,
    host: str = "127.0.0.1",
    port: int = 8000,
    name: str = "default",
    route_prefix: str = "/",
    **options: Any,
) -> "DeploymentHandle":
    """Starts Ray Serve at `host` and `port`, runs `application(model, **options)` as `name`, and
    returns its handle once it is ready."""
    import ray.serve

    made = application(model, **options)
    ray.serve.start(http_options={"host": host, "port": port})
    # A Serve that is running keeps its address, which may be a public one.
    running = ray.serve.context._get_global_client().http_config
    if (running.host, running.port) != (host, port):
        raise InputError(
            f"Ray Serve already listens at {running.host}:{running.port}, not at {host}:{port}. "
            "Pass that host and port, or call ray.serve.shutdown() first."
        )
    return ray.serve.run(made, name=name, route_prefix=route_prefix)
