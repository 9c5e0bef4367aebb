"""Requests over a bare socket, for tests that hold one open or drop it."""

import json
import socket

SHORT = {"prompt": [1, 2, 3], "max_tokens": 1}
ENDLESS = {"prompt": [1, 2, 3], "ignore_eos": True}  # For minutes, in a window of 200,000.


def connect(server):
    return socket.create_connection(("127.0.0.1", server.port), timeout=30)


def post_bytes(body, version="1.1"):
    data = json.dumps(body)
    return (
        f"POST /v1/completions HTTP/{version}\r\nContent-Length: {len(data)}\r\n\r\n{data}".encode()
    )


def begin(server, body, version="1.1"):
    connection = connect(server)
    connection.sendall(post_bytes(body, version))
    return connection


def read_until(connection, marker):
    data = b""
    while marker not in data:
        piece = connection.recv(65536)
        assert piece, data[-500:]
        data += piece
    return data


def read_all(connection):
    return b"".join(iter(lambda: connection.recv(65536), b""))


def read_stream(connection):
    """Yields a stream's events as they arrive. Ask in HTTP/1.0, whose replies have no chunks."""
    with connection.makefile("rb") as lines:
        assert lines.readline().startswith(b"HTTP/1.1 200")
        for line in lines:
            if line == b"data: [DONE]\n":
                return
            if line.startswith(b"data: "):
                yield json.loads(line[6:])
    raise AssertionError("the stream was cut short")
