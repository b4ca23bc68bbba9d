"""The proposer against servers that the tests start on the loopback address: a stub, and a real small model."""

import json
import shutil
import socket
import subprocess
import threading
import time
import traceback
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import batched

import jsonschema
import pytest
from convert_to_gguf import convert_to_gguf

from dynaprobe import DynaprobeError, fit_concept_model
from dynaprobe.studies.concepts import chat, proposer
from dynaprobe.studies.concepts.batch_prompts import ConceptRequest
from dynaprobe.studies.concepts.proposal import FREE_FORM_SCHEMA
from dynaprobe.studies.concepts.rule_language import parse_rule
from dynaprobe.studies.concepts.sources import ChatServer
from dynaprobe.studies.concepts.user_proposal import propose_concepts

CHANNELS, KEY = ("sales", "price"), "key-made-up-for-the-tests"
SMALL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def build_reply(**rules):
    entries = [{"name": name, "definition": "So it is.", "rule": rule} for name, rule in rules.items()]
    return json.dumps({"lookback": [], "subwindow": entries, "global": []})


VALID_REPLY = build_reply(dear="mean(price) > 5")


class StubHandler(BaseHTTPRequestHandler):
    """Each of the server's `responses` is a completion's text, a (status, body), or None for silence."""

    def do_POST(self):
        server = self.server
        server.requests.append(
            (self.headers, json.loads(self.rfile.read(int(self.headers["content-length"]))))
        )
        response = server.responses[min(len(server.requests), len(server.responses)) - 1]
        if response is None:
            server.closing.wait()
            return
        completion = json.dumps({"choices": [{"message": {"role": "assistant", "content": response}}]})
        status, body = (200, completion) if isinstance(response, str) else response
        self.send_response(status)
        for name, value in {
            "content-type": "application/json",
            "retry-after-ms": "1",
            "location": "/moved",
        }.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def stub_server(monkeypatch):
    monkeypatch.setenv("DYNAPROBE_API_KEY", KEY)
    with ThreadingHTTPServer(("127.0.0.1", 0), StubHandler) as server:
        server.requests, server.responses, server.closing = [], [VALID_REPLY], threading.Event()
        server.address = f"http://127.0.0.1:{server.server_port}/v1"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.closing.set()
        server.shutdown()


def build_completion(content, finish_reason="stop", refusal=None):
    message = {"role": "assistant", "content": content, "refusal": refusal}
    return 200, json.dumps({"choices": [{"message": message, "finish_reason": finish_reason}]})


def request_from_stub(server, *responses, timeout=60, reply_tokens=None):
    server.responses = responses
    return proposer.request_concepts(
        ChatServer(server.address, "small", timeout, reply_tokens),
        [ConceptRequest("Propose.", FREE_FORM_SCHEMA)],
        CHANNELS,
    )


def test_invalid_rules_are_returned_with_their_errors(stub_server):
    first = build_reply(dear="mean(price) > 5", leak="mean(sales) > 1", typo="maen(price) < 4")
    vocabulary = request_from_stub(
        stub_server, first, f"Here you are:\n```json\n{build_reply(typo='mean(price) < 4')}\n```"
    )
    assert [concept.rule for concept in vocabulary.concepts] == ["mean(price) > 5", "mean(price) < 4"]
    assert vocabulary.origin == "model-proposed, by small; only 2 of its 3 concepts are valid"
    headers, body = stub_server.requests[1]
    assert headers["authorization"] == f"Bearer {KEY}"
    assert body["response_format"]["json_schema"]["schema"]["required"] == ["lookback", "subwindow", "global"]
    assert "cannot name the target" in body["messages"][-1]["content"]
    assert 'Did you mean "mean"' in body["messages"][-1]["content"]


@pytest.mark.parametrize(
    "broken", ["", "No.", VALID_REPLY[:-9], "{}", '{"global": [1, {"rule": 2}]}', '{"a":' * 5000]
)
def test_broken_replies_are_retried_a_bounded_number_of_times(stub_server, broken):
    with pytest.raises(DynaprobeError, match="no valid concept in 3 replies"):
        request_from_stub(stub_server, broken)
    assert len(stub_server.requests) == 3


@pytest.mark.parametrize(
    ("response", "message"),
    [
        (build_completion(VALID_REPLY[:-9], "length"), 'truncated the reply .*"reply_tokens" is 50'),
        (build_completion(None, "length"), "truncated the reply"),
        (
            build_completion(None, refusal=f"I cannot use {KEY}."),
            r"small refused the request: 'I cannot use \[key\]",
        ),
        (build_completion("", "content_filter"), "content filter"),
    ],
)
def test_an_incomplete_reply_raises_at_once_with_its_cause(stub_server, response, message):
    with pytest.raises(DynaprobeError, match=message):
        request_from_stub(stub_server, response, VALID_REPLY, reply_tokens=50)
    assert len(stub_server.requests) == 1


