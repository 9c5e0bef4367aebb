"""Keys, web pages, CORS, and what the log keeps to itself."""

import contextlib
import json

import anthropic
import openai
import pytest
from harness import POCKET, Server, run, wait_for
from wire import SHORT, connect, read_all

SITE = "https://site.example"
ALLOW_ORIGIN = "Access-Control-Allow-Origin"
PREFLIGHT = {"Access-Control-Request-Method": "POST"}


@pytest.fixture(scope="module")
def keyed():
    with Server(POCKET, "--api-key", "first-key,second-key") as running:
        yield running


@pytest.fixture(scope="module")
def listing():
    origins = "HTTPS://Chat.Example:443/,http://*.team.example:3000,null"
    hosts = "llm.example:8080,*.gpu.example"
    with Server(POCKET, "--allowed-origins", origins, "--allowed-hosts", hosts) as running:
        yield running


def send(server, headers, method="POST", path="/v1/completions", body=SHORT):
    """Returns the response, with its body in `text`."""
    with contextlib.closing(server.connect()) as connection:
        connection.request(method, path, json.dumps(body) if method == "POST" else None, headers)
        response = connection.getresponse()
        response.text = response.read().decode()
        return response


def test_keys(keyed):
    for wrong in ("", "first-ke", "first-keyy", "FIRST-KEY", "first-key" * 2):
        assert send(keyed, {"Authorization": f"Bearer {wrong}"}).status == 401
        assert send(keyed, {"x-api-key": wrong}).status == 401
    assert send(keyed, {}).status == send(keyed, {"Authorization": "first-key"}).status == 401
    assert send(keyed, {"Authorization": "bearer  first-key"}).status == 200
    assert send(keyed, {"Authorization": "Bearer other", "X-Api-Key": "second-key"}).status == 200
    assert send(keyed, {}, "GET", "/health").status == 200


@pytest.mark.parametrize(
    "path",
    ["/v1/responses", "/v1/messages/count_tokens", "/v1/fim/completions", "/infill", "/tokenize"],
)
def test_every_route_needs_a_key(keyed, path):
    assert send(keyed, {}, path=path).status == 401


def test_real_clients_understand_a_refusal(keyed):
    messages = [{"role": "user", "content": "a" * 3_000_000}]
    client = openai.OpenAI(base_url=f"{keyed.url}/v1", api_key="wrong")
    with client, pytest.raises(openai.AuthenticationError) as caught:
        client.chat.completions.create(model="any", messages=messages)
    assert caught.value.code == "invalid_api_key"
    client = anthropic.Anthropic(base_url=keyed.url, api_key="wrong")
    with client, pytest.raises(anthropic.AuthenticationError) as caught:
        client.messages.create(model="any", max_tokens=1, messages=messages)
    assert caught.value.body["error"]["type"] == "authentication_error"


def test_key_files_as_people_save_them(tmp_path):
    path, other = tmp_path / "my keys.txt", tmp_path / "more"
    path.write_bytes(b"\xef\xbb\xbfone\r\n\r\n# Ours\r\n  t#w,o \t\r\n")
    other.write_bytes(b"three")
    files = ["--api-key-file", path, "--api-key-file", other]
    with Server(POCKET, *files, env={"HEADRACE_API_KEY": "four"}) as server:
        for key in ("one", "t#w,o", "three", "four"):
            assert send(server, {"x-api-key": key}).status == 200
        for key in ("", "# Ours", "t", "o"):
            assert send(server, {"x-api-key": key}).status == 401


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (b"", "holds no key"),
        (b"\xef\xbb\xbf \r\n# secret\n", "holds no key"),
        ("secret\r\n".encode("utf-16"), "save it as UTF-8"),
    ],
)
def test_a_key_file_with_no_key_never_opens_the_server(tmp_path, content, said):
    (tmp_path / "keys").write_bytes(content)
    result = run("serve", POCKET, "--port", 0, "--api-key-file", tmp_path / "keys", timeout=10)
    assert (result.returncode, said in result.stderr) == (1, True)
    assert "listening" not in result.stderr


@pytest.mark.parametrize(
    "origin",
    [
        "http://localhost:3000",
        "https://localhost",
        "http://127.0.0.1:5173",
        "http://[::1]:8000",
        "http://tauri.localhost",
        "vscode-webview://1kf3t0a9",
        "app://obsidian.md",
        "app://.",
        "file://",
        "moz-extension://6f1c-44",
    ],
)
def test_local_pages_and_applications_are_welcome(server, origin):
    response = send(server, {"Origin": origin})
    assert (response.status, response.getheader(ALLOW_ORIGIN)) == (200, origin)


