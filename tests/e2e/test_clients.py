"""Agent libraries run their own tool loops against the pocket model, over several turns."""

import asyncio

import agents
import anthropic
import openai
import pytest
from harness import POCKET, Server

KEY = "dummy"
# The question, the calls that it must lead to, and what the answer must hold.
TURNS = [
    ("What is the weather in Oslo for 3 days?", [("Oslo", 3)], "The tool says: sunny, 21 C"),
    ("What is the weather in Rome and Lima?", [("Rome", 1), ("Lima", 1)], "The tool says: sunny"),
    ("What is 17 plus 25?", [], "17 plus 25 is 42."),
]

agents.set_tracing_disabled(True)  # Or it would send each run to its maker.


@pytest.fixture(scope="module")
def greedy():
    with Server(POCKET, "-c", 4096, "--temp", 0, "--api-key", KEY) as running:
        yield running


def weather_tool(calls):
    def get_weather(city: str, days: int) -> str:
        """Get the weather for a city."""
        calls.append((city, days))
        return "sunny, 21 C"

    return get_weather


async def run_agent(agent, history, stream):
    if not stream:
        return await agents.Runner.run(agent, history)
    result = agents.Runner.run_streamed(agent, history)
    pieces = [
        event.data.delta
        async for event in result.stream_events()
        if event.type == "raw_response_event" and event.data.type == "response.output_text.delta"
    ]
    assert "".join(pieces) == result.final_output
    return result


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("api", [agents.OpenAIChatCompletionsModel, agents.OpenAIResponsesModel])
def test_openai_agents(greedy, api, stream):
    async def converse():
        calls, history = [], []
        async with openai.AsyncOpenAI(base_url=f"{greedy.url}/v1", api_key=KEY) as client:
            tool = agents.function_tool(weather_tool(calls))
            agent = agents.Agent(name="forecaster", model=api("any", client), tools=[tool])
            agent.model_settings = agents.ModelSettings(include_usage=True)
            for question, expected_calls, answer in TURNS:
                calls.clear()
                history.append({"role": "user", "content": question})
                result = await run_agent(agent, history, stream)
                assert sorted(calls) == sorted(expected_calls)
                assert answer in result.final_output
                assert result.context_wrapper.usage.output_tokens > 0
                history = result.to_input_list()

    asyncio.run(converse())


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("thinking", ["disabled", "adaptive"])
def test_anthropics_tool_runner(greedy, thinking, stream):
    calls, history = [], []
    with anthropic.Anthropic(base_url=greedy.url, api_key=KEY) as client:
        for question, expected_calls, answer in TURNS:
            calls.clear()
            history.append({"role": "user", "content": question})
            runner = client.beta.messages.tool_runner(
                model="any",
                max_tokens=500,
                max_iterations=4,
                messages=list(history),
                tools=[anthropic.beta_tool(weather_tool(calls))],
                thinking={"type": thinking},
                stream=stream,
            )
            for step in runner:
                message = step.get_final_message() if stream else step
                assert (message.content[0].type == "thinking") == (thinking == "adaptive")
                history.append({"role": "assistant", "content": message.content})
                if results := runner.generate_tool_call_response():
                    history.append(results)
            assert sorted(calls) == sorted(expected_calls)
            assert message.stop_reason == "end_turn"
            assert answer in message.content[-1].text