def test_a_truncated_correction_is_not_a_success(stub_server):
    first = build_reply(dear="mean(price) > 5", typo="maen(price) < 4")
    with pytest.raises(DynaprobeError, match='"reply_tokens" is not set'):
        request_from_stub(stub_server, first, build_completion("{", "length"))


def test_the_reply_limit_is_sent_as_max_completion_tokens(stub_server):
    for reply_tokens in (500, None):
        request_from_stub(stub_server, VALID_REPLY, reply_tokens=reply_tokens)
    limits = [{name: body[name] for name in body if "tokens" in name} for _, body in stub_server.requests]
    assert limits == [{"max_completion_tokens": 500}, {}]


@pytest.mark.parametrize(
    "reasoning",
    ["<think>Use {name}.</think>", f"\n<think>{build_reply(draft='hour > 3')}</think>\n", "So {}.</think>"],
)
def test_reasoning_before_the_answer_is_ignored(stub_server, reasoning):
    vocabulary = request_from_stub(stub_server, reasoning + VALID_REPLY)
    assert ([concept.name for concept in vocabulary.concepts], len(stub_server.requests)) == (["dear"], 1)


def test_a_draft_within_unfinished_reasoning_is_not_an_answer(stub_server):
    with pytest.raises(DynaprobeError, match="no valid concept"):
        request_from_stub(stub_server, f"<think>{VALID_REPLY}")


def test_after_invalid_json_all_concepts_are_requested_again(stub_server):
    request_from_stub(stub_server, VALID_REPLY[:-9], VALID_REPLY)
    assert stub_server.requests[1][1]["messages"][-1]["content"].endswith(
        "Reply with all concepts, as JSON alone."
    )


def test_the_origin_counts_the_concepts_that_were_never_corrected(stub_server):
    invalid = build_reply(**{f"typo_{index}": f"maen(price) < {index}" for index in range(40)})
    origin = request_from_stub(stub_server, invalid, VALID_REPLY).origin
    assert origin == "model-proposed, by small; only 1 of its 40 concepts are valid"


def test_rate_limits_and_server_errors_are_retried(stub_server):
    assert request_from_stub(stub_server, (429, "{}"), (503, "{}"), VALID_REPLY).concepts


def test_a_silent_server_times_out(stub_server, monkeypatch):
    monkeypatch.setattr(chat, "MAX_RETRIES", 1)
    with pytest.raises(DynaprobeError, match=r"did not answer within 0\.2 s, 2 times"):
        request_from_stub(stub_server, None, timeout=0.2)


@pytest.mark.parametrize(
    ("response", "message", "requests"),
    [
        ((429, "{}"), "status 429", 4),
        ((401, f'{{"error": "bad key {KEY}"}}'), "status 401. Check DYNAPROBE_API_KEY", 1),
        ((400, f'{{"error": "no schema for {KEY}"}}'), r"no schema for \[key\]", 1),
        ((307, ""), "status 307", 1),
        ((200, "<html>"), "other than a chat completion", 1),
        ((200, '{"choices": []}'), "other than a chat completion", 1),
    ],
)
def test_failures_are_explained_without_the_key(stub_server, response, message, requests):
    with pytest.raises(DynaprobeError, match=message) as caught:
        request_from_stub(stub_server, response)
    assert KEY not in "".join(traceback.format_exception(caught.value))
    assert len(stub_server.requests) == requests


def test_an_echoed_key_reaches_no_file(stub_server):
    assert KEY not in request_from_stub(stub_server, VALID_REPLY.replace("So it is.", KEY)).as_yaml()


def test_the_environment_names_no_server_and_no_other_secret_is_sent(stub_server, monkeypatch, shop):
    monkeypatch.delenv("DYNAPROBE_API_KEY")
    monkeypatch.setenv("OPENAI_BASE_URL", stub_server.address)
    for name in ("OPENAI_API_KEY", "OPENAI_ORG_ID", "OPENAI_PROJECT_ID"):
        monkeypatch.setenv(name, "private")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Token: private")
    assert propose_concepts(shop, "sales", lookback=16, horizon=8).origin.startswith("templates")
    with pytest.raises(DynaprobeError, match="There is no default"):
        propose_concepts(shop, "sales", language_model="small")
    assert not stub_server.requests
    request_from_stub(stub_server, VALID_REPLY)
    assert "private" not in str(stub_server.requests[0][0])


