// The plugin for OpenCode 1.

import { hook, type Input, namesTheGate, owns, type Reply } from "../adapter/hook.ts";
import { type Action, EDITORS, isMcpTool, isRuleFor, launched, NO_PROMPTS, type Part, SHIM, textOf } from "./common.ts";

type Permissions = Record<string, Action | Record<string, Action>>;
type Call = { tool: string; sessionID: string; callID: string };
type Result = { title?: string; output: string; metadata?: Input };
type Session = { parentID?: string; agent?: string; directory?: string; permission?: Rule[] };
type Rule = { permission: string; pattern: string; action: Action };
type Event = { type: string; properties: { sessionID?: string; part?: Partial<Call> & { state?: { status: string } } } };

interface Config {
  mcp?: Input;
  permission?: Permissions;
  agent?: Record<string, { permission?: Permissions } | undefined>;
}

interface Client {
  app: { agents(): Promise<{ data?: { name: string; permission: Rule[] }[] }> };
  session: {
    get(request: { path: { id: string } }): Promise<{ data?: Session }>;
    prompt(request: { path: { id: string }; body: Input }): Promise<{ data?: { parts: Part[] } }>;
  };
}

/** A plugin cannot ask the person. It can put this idle command first, for which a rule makes OpenCode ask. */
const ASK: string = "true portero-asks-you";

/** The hook applies the rules to the command as written, so the shim that wraps it needs no second look. */
function addRules(permissions: Permissions): void {
  const bash = permissions.bash ?? {};
  if (bash === "deny" || (permissions.bash === undefined && permissions["*"] === "deny")) return;
  const rules = typeof bash === "string" ? { "*": bash } : bash;
  permissions.bash = { ...rules, [SHIM]: "allow", [ASK]: "ask" };
}

