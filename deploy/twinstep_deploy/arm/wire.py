"""openpi's msgpack encoding of arrays, and a websocket server that exchanges such messages."""

import hmac
import logging
import math
import threading
from collections.abc import Callable
from http import HTTPStatus
from typing import Any

import msgpack
import numpy as np
from websockets.exceptions import ConnectionClosed
from websockets.http11 import Request, Response
from websockets.sync.server import Server, ServerConnection, serve

from twinstep_deploy.errors import TwinstepError

Message = dict[str, Any]
MAX_MEGABYTES = 32
_GOING_AWAY = 1001
_INTERNAL_ERROR = 1011
_quiet = logging.Logger("websockets", logging.CRITICAL)  # a client that hangs up is no news


def pack(message: Message) -> bytes:
    packed: bytes = msgpack.packb(message, default=_pack_array)
    return packed


def unpack(frame: str | bytes) -> Message:
    try:
        message = msgpack.unpackb(frame, object_hook=_unpack_array)
    except (ValueError, TypeError, KeyError, OverflowError, msgpack.UnpackException) as error:
        raise TwinstepError(
            "The message is not msgpack with arrays of numbers as openpi packs them."
        ) from error
    if not isinstance(message, dict):
        raise TwinstepError("The message must be a map.")
    return message


def _pack_array(array: np.ndarray) -> dict[bytes, Any]:
    return {b"__ndarray__": True, b"data": array.tobytes(), b"dtype": array.dtype.str, b"shape": array.shape}


def _unpack_array(entry: dict[Any, Any]) -> Any:
    if b"__npgeneric__" in entry:
        return entry[b"data"]
    if b"__ndarray__" not in entry:
        return entry
    kind = np.dtype(entry[b"dtype"])
    if kind.kind not in "biuf" or math.prod(map(int, entry[b"shape"][:8])) * kind.itemsize != len(
        entry[b"data"]
    ):
        raise ValueError(kind)
    return np.frombuffer(entry[b"data"], kind).reshape(entry[b"shape"])


def open_server(
    greeting: Message,
    new_answerer: Callable[[], Callable[[Message], Message]],
    host: str,
    port: int,
    key: str | None = None,
    max_megabytes: float = MAX_MEGABYTES,
) -> Server:
    """It speaks first, then answers each message. An error goes back as text, and ends that connection.

    Each connection gets an answerer of its own, which may remember what was said on it.
    """
    clients: set[ServerConnection] = set()
    ending = threading.Event()

    def admit(connection: ServerConnection, request: Request) -> Response | None:
        if request.path == "/healthz":
            return connection.respond(HTTPStatus.OK, "OK\n")
        offered = ",".join(request.headers.get_all("Authorization")).encode(errors="replace")
        if key is not None and not hmac.compare_digest(offered, f"Api-Key {key}".encode()):
            return connection.respond(HTTPStatus.UNAUTHORIZED, "The key is missing or wrong.\n")
        return None

    def attend(connection: ServerConnection) -> None:
        clients.add(connection)
        try:
            if ending.is_set():
                return
            answer = new_answerer()
            connection.send(pack(greeting))
            for frame in connection:
                try:
                    connection.send(pack(answer(unpack(frame))))
                except TwinstepError as error:
                    connection.send(str(error))
                    connection.close(_INTERNAL_ERROR)
        except ConnectionClosed:
            pass
        except Exception:
            logging.getLogger(__name__).exception("A request failed.")
            raise
        finally:
            clients.discard(connection)

    def shutdown() -> None:
        """The library's own only stops listening, and the clients' threads then keep the process alive."""
        ending.set()
        Server.shutdown(server)
        for connection in clients.copy():
            connection.close(_GOING_AWAY)

    if not (0 <= port < 65536 and 0 < max_megabytes <= 1024):
        raise TwinstepError(
            "The port must lie between 0 and 65535, and the size limit between 0 and 1024 MB."
        )
    try:
        # Without an origin, so that no web page can reach it through the user's browser.
        limits: dict[str, Any] = {"max_size": round(max_megabytes * 2**20), "max_queue": 2, "origins": [None]}
        limits |= {"open_timeout": 3, "close_timeout": 1}  # a client that says nothing delays the end
        server = serve(attend, host, port, process_request=admit, compression=None, logger=_quiet, **limits)
    except OSError as error:
        raise TwinstepError(f"Cannot listen on {host} port {port}: {error.strerror}.") from error
    server.shutdown = shutdown  # type: ignore[method-assign]
    return server
