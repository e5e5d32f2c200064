//! The subagent's own `Write` and `Edit` tools, which the gate sees only through the hook.

use serde_json::{Value, json};

use super::request::Intent;
use super::workers::{Access, SUBAGENT};
use super::world::{SURFACES, World};

/// A tool call, and the text that it gives its file.
struct ToolCall {
    tool: &'static str,
    path: String,
    input: Value,
    text: String,
    intent: Intent,
}

impl World {
    pub fn edit_natively(&mut self) {
        let Access::Hook(subagent) = self.workers[SUBAGENT].access.clone() else { unreachable!() };
        let ToolCall { tool, path, input, text, intent } = self.plan_tool_call();
        let call = self.new_line("call");
        self.trace(format!("the subagent asks to {tool} {path}"));
        assert_eq!(subagent.tool(&self.fx, "PreToolUse", &call, tool, &input), Value::Null);
        if self.random.one_in(4) {
            self.trace("  the tool never runs");
            self.check_nothing_landed();
            self.abandoned_edits.insert(path.clone());
            // This edit must not pass for the tool's, or an undo would take it back.
            if self.random.one_in(2) {
                self.edit_file_as_person(&path);
                self.tree = self.read_tree();
            }
            return;
        }
        self.fx.write(&path, text);
        self.count("native edit");
        if self.random.one_in(8) {
            self.trace("  the subagent stops, and the edit is never reported");
            subagent.stop(&self.fx);
            self.check_landings(&intent);
            self.replace_grant(SUBAGENT);
        } else {
            assert_eq!(subagent.tool(&self.fx, "PostToolUse", &call, tool, &input), Value::Null);
            self.check_landings(&intent);
        }
    }

    /// An `Edit` adds a second line to a file. A `Write` makes a file or overwrites one.
    fn plan_tool_call(&mut self) -> ToolCall {
        let path = self.pick_file_name(SURFACES[SUBAGENT]);
        let file_path = self.fx.project.join(&path);
        let line = self.new_line("worker") + "\n";
        let old_text = self.tree.text(&path).unwrap_or_default();
        match old_text.split_inclusive('\n').next().filter(|_| !self.random.one_in(3)) {
            Some(first) => {
                let new = format!("{first}{line}");
                let text = old_text.replacen(first, &new, 1);
                let input = json!({"file_path": file_path, "old_string": first, "new_string": new});
                ToolCall { tool: "Edit", path, input, text, intent: Intent::default() }
            }
            None => {
                let intent = Intent { may_displace: self.tree.persons_lines(&path), ..Intent::default() };
                let input = json!({"file_path": file_path, "content": line});
                ToolCall { tool: "Write", path, input, text: line, intent }
            }
        }
    }
}
