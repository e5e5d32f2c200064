"""Runs one worker, built on the OpenAI Agents SDK, whose only tools are Portero's."""

import argparse
import asyncio
import os
import subprocess
import sys
import uuid

from agents import Agent, OpenAIChatCompletionsModel, Runner, set_tracing_disabled
from agents.mcp import MCPServerStdio
from openai import AsyncOpenAI

INSTRUCTIONS = """\
Do the task with your tools, and run its checks. If a tool refuses, do what its message says.
Then call `handoff` without text, fill in the draft, and give that as your whole answer."""


async def work(task_file: str, model: str, grant: str) -> str:
    """Gives the worker's handoff. The grant is made from the task, and ends with the `async with` block."""
    with open(task_file, encoding="utf-8") as file:
        task = file.read()
    gate = MCPServerStdio(
        {
            "command": "portero",
            "args": ["mcp", "--role", "worker", "--task", task_file, "--name", grant],
            # The SDK passes on only a few variables by itself, and commands need the project's.
            "env": {name: value for name, value in os.environ.items() if not name.startswith("OPENAI_")},
        },
        # The SDK's default of 5 seconds would cancel most test runs. The gate has a limit of its own.
        client_session_timeout_seconds=None,
    )
    async with gate, AsyncOpenAI() as client:
        worker = Agent(
            name="worker",
            instructions=INSTRUCTIONS,
            model=OpenAIChatCompletionsModel(model, client),
            mcp_servers=[gate],
        )
        result = await Runner.run(worker, task, max_turns=50)
    return str(result.final_output)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", help="a file with the task's text, its surface and its checks")
    parser.add_argument("--model", required=True)
    args = parser.parse_args()
    set_tracing_disabled(True)

    grant = f"sdk-{uuid.uuid4().hex[:8]}"
    handoff = asyncio.run(work(args.task, args.model, grant))
    print(handoff, flush=True)

    # The rest is the parent's part: see what landed and what is held, and check the claims against the record.
    subprocess.run(["portero", "status", "--grant", grant], check=True)
    check = ["portero", "handoff", "check", "--grant", grant]
    return subprocess.run(check, input=handoff, text=True, check=False).returncode


if __name__ == "__main__":
    sys.exit(main())
