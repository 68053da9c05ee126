"""The client of an OpenAI-compatible server."""

import email.utils
import logging
import time
import traceback

import pytest
from design_helpers import Response, completion, serving

from twinstep.design import endpoint, open_model
from twinstep.design.model import one_of, said, table_of, whole_number
from twinstep.errors import TwinstepError

SCHEMA = table_of(word=one_of(["yes", "no"]), count=whole_number(0, 3))
GOOD = {"word": "yes", "count": 2}
KEY = "sk-very-secret-0123456789"
BAD_REPLIES = {
    "not JSON": completion("Sure! Here it is."),
    "does not follow the schema": completion({"word": "maybe", "count": 2}),
    "not follow the schema": completion('{"word": "yes", "count": NaN}'),
    "cut off": completion(GOOD, "length"),
    "empty": completion(None),
    "not a chat completion": Response(b"<html>"),
    "over the limit": completion(" " * endpoint.MAX_BYTES + '{"word": "yes", "count": 2}'),
    "HTTP 503": Response(status=503),
    "rate limit": Response(status=429),
}


@pytest.fixture(autouse=True)
def waits(monkeypatch):
    waits = []
    monkeypatch.setattr(time, "sleep", waits.append)
    monkeypatch.delenv(endpoint.KEY_VARIABLE, raising=False)
    return waits


def ask(url, timeout=5):
    return open_model("tiny", url, timeout).reply([said("Well?")], SCHEMA)


@pytest.mark.parametrize("path", ["", "/", "/v1", "/v1/", "/v1/chat/completions"])
def test_one_post_carries_the_schema_and_no_other_service_s_key(path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    with serving(completion(GOOD)) as server:
        assert ask(server.url + path) == GOOD
    (request,) = server.requests
    assert (request["path"], request["model"]) == ("/v1/chat/completions", "tiny")
    assert request["response_format"]["type"] == "json_schema"
    assert request["response_format"]["json_schema"]["schema"] == SCHEMA
    assert "Authorization" not in request["headers"]


@pytest.mark.parametrize("reason", BAD_REPLIES)
def test_a_failure_is_tried_again_but_not_for_ever(reason):
    bad = BAD_REPLIES[reason]
    with serving(bad, completion(GOOD), *[bad] * 9) as server:
        assert ask(server.url) == GOOD
        with pytest.raises(TwinstepError, match=f"in 4 attempts: .*{reason}"):
            ask(server.url)
    assert len(server.requests) == 2 + 4


def test_a_server_that_ignores_the_schema_is_shown_it_and_may_fence_its_reply():
    with serving(completion("Yes."), completion('```json\n{"word": "yes", "count": 2}\n```')) as server:
        assert ask(server.url) == GOOD
    assert '"enum": ["yes", "no"]' in server.requests[1]["messages"][-1]["content"]


def test_retry_after_is_honoured_up_to_a_cap(waits):
    delays = ("7", "86400", email.utils.formatdate(time.time() + 20, usegmt=True))
    with serving(
        *(Response(status=429, headers={"Retry-After": x}) for x in delays), completion(GOOD)
    ) as server:
        ask(server.url)
    assert waits == [7, endpoint.LONGEST_WAIT, pytest.approx(19, abs=3)]


@pytest.mark.parametrize("slow", [{"delay": 1}, {"drip": 0.01}], ids=["silent", "dripping"])
def test_a_slow_server_times_out(slow):
    with serving(*[completion(GOOD, **slow)] * 4) as server, pytest.raises(TwinstepError, match="timed out"):
        ask(server.url, timeout=0.05)


def test_a_server_that_has_gone_is_an_error():
    with serving() as server:
        pass
    with pytest.raises(TwinstepError, match="connection failed"):
        ask(server.url)


@pytest.mark.parametrize(
    ("status", "remedy"), [(401, endpoint.KEY_VARIABLE), (404, "'tiny'"), (307, "Redirects")]
)
def test_a_lasting_failure_is_not_tried_again(status, remedy):
    refusal = Response(status=status, headers={"Location": "/elsewhere"})
    with serving(refusal, completion(GOOD)) as server, pytest.raises(TwinstepError, match=remedy):
        ask(server.url)
    assert len(server.requests) == 1


def test_the_temperature_is_dropped_for_a_model_that_takes_none():
    with serving(Response(b"Unsupported value: 'temperature'", 400), completion(GOOD)) as server:
        ask(server.url)
    assert ["temperature" in request for request in server.requests] == [True, False]


@pytest.mark.parametrize("status", [200, 400, 401, 500])
@pytest.mark.parametrize("in_url", [False, True])
def test_no_error_or_log_shows_a_secret_that_the_server_echoes(status, in_url, monkeypatch, caplog):
    monkeypatch.setenv(endpoint.KEY_VARIABLE, "" if in_url else KEY)
    caplog.set_level(logging.INFO)
    with serving(*[completion(f"Bad key {KEY}", status=status)] * 4) as server:
        url = server.url.replace("//", f"//me:{KEY}@") if in_url else server.url
        with pytest.raises(TwinstepError) as failure:
            ask(url)
    assert server.requests[0]["headers"]["Authorization"].startswith("Basic" if in_url else f"Bearer {KEY}")
    assert KEY not in "".join(traceback.format_exception(failure.value)) + caplog.text


@pytest.mark.parametrize("url", ["", "localhost:8080", "file:///tmp/x", "http://", "http://127.0.0.1:port"])
def test_an_endpoint_must_be_a_url(url):
    with pytest.raises(TwinstepError, match="is a URL"):
        open_model("tiny", url)


def test_a_key_in_the_query_is_refused_unseen():
    with pytest.raises(TwinstepError, match=endpoint.KEY_VARIABLE) as failure:
        open_model("tiny", f"http://127.0.0.1/v1?key={KEY}")
    assert KEY not in str(failure.value)
