// The plugin for OpenCode 2.

import { hook, type Input, namesTheGate, owns, type Reply } from "../adapter/hook.ts";
import { type Action, EDITORS, isMcpTool, isRuleFor, launched, NO_PROMPTS, type Part, SHIM, textOf } from "./common.ts";

type Ref = { sessionID: string };
type Source = { type: "tool"; messageID: string; id: string };
type Permission = { action: string; resource: string; effect: Action };
type SessionInfo = { parentID?: string; agent?: string; permissions?: Permission[]; location: { directory: string } };
type ToolCall = Ref & { tool: string; agent: string; messageID: string; id: string; input: Input };
type ToolResult = { content?: string | Part[]; output?: unknown; metadata?: Input };
type Evaluation = Ref & { action: string; resources: string[]; source?: Source; effect: Action; message?: string };
type Hook<Events> = <Name extends keyof Events>(name: Name, on: (event: Events[Name]) => Promise<void>) => Promise<unknown>;

interface Context {
  agent: { get(request: { agentID: string }): Promise<{ data: { permissions: Permission[] } }> };
  event: { subscribe(options: { signal: AbortSignal }): AsyncIterable<{ type: string; data: Partial<Ref> }> };
  mcp: { list(): Promise<{ data: { name: string }[] }> };
  permission: {
    assert(request: Ref & { agent: string; action: string; resources: string[]; source: Source }): Promise<void>;
    hook: Hook<{ evaluate: Evaluation }>;
  };
  session: {
    context(request: Ref): Promise<{ type: string; content?: Part[] }[]>;
    get(request: Ref): Promise<SessionInfo>;
    hook: Hook<{ prompt: Ref & { prompt: { text: string } }; "experimental.idle": Ref }>;
    synthetic(request: Ref & { text: string; resume?: boolean }): Promise<unknown>;
    update(request: Ref & { permissions: Permission[] }): Promise<unknown>;
  };
  tool?: { hook: Hook<{ "execute.before": ToolCall; "execute.after": ToolCall & { result?: ToolResult } }> };
}

/** OpenCode puts this before a subagent's task, where it would hide a heading on the first line. */
const PREAMBLE: RegExp = /^You are a subagent spawned by another session\.\n/;

/** The file that OpenCode names in its own note on a result. The rest of the text is the command's, and may say anything. */
function savedOutput({ content, metadata }: ToolResult): string | undefined {
  const text = typeof content === "string" ? content : textOf(content ?? []);
  if (metadata?.status === "running") return /^Output is streaming to: (.+)$/m.exec(text)?.[1];
  if (typeof metadata?.outputPath === "string") return metadata.outputPath;
  return metadata?.truncated ? [...text.matchAll(/^\[.*full output saved to (.+)\]$/gm)].at(-1)?.[1] : undefined;
}