@pytest.mark.parametrize(
    "origin",
    [
        SITE,
        "null",
        "http://localhost.site.example",
        "http://127.0.0.1.site.example",
        "http://localhost@site.example",
        "http://notlocalhost",
        "http://192.0.2.1",
        "ipfs://bafy",
    ],
)
def test_other_pages_are_refused(server, origin):
    simple = send(server, {"Origin": origin, "Content-Type": "text/plain"})
    for response in (simple, send(server, {"Origin": origin, **PREFLIGHT}, "OPTIONS")):
        assert (response.status, response.getheader(ALLOW_ORIGIN)) == (403, None)
        assert f"--allowed-origins {origin}" in response.text


@pytest.mark.parametrize(
    "host",
    ["LocalHost.:1", "[::1]:1", "192.0.2.1", "host.docker.internal:1", "gpu_1", "box.local"],
)
def test_private_names_are_welcome_with_their_own_pages(server, host):
    assert send(server, {"Host": host}).status == 200
    assert send(server, {"Host": host, "Origin": f"http://{host}"}).status == 200


@pytest.mark.parametrize(
    "host", ["site.example", "localhost.site.example", "127.0.0.1.site.example", "a$b.example"]
)
def test_a_rebound_name_is_refused(server, host):
    page = {"Host": f"{host}:80", "Origin": f"http://{host}"}
    for response in (
        send(server, {"Host": host}, "GET", "/v1/models"),
        send(server, page),
        send(server, page | {"X-Forwarded-For": "127.0.0.1"}),
    ):
        assert (response.status, f"--allowed-hosts {host}" in response.text) == (403, True)


def test_a_refusal_has_the_routes_shape(server):
    reply = json.loads(send(server, {"Origin": SITE}, path="/v1/messages").text)
    assert (reply["type"], reply["error"]["type"]) == ("error", "permission_error")


def test_a_program_may_come_through_a_proxy(server):
    assert send(server, {"Host": "llm.example", "X-Forwarded-For": "192.0.2.1"}).status == 200


def test_off_loopback_it_warns_and_programs_may_use_any_name(server):
    assert "NO API KEY" not in server.log
    with Server(POCKET, "--host", "0.0.0.0") as exposed:
        assert "NO API KEY" in exposed.log
        assert send(exposed, {"Host": "gpu.example"}).status == 200
        assert send(exposed, {"Host": "site.example", "Origin": SITE}).status == 403
        assert send(exposed, {"Origin": SITE}).status == 403


def test_with_keys_the_key_decides(keyed):
    foreign = {"Host": "llm.example", "Origin": SITE}
    assert send(keyed, foreign).status == 401
    response = send(keyed, foreign | {"x-api-key": "first-key"})
    assert (response.status, response.getheader(ALLOW_ORIGIN)) == (200, None)
    assert send(keyed, foreign | PREFLIGHT, "OPTIONS").status == 403
    assert send(keyed, {"Host": "llm.example"}, "GET", "/health").status == 200


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Origin": "https://chat.example"}, 200),
        ({"Origin": "http://chat.example"}, 403),
        ({"Origin": "https://chat.example:444"}, 403),
        ({"Origin": "https://mychat.example"}, 403),
        ({"Origin": "http://a.team.example:3000"}, 200),
        ({"Origin": "http://ateam.example:3000"}, 403),
        ({"Origin": "null"}, 200),
        ({"Origin": "http://localhost"}, 200),
        ({"Host": "llm.example", "Origin": "https://llm.example"}, 200),
        ({"Host": "llm.example", "Origin": SITE}, 403),
        ({"Host": "a.gpu.example"}, 200),
        ({"Host": "agpu.example"}, 403),
    ],
    ids=str,
)
def test_lists(listing, headers, status):
    assert send(listing, headers).status == status


def test_a_star_allows_everything():
    with Server(POCKET, "--allowed-origins", "*", "--allowed-hosts", "*") as server:
        assert send(server, {"Origin": SITE}).getheader(ALLOW_ORIGIN) == SITE
        assert send(server, {"Host": "site.example"}).status == 200


def test_cors_on_preflights_streams_and_errors(keyed):
    page = {"Origin": "http://localhost:3000"}
    wanted = {"Access-Control-Request-Headers": "authorization,x-stainless-os"}
    preflight = send(keyed, page | PREFLIGHT | wanted, "OPTIONS")
    assert preflight.getheader("Access-Control-Allow-Headers") == "authorization,x-stainless-os"
    assert "POST" in preflight.getheader("Access-Control-Allow-Methods")
    known = page | {"x-api-key": "first-key"}
    for status, response in {
        204: preflight,
        200: send(keyed, known, body=SHORT | {"stream": True}),
        400: send(keyed, known, body=[]),
        401: send(keyed, page),
        404: send(keyed, known, path="/other"),
    }.items():
        assert (response.status, response.getheader(ALLOW_ORIGIN)) == (status, page["Origin"])
        assert response.getheader("Vary") == "Origin"


