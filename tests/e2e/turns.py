"""Chat turns with the pocket model, and the tools that it was trained on."""

import json
from dataclasses import dataclass, field

ROUTE = "/v1/chat/completions"


def tool(name, description, **types):
    properties = {key: {"type": kind} for key, kind in types.items()}
    parameters = {"type": "object", "properties": properties, "required": list(types)}
    function = {"name": name, "description": description, "parameters": parameters}
    return {"type": "function", "function": function}


TOOLS = [
    tool("get_weather", "Get the weather for a city.", city="string", days="integer"),
    tool("lookup_zip", "Look up a zip code.", zip="string"),
    tool("write_file", "Write a file.", path="string", content="string"),
]


@dataclass
class Turn:
    reasoning: str = ""
    content: str = ""
    raw: str = ""
    calls: list = field(default_factory=list)  # Of [name, arguments].
    finish: str = ""
    notices: list = field(default_factory=list)

    def add(self, reply):
        """Takes a whole reply or a chunk."""
        self.notices += [notice["code"] for notice in reply.get("notices", [])]
        for choice in reply["choices"]:
            message = choice.get("message") or choice.get("delta") or {}
            self.reasoning += message.get("reasoning_content") or ""
            self.content += message.get("content") or ""
            self.raw += choice.get("raw_text", "")
            self.finish = choice["finish_reason"] or self.finish
            for call in message.get("tool_calls", []):
                if "name" in call["function"]:
                    self.calls.append([call["function"]["name"], ""])
                self.calls[-1][1] += call["function"]["arguments"]

    def parsed_calls(self):
        return [(name, json.loads(arguments)) for name, arguments in self.calls]


def chat_body(text, **fields):
    messages = [{"role": "user", "content": text}]
    return {"messages": messages, "temperature": 0, "max_tokens": 400, "return_raw": True, **fields}


def chunks(server, body):
    connection = server.connect()
    try:
        connection.request("POST", ROUTE, json.dumps({**body, "stream": True}))
        response = connection.getresponse()
        assert response.status == 200
        return [json.loads(line[6:]) for line in response if line.startswith(b"data: {")]
    finally:
        connection.close()


def ask(server, text, **fields):
    """The turn, which must be the same whole and streamed, with drafts and without."""
    body = chat_body(text, **fields)
    whole, streamed = Turn(), Turn()
    whole.add(server.post(ROUTE, **body, draft=False))
    for chunk in chunks(server, body):
        streamed.add(chunk)
    assert streamed == whole
    return whole
