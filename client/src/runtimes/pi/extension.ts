import type { ExtensionAPI, ExtensionContext, ToolCallEventResult } from "@earendil-works/pi-coding-agent";
import { hook, type Input, INSTALLED_AT, namesTheGate, owns, type Reply } from "../adapter/hook.ts";

declare const GUIDE: string;
/** The folders in which this copy acts. */
declare const PROJECTS: string[];

const LAUNCHERS: string[] = ["subagent", "subagent_run"];
/** Where `pi-subagents` keeps the extensions that a session's children must load. */
const REGISTRY: symbol = Symbol.for("pi-subagents.required-child-extensions.v1");

type Required = { id: string; path: string; requireForAllRunners?: true };
type Registry = { version: 1; bySession: Map<string, Required[]> };
/** One child to be. `options` are those of the call and of the lists that it stands in. */
type Task = { item: Input; options: Input };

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
function tasksOf(input: unknown, outer: Input = {}): Task[] {
  if (typeof input !== "object" || input === null) return [];
  const item = input as Input;
  const { machine, worktree, isolation, in_turn } = { ...outer, ...(item.options as Input | undefined), ...item };
  const options = { machine, worktree, isolation, in_turn };
  if (typeof item.agent === "string" && typeof item.task === "string") return [{ item, options }];
  return Object.entries(item).flatMap(([key, value]: [string, unknown]): Task[] =>
    tasksOf(value, key === "chain" ? { ...options, in_turn: true } : options),
  );
}

/**
 * Has `pi-subagents` load this extension in each child, whatever the child's own list says. Unless the child
 * `mayLeave`, it then refuses a launch that cannot, such as one in a workflow's script that starts another program.
 */
function requireInChildren(session: string, mayLeave: boolean): void {
  const { bySession } = ((globalThis as Record<symbol, Registry | undefined>)[REGISTRY] ??= { version: 1, bySession: new Map() });
  const others = (bySession.get(session) ?? []).filter((entry: Required): boolean => entry.id !== "portero");
  bySession.set(session, [...others, { id: "portero", path: INSTALLED_AT, ...(mayLeave ? {} : { requireForAllRunners: true }) }]);
}

async function agrees(ctx: ExtensionContext, question: string, subject: unknown): Promise<boolean> {
  return ctx.hasUI && (await ctx.ui.confirm(question, String(subject)));
}

function idOf(ctx: ExtensionContext): string {
  return ctx.sessionManager.getSessionId();
}

/** A gated session's children are gated wherever they work, such as in a work tree outside the project. */
function isGated(ctx: ExtensionContext): boolean {
  const isHere = (project: string): boolean => project === "/" || `${ctx.cwd}/`.startsWith(`${project}/`);
  return (process.env.PORTERO_PI_GATED !== undefined || PROJECTS.some(isHere)) && owns(idOf(ctx));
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
    let mayLeave = false;
    for (const [index, { item, options }] of tasksOf(input).entries()) {
      const id = `${call}#${index}`;
      const task = { agent: item.agent, task: item.task, ...options };
      const reply = await send(ctx, "PreToolUse", { tool_name: "subagent", tool_input: task, tool_use_id: id });
      const { permissionDecision: decision, permissionDecisionReason: reason = "" } = reply.hookSpecificOutput ?? {};
      if (decision === "ask" && (await agrees(ctx, reason, item.task))) {
        mayLeave = true;
        continue;
      }
      if (decision !== undefined) {
        await release(ctx, call, index);
        return { block: true, reason: decision === "ask" ? `${reason} The person has not agreed.` : reason };
      }
      const agent = encodeURIComponent(String(item.agent));
      item.task = `[portero agent=${agent} parent=${idOf(ctx)} launch=${encodeURIComponent(id)}]\n${String(item.task)}`;
    }
    requireInChildren(idOf(ctx), mayLeave);
    return undefined;
  }

  pi.on("session_start", (_event, ctx): void => {
    if (isGated(ctx)) process.env.PORTERO_PI_GATED = "1";
  });

  // What the person launches between turns is their own choice.
  pi.on("agent_end", (_event, ctx): void => {
    if (isGated(ctx)) requireInChildren(idOf(ctx), true);
  });

  pi.on("before_agent_start", async (event, ctx) => {
    if (!isGated(ctx)) return undefined;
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
    if (!isGated(ctx)) return undefined;
    const input = event.input as Input;
    if (!children.has(idOf(ctx))) {
      if (LAUNCHERS.includes(event.toolName)) return launch(ctx, event.toolCallId, input);
      if (!namesTheGate(event.toolName, input)) return undefined;
    }
    const fields = { tool_name: event.toolName, tool_input: input, tool_use_id: event.toolCallId };
    const reply = (await send(ctx, "PreToolUse", fields)).hookSpecificOutput ?? {};
    const reason = reply.permissionDecisionReason ?? "";
    if (reply.permissionDecision === "deny") return { block: true, reason };
    if (reply.permissionDecision === "ask" && !(await agrees(ctx, reason, input.command))) {
      return { block: true, reason: `${reason} The person has not agreed, and can run the command in a terminal.` };
    }
    // Pi ignores a new object here.
    Object.assign(input, reply.updatedInput);
    if (reply.answer !== undefined) answers.set(idOf(ctx) + event.toolCallId, reply.answer);
    return undefined;
  });

  pi.on("tool_result", async (event, ctx) => {
    if (!isGated(ctx)) return undefined;
    const saved = (event.details as { fullOutputPath?: string } | undefined)?.fullOutputPath;
    if (!children.has(idOf(ctx))) {
      const failed = event.isError && LAUNCHERS.includes(event.toolName);
      if (failed) await release(ctx, event.toolCallId, tasksOf(event.input).length);
    } else if (["write", "edit"].includes(event.toolName) || saved) {
      const outcome = event.isError ? "PostToolUseFailure" : "PostToolUse";
      await send(ctx, outcome, { tool_name: event.toolName, tool_use_id: event.toolCallId, saved_output: saved });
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
