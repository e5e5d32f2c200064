import type { ExtensionAPI, ExtensionContext, ToolCallEventResult } from "@earendil-works/pi-coding-agent";
import { hook, type Input, namesTheGate, owns, type Reply } from "./hook.ts";

const LAUNCHERS: string[] = ["subagent", "subagent_run"];
const GUIDE: string = "@GUIDE@";

interface Child {
  type: string;
  /** The launch that holds this child's task, and the session that made it. */
  launch?: string;
  parent?: string;
  correction?: string;
}

/**
 * Pi has no subagents of its own, and a launcher need not say what it started. So the parent's side of this
 * extension puts a line before each task. A role file's marker and the launchers' own signs come second.
 */
function recognize(prompt: string, system: string): Child | undefined {
  const [, type, parent, launch] = /^(?:Task: )?\[portero agent=(\S+) parent=(\S+) launch=(\S+)\]$/m.exec(prompt) ?? [];
  if (type && launch) return { type: decodeURIComponent(type), parent, launch: decodeURIComponent(launch) };
  const named = /<active_agent name="([^"]+)"/.exec(system) ?? /^portero-agent: (\S+)$/m.exec(system);
  if (named?.[1]) return { type: named[1] };
  return process.env.PI_SUBAGENT_CHILD || process.env.GENTLE_PI_AGENTS_CHILD ? { type: "unknown" } : undefined;
}

/** Every task of a launcher's input. The steps of a chain run in turn, so their surfaces may overlap. */
function tasksOf(input: unknown, inTurn: boolean = false): { item: Input; inTurn: boolean }[] {
  if (typeof input !== "object" || input === null) return [];
  const item = input as Input;
  if (typeof item.agent === "string" && typeof item.task === "string") return [{ item, inTurn }];
  return Object.entries(item).flatMap(([key, value]: [string, unknown]) => tasksOf(value, inTurn || key === "chain"));
}

function idOf(ctx: ExtensionContext): string {
  return ctx.sessionManager.getSessionId();
}

export default function portero(pi: ExtensionAPI): void {
  const children = new Map<string, Child>();
  const answers = new Map<string, string>();

  function send(ctx: ExtensionContext, event: string, fields: Input = {}): Promise<Reply> {
    const child = children.get(idOf(ctx));
    const caller = child ? { agent_id: idOf(ctx), agent_type: child.type, launch_id: child.launch } : {};
    const session = child?.parent ?? idOf(ctx);
    return hook("pi", { hook_event_name: event, session_id: session, cwd: ctx.cwd, ...caller, ...fields });
  }

  async function release(ctx: ExtensionContext, call: string, count: number): Promise<void> {
    const ends = Array.from({ length: count }, (_: unknown, index: number): Promise<Reply> =>
      send(ctx, "PostToolUseFailure", { tool_name: "subagent", tool_use_id: `${call}#${index}` }),
    );
    await Promise.all(ends);
  }

  async function launch(ctx: ExtensionContext, call: string, input: Input): Promise<ToolCallEventResult | undefined> {
    for (const [index, { item, inTurn }] of tasksOf(input).entries()) {
      const id = `${call}#${index}`;
      const task = { agent: item.agent, task: item.task, in_turn: inTurn };
      const reply = await send(ctx, "PreToolUse", { tool_name: "subagent", tool_input: task, tool_use_id: id });
      if (reply.hookSpecificOutput?.permissionDecision === "deny") {
        await release(ctx, call, index);
        return { block: true, reason: reply.hookSpecificOutput.permissionDecisionReason };
      }
      const agent = encodeURIComponent(String(item.agent));
      item.task = `[portero agent=${agent} parent=${idOf(ctx)} launch=${encodeURIComponent(id)}]\n${String(item.task)}`;
    }
    return undefined;
  }

  pi.on("before_agent_start", async (event, ctx) => {
    if (!owns(idOf(ctx))) return undefined;
    const prompt = "prompt" in event ? event.prompt : "";
    const child = children.get(idOf(ctx)) ?? recognize(prompt, event.systemPrompt);
    if (!child) {
      const delegates = pi.getActiveTools().some((tool: string): boolean => LAUNCHERS.includes(tool));
      return delegates ? { systemPrompt: `${event.systemPrompt}\n\n${GUIDE}` } : undefined;
    }
    children.set(idOf(ctx), child);
    await send(ctx, "UserPromptSubmit", { prompt });
    return undefined;
  });

  pi.on("tool_call", async (event, ctx): Promise<ToolCallEventResult | undefined> => {
    if (!owns(idOf(ctx))) return undefined;
    const input = event.input as Input;
    if (!children.has(idOf(ctx))) {
      if (LAUNCHERS.includes(event.toolName)) return launch(ctx, event.toolCallId, input);
      if (!namesTheGate(event.toolName, input)) return undefined;
    }
    const fields = { tool_name: event.toolName, tool_input: input, tool_use_id: event.toolCallId };
    const reply = (await send(ctx, "PreToolUse", fields)).hookSpecificOutput ?? {};
    const reason = reply.permissionDecisionReason ?? "";
    if (reply.permissionDecision === "deny") return { block: true, reason };
    if (reply.permissionDecision === "ask" && !(ctx.hasUI && (await ctx.ui.confirm(reason, String(input.command))))) {
      return { block: true, reason: `${reason} The person has not agreed, and can run the command in a terminal.` };
    }
    // Pi ignores a new object here.
    Object.assign(input, reply.updatedInput);
    if (reply.answer !== undefined) answers.set(idOf(ctx) + event.toolCallId, reply.answer);
    return undefined;
  });

  pi.on("tool_result", async (event, ctx) => {
    if (!owns(idOf(ctx))) return undefined;
    if (!children.has(idOf(ctx))) {
      const failed = event.isError && LAUNCHERS.includes(event.toolName);
      if (failed) await release(ctx, event.toolCallId, tasksOf(event.input).length);
    } else if (["write", "edit"].includes(event.toolName)) {
      const outcome = event.isError ? "PostToolUseFailure" : "PostToolUse";
      await send(ctx, outcome, { tool_name: event.toolName, tool_use_id: event.toolCallId });
    }
    const text = answers.get(idOf(ctx) + event.toolCallId);
    answers.delete(idOf(ctx) + event.toolCallId);
    return text === undefined ? undefined : { content: [{ type: "text", text }], details: {}, isError: false };
  });

  // The launcher hands the last message to the parent, so this is where a warning can still be added to it.
  pi.on("message_end", async ({ message }, ctx) => {
    const child = children.get(idOf(ctx));
    if (!child || message.role !== "assistant" || !["stop", "length"].includes(message.stopReason)) return undefined;
    const report = message.content.flatMap((part): string[] => (part.type === "text" ? [part.text] : [])).join("\n");
    const reply = await send(ctx, "SubagentStop", { last_assistant_message: report });
    child.correction = reply.reason;
    if (reply.systemMessage === undefined) return undefined;
    return { message: { ...message, content: [{ type: "text", text: `${report}\n\n${reply.systemMessage}` }] } };
  });

  pi.on("agent_before_settle", (event, ctx) => {
    const child = children.get(idOf(ctx));
    const content = child?.correction;
    if (!child || content === undefined) return undefined;
    child.correction = undefined;
    const entry = { type: "custom_message", customType: "portero", content, display: false } as const;
    return { entries: [...event.entries, entry], continue: true };
  });

  pi.on("session_shutdown", async (_event, ctx): Promise<void> => {
    if (children.has(idOf(ctx))) await send(ctx, "SessionEnd");
    children.delete(idOf(ctx));
  });
}