async function server({ client, directory }: { client: Client; directory: string }): Promise<Input> {
  const sessions = new Map<string, Session>();
  const agents = new Map<string, string>();
  const answers = new Map<string, string>();
  /** The sessions that are answering a correction, which is no new task. */
  const correcting = new Set<string>();
  let servers: string[] = [];

  async function session(id: string): Promise<Session> {
    const found = sessions.get(id) ?? (await client.session.get({ path: { id } })).data;
    if (!found) throw new Error(`portero: OpenCode does not know session ${id}, so its role is unknown`);
    sessions.set(id, found);
    return found;
  }

  async function send(id: string, event: string, fields: Input): Promise<Reply> {
    const { parentID, agent, directory: cwd = directory } = await session(id);
    const caller = parentID ? { agent_id: id, agent_type: agents.get(id) ?? agent } : {};
    return hook("opencode", { hook_event_name: event, session_id: parentID ?? id, cwd, ...caller, ...fields });
  }

  async function rulesFor(tool: string, id: string): Promise<Rule[]> {
    const { agent, permission = [] } = await session(id);
    const name = agents.get(id) ?? agent;
    const rules = (await client.app.agents()).data?.find((known): boolean => known.name === name)?.permission;
    if (!rules) throw new Error(`portero: cannot read the permissions of the agent ${name}`);
    return [...rules, ...permission].filter((rule: Rule): boolean => isRuleFor(rule.permission, tool));
  }

  async function before(call: Call, { args }: { args: Input }): Promise<void> {
    const { parentID } = await session(call.sessionID);
    if (!parentID && call.tool !== "task" && !namesTheGate(call.tool, args)) return;
    const rules = ["bash", "grep"].includes(call.tool) ? await rulesFor(call.tool, call.sessionID) : [];
    const facts = { shell_rules: rules, no_prompts: NO_PROMPTS, is_mcp_tool: isMcpTool(call.tool, servers) };
    const fields = { tool_name: call.tool, tool_input: args, tool_use_id: call.callID, ...facts };
    const reply = (await send(call.sessionID, "PreToolUse", fields)).hookSpecificOutput ?? {};
    if (reply.permissionDecision === "deny") throw new Error(reply.permissionDecisionReason);
    if (reply.answer !== undefined) {
      // OpenCode will see another pattern, and cannot be made to ask about this one.
      const rule = rules.findLast(({ pattern }: Rule): boolean => isRuleFor(pattern, String(args.pattern)));
      if (rule && rule.action !== "allow" && rule.pattern !== "*") {
        throw new Error(`portero: OpenCode's own rule \`${rule.pattern}\` does not allow this search.`);
      }
      answers.set(call.sessionID + call.callID, reply.answer);
    }
    // OpenCode ignores a new object here.
    Object.assign(args, reply.updatedInput);
    if (reply.permissionDecision === "ask") {
      const decisive = rules.findLast((rule: Rule): boolean => [ASK, "*"].includes(rule.pattern));
      if (decisive?.action !== "ask") throw new Error(`${reply.permissionDecisionReason} OpenCode would not ask.`);
      args.command = `${ASK}\n${String(args.command)}`;
    }
  }

  /** Sends the handoff back for as long as the gate says, which is a bounded number of times. */
  async function checkHandoff(child: string, result: Result): Promise<void> {
    const framed = /^(.*?<task_result>\n?)(.*)(<\/task_result>.*)$/s.exec(result.output);
    let report = framed?.[2] ?? result.output;
    correcting.add(child);
    try {
      for (;;) {
        const reply = await send(child, "SubagentStop", { last_assistant_message: report });
        result.output = [framed?.[1], report, framed?.[3], reply.systemMessage && `\n${reply.systemMessage}`].join("");
        if (reply.reason === undefined) return;
        const body = { agent: agents.get(child), parts: [{ type: "text", text: reply.reason }] };
        report = `${textOf((await client.session.prompt({ path: { id: child }, body })).data?.parts ?? [])}\n`;
      }
    } finally {
      correcting.delete(child);
    }
  }

  async function after(call: Call & { args?: Input }, result: Result): Promise<void> {
    const answer = answers.get(call.sessionID + call.callID);
    if (answer !== undefined) Object.assign(result, { output: answer, metadata: {} });
    const { background, sessionId: child, outputPath } = result.metadata ?? {};
    if (call.tool === "task" && typeof child === "string" && !background) await checkHandoff(child, result);
    await finish(call, "PostToolUse", call.tool === "task" ? launched(child, !!background) : { saved_output: outputPath });
  }

  async function finish({ tool, sessionID, callID }: Call, event: string, fields: Input = {}): Promise<void> {
    answers.delete(sessionID + callID);
    if (tool === "task" || ((EDITORS.includes(tool) || fields.saved_output) && (await session(sessionID)).parentID)) {
      await send(sessionID, event, { tool_name: tool, tool_use_id: callID, ...fields });
    }
  }

  /** A background task's report reaches the parent as a message that OpenCode writes. */
  async function checkBackground(parent: string, parts: Part[]): Promise<void> {
    const check = async (part: Part): Promise<void> => {
      const [, child, state] = (part.synthetic && /^<task id="([^"]+)" state="(\w+)"/.exec(part.text ?? "")) || [];
      if (!child || state === "running" || (await session(child)).parentID !== parent) return;
      if (state !== "completed") return void (await send(child, "SessionEnd", {}));
      const result = { output: part.text ?? "" };
      await checkHandoff(child, result);
      part.text = result.output;
    };
    await Promise.all(parts.map(check));
  }

  return {
    config: async (config: Config): Promise<void> => {
      servers = Object.keys(config.mcp ?? {});
      addRules((config.permission ??= {}));
      for (const agent of Object.values(config.agent ?? {})) {
        if (agent?.permission?.bash ?? agent?.permission?.["*"]) addRules(agent.permission);
      }
    },
    "chat.message": async (
      { sessionID }: { sessionID: string },
      { message, parts }: { message: { agent: string }; parts: Part[] },
    ): Promise<void> => {
      if (!owns(sessionID) || correcting.has(sessionID)) return;
      agents.set(sessionID, message.agent);
      sessions.delete(sessionID);
      if (!(await session(sessionID)).parentID) return checkBackground(sessionID, parts);
      // Synthetic parts hold the files that the prompt mentions, and those carry no authority.
      const prompt = textOf(parts.filter((part: Part): boolean => !part.synthetic));
      await send(sessionID, "UserPromptSubmit", { prompt });
    },
    "tool.execute.before": async (call: Call, output: { args: Input }): Promise<void> => {
      if (owns(call.sessionID)) await before(call, output);
    },
    "tool.execute.after": async (call: Call, result: Result | undefined): Promise<void> => {
      if (owns(call.sessionID) && result) await after(call, result);
    },
    event: async ({ event }: { event: Event }): Promise<void> => {
      // A call that fails or is interrupted gets no `tool.execute.after`.
      const { tool, sessionID, callID, state } = event.properties.part ?? {};
      if (state?.status === "error" && tool && sessionID && callID && owns(sessionID)) {
        await finish({ tool, sessionID, callID }, "PostToolUseFailure").catch((): void => {});
      }
    },
  };
}

export { server };
