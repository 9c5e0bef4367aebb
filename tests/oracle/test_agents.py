"""The real Codex and Claude Code programs, set up by the very lines in docs/clients.

Their prompts are far beyond the pocket model, so these tests judge the protocol and not the words.
"""

import json
import re
import select
import socket
import subprocess
from importlib.resources import files

import pytest
from codex_cli_bin import bundled_codex_path
from harness import POCKET, ROOT, Server

KEY = "KEY"  # As the pages have it.
WINDOW = 131072
CLAUDE = files("claude_agent_sdk") / "_bundled/claude"


def serve(*flags, window=WINDOW):
    return Server(POCKET, "-c", window, "--api-key", KEY, "--seed", 1, *flags)


def documented(page, language, server):
    text = (ROOT / "docs/clients" / page).read_text()
    (block,) = re.findall(f"```{language}\n(.*?)```", text, re.DOTALL)
    return block.replace("http://127.0.0.1:8080", server.url)


def statuses(server, path):
    return re.findall(rf"POST {path} (\S+)", server.log)


@pytest.fixture
def launch(tmp_path):
    """Runs a program in an empty home, and returns the JSON lines that it prints.

    Its proxy is a socket of ours that leads nowhere, so any other traffic is caught there.
    """
    (tmp_path / "work").mkdir()
    with socket.create_server(("127.0.0.1", 0)) as trap:
        proxy = f"http://127.0.0.1:{trap.getsockname()[1]}"
        clean = {"HOME": str(tmp_path), "TMPDIR": str(tmp_path), "PATH": "/usr/bin:/bin"}
        clean |= {"HTTP_PROXY": proxy, "HTTPS_PROXY": proxy, "NO_PROXY": "127.0.0.1"}

        def run(command, prompt, env):
            result = subprocess.run(
                command,
                input=prompt,
                capture_output=True,
                encoding="utf-8",
                cwd=tmp_path / "work",
                env=clean | env,
                timeout=600,
                check=False,
            )
            assert not select.select([trap], [], [], 0)[0], trap.accept()[0].recv(200)
            assert result.returncode == 0, result.stdout + result.stderr
            return [json.loads(line) for line in result.stdout.split("\n") if line]

        yield run


@pytest.fixture
def calling(tmp_path):
    """A server whose template swaps the agent's prompt for ones that the model knows.

    So it calls get_weather, which no agent has, and answers once it sees a tool's message.
    """
    parameters = {"properties": {"city": {"type": "string"}, "days": {"type": "integer"}}}
    tool = {"type": "function", "function": {"name": "get_weather", "parameters": parameters}}
    with Server(POCKET) as stock:
        call, answer = (
            stock.post("/apply-template", messages=[{"role": "user", "content": ask}], tools=[tool])
            for ask in ("What is the weather in Paris?", "What is 17 plus 25?")
        )
    template = tmp_path / "known.jinja"
    template.write_text(
        "{% if messages | selectattr('role', 'equalto', 'tool') | list %}"
        f"{answer['prompt']}{{% else %}}{call['prompt']}{{% endif %}}"
    )
    with serve("--chat-template-file", template, "--temp", 0) as server:
        yield server


def codex_turn(launch, home, server, prompt, *more):
    (home / ".codex").mkdir(exist_ok=True)
    (home / ".codex/config.toml").write_text(documented("codex.md", "toml", server))
    flags = ["--json", "--strict-config", "--skip-git-repo-check", "--sandbox", "read-only"]
    command = [bundled_codex_path(), "exec", *flags, *more, "-"]
    events = launch(command, prompt, {"HEADRACE_API_KEY": KEY})
    assert events[-1]["type"] == "turn.completed"
    assert "error" not in [event["type"] for event in events]  # As a retry would be.
    assert events[-2]["item"]["type"] == "agent_message"
    return events


def test_codex_completes_two_turns(launch, tmp_path):
    with serve("--reasoning-budget", 64) as server:
        first = codex_turn(launch, tmp_path, server, "What is 17 plus 25?")[-1]
        second = codex_turn(launch, tmp_path, server, "Count to 6.", "resume", "--last")[-1]
        assert second["usage"]["input_tokens"] > first["usage"]["input_tokens"] > 1000
        assert second["usage"]["cached_input_tokens"] > 1000
        assert server.stop() == 0
        assert statuses(server, "/v1/responses") == ["200", "200"]


def test_codex_answers_a_call(launch, tmp_path, calling):
    assert codex_turn(launch, tmp_path, calling, "Go.")[-2]["item"]["text"] == "17 plus 25 is 42."


def claude_turn(launch, server, prompt, *more):
    env = dict(re.findall(r"export (\w+)=(\S+)", documented("claude-code.md", "sh", server)))
    flags = ["--output-format", "stream-json", "--verbose", "--permission-mode", "dontAsk"]
    events = launch([CLAUDE, "--print", *flags, *more], prompt, env)
    assert (events[-1]["subtype"], events[-1]["is_error"]) == ("success", False)
    assert events[-1]["result"]
    return events


def test_claude_code_completes_two_turns(launch):
    with serve("--reasoning-budget", 64) as server:
        first = claude_turn(launch, server, "What is 17 plus 25?")[-1]
        second = claude_turn(launch, server, "Count from 3 to 6.", "--continue")[-1]
        assert first["usage"]["input_tokens"] > 1000
        assert second["usage"]["cache_read_input_tokens"] > first["usage"]["input_tokens"] - 64
        assert server.stop() == 0
        assert statuses(server, "/v1/messages") == ["200", "200"]


def test_claude_code_answers_a_call(launch, calling):
    events = claude_turn(launch, calling, "Go.")
    said = [event["message"]["content"] for event in events if event["type"] == "assistant"]
    (call,) = [block for blocks in said for block in blocks if block["type"] == "tool_use"]
    assert (call["name"], call["input"]["city"]) == ("get_weather", "Paris")
    assert events[-1]["result"] == "17 plus 25 is 42."


def test_claude_code_compacts_when_the_window_overflows(launch):
    filler = "7" * 7000  # A token for each digit. One fits beside the system prompt; two do not.
    no_tools = ["--tools", ""]  # For a shorter prompt.
    with serve("--reasoning-budget", 64, window=16_000) as server:
        claude_turn(launch, server, f"{filler} What is 17 plus 25?", *no_tools)
        events = claude_turn(launch, server, f"{filler} Count to 6.", *no_tools, "--continue")
        assert "compact_boundary" in [event.get("subtype") for event in events]
        assert server.stop() == 0
        first, overflow, *rest = statuses(server, "/v1/messages")
        assert (first, overflow, set(rest)) == ("200", "400", {"200"})
