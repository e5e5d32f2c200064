//! What runs, or steers an agent, outside the gate is held unless the surface names it.

use crate::fixture;

#[test]
fn such_a_file_lands_only_by_name_or_by_approval() {
    let fx = fixture();
    fx.bash(
        "mkdir tools; touch tools/linked docs/rules.md; ln -s docs/rules.md CLAUDE.md; git config include.path ../team.cfg
         git config core.hooksPath githooks; git init -q nested; ln -s ../../../tools/linked nested/.git/hooks/pre-push",
    )
    .ok();
    for file in [
        ".husky/pre-commit",
        ".pre-commit-config.yaml",
        ".vscode/tasks.json",
        ".devcontainer/Dockerfile",
        "src/AGENTS.md",
        ".agents/skills/a/SKILL.md",
        "githooks/pre-commit",
        "tools/linked",
        "team.cfg",
        "docs/rules.md",
    ] {
        let write = format!("mkdir -p $(dirname {file}); echo '#' >> {file}");
        let run = |surface: &str| fx.run_with(&["--role", "worker", "--surface", surface], &write);
        run(".").held("steering");
        let id = run("**").held("steering").id();
        fx.portero(&["approve", &id]).ok();
        run(file).ok();
        assert_eq!(fx.read(file), "#\n#\n");
    }
    let worker = fx.worker("**");
    fx.run(&worker, "mkdir -p a; ln -s ../docs a/.vscode").held("steering");
    fx.run(&worker, "echo x > tools/other; echo x > .vscode/extensions.json").ok();
}