@pytest.mark.parametrize("free_form", [False, True])
def test_only_training_statistics_are_sent(stub_server, shop, free_form):
    later, earlier = shop.copy(), shop.copy()
    later.iloc[630:] *= 3
    earlier.iloc[:300] *= 1.1
    server = {"server": stub_server.address, "language_model": "small", "free_form": free_form}
    for table in (shop, later, earlier):
        propose_concepts(table[["sales", "price"]], "sales", lookback=16, horizon=8, **server)
    same, after_later, after_earlier = batched(
        (body for _, body in stub_server.requests), 1 if free_form else 7, strict=True
    )
    assert same == after_later != after_earlier


@pytest.mark.parametrize(
    "address", ["http://me:secret@localhost/v1", "http://localhost/v1?key=secret", "secret"]
)
def test_the_error_for_an_address_with_a_secret_omits_the_address(address):
    with pytest.raises(DynaprobeError) as caught:
        ChatServer.from_options(address, "small")
    assert "secret" not in str(caught.value)


def test_each_batch_admits_only_valid_rules_and_no_past_covariate_over_the_horizon(stub_server, shop):
    roles = {"known_covariates": "price", "past_covariates": "wind (m/s)"}
    server = {"server": stub_server.address, "language_model": "small"}
    propose_concepts(shop, "sales", lookback=16, horizon=8, **roles, **server)
    channels = {"lookback": set(), "subwindow": set(), "global": set()}
    for _, body in stub_server.requests:
        schema = body["response_format"]["json_schema"]["schema"]
        ((scope, array),) = schema["properties"].items()
        rules = array["items"]["properties"]["rule"]["enum"]
        assert 1 <= array["maxItems"] <= min(6, len(rules))
        trees = [parse_rule(rule, scope, list(shop)) for rule in rules]
        channels[scope] |= {name for tree in trees for node in tree.walk() for name in node.channels}
        validator = jsonschema.Draft202012Validator(array["items"])
        assert validator.is_valid(concept := {"rule": rules[0], "name": "high", "definition": "It is high."})
        assert not validator.is_valid(concept | {"rule": "mean(cost) > 1"})
    assert channels == {"lookback": set(shop), "subwindow": {"price"}, "global": {"price"}}


def test_a_repeated_name_gets_a_suffix_and_a_repeated_rule_is_ignored(stub_server):
    stub_server.responses = [VALID_REPLY, build_reply(dear="max(price) > 6", costly="mean(price) > 5")]
    requests = [ConceptRequest("Propose.", FREE_FORM_SCHEMA)] * 2
    vocabulary = proposer.request_concepts(ChatServer(stub_server.address, "small"), requests, CHANNELS)
    assert {c.name: c.rule for c in vocabulary.concepts} == {
        "dear": "mean(price) > 5",
        "dear_2": "max(price) > 6",
    }
    assert vocabulary.origin == "model-proposed, by small"


@pytest.fixture(scope="module")
def llama_server(tmp_path_factory):
    """The keyword arguments of `propose_concepts` for llama.cpp with a real model."""
    if not shutil.which("llama-server"):
        pytest.skip("llama-server is not on the PATH.")
    directory = tmp_path_factory.mktemp("llama")
    convert_to_gguf(SMALL_MODEL, directory / "model.gguf")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    options = ["--host", "127.0.0.1", "--port", str(port), "--threads", "1", "--parallel", "1", "--seed", "0"]
    command = ["llama-server", "--model", directory / "model.gguf", "--ctx-size", "2048", *options]
    with (directory / "log").open("w") as log, subprocess.Popen(command, stdout=log, stderr=log) as process:
        try:
            while "server is listening" not in (output := (directory / "log").read_text()):
                assert process.poll() is None, output
                time.sleep(0.2)
            yield {"server": f"http://127.0.0.1:{port}/v1", "language_model": SMALL_MODEL}
        finally:
            process.kill()


@pytest.mark.slow
def test_a_real_server_honors_the_reply_limit_and_reports_the_truncation(llama_server, shop):
    """No concept fits in 8 tokens."""
    with pytest.raises(DynaprobeError, match=r'truncated .*"reply_tokens" is 8'):
        propose_concepts(shop[["sales"]], "sales", lookback=16, horizon=8, reply_tokens=8, **llama_server)


@pytest.mark.slow
def test_a_real_small_model_proposes_valid_concepts_that_carry_a_known_effect(llama_server, shop):
    """Sales depend on the price alone. A table without dates needs no requests about the calendar."""
    table, sizes = shop[["sales", "price"]].reset_index(drop=True), {"lookback": 16, "horizon": 8}
    vocabulary = propose_concepts(table, "sales", **sizes, **llama_server)
    assert vocabulary.origin == f"model-proposed, by {SMALL_MODEL}"
    assert {concept.scope for concept in vocabulary.concepts} == {"lookback", "subwindow", "global"}
    model = fit_concept_model(table, "sales", future_known=True, concepts=vocabulary, epochs=8, **sizes)
    assert model.scores["concepts-only"] < 0.7 * model.scores["constant"]
