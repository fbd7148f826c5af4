"""Plain agent loops on the real SDKs, which know of sledmesh only through the base URL in their environment.

Usage: proxy_clients.py LOOP stream|whole QUESTIONS [COMMAND...]

A loop asks each line of QUESTIONS in turn, and prints the answer. Its one tool prints its arguments, and runs COMMAND.
"""

import asyncio
import json
import subprocess
import sys
from collections.abc import Callable
from datetime import datetime
from typing import Any

LOOP, HOW, QUESTIONS, *COMMAND = sys.argv[1:]
STREAM = HOW == "stream"
RULES = "Answer briefly, and use the tool when you are asked to. " * 100
ABOUT = "Forecast the weather."
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}


def weather(city: str = "nowhere") -> str:
    """Forecast the weather."""
    print("weather in", city)
    if COMMAND:
        subprocess.run(COMMAND, check=True, stdout=subprocess.DEVNULL)
    return "sunny"


def chat(system: Callable[[], str] = lambda: RULES) -> None:
    import openai

    api = openai.OpenAI(max_retries=0).chat.completions
    tools = [{"type": "function", "function": {"name": "weather", "description": ABOUT, "parameters": SCHEMA}}]
    history: list[Any] = []
    for question in QUESTIONS.splitlines():
        history.append({"role": "user", "content": question})
        while True:
            messages = [{"role": "system", "content": system()}, *history]
            request: dict[str, Any] = {"model": "tiny", "messages": messages, "tools": tools}
            if STREAM:
                from openai.lib.streaming.chat import ChatCompletionStreamState

                state: Any = ChatCompletionStreamState()
                for chunk in api.create(**request, stream=True, stream_options={"include_usage": True}):
                    state.handle_chunk(chunk)
                reply = state.get_final_completion().choices[0].message
            else:
                reply = api.create(**request).choices[0].message
            history.append(reply)
            for call in reply.tool_calls or []:
                result = weather(**json.loads(call.function.arguments))
                history.append({"role": "tool", "tool_call_id": call.id, "content": result})
            if not reply.tool_calls:
                print(reply.content)
                break


def chat_with_the_time() -> None:
    chat(lambda: f"The time is {datetime.now()}. {RULES}")


def responses() -> None:
    import openai

    api = openai.OpenAI(max_retries=0).responses
    tools = [{"type": "function", "name": "weather", "description": ABOUT, "parameters": SCHEMA}]
    history: list[Any] = []
    for question in QUESTIONS.splitlines():
        history.append({"role": "user", "content": question})
        while True:
            request: dict[str, Any] = {"model": "tiny", "instructions": RULES, "input": history, "tools": tools}
            reply = list(api.create(**request, stream=True))[-1].response if STREAM else api.create(**request)
            history += reply.output
            calls = [item for item in reply.output if item.type == "function_call"]
            for call in calls:
                result = weather(**json.loads(call.arguments))
                history.append({"type": "function_call_output", "call_id": call.call_id, "output": result})
            if not calls:
                print(reply.output_text)
                break


def messages() -> None:
    import anthropic

    api = anthropic.Anthropic(max_retries=0).messages
    tools = [{"name": "weather", "description": ABOUT, "input_schema": SCHEMA}]
    history: list[Any] = []
    for question in QUESTIONS.splitlines():
        history.append({"role": "user", "content": question})
        while True:
            request: dict[str, Any] = {"model": "tiny", "system": RULES, "messages": history, "tools": tools}
            if STREAM:
                with api.stream(**request, max_tokens=200) as stream:
                    reply: Any = stream.get_final_message()
            else:
                reply = api.create(**request, max_tokens=200)
            history.append({"role": "assistant", "content": reply.content})
            results = [
                {"type": "tool_result", "tool_use_id": block.id, "content": weather(**block.input)}
                for block in reply.content
                if block.type == "tool_use"
            ]
            if not results:
                print(reply.content[-1].text)
                break
            history.append({"role": "user", "content": results})


async def pydantic_agent(model: str) -> None:
    from pydantic_ai import Agent

    # Without the ids, an assistant's item in the Responses format has no "type", and llama-server refuses it.
    settings: Any = {"openai_send_reasoning_ids": True}
    agent = Agent(model, instructions=RULES, tools=[weather], model_settings=settings)
    history: list[Any] = []
    for question in QUESTIONS.splitlines():
        if STREAM:
            async with agent.run_stream(question, message_history=history) as run:
                print(await run.get_output())
            history = run.all_messages()
        else:
            result = await agent.run(question, message_history=history)
            print(result.output)
            history = result.all_messages()


def errors() -> None:
    """Prints what each SDK makes of an error."""
    import anthropic
    import openai

    hello: Any = [{"role": "user", "content": "Hello."}]
    calls: list[Callable[[], object]] = [
        lambda: openai.OpenAI(max_retries=0).chat.completions.create(model="tiny", messages=hello),
        lambda: anthropic.Anthropic(max_retries=0).messages.create(model="tiny", messages=hello, max_tokens=9),
    ]
    for call in calls:
        try:
            call()
        except (openai.APIStatusError, anthropic.APIStatusError) as error:
            print(error.status_code, error.type)


if ":" in LOOP:
    asyncio.run(pydantic_agent(LOOP))
else:
    globals()[LOOP]()