CANARY = "red apple"  # The pocket model can say it, so it is in replies too.
ASK = f"Repeat: {CANARY}"
USER = {"role": "user", "content": ASK}
SCHEMA = {"type": "object", "properties": {CANARY: {"const": CANARY}}, "required": [CANARY]}
TOOL = {"name": "red_apple", "description": CANARY, "parameters": SCHEMA}
CALL = {"name": "red_apple", "arguments": "{" + CANARY}
CANARY_REQUESTS = {
    "/v1/chat/completions": {
        "messages": [
            {"role": "system", "content": CANARY},
            USER | {"name": CANARY},
            {
                "role": "assistant",
                "reasoning_content": CANARY,
                "tool_calls": [{"id": CANARY, "type": "function", "function": CALL}],
            },
            {"role": "tool", "tool_call_id": CANARY, "content": CANARY},
            USER,
        ],
        "tools": [{"type": "function", "function": TOOL}],
        "tool_choice": {"type": "function", "function": {"name": "red_apple"}},
        "chat_template_kwargs": {CANARY: CANARY},
        "reasoning_effort": CANARY,
        "user": CANARY,
    },
    "/v1/responses": {
        "instructions": CANARY,
        "input": [USER],
        "tools": [{"type": "function", **TOOL}, {"type": CANARY}],
        "text": {"format": {"type": "json_schema", "name": CANARY, "schema": SCHEMA}},
    },
    "/v1/messages": {"system": CANARY, "messages": [USER], "stop_sequences": [CANARY]},
    "/v1/messages/count_tokens": {"messages": [USER]},
    "/v1/completions": {"prompt": ASK, "stop": CANARY, "echo": True},
    "/v1/fim/completions": {"prompt": CANARY, "suffix": CANARY},
    "/infill": {"input_prefix": CANARY, "input_suffix": CANARY},
    "/tokenize": {"content": CANARY},
    "/apply-template": {"messages": [USER]},
}


def with_one_wrong_value(value):
    """Yields copies of a request in which the canary stands in for one part."""
    yield CANARY
    if isinstance(value, dict):
        for key, part in value.items():
            yield from (value | {key: changed} for changed in with_one_wrong_value(part))
    elif isinstance(value, list):
        for i, part in enumerate(value):
            yield from ([*value[:i], new, *value[i + 1 :]] for new in with_one_wrong_value(part))


def test_prompts_and_keys_stay_out_of_the_log_below_trace():
    known = {"x-api-key": "apple-key", "User-Agent": CANARY}
    with Server(POCKET, "--log-level", "debug", "--api-key", "apple-key", "--temp", 0) as server:
        for path, fields in CANARY_REQUESTS.items():
            body = fields | {"model": CANARY, "max_tokens": 60, "max_output_tokens": 60}
            for stream in (False, True):
                response = send(server, known, path=f"{path}?apple", body=body | {"stream": stream})
                assert response.status == 200, response.text
            for wrong in with_one_wrong_value(body | {"max_tokens": 1, "max_output_tokens": 1}):
                assert send(server, known, path=path, body=wrong).status in (200, 400)
        assert (
            send(server, {"Authorization": "Bearer apple", "Host": "apple.example"}).status == 401
        )
        assert send(server, {"Origin": "http://apple.example"}, "OPTIONS").status == 403
        assert server.request("POST", "/v1/messages", b'{"apple": apple', known)[0] == 400
        with connect(server) as connection:  # A body past its stated length is the next request.
            connection.sendall(b"GET / HTTP/1.1\r\n\r\napple apple apple\r\n\r\n")
            assert b"HTTP/1.1 400" in read_all(connection)
        assert server.stop() == 0
        assert "POST /v1/messages 200" in server.log
        assert [line for line in server.log.splitlines() if "apple" in line] == []


def test_the_trace_log_has_the_raw_text_but_no_key():
    with Server(POCKET, "--log-level", "trace", "--api-key", "first-key", "--temp", 0) as server:
        body = {"messages": [USER]}
        send(server, {"x-api-key": "first-key"}, path="/v1/chat/completions", body=body)
        wait_for(lambda: "POST /v1/chat" in server.log, "the request's line")
        assert ASK in server.log
        assert CANARY in server.log.rpartition("</think>")[2]
        assert "first-key" not in server.log
