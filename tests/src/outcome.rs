//! A finished process, with assertions that show all of it when they fail.

use std::io::Write;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, Output, Stdio};

use serde_json::Value;

#[derive(Debug)]
pub struct Outcome {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
    /// What `--report` wrote, or null.
    pub report: Value,
}

impl From<Output> for Outcome {
    fn from(output: Output) -> Self {
        Self {
            code: output.status.code().unwrap_or(128 + output.status.signal().unwrap_or(0)),
            stdout: String::from_utf8_lossy(&output.stdout).into(),
            stderr: String::from_utf8_lossy(&output.stderr).into(),
            report: Value::Null,
        }
    }
}

impl Outcome {
    /// Runs `command` with `input` on its stdin.
    pub fn fed(command: &mut Command, input: impl AsRef<[u8]>) -> Self {
        let mut child =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let (mut stdin, input) = (child.stdin.take().unwrap(), input.as_ref());
        std::thread::scope(|scope| {
            scope.spawn(move || stdin.write_all(input));
            child.wait_with_output().unwrap().into()
        })
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, code, "{self:#?}");
        self
    }

    #[track_caller]
    pub fn ok(self) -> Self {
        self.exits(0)
    }

    /// Refused before it started, by this rule.
    #[track_caller]
    pub fn denied(self, rule: &str) -> Self {
        self.refused("denied", rule)
    }

    /// It ran and nothing landed, by this rule.
    #[track_caller]
    pub fn held(self, rule: &str) -> Self {
        self.refused("held", rule)
    }

    #[track_caller]
    fn refused(self, verdict: &str, rule: &str) -> Self {
        assert!(
            self.report["verdict"] == verdict && self.report["rule"] == rule,
            "not {verdict} by {rule}: {self:#?}"
        );
        self.exits(126)
    }

    /// Stdout holds `text`.
    #[track_caller]
    pub fn prints(self, text: &str) -> Self {
        assert!(self.stdout.contains(text), "stdout lacks {text:?}: {self:#?}");
        self
    }

    /// Stderr holds `text`.
    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(self.stderr.contains(text), "stderr lacks {text:?}: {self:#?}");
        self
    }

    /// Neither stream holds `text`.
    #[track_caller]
    pub fn lacks(self, text: &str) -> Self {
        assert!(!self.stdout.contains(text) && !self.stderr.contains(text), "{text:?} is shown: {self:#?}");
        self
    }

    /// The request's id.
    #[track_caller]
    pub fn id(&self) -> String {
        self.report["id"].as_str().unwrap_or_else(|| panic!("no report: {self:#?}")).to_owned()
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {self:#?}"))
    }

    #[track_caller]
    pub fn json_lines(&self) -> Vec<Value> {
        self.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }
}
