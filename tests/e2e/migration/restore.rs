//! Unpacks a scenario of `state-v1/state.txt`, whose format `state-v1/capture` describes.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::time::{SystemTime, UNIX_EPOCH};

use portero_tests::Fixture;

const CAPTURE: &str = include_str!("../state-v1/state.txt");

/// A fixture with that scenario's workspace, ledger and state, on which no daemon has run yet.
pub fn restore(scenario: &str) -> Fixture {
    let mut fx = Fixture::empty(crate::binary::under_test());
    fx.set("PORTERO_HOOK_TIMEOUT", "300");
    let root = fx.root.to_str().unwrap();
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_millis();
    let capture = format!("\n{}", CAPTURE.strip_suffix('\n').unwrap());
    let prefix = format!("{scenario} ");
    for entry in capture.split("\n>>> ").filter_map(|entry| entry.strip_prefix(&prefix)) {
        let (header, content) = entry.split_once('\n').unwrap_or((entry, ""));
        let [kind, mode, path] = header.split(' ').collect::<Vec<_>>().try_into().unwrap();
        let hash = |file: &str| format!("{:.32}", blake3::hash(format!("{root}/{file}").as_bytes()).to_hex());
        let path = fx.root.join(expand(path, "HASH", hash));
        if kind == "dir" {
            fs::create_dir_all(&path).unwrap();
        } else {
            let content = expand(content, "AGO", |age| (now - age.parse::<u128>().unwrap()).to_string());
            fs::write(&path, content.replace("@ROOT@", root)).unwrap();
        }
        fs::set_permissions(path, Permissions::from_mode(u32::from_str_radix(mode, 8).unwrap())).unwrap();
    }
    assert!(fx.gate.exists(), "the capture has no scenario {scenario}");
    fx.bash("git init -qb main").ok();
    fx
}

/// A token or an id that the capture noted under `name`.
pub fn fact(fx: &Fixture, name: &str) -> String {
    fx.read(fx.root.join("facts").join(name))
}

/// Replaces each `@NAME(ARGUMENT)@` with the value of its argument.
fn expand(text: &str, name: &str, value: impl Fn(&str) -> String) -> String {
    let opening = format!("@{name}(");
    let mut pieces = text.split(&opening);
    let mut expanded = pieces.next().unwrap().to_owned();
    for (argument, rest) in pieces.map(|piece| piece.split_once(")@").unwrap()) {
        expanded += &(value(argument) + rest);
    }
    expanded
}
