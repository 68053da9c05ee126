"""A model behind an OpenAI-compatible server."""

import email.utils
import json
import logging
import os
import time
from typing import Any

import httpx2

from twinstep.design.model import BadReplyError, Message, Schema, read_reply, said
from twinstep.errors import TwinstepError, require

log = logging.getLogger("twinstep")
KEY_VARIABLE = "TWINSTEP_LLM_API_KEY"
ATTEMPTS = 4
MAX_BYTES = 1 << 20
FIRST_WAIT = 0.5
LONGEST_WAIT = 30.0
_ROUTE = "/chat/completions"
_LOOPBACK = ("localhost", "127.0.0.1", "::1")


class _PassingError(Exception):
    """A failure that another attempt may not meet."""

    def __init__(self, reason: str, wait: float | None = None) -> None:
        super().__init__(reason)
        self.wait = wait


class EndpointModel:
    """Errors are raised without their causes, whose text may hold the key or the URL's credentials."""

    def __init__(self, name: str, endpoint: str, timeout: float) -> None:
        require(0 < timeout <= 86400, "The time-out must lie above 0, and be at most 86,400 s.")
        self.name = name
        url = _completions_url(endpoint)
        # The library logs each URL whole, so credentials travel apart from it.
        self._login = (url.username, url.password) if url.userinfo else None
        self._url = url.copy_with(userinfo=b"", fragment=None)
        require(not (self._login and _key()), f"Give credentials in the URL or in {KEY_VARIABLE}, not both.")
        self._timeout = timeout
        self._sampling = {"temperature": 0}
        # A proxy cannot reach this machine's loopback, and has no need to see the key.
        self._client = httpx2.Client(
            auth=self._login,
            timeout=timeout,
            follow_redirects=False,
            trust_env=self._url.host not in _LOOPBACK,
        )
        if _key() and self._url.scheme == "http" and self._url.host not in _LOOPBACK:
            log.warning("The key goes to %s unencrypted. Use https.", self._url.host)

    def reply(self, messages: list[Message], schema: Schema) -> Any:
        asked = messages
        for attempt in range(1, ATTEMPTS + 1):
            try:
                return read_reply(_content(self._post(asked, schema)), schema)
            except BadReplyError as error:
                reason = str(error)
                remedy = "Use a server that obeys json_schema, or a stronger model."
                wait = 0.0
                # A server that ignores the schema has not shown it to the model either.
                reminder = f"Reply with JSON alone, under this schema: {json.dumps(schema)}"
                asked = [*messages[:-1], said(f"{messages[-1]['content']}\n{reminder}")]
            except _PassingError as error:
                reason = str(error)
                remedy = "Check the server, or try again later."
                wait = FIRST_WAIT * 2 ** (attempt - 1) if error.wait is None else error.wait
            if attempt < ATTEMPTS:
                log.info("Asking again, since %s.", reason)
                time.sleep(min(wait, LONGEST_WAIT))
        raise TwinstepError(f"{self._url} gave no usable reply in {ATTEMPTS} attempts: {reason}. {remedy}")

    def _post(self, messages: list[Message], schema: Schema) -> bytes:
        shape = {"type": "json_schema", "json_schema": {"name": "reply", "strict": True, "schema": schema}}
        request = {"model": self.name, "messages": messages, "response_format": shape, **self._sampling}
        headers = {"Authorization": f"Bearer {key}"} if (key := _key()) else {}
        deadline = time.monotonic() + self._timeout
        late = _PassingError(f"it timed out after {self._timeout:g} s (--timeout)")
        body = bytearray()
        try:
            with self._client.stream("POST", self._url, json=request, headers=headers) as response:
                for chunk in response.iter_bytes():
                    body += chunk
                    if len(body) > MAX_BYTES:
                        raise BadReplyError(f"the reply is over the limit of {MAX_BYTES >> 20} MB")
                    if time.monotonic() > deadline:
                        raise late
        except httpx2.TimeoutException:
            raise late from None
        except httpx2.HTTPError as error:
            raise _PassingError(f"the connection failed ({type(error).__name__})") from None
        if not response.is_success:
            raise self._failure(response, body.decode(errors="replace"))
        return bytes(body)

    def _failure(self, response: httpx2.Response, body: str) -> Exception:
        status = response.status_code
        if status in (408, 429) or status >= 500:
            reason = "the rate limit was reached" if status == 429 else "the server failed"
            return _PassingError(
                f"{reason} (HTTP {status})", _seconds(response.headers.get("Retry-After", ""))
            )
        if status == 400 and self._sampling and "temperature" in body:  # reasoning models take none
            self._sampling = {}
            return _PassingError("the model takes no temperature", 0)
        if status in (401, 403):
            remedy = f"Set {KEY_VARIABLE} to a key that it accepts."
        elif status == 404:
            remedy = f"Check --endpoint, and that it serves the model {self.name!r:.200}."
        elif status < 400:
            remedy = "Redirects are not followed. Give the final address as --endpoint."
        else:
            remedy = f"Check --model, and that the server takes json_schema. It says: {self._quoted(body)}"
        return TwinstepError(f"{self._url} answered HTTP {status}. {remedy}")

    def _quoted(self, body: str) -> str:
        """The server's own message, unless there is a secret that it could echo in part or in code."""
        if _key() or self._login:
            words = ("response_format", "json_schema", "model", "context", "quota", "billing", "key")
            return f"something about {next((word for word in words if word in body), 'the request')}."
        return "".join(letter for letter in " ".join(body.split())[:300] if letter.isprintable())


def _key() -> str:
    key = os.environ.get(KEY_VARIABLE, "").strip()
    require(key.isascii() and key.isprintable(), f"{KEY_VARIABLE} holds a character that no key has.")
    return key


def _completions_url(endpoint: str) -> httpx2.URL:
    try:
        url = httpx2.URL(endpoint.strip())
        usable = url.scheme in ("http", "https") and url.host and 0 < (url.port or 1) < 65536
    except (httpx2.InvalidURL, ValueError):
        usable = False
    require(usable, "The endpoint is a URL, such as http://127.0.0.1:8080/v1.")
    require(
        set(url.params) <= {"api-version"},
        f"The endpoint's query may hold only api-version. A key belongs in {KEY_VARIABLE}.",
    )
    path = url.path.rstrip("/")
    if not path.endswith(_ROUTE):
        versioned = any(part[:1] == "v" and part[1:2].isdigit() for part in path.split("/"))
        path += _ROUTE if versioned else f"/v1{_ROUTE}"
    return url.copy_with(path=path)


def _content(body: bytes) -> str:
    try:
        choice = json.loads(body)["choices"][0]
        cut_off = choice.get("finish_reason") == "length"
        content = choice["message"]["content"]
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise BadReplyError("the reply is not a chat completion") from None
    if cut_off or not isinstance(content, str):
        raise BadReplyError("the reply was cut off" if cut_off else "the reply is empty")
    return content


def _seconds(retry_after: str) -> float | None:
    """The header holds seconds or a date."""
    try:
        return max(0.0, float(retry_after))
    except ValueError:
        date = email.utils.parsedate_tz(retry_after)
        return max(0.0, email.utils.mktime_tz(date) - time.time()) if date and date[0] < 10000 else None
