//! The README's first screen shows real output.

use crate::fixture;

#[test]
fn the_session_runs_as_shown() {
    let (_, rest) = include_str!("../../README.md").split_once("```console\n").unwrap();
    let (shown, _) = rest.split_once("```").unwrap();
    let (commands, output): (Vec<_>, Vec<_>) = shown.lines().partition(|line| line.starts_with("$ "));
    let script: String = commands.iter().map(|line| format!("{}\n", &line[2..])).collect();
    let mut fx = fixture().on_tier("overlay");
    let path = format!("{}:{}", fx.binary.parent().unwrap().display(), fx.env["PATH"]);
    let printed = fx.set("PATH", path).bash(&format!("exec 2>&1\n{script}")).ok().stdout;
    assert_eq!(printed.lines().collect::<Vec<_>>(), output);
}
