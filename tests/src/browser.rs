//! Headless Chromium, driven through its DevTools protocol on a pipe.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, ChildStdout, Stdio};

use serde_json::{Value, json};

use crate::{Fixture, Outcome};

/// The command for a Chromium that does nothing by itself.
pub const CHROMIUM: &str = "chromium --headless --no-sandbox --no-proxy-server --disable-gpu --disable-quic \
                            --no-first-run --disable-background-networking --disable-component-update --disable-sync";

pub struct Browser {
    child: Child,
    replies: BufReader<ChildStdout>,
    session: Option<String>,
    calls: u64,
    /// All that the page has reported so far: its requests, dialogs and errors among it.
    pub events: Vec<Value>,
}

impl Browser {
    /// It has no network. The timeout is only there to end a broken run.
    pub fn start(fx: &Fixture) -> Self {
        let script = format!(
            "exec timeout 300 unshare --map-root-user --net {CHROMIUM} --remote-debugging-pipe --hide-scrollbars \
             --user-data-dir=\"$HOME/chromium\" 3<&0 4>&1 </dev/null &>/dev/null"
        );
        let mut child = fx
            .program("bash")
            .args(["-c", &script])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let replies = BufReader::new(child.stdout.take().unwrap());
        let mut browser = Self { child, replies, session: None, calls: 0, events: Vec::new() };
        let target = browser.call("Target.createTarget", json!({"url": "about:blank"}));
        let attached =
            browser.call("Target.attachToTarget", json!({"targetId": target["targetId"], "flatten": true}));
        browser.session = attached["sessionId"].as_str().map(Into::into);
        for domain in ["Page", "Network", "Runtime", "Log"] {
            browser.call(&format!("{domain}.enable"), json!({}));
        }
        browser.call("Emulation.setFocusEmulationEnabled", json!({"enabled": true}));
        browser
    }

    fn receive(&mut self) -> Value {
        let mut message = Vec::new();
        self.replies.read_until(0, &mut message).unwrap();
        assert_eq!(message.pop(), Some(0), "chromium has ended, or is not installed");
        serde_json::from_slice(&message).unwrap()
    }

    #[track_caller]
    fn call(&mut self, method: &str, params: Value) -> Value {
        self.calls += 1;
        let mut request = json!({"id": self.calls, "method": method, "params": params});
        if let Some(session) = &self.session {
            request["sessionId"] = session[..].into();
        }
        write!(self.child.stdin.as_ref().unwrap(), "{request}\0").unwrap();
        loop {
            let mut message = self.receive();
            if message["id"] == self.calls {
                assert!(message["error"].is_null(), "{method}: {message}");
                return message["result"].take();
            }
            assert_ne!(message["method"], "Page.javascriptDialogOpening", "{message}");
            self.events.push(message);
        }
    }

    /// Returns once the page has loaded and is drawn.
    pub fn open(&mut self, file: &Path) {
        self.call("Page.navigate", json!({"url": format!("file://{}", file.display())}));
        let is_loaded = "location.protocol == 'file:' && document.readyState == 'complete'";
        crate::wait_until("the page has loaded", || self.eval(is_loaded) == true);
        self.draw();
    }

    /// Waits for the next frame.
    pub fn draw(&mut self) {
        self.eval("new Promise(done => requestAnimationFrame(() => setTimeout(done)))");
    }

    #[track_caller]
    pub fn eval(&mut self, expression: &str) -> Value {
        let params = json!({"expression": expression, "returnByValue": true, "awaitPromise": true});
        let mut answer = self.call("Runtime.evaluate", params);
        assert!(answer["exceptionDetails"].is_null(), "{expression}: {answer}");
        answer["result"]["value"].take()
    }

    /// The text of each element that matches `selector` and that a reader can see.
    pub fn shown(&mut self, selector: &str) -> Vec<String> {
        let all = format!("[...document.querySelectorAll({})]", json!(selector));
        let texts =
            self.eval(&format!("{all}.filter(one => one.checkVisibility()).map(one => one.textContent)"));
        serde_json::from_value(texts).unwrap()
    }

    /// `key` is a character, `Enter` or `Escape`.
    pub fn press(&mut self, key: &str) {
        let (text, code) = match key {
            "Enter" => ("\r", 13),
            "Escape" => ("", 27),
            _ => (key, 0),
        };
        for (kind, text) in [("keyDown", text), ("keyUp", "")] {
            let event = json!({"type": kind, "key": key, "text": text, "windowsVirtualKeyCode": code});
            self.call("Input.dispatchKeyEvent", event);
        }
    }

    pub fn type_in(&mut self, text: &str) {
        text.chars().for_each(|key| self.press(&key.to_string()));
    }

    /// `scheme` is `light` or `dark`.
    pub fn set_screen(&mut self, width: u32, height: u32, scheme: &str) {
        let size = json!({"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false});
        self.call("Emulation.setDeviceMetricsOverride", size);
        self.call(
            "Emulation.setEmulatedMedia",
            json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]}),
        );
        self.draw();
    }

    pub fn screenshot(&mut self, file: &Path) {
        let picture = self.call("Page.captureScreenshot", json!({}));
        let mut decode = std::process::Command::new("sh");
        decode.args(["-c", "base64 -d > \"$0\""]).arg(file);
        Outcome::fed(&mut decode, picture["data"].as_str().unwrap()).ok();
    }
}

impl Drop for Browser {
    /// It leaves when its pipe is closed.
    fn drop(&mut self) {
        let _ = self.child.wait();
    }
}
