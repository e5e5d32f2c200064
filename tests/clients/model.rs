//! A scripted model on loopback.
//!
//! Each prompt carries a marker, `SCRIPT:name`, and a request gets the next step of the script that its
//! last marker names. That keeps parallel subagents apart.

use std::collections::{HashMap, VecDeque};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

use serde_json::Value;

use crate::wire;

#[derive(Clone, Debug)]
pub enum Step {
    Say(String),
    /// A tool's name (`namespace.name` under Codex) and its input, in which `@SAVED@` is the latest file of saved output.
    Call(String, Value),
    /// Repeats a step until the request holds the text. In a call, `@AGENT@` is the latest subagent's id.
    Until(String, Box<Step>),
}

pub fn say(text: &str) -> Step {
    Step::Say(text.into())
}

pub fn call(tool: &str, input: Value) -> Step {
    Step::Call(tool.into(), input)
}

#[derive(Default)]
struct State {
    scripts: HashMap<String, VecDeque<Step>>,
    /// Every request, with the name of its script.
    requests: Vec<(String, Value)>,
}

pub struct Model {
    pub port: u16,
    state: Arc<Mutex<State>>,
}

impl Model {
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let model = Self { port: listener.local_addr().unwrap().port(), state: Arc::default() };
        let state = model.state.clone();
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let state = state.clone();
                thread::spawn(move || serve(stream, &state));
            }
        });
        model
    }

    pub fn script(&self, name: &str, steps: impl IntoIterator<Item = Step>) {
        self.state.lock().unwrap().scripts.insert(name.into(), steps.into_iter().collect());
    }

    /// What the client told one script's model after its prompt: tools' results, corrections and warnings.
    pub fn heard(&self, script: &str) -> String {
        let request = self.last_request(script);
        let marker = format!("SCRIPT:{script}");
        let is_own = |item: &&Value| {
            item["role"] == "assistant" || item["type"].as_str().is_some_and(|kind| kind.ends_with("_call"))
        };
        let told =
            wire::conversation(&request).iter().filter(|item| !is_own(item)).map(|item| format!("{item}\n"));
        told.skip_while(|item| !item.contains(&marker)).skip(1).collect()
    }

    pub fn transcripts(&self) -> String {
        let names: Vec<_> = self.state.lock().unwrap().scripts.keys().cloned().collect();
        names.iter().map(|name| format!("--- {name}\n{}", self.heard(name))).collect()
    }

    pub fn last_request(&self, script: &str) -> Value {
        let state = self.state.lock().unwrap();
        let last = state.requests.iter().rfind(|(name, _)| name == script);
        last.map(|(_, request)| request.clone()).unwrap_or_default()
    }

    pub fn ever_heard(&self, text: &str) -> bool {
        self.state.lock().unwrap().requests.iter().any(|(_, request)| request.to_string().contains(text))
    }

    /// The steps that no client asked for.
    pub fn unplayed(&self) -> Vec<(String, Step)> {
        let state = self.state.lock().unwrap();
        state
            .scripts
            .iter()
            .filter_map(|(name, steps)| Some((name.clone(), steps.front()?.clone())))
            .collect()
    }
}

impl State {
    fn answer(&mut self, request: Value) -> Step {
        // A request without tools asks for a title or the like.
        let name = wire::offers_tools(&request).then(|| marker(&request)).flatten().unwrap_or_default();
        let text = Value::from(wire::conversation(&request)).to_string();
        self.requests.push((name.clone(), request));
        let Some(steps) = self.scripts.get_mut(&name) else { return say("ok") };
        while let Some(Step::Until(awaited, step)) = steps.front() {
            if !text.contains(awaited) {
                return with_agent(step, &text);
            }
            steps.pop_front();
        }
        steps.pop_front().map_or_else(|| say("Nothing more."), |step| with_saved(step, &text))
    }
}

fn with_agent(step: &Step, request: &str) -> Step {
    let Step::Call(tool, input) = step else { return step.clone() };
    let id = request.rsplit_once(r#"agent_id\":\""#).and_then(|(_, rest)| rest.split('\\').next());
    call(tool, serde_json::from_str(&input.to_string().replace("@AGENT@", id.unwrap_or_default())).unwrap())
}

fn with_saved(step: Step, request: &str) -> Step {
    let Step::Call(tool, input) = &step else { return step };
    let note = ["saved to", "Full output"].iter().filter_map(|words| request.rfind(words)).max().unwrap_or(0);
    let path =
        request[note..].split([' ', '\\', ']', '"']).find(|word| word.starts_with('/')).unwrap_or_default();
    call(tool, serde_json::from_str(&input.to_string().replace("@SAVED@", path)).unwrap())
}

fn marker(request: &Value) -> Option<String> {
    let prompts = wire::conversation(request)
        .iter()
        .filter(|item| item["role"] == "user" || item["type"] == "agent_message");
    let parts = prompts.flat_map(|item| match &item["content"] {
        Value::Array(parts) => parts.iter().filter(|part| part["type"] != "tool_result").collect(),
        text => vec![text],
    });
    let text: String = parts.map(Value::to_string).collect();
    Some(text.rsplit_once("SCRIPT:")?.1.chars().take_while(char::is_ascii_lowercase).collect())
}

fn serve(stream: TcpStream, state: &Mutex<State>) -> io::Result<()> {
    let mut reader = BufReader::new(&stream);
    let head: Vec<String> =
        reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let length =
        head.iter().find_map(|line| line.to_lowercase().strip_prefix("content-length:")?.trim().parse().ok());
    let mut body = vec![0; length.unwrap_or(0)];
    reader.read_exact(&mut body)?;

    let path = head.first().and_then(|line| line.split([' ', '?']).nth(1));
    let (status, events) = match (path.and_then(wire::format), serde_json::from_slice(&body)) {
        (Some(format), Ok(request)) => {
            let mut state = state.lock().unwrap();
            let step = state.answer(request);
            ("200 OK", format(&step, state.requests.len()))
        }
        _ => ("404 Not Found", String::new()),
    };
    let headers =
        format!("content-type: text/event-stream\r\nconnection: close\r\ncontent-length: {}", events.len());
    (&stream).write_all(format!("HTTP/1.1 {status}\r\n{headers}\r\n\r\n{events}").as_bytes())
}
