"""Many requests at once: exactness, the order of admission, the queue's bound and cancellation."""

import contextlib
import itertools
import random
import select
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import POCKET, Server, wait_for
from wire import ENDLESS, SHORT, begin, read_stream, read_until

STREAMS = 24
QUESTIONS = ["Tell a story about a fox.", "Count from 3 to 40.", "Repeat: red apple red apple"]
BACKGROUND = {"priority": "background"}
A_TOKEN = b'"token_logprobs"'  # In each event that has one, even if it has no text.


def one_slot(*flags):
    return Server(POCKET, "-np", 1, "-c", 200_000, "-t", 1, *flags)


@pytest.fixture
def held():
    with contextlib.ExitStack() as stack:
        yield stack


def enqueue(server, held, length=3, **fields):
    """Starts an endless stream, and returns its connection once the server has taken it."""
    body = ENDLESS | {"prompt": [1] * length, "stream": True, "logprobs": 0} | fields
    connection = held.enter_context(begin(server, body, "1.0"))
    # A byte at a time, so that no later event is read with the first.
    data = b""
    while not data.endswith(b"}\n\n"):
        data += connection.recv(1) or pytest.fail(f"no stream: {data}")
    return connection


def occupy(server, held):
    connection = enqueue(server, held)
    read_until(connection, A_TOKEN)
    return connection


def admission_order(running, waiting):
    """Hands the only place on from each request to the next, and lists who got it."""
    left = {connection: index for index, connection in enumerate(waiting)}
    order = []
    while left:
        running.close()
        running = None
        while running is None:
            ready = select.select(list(left), [], [], 30)[0]
            assert ready, f"nobody followed {order}"
            # Keep-alives have no tokens.
            running = next((one for one in ready if A_TOKEN in one.recv(65536)), None)
        order.append(left.pop(running))
    running.close()
    return order


def random_request(server, rng):
    messages = [{"role": "user", "content": rng.choice(QUESTIONS)}]
    question = server.post("/tokenize", messages=messages, enable_thinking=False)["tokens"]
    return {
        "prompt": [rng.randrange(976) for _ in range(rng.choice([0, 0, 30, 300]))] + question,
        "max_tokens": rng.randrange(20, 120),
        "ignore_eos": True,
        "temperature": rng.choice([0, 0.7, 1.2]),
        "seed": rng.randrange(1 << 32),
        "presence_penalty": rng.choice([0, 0.5]),
        "draft": rng.random() < 0.8,
        "priority": rng.choice([None, None, "background"]),
        "logprobs": 2,
        "return_token_ids": True,
    }


def steps(choices):
    """Each token, with its log-probability and its rivals'."""
    for choice in choices:
        if choice.get("token_ids"):
            yield from zip(choice["token_ids"], choice["logprobs"]["top_logprobs"], strict=True)


@pytest.mark.parametrize(
    ("seed", "flags"),
    [
        (1, f"-np {STREAMS}"),
        (2, f"-np {STREAMS} -ub 37 --spec-draft-n-min 3"),
        (3, "-np 5 -ub 11 --spec-draft-n-min 2"),
    ],
)
def test_each_stream_in_a_crowd_equals_its_solo_run(seed, flags):
    rng = random.Random(seed)
    plain = ("--spec-type", "none", "--no-cache-prompt")
    with Server(POCKET, "-c", 1024, "-np", 1, "-t", 1, *plain) as server:
        requests = [random_request(server, rng) for _ in range(STREAMS)]
        solo = [list(steps(server.post("/v1/completions", **one)["choices"])) for one in requests]
    delays = [rng.uniform(0, 0.15) for _ in requests]
    # A third of the clients leave early, some before their first token.
    patience = [rng.choice([0, 1, 7, 15]) if i % 3 == 0 else None for i in range(STREAMS)]

    def follow(request, delay, most):
        time.sleep(delay)
        with (
            begin(server, request | {"stream": True}, "1.0") as connection,
            contextlib.closing(read_stream(connection)) as events,
        ):
            return list(itertools.islice(steps(event["choices"][0] for event in events), most))

    with Server(POCKET, "-c", 1024, *flags.split()) as server, ThreadPoolExecutor(STREAMS) as pool:
        crowd = list(pool.map(follow, requests, delays, patience))
        wait_for(lambda: "n-min" not in flags or "drafts accepted" in server.log, "drafts")
    for index, (found, expected, most) in enumerate(zip(crowd, solo, patience, strict=True)):
        assert found == expected[:most], f"stream {index}"


def test_all_the_streams_run_at_once(held):
    with Server(POCKET, "-np", STREAMS, "-c", 20_000, "-t", 1) as server:
        for _ in range(STREAMS):
            occupy(server, held)
        assert "POST" not in server.log  # None has ended to make room for another.


def test_short_prompts_go_first_and_background_last(held):
    with one_slot() as server:
        running = occupy(server, held)
        waiting = [
            enqueue(server, held, 2, **BACKGROUND),
            enqueue(server, held, 1500),
            enqueue(server, held, 600),
            enqueue(server, held, 5),
            enqueue(server, held, 5),
        ]
        assert admission_order(running, waiting) == [3, 4, 2, 1, 0]


