"""What a replica of the service does with a request, from HTTP or from a handle."""

import asyncio
import json
from collections.abc import Mapping
from typing import Any

import ray.serve
from starlette.requests import Request
from starlette.responses import Response

from fusee._core import InputError
from fusee.ray._arrays import for_json
from fusee.ray._ports import Outputs
from fusee.ray._requests import Answerer, Arguments, Results, parse
from fusee.ray._weights import Shared, Source, open_here


class Replica:
    """All that takes time runs in threads, so the event loop stays free to gather a batch."""

    def __init__(
        self,
        model: Source | Shared,
        precision: str | None,
        outputs: Outputs,
        max_batch_size: int,
        batch_wait_timeout_s: float,
        max_body_bytes: int,
    ) -> None:
        self._model = open_here(model, precision)
        answerer = Answerer(self._model, outputs)

        async def answer(requests: list[Arguments]) -> list[Results | Exception]:
            return await asyncio.to_thread(answerer.answer, requests)

        self._answerer, self._max_body_bytes = answerer, max_body_bytes
        # One call at a time, also without batching: a call uses all of the replica's CPUs.
        self._answer = ray.serve.batch(
            max_batch_size=max_batch_size,
            batch_wait_timeout_s=batch_wait_timeout_s if max_batch_size > 1 else 0,
        )(answer)

    async def __call__(self, request: Request | Mapping[str, Any]) -> Response | Results:
        if not isinstance(request, Request):
            return await self._predict(request)
        if request.method != "POST":
            return _response({"error": "Send a POST with a JSON object."}, 405, {"Allow": "POST"})
        try:
            results = await self._predict(await asyncio.to_thread(parse, await self._body(request)))
        except InputError as error:
            return _response({"error": str(error)}, 400)
        return await asyncio.to_thread(
            lambda: _response({name: for_json(array) for name, array in results.items()}, 200)
        )

    async def explain(self) -> str:
        return self._model.explain()

    async def _predict(self, request: object) -> Results:
        arguments = await asyncio.to_thread(self._answerer.arguments, request)
        answer: Results | Exception = await self._answer(arguments)
        if isinstance(answer, Exception):
            raise answer
        return answer

    async def _body(self, request: Request) -> bytes:
        declared = request.headers.get("content-length", "")
        if declared.isdecimal():
            self._check_size(int(declared))
        body = bytearray()
        async for part in request.stream():
            body += part
            self._check_size(len(body))
        return bytes(body)

    def _check_size(self, size: int) -> None:
        if size > self._max_body_bytes:
            raise InputError(f"The body is too large: past {self._max_body_bytes} bytes.")


def _response(content: object, status: int, headers: dict[str, str] | None = None) -> Response:
    text = json.dumps(content, allow_nan=False, separators=(",", ":"))
    return Response(text, status, headers, "application/json")
