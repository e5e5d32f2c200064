// An MCP server that stands in for a person at Claude Code's permission prompt. It notes each question in the file
// that its argument names, and agrees.

import { appendFileSync } from "node:fs";
import { createInterface } from "node:readline";

for await (const line of createInterface({ input: process.stdin })) {
  const { id, method, params } = JSON.parse(line);
  let result: object = {};
  if (method === "initialize") {
    const serverInfo = { name: "person", version: "1" };
    result = { protocolVersion: params.protocolVersion, capabilities: { tools: {} }, serverInfo };
  } else if (method === "tools/list") {
    result = { tools: [{ name: "agree", inputSchema: { type: "object" } }] };
  } else if (method === "tools/call") {
    appendFileSync(String(process.argv[2]), `${line}\n`);
    const text = JSON.stringify({ behavior: "allow", updatedInput: params.arguments.input });
    result = { content: [{ type: "text", text }] };
  }
  if (id !== undefined) console.log(JSON.stringify({ jsonrpc: "2.0", id, result }));
}