def test_other_servers_priorities(held):
    late = [{"priority": 5}, {"service_tier": "flex"}]
    usual = [{"priority": value} for value in (0, -1, "high", {"level": [1]}, True)]
    usual += [
        {"service_tier": "auto"},
        {"service_tier": 3},
        {"service_tier": "flex", "priority": 0},
    ]
    with one_slot() as server:
        running = occupy(server, held)
        waiting = [enqueue(server, held, **fields) for fields in late + usual]
        assert admission_order(running, waiting) == [*range(2, len(waiting)), 0, 1]


@pytest.mark.parametrize(("fields", "most"), [({"length": 600}, 16), (BACKGROUND, 64)])
def test_nobody_is_overtaken_for_ever(held, fields, most):
    with one_slot() as server:
        running = occupy(server, held)
        waiting = [enqueue(server, held, **fields)]
        waiting += [enqueue(server, held) for _ in range(most + 3)]
        assert 0 < admission_order(running, waiting).index(0) <= most


def assert_full(server, body):
    with begin(server, body) as connection:
        reply = read_until(connection, b'"code":"queue_full"')
    assert reply.startswith(b"HTTP/1.1 503")
    assert b"\r\nRetry-After: 1\r\n" in reply


def wait_until_served(server, body):
    wait_for(lambda: server.request("POST", "/v1/completions", body)[0] == 200, "room in the queue")


@pytest.mark.parametrize("places", [0, 3])
def test_a_full_queue_gets_a_503_and_empties_again(held, places):
    with one_slot("--max-queue", places) as server:
        occupy(server, held)
        for _ in range(places):
            enqueue(server, held)
        assert_full(server, SHORT)
        assert_full(server, SHORT | {"stream": True})
        held.close()
        wait_until_served(server, SHORT)
        for _ in range(50):  # A place is free by the time that its reply has arrived.
            server.post("/v1/completions", **SHORT)


def test_a_list_of_prompts_is_taken_or_refused_whole(held):
    four = SHORT | {"prompt": [[1]] * 4}
    with one_slot("--max-queue", 3) as server:
        running = occupy(server, held)
        assert_full(server, four | {"stream": True})
        assert_full(server, four | {"max_tokens": None, "ignore_eos": True})
        running.close()
        wait_until_served(server, four)  # So no part of those is left.
        status, reply = server.request("POST", "/v1/completions", SHORT | {"prompt": [[1]] * 5})
        assert (status, "at most 4" in reply["error"]["message"]) == (400, True)


@pytest.mark.usefixtures("many_descriptors")
def test_the_limit_on_connections_leaves_room_for_a_deep_queue(held):
    with one_slot("--max-queue", 1100) as server:
        occupy(server, held)
        for _ in range(1100):
            read_until(held.enter_context(begin(server, SHORT | {"stream": True})), b"200 OK")
        assert_full(server, SHORT)
        assert server.request("GET", "/health")[0] == 200


def take_the_last_place(server, held, body):
    """Returns the request's connection. A whole reply is silent, but its twin's 503 is not."""
    twins = [held.enter_context(begin(server, body)) for _ in range(2)]
    while True:
        ready = select.select(twins, [], [], 30)[0]
        assert ready, "neither was refused"
        if ready[0].recv(65536).startswith(b"HTTP/1.1 503"):
            twins.remove(ready[0])
            return twins[0]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("length", [3, 190_000], ids=["decode", "prefill"])
def test_a_disconnect_cancels_a_running_request(held, length, stream):
    with one_slot("--max-queue", 0) as server:
        body = ENDLESS | {"prompt": [1] * length, "stream": stream}
        with take_the_last_place(server, held, body):
            time.sleep(0.1)
            assert_full(server, SHORT)
        wait_until_served(server, SHORT)
        wait_for(lambda: "the client left" in server.log, "the request's line")


@pytest.mark.parametrize("stream", [False, True])
def test_a_disconnect_frees_a_place_in_the_queue(held, stream):
    def queue_has_room():
        with begin(server, SHORT | {"stream": True}) as probe:
            return read_until(probe, b"\r\n").startswith(b"HTTP/1.1 200")

    with one_slot("--max-queue", 1) as server:
        running = occupy(server, held)
        with take_the_last_place(server, held, ENDLESS | {"stream": stream}):
            assert not queue_has_room()
        wait_for(queue_has_room, "the queued request to be dropped")
        running.close()
        wait_until_served(server, SHORT)


def test_a_stream_goes_on_while_a_long_prompt_is_read(held):
    with Server(POCKET, "-np", 2, "-c", 200_000, "-t", 1) as server:
        reading = enqueue(server, held, 150_000)
        reply = server.post("/v1/completions", **ENDLESS, max_tokens=50)
        assert reply["usage"]["completion_tokens"] == 50
        reading.setblocking(False)
        with contextlib.suppress(BlockingIOError):
            assert A_TOKEN not in reading.recv(65536)
