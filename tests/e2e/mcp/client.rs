//! The least of an MCP client.

use std::io::{BufRead, BufReader, Lines, Write};
use std::process::{Child, ChildStdout, Command, Stdio};

use portero_tests::{Fixture, Outcome};
use serde_json::{Value, json};

pub struct Client {
    pub server: Child,
    lines: Lines<BufReader<ChildStdout>>,
    /// All that the server has sent.
    pub received: Vec<Value>,
    last_id: u64,
}

#[derive(Debug)]
pub struct Answer {
    pub text: String,
    is_error: bool,
}

impl Client {
    pub fn start(fx: &Fixture, flags: &[&str]) -> Self {
        Self::of(fx.command(&["mcp"]).args(flags))
    }

    /// A worker that may run anything that no rule stops.
    pub fn worker(fx: &Fixture, surface: &str) -> Self {
        Self::start(fx, &["--role", "worker", "--surface", surface, "--allow", "*"])
    }

    pub fn of(command: &mut Command) -> Self {
        let mut server =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let lines = BufReader::new(server.stdout.take().unwrap()).lines();
        let mut client = Self { server, lines, received: Vec::new(), last_id: 0 };
        let info = json!({"name": "test", "version": "1"});
        client.ask(
            "initialize",
            json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": info}),
        );
        client.send(json!({"jsonrpc": "2.0", "method": "notifications/initialized"}));
        client
    }

    pub fn send(&mut self, line: impl std::fmt::Display) {
        self.server.stdin.as_mut().unwrap().write_all(format!("{line}\n").as_bytes()).unwrap();
    }

    fn request(&mut self, method: &str, params: Value) -> u64 {
        self.last_id += 1;
        self.send(json!({"jsonrpc": "2.0", "id": self.last_id, "method": method, "params": params}));
        self.last_id
    }

    /// Gives the whole response.
    pub fn ask(&mut self, method: &str, params: Value) -> Value {
        let id = self.request(method, params);
        self.wait_for(|message| message["id"] == id)
    }

    /// Every line on stdout must be a message of the protocol.
    fn wait_for(&mut self, is_wanted: impl Fn(&Value) -> bool) -> Value {
        loop {
            if let Some(message) = self.received.iter().find(|message| is_wanted(message)) {
                return message.clone();
            }
            let line = self.lines.next().expect("the server has left").unwrap();
            let message: Value = serde_json::from_str(&line).unwrap();
            assert_eq!(message["jsonrpc"], "2.0");
            self.received.push(message);
        }
    }

    /// Sends a call, and does not wait.
    pub fn begin(&mut self, tool: &str, arguments: Value) -> u64 {
        self.request("tools/call", json!({"name": tool, "arguments": arguments}))
    }

    /// Starts a command, and returns once a progress notification shows that it has printed `started`.
    pub fn begin_command(&mut self, command: &str) -> u64 {
        let token = format!("progress-{}", self.last_id);
        let call =
            json!({"name": "run", "arguments": {"command": command}, "_meta": {"progressToken": token}});
        let id = self.request("tools/call", call);
        let message = self.wait_for(|message| {
            let progress = &message["params"];
            let has_started = progress["message"].as_str().is_some_and(|text| text.contains("started"));
            message["id"] == id || progress["progressToken"] == token && has_started
        });
        assert_eq!(message["method"], "notifications/progress", "{message}");
        id
    }

    pub fn answer(&mut self, id: u64) -> Answer {
        let response = self.wait_for(|message| message["id"] == id);
        let text = response["result"]["content"][0]["text"].as_str().unwrap_or_else(|| panic!("{response}"));
        Answer { text: text.into(), is_error: response["result"]["isError"] == true }
    }

    pub fn call(&mut self, tool: &str, arguments: Value) -> Answer {
        let id = self.begin(tool, arguments);
        self.answer(id)
    }

    pub fn run(&mut self, command: &str) -> Answer {
        self.call("run", json!({"command": command}))
    }

    pub fn write(&mut self, path: &str, content: &str) -> Answer {
        self.call("write", json!({"path": path, "content": content}))
    }

    pub fn edit(&mut self, path: &str, old: &str, new: &str) -> Answer {
        self.call("edit", json!({"path": path, "old": old, "new": new}))
    }

    /// Closes the server's stdin, and waits for it.
    pub fn close(self) -> Outcome {
        self.server.wait_with_output().unwrap().into()
    }
}

impl Answer {
    #[track_caller]
    pub fn ok(self) -> Self {
        assert!(!self.is_error, "{self:#?}");
        self
    }

    #[track_caller]
    pub fn fails(self, text: &str) -> Self {
        assert!(self.is_error, "{self:#?}");
        self.says(text)
    }

    #[track_caller]
    pub fn denied(self, rule: &str) -> Self {
        self.fails("denied r-").says(&format!("(rule {rule})"))
    }

    #[track_caller]
    pub fn held(self, rule: &str) -> Self {
        self.fails("held r-").says(&format!("(rule {rule})"))
    }

    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(self.text.contains(text), "it lacks {text:?}: {self:#?}");
        self
    }

    #[track_caller]
    pub fn lacks(self, text: &str) -> Self {
        assert!(!self.text.contains(text), "{text:?} is shown: {self:#?}");
        self
    }

    /// The first request id in the text.
    pub fn id(&self) -> &str {
        self.text.split([' ', ':', '\n']).find(|word| word.starts_with("r-")).unwrap()
    }
}