async function setup(ctx: Context): Promise<(() => void) | undefined> {
  // OpenCode 1 may call this too, with less.
  if (!ctx.tool?.hook) return undefined;
  const answers = new Map<string, string>();
  /** The hook's word on calls that are under way, where it differs from what OpenCode's rules would make of them. */
  const rulings = new Map<string, { effect: Action; message?: string }>();
  const scripts = new Set<string>();
  const children = new Set<string>();

  async function send(sessionID: string, event: string, fields: Input = {}): Promise<Reply> {
    const { parentID, agent, location } = await ctx.session.get({ sessionID });
    const caller = parentID ? { agent_id: sessionID, agent_type: agent } : {};
    const common = { hook_event_name: event, session_id: parentID ?? sessionID, cwd: location.directory };
    return hook("opencode", { ...common, ...caller, ...fields });
  }

  async function isChild(sessionID: string): Promise<boolean> {
    return owns(sessionID) && (await ctx.session.get({ sessionID })).parentID !== undefined;
  }

  async function factsAbout({ tool, agent, sessionID }: ToolCall): Promise<Input> {
    if (tool !== "shell") {
      return { is_mcp_tool: isMcpTool(tool, (await ctx.mcp.list()).data.map((known): string => known.name)) };
    }
    const [{ data }, session] = await Promise.all([ctx.agent.get({ agentID: agent }), ctx.session.get({ sessionID })]);
    const rules = [...data.permissions, ...(session.permissions ?? [])]
      .filter((rule: Permission): boolean => isRuleFor(rule.action, "shell"))
      .map((rule: Permission): Input => ({ pattern: rule.resource, action: rule.effect }));
    return { shell_rules: rules, no_prompts: NO_PROMPTS };
  }

  /** The rules were applied to the command as written, so the shim that wraps it needs no second look. */
  async function allowShim(sessionID: string): Promise<void> {
    const { permissions = [] } = await ctx.session.get({ sessionID });
    if (permissions.at(-1)?.resource === SHIM) return;
    await ctx.session.update({ sessionID, permissions: [...permissions, { action: "shell", resource: SHIM, effect: "allow" }] });
  }

  async function before(call: ToolCall): Promise<void> {
    const { tool, sessionID, agent, messageID, id, input } = call;
    const fromChild = await isChild(sessionID);
    if (!owns(sessionID) || (!fromChild && tool !== "subagent" && !namesTheGate(tool, input))) return;
    const fields = { tool_name: tool, tool_input: input, tool_use_id: id, ...(await factsAbout(call)) };
    const reply = (await send(sessionID, "PreToolUse", fields)).hookSpecificOutput ?? {};
    const { permissionDecision: effect, permissionDecisionReason: message, commands: resources } = reply;
    if (effect === "deny") throw new Error(message);
    if (fromChild ? effect === "allow" && NO_PROMPTS : effect === "ask") {
      rulings.set(sessionID + id, { effect: fromChild ? "allow" : "ask", message });
    }
    // OpenCode judges the commands and the pattern as they were written, and asks the person if its rules say so.
    const source = { type: "tool", messageID, id } as const;
    if (resources) await ctx.permission.assert({ sessionID, agent, action: "shell", resources, source });
    if (reply.answer !== undefined) {
      await ctx.permission.assert({ sessionID, agent, action: tool, resources: [String(input.pattern)], source });
    }
    if (fromChild && tool === "shell") await allowShim(sessionID);
    if (reply.updatedInput) call.input = reply.updatedInput;
    if (reply.answer !== undefined) answers.set(sessionID + id, reply.answer);
    if (fromChild && tool === "execute") scripts.add(sessionID + id);
  }

  async function evaluate(request: Evaluation): Promise<void> {
    const key = request.sessionID + request.source?.id;
    if (request.effect === "deny") return;
    if (["shell", "subagent"].includes(request.action)) Object.assign(request, rulings.get(key));
    // A script's `fetch` is no tool call.
    if (request.action === "webfetch" && scripts.has(key)) {
      const fields = { tool_name: "webfetch", tool_input: { url: request.resources[0] }, tool_use_id: request.source?.id };
      const reply = (await send(request.sessionID, "PreToolUse", fields)).hookSpecificOutput;
      if (reply?.permissionDecision === "deny") {
        Object.assign(request, { effect: "deny", message: reply.permissionDecisionReason });
      }
    }
  }

  async function after(call: ToolCall & { result?: ToolResult }): Promise<void> {
    const { tool, sessionID, id, result } = call;
    const answer = answers.get(sessionID + id);
    if (answer !== undefined && result) call.result = { ...result, content: [{ type: "text", text: answer }] };
    answers.delete(sessionID + id);
    rulings.delete(sessionID + id);
    if (tool === "execute") scripts.delete(sessionID + id);
    const saved = result && savedOutput(result);
    const isLaunch = tool === "subagent" && owns(sessionID);
    if (!isLaunch && !((EDITORS.includes(tool) || saved) && (await isChild(sessionID)))) return;
    const outcome = isLaunch ? launched(result?.metadata?.sessionID, result?.metadata?.status === "running") : {};
    const fields = { tool_name: tool, tool_use_id: id, saved_output: saved, ...outcome };
    await send(sessionID, result ? "PostToolUse" : "PostToolUseFailure", fields);
  }

  /** Runs before the parent gets the report, whether or not it waits for it. */
  async function checkHandoff({ sessionID }: Ref): Promise<void> {
    const { parentID } = await ctx.session.get({ sessionID });
    if (!parentID || !owns(sessionID)) return;
    const last = (await ctx.session.context({ sessionID })).findLast((message): boolean => message.type === "assistant");
    const reply = await send(sessionID, "SubagentStop", { last_assistant_message: textOf(last?.content ?? []) });
    if (reply.reason === undefined) children.delete(sessionID);
    else await ctx.session.synthetic({ sessionID, text: reply.reason });
    if (reply.systemMessage) await ctx.session.synthetic({ sessionID: parentID, text: reply.systemMessage, resume: false });
  }

  /** A subagent that fails or is interrupted never goes idle. */
  async function watchForEnds(signal: AbortSignal): Promise<void> {
    for await (const { type, data } of ctx.event.subscribe({ signal })) {
      const hasEnded = ["session.execution.failed", "session.execution.interrupted"].includes(type);
      if (hasEnded && data.sessionID && children.delete(data.sessionID)) await send(data.sessionID, "SessionEnd");
    }
  }

  await ctx.tool.hook("execute.before", before);
  await ctx.tool.hook("execute.after", after);
  await ctx.permission.hook("evaluate", evaluate);
  await ctx.session.hook("experimental.idle", checkHandoff);
  await ctx.session.hook("prompt", async ({ sessionID, prompt }): Promise<void> => {
    if (!(await isChild(sessionID))) return;
    children.add(sessionID);
    await send(sessionID, "UserPromptSubmit", { prompt: prompt.text.replace(PREAMBLE, "") });
  });
  const stop = new AbortController();
  watchForEnds(stop.signal).catch((): void => {});
  return (): void => stop.abort();
}

export { setup };
