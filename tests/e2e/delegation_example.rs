//! Runs docs/delegation-example.md as it is written.

use crate::BINARY;
use portero_tests::Fixture;

const PAGE: &str = include_str!("../../docs/delegation-example.md");

fn blocks(language: &str) -> impl Iterator<Item = &'static str> {
    PAGE.split("```")
        .skip(1)
        .step_by(2)
        .filter_map(move |block| block.strip_prefix(language)?.strip_prefix('\n'))
}

#[test]
fn the_example_takes_a_feature_through_every_role() {
    let mut fixture = Fixture::empty(BINARY);
    let path = format!("{}:{}", fixture.binary.parent().unwrap().display(), fixture.env["PATH"]);
    fixture.set("PATH", path);
    let script: String = blocks("sh").collect();
    let mut outcome = fixture.bash(&format!("set -e\n{script}")).ok();
    outcome.stdout.push_str(&outcome.stderr);
    // Ids differ from run to run.
    let without_ids = |text: &str| text.replace(|c: char| c.is_ascii_digit(), "");
    let printed = without_ids(&outcome.stdout);
    for line in blocks("text").flat_map(str::lines) {
        assert!(printed.contains(&without_ids(line)), "the page shows {line:?}, but: {}", outcome.stdout);
    }
    assert!(fixture.read("tomli/tomli/__init__.py").contains("def load_path"));
    assert!(fixture.exists("tomli/tomli/__main__.py"));
}
