//! Copies records to journald, in its native protocol.

use std::io;
use std::os::unix::net::UnixDatagram;
use std::path::PathBuf;

use portero_policy::visible;
use serde_json::{Map, Value};

use crate::record::Link;

/// Keeps a whole record within one datagram. The file has the rest.
const LONGEST_FIELD: usize = 8 << 10;

pub struct Journal {
    pub path: PathBuf,
    socket: Option<UnixDatagram>,
}

impl Default for Journal {
    fn default() -> Self {
        Self { path: "/run/systemd/journal/socket".into(), socket: None }
    }
}

impl Journal {
    /// Never waits: a slow journal must not hold a request up.
    pub fn send(&mut self, link: &Link, fields: &Map<String, Value>) -> io::Result<()> {
        let socket = match &self.socket {
            Some(socket) => socket,
            None => {
                let socket = UnixDatagram::unbound()?;
                socket.set_nonblocking(true)?;
                self.socket.insert(socket)
            }
        };
        socket.send_to(datagram(link, fields).as_bytes(), &self.path).map(drop)
    }
}

fn datagram(link: &Link, fields: &Map<String, Value>) -> String {
    let mut datagram = String::new();
    let mut add = |name: &str, value: &str| {
        // With newlines spelled out, no value can pose as another field.
        let value = visible(value);
        datagram.extend([name, "=", &value[..value.floor_char_boundary(LONGEST_FIELD)], "\n"]);
    };
    let text = |key: &str| fields.get(key).and_then(Value::as_str);
    let message: Vec<_> = ["event", "id", "verdict", "grant", "role", "command", "reason"]
        .into_iter()
        .filter_map(text)
        .collect();
    add("MESSAGE", &message.join(" "));
    add("PRIORITY", if matches!(text("verdict"), Some("denied" | "held" | "error")) { "4" } else { "6" });
    add("SYSLOG_IDENTIFIER", "portero");
    add("PORTERO_V", &link.v.to_string());
    add("PORTERO_SEQ", &link.seq.to_string());
    add("PORTERO_LEDGER", &link.ledger);
    add("PORTERO_HASH", &link.hash);
    for (key, value) in fields {
        let name = format!("PORTERO_{}", key.to_uppercase());
        match value {
            Value::Null => {}
            Value::String(text) => add(&name, text),
            other => add(&name, &crate::inert_json(&other.to_string())),
        }
    }
    datagram
}
