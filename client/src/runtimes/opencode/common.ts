// What the plugin needs under both versions of OpenCode.

import type { Input } from "../adapter/hook.ts";

/** The pattern of a command that the hook has wrapped. */
declare const SHIM: string;
declare const NO_PROMPTS: boolean;

type Action = "allow" | "ask" | "deny";
type Part = { type: string; text?: string; synthetic?: boolean };

/** The gate must hear of the end of these calls. */
const EDITORS: string[] = ["write", "edit", "multiedit", "patch", "apply_patch"];

function textOf(parts: readonly Part[]): string {
  return parts.flatMap((part: Part): string[] => (part.type === "text" && part.text ? [part.text] : [])).join("\n");
}

/** Whether a rule's `pattern`, which may hold wildcards, is one for `name`. */
function isRuleFor(pattern: string, name: string): boolean {
  const source = pattern.replace(/[.+^${}()|[\]\\]/g, "\\$&").replaceAll("*", ".*").replaceAll("?", ".");
  return new RegExp(`^${source}$`, "s").test(name);
}

/** An MCP server's tool is named after the server. */
function isMcpTool(tool: string, servers: string[]): boolean {
  return servers.some((server: string): boolean => tool.startsWith(`${server.replace(/[^\w-]/g, "_")}_`));
}

/** What the hook needs to know of a launch's result. */
function launched(child: unknown, isRunning: boolean): Input {
  return { tool_response: { agentId: child, status: isRunning ? "running" : "completed" } };
}

export { type Action, EDITORS, isMcpTool, isRuleFor, launched, NO_PROMPTS, type Part, SHIM, textOf };
