"""The official MCP client drives `portero mcp`."""

import asyncio
import json
import unittest

from mcp import Client, StdioServerParameters

from project import CANARY, CHECK, FILES, Project

TOOLS = ["run", "read", "grep", "glob", "write", "edit", "revert", "handoff"]
# Only there to end a broken run.
DEADLINE = 120


class Discovering(unittest.IsolatedAsyncioTestCase):
    """The client's default: the newest protocol version that both sides have."""

    mode = "auto"

    def setUp(self):
        self.project = Project(self)

    def worker(self):
        flags = ["mcp", "--role", "worker", "--surface", "src", "--check", CHECK, "--allow", "sleep *"]
        server = StdioServerParameters(command="portero", args=flags, cwd=self.project.path, env=self.project.env)
        return Client(server, mode=self.mode, read_timeout_seconds=DEADLINE)

    async def call(self, client, tool, *, refused=False, **arguments):
        result = await client.call_tool(tool, arguments)
        self.assertEqual(result.is_error, refused, result)
        return result.content[0].text

    async def test_a_worker_uses_every_tool(self):
        async with self.worker() as client:
            self.assertEqual([tool.name for tool in (await client.list_tools()).tools], TOOLS)
            self.assertEqual(await self.call(client, "glob", pattern="src/*"), "src/calc.py\n")
            self.assertIn("src/calc.py:2:", await self.call(client, "grep", pattern="return"))
            self.assertEqual(await self.call(client, "read", path="src/calc.py"), FILES["src/calc.py"])
            self.assertIn("exit code 1", await self.call(client, "run", command=CHECK))
            await self.call(client, "edit", path="src/calc.py", old="0", new="a + b")
            await self.call(client, "write", path="src/notes/try.txt", content="a try\n")
            await self.call(client, "revert", path="src/notes")
            self.assertIn("exit code 0", await self.call(client, "run", command=CHECK))
            self.assertIn("src/calc.py", await self.call(client, "handoff"))
        self.assertEqual(self.project.run("git", "status", "--porcelain"), " M src/calc.py\n")
        grants = json.loads(self.project.run("portero", "status", "--json"))["grants"]
        self.assertEqual([grant["state"] for grant in grants], ["ended"])

    async def test_refusals_are_errors_with_the_gates_message(self):
        async with self.worker() as client:
            secret = await self.call(client, "read", refused=True, path=".env")
            self.assertIn("rule secret", secret)
            self.assertNotIn(CANARY, secret)
            self.assertIn("denied", await self.call(client, "run", refused=True, command="git commit -m x"))
            self.assertIn("held", await self.call(client, "write", refused=True, path="README.md", content="x"))
            self.assertIn("missing field", await self.call(client, "edit", refused=True, path="src/calc.py"))
            await self.call(client, "write", path="src/new.py", content="x")
        self.assertEqual(self.project.run("git", "status", "--porcelain"), "?? src/new.py\n")

    async def test_a_command_shows_progress_and_can_be_cancelled(self):
        seen = asyncio.Queue()

        async def on_progress(progress, _total, message):
            seen.put_nowait((progress, message))

        async with asyncio.timeout(DEADLINE), self.worker() as client:
            arguments = {"command": "echo x > src/late.py; echo started; sleep 3600"}
            call = asyncio.create_task(client.call_tool("run", arguments, progress_callback=on_progress))
            while "started" not in (output := await seen.get())[1]:
                pass
            # A silent command still shows signs of life.
            later = await seen.get()
            self.assertGreater(later[0], output[0])
            self.assertIn("running for", later[1])
            call.cancel()
            while "interrupted" not in self.project.run("portero", "audit", "--json"):
                await asyncio.sleep(0.02)
            await self.call(client, "write", path="src/new.py", content="x")
        self.assertEqual(self.project.run("git", "status", "--porcelain"), "?? src/new.py\n")


class Initializing(Discovering):
    """The handshake of the protocol's earlier versions."""

    mode = "legacy"
