// The call to `portero hook`, which makes every decision. `portero init` puts this text into each plugin, and gives
// the declared constants their values.

import { execFile } from "node:child_process";

declare const PORTERO: string;
declare const INSTALLED_AT: string;
/** Longer than the hook's own deadline, whose refusal names the cause. */
const TIMEOUT_MS: number = 30_000;

type Input = Record<string, unknown>;

interface Reply {
  /** The handoff goes back, for this reason. */
  reason?: string;
  /** What the parent should know about the handoff. */
  systemMessage?: string;
  hookSpecificOutput?: {
    permissionDecision?: "allow" | "ask" | "deny";
    permissionDecisionReason?: string;
    updatedInput?: Input;
    /** The gate ran the search itself, and this stands in for the tool's result. */
    answer?: string;
    /** Each command of a shell call, as it was written. */
    commands?: string[];
  };
}

/** Never rejects: a hook that fails has refused. */
function hook(runtime: string, payload: Input): Promise<Reply> {
  return new Promise((resolve: (reply: Reply) => void): void => {
    const options = { timeout: TIMEOUT_MS, killSignal: "SIGKILL", maxBuffer: 1 << 28 } as const;
    const child = execFile(PORTERO, ["hook", runtime], options, (error: Error | null, stdout: string): void => {
      try {
        if (error) throw error;
        resolve(stdout.trim() === "" ? {} : (JSON.parse(stdout) as Reply));
      } catch (cause) {
        const why = `portero: the gate failed, so this was not checked: ${String(cause)}`;
        resolve({ systemMessage: why, hookSpecificOutput: { permissionDecision: "deny", permissionDecisionReason: why } });
      }
    });
    // A broken pipe shows in the exit status.
    child.stdin?.on("error", (): void => {});
    child.stdin?.end(JSON.stringify(payload));
  });
}

/** A user's copy and a project's copy may both be loaded. The first to see a session keeps it. */
function owns(session: string): boolean {
  const shared = globalThis as { porteroOwners?: Map<string, string> };
  const owners = (shared.porteroOwners ??= new Map<string, string>());
  if (!owners.has(session)) owners.set(session, INSTALLED_AT);
  return owners.get(session) === INSTALLED_AT;
}

/** Only a command that names the gate can be one of the person's decisions. */
function namesTheGate(tool: string, input: Input): boolean {
  return ["bash", "shell"].includes(tool) && String(input.command).includes("portero");
}

export { hook, type Input, INSTALLED_AT, namesTheGate, owns, type Reply };
