//! The flags of the searches that the gate answers itself.

use serde_json::{Value, json};

use super::{fixture, parent};

fn with(mut input: Value, more: Value) -> Value {
    input.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    input
}

#[test]
fn every_flag_of_claude_codes_search_counts() {
    let fx = fixture();
    fx.write("f.md", "one\nCsv a, Csv b\nthree\nfour\nCsv c\n## Log\nCsv old\n");
    let explorer = parent(&fx, "claude").delegate("a", "explorer", "Spec: f.md");
    let (first, last) = ("f.md:2:Csv a, Csv b\n", "f.md:5:Csv c\n");
    for (flags, expected) in [
        (json!({"pattern": "csv"}), "No matches.".into()),
        (json!({"pattern": "csv", "-i": true}), format!("{first}{last}")),
        (json!({"output_mode": "files_with_matches"}), "f.md\n".into()),
        (json!({"output_mode": "count", "-C": 1}), "f.md:2\n".into()),
        (json!({"-n": false}), "f.md:Csv a, Csv b\nf.md:Csv c\n".into()),
        (json!({"pattern": "Csv [ab]", "-o": true}), "f.md:2:Csv a\nf.md:2:Csv b\n".into()),
        (json!({"-B": "1"}), format!("f.md-1-one\n{first}--\nf.md-4-four\n{last}")),
        (
            json!({"pattern": "three", "context": 2, "-B": 0}),
            "f.md:3:three\nf.md-4-four\nf.md-5-Csv c\n".into(),
        ),
        (json!({"pattern": "three.four", "multiline": true}), "f.md:3:three\nf.md:4:four\n".into()),
        (json!({"offset": 1, "head_limit": 0}), last.into()),
        (json!({"head_limit": 1}), format!("{first}\n[There is more: narrow the search.]\n")),
    ] {
        let answer = explorer.call("Grep", with(json!({"pattern": "Csv", "path": "f.md"}), flags.clone()));
        let reason = answer.field("permissionDecisionReason").as_str().unwrap();
        assert_eq!(
            reason.split_once('\n').unwrap().1.replace(&format!("{}/", fx.project.display()), ""),
            expected,
            "{flags}"
        );
    }
    explorer.call("Grep", json!({"pattern": "Csv", "path": "f.md", "-A": "many"})).denied("`-A`");
}

#[test]
fn each_runtime_chooses_files_and_case_in_its_own_words() {
    let fx = fixture();
    fx.write("lib/x.py", "Nee.le\n").write("lib/y.ts", "Nee.le\n").write("lib/z.rs", "Needle\n");
    // With so many secrets to leave out, the gate searches for Claude Code too.
    for number in 0..101 {
        fx.write(format!("lib/.env.{number}"), "A=1");
    }
    for (runtime, flags, expected) in [
        ("claude", json!({"type": "py"}), "x"),
        ("claude", json!({"glob": "*.py,*.rs"}), "xz"),
        ("claude", json!({"glob": "*.{py,ts} !y.*"}), "x"),
        ("opencode", json!({"include": "*.{ts,rs}"}), "yz"),
        ("opencode", json!({"pattern": "nee.le", "literal": true, "caseSensitive": false}), "xy"),
        ("opencode", json!({"limit": 1}), "x"),
        ("pi", json!({"pattern": "nee.le", "ignoreCase": true, "glob": "*.rs"}), "z"),
        ("pi", json!({"literal": true}), "xy"),
    ] {
        let explorer = parent(&fx, runtime).start(runtime, "explorer", "Map it.");
        let tool = if runtime == "claude" { "Grep" } else { "grep" };
        let answer = explorer.call(tool, with(json!({"pattern": "Nee.le"}), flags.clone())).0.to_string();
        assert_eq!(
            String::from_iter("xyz".chars().filter(|name| answer.contains(&format!("lib/{name}.")))),
            expected,
            "{flags}: {answer}"
        );
    }
}
