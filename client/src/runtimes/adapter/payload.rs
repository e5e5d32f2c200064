//! What a runtime sends to its hook, and what it takes back.
//!
//! Runtimes with hooks share these shapes, and the plugins borrow them.

use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

/// Tool inputs and results stay unparsed until needed: the parent's are large, and none of our business.
#[derive(Deserialize)]
pub struct Payload {
    pub hook_event_name: String,
    #[serde(default)]
    pub session_id: String,
    pub cwd: Option<String>,
    pub transcript_path: Option<String>,
    pub agent_transcript_path: Option<String>,
    pub permission_mode: Option<String>,
    pub agent_id: Option<String>,
    pub agent_type: Option<String>,
    pub tool_name: Option<String>,
    #[serde(default)]
    pub tool_use_id: String,
    pub tool_input: Option<Box<RawValue>>,
    pub tool_response: Option<Box<RawValue>>,
    #[serde(default)]
    pub tool_target_is_remote: bool,
    pub prompt: Option<Box<RawValue>>,
    pub last_assistant_message: Option<Box<RawValue>>,
    /// From a plugin: the call that launched this subagent.
    pub launch_id: Option<String>,
    /// From a plugin: the agent's rules for its shell.
    #[serde(default)]
    pub shell_rules: Vec<ShellRule>,
    /// From a plugin: the user wants the gate to be the only check of shell calls.
    #[serde(default)]
    pub no_prompts: bool,
    /// From a plugin: the tool is an MCP server's.
    #[serde(default)]
    pub is_mcp_tool: bool,
    /// From a plugin: the file in which the runtime has saved the call's output.
    pub saved_output: Option<String>,
}

#[derive(Deserialize)]
pub struct ShellRule {
    pub pattern: String,
    pub action: Permission,
}

/// From the mildest to the strictest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Permission {
    Allow,
    Ask,
    Deny,
}

impl Payload {
    pub fn tool(&self) -> Result<&str, String> {
        self.tool_name.as_deref().ok_or_else(|| malformed("it has no tool_name"))
    }

    pub fn cwd(&self) -> Result<&str, String> {
        self.cwd
            .as_deref()
            .filter(|cwd| cwd.starts_with('/'))
            .ok_or_else(|| malformed("it has no absolute cwd"))
    }

    pub fn agent_type(&self) -> &str {
        self.agent_type.as_deref().unwrap_or_default()
    }

    pub fn input(&self) -> Result<Value, String> {
        parsed(&self.tool_input)
    }
}

pub fn parsed(raw: &Option<Box<RawValue>>) -> Result<Value, String> {
    raw.as_ref().map_or(Ok(Value::Null), |raw| serde_json::from_str(raw.get()).map_err(malformed))
}

/// A string that the tool's input must hold.
pub fn field<'a>(input: &'a Value, name: &str) -> Result<&'a str, String> {
    input[name].as_str().ok_or_else(|| malformed(format!("tool_input has no text under `{name}`")))
}

/// The first of these strings that the tool's input holds, and that is not empty.
pub fn first_of<'a>(input: &'a Value, names: &[&str]) -> Option<&'a str> {
    names.iter().find_map(|&name| input[name].as_str().filter(|text| !text.is_empty()))
}

pub fn malformed(why: impl std::fmt::Display) -> String {
    format!("the hook's payload is malformed: {why}")
}

pub enum Reply {
    /// The runtime goes on as if there were no hook.
    Silence,
    /// The answer to `PreToolUse`.
    Tool(ToolReply),
    /// The agent may not stop yet, for this reason.
    Continue(String),
    /// For the person; the plugins add it to the report.
    Message(String),
    /// For the model, after this event.
    Context { event: String, text: String },
}

#[derive(Default, serde::Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ToolReply {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub permission_decision: Option<Permission>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub permission_decision_reason: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub updated_input: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub additional_context: Option<String>,
    /// For the plugins: stands in for the tool's result.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub answer: Option<String>,
    /// For the plugins: each command of a shell call, as it was written.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub commands: Vec<String>,
}

impl Reply {
    pub fn decide(permission: Permission, reason: &str) -> Self {
        Self::Tool(ToolReply {
            permission_decision: Some(permission),
            permission_decision_reason: Some(format!("portero: {reason}")),
            ..ToolReply::default()
        })
    }

    pub fn into_text(self) -> String {
        let reply = match self {
            Self::Silence => return String::new(),
            Self::Tool(reply) => {
                let mut output = json!(reply);
                output["hookEventName"] = "PreToolUse".into();
                json!({"hookSpecificOutput": output})
            }
            Self::Continue(reason) => json!({"decision": "block", "reason": reason}),
            Self::Message(text) => json!({"systemMessage": text}),
            Self::Context { event, text } => {
                json!({"hookSpecificOutput": {"hookEventName": event, "additionalContext": text}})
            }
        };
        format!("{reply}\n")
    }
}
