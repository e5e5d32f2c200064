//! Other sandboxes, each set up as near as it gets to: write only `src/`, read no `.env`.

use std::path::PathBuf;

use crate::Bench;
use crate::request::PAUSE;
use crate::timing::{interleave, time};
use crate::trees::{gated, gated_worker};

const CODEX_CONFIG: &str = "default_permissions = \"worker\"\n[permissions.worker.filesystem]\n\":root\" = \"read\"\n\
                            [permissions.worker.filesystem.\":project_roots\"]\n\"src\" = \"write\"\n\"**/.env\" = \"none\"\n";
const SRT_SETTINGS: &str = r#"{"network": {"allowedDomains": [], "deniedDomains": []},
    "filesystem": {"denyRead": ["**/.env"], "allowWrite": ["src"], "denyWrite": []}}"#;

fn installed(program: &str) -> Option<PathBuf> {
    std::env::split_paths(&std::env::var_os("PATH")?).map(|dir| dir.join(program)).find(|path| path.is_file())
}

fn has_network() -> bool {
    std::fs::read_to_string("/proc/net/route").map_or(true, |routes| routes.lines().count() > 1)
}

pub fn compare(bench: &mut Bench) {
    let mut fx = bench.tree(100_000);
    let worker = gated_worker(&fx);
    fx.write(fx.home.join(".codex/config.toml"), CODEX_CONFIG)
        .write(fx.home.join(".srt-settings.json"), SRT_SETTINGS);
    fx.set("PATH", std::env::var_os("PATH").unwrap());
    for (name, program, flags) in [
        // It has no globs, so it hides only the secret that is named. `@` is the project.
        (
            "sandlock",
            "sandlock",
            "run -r /usr -r /bin -r /lib -r /lib64 -r /etc -r @ -w @/src --fs-deny @/.env -- bash -c",
        ),
        ("Codex's sandbox", "codex", "sandbox -- bash -c"),
        ("sandbox-runtime", "srt", "-c"),
    ] {
        let Some(path) = installed(program) else {
            bench.table.notes.push(format!("{name} was not measured: `{program}` is not on PATH."));
            continue;
        };
        if program == "codex" && has_network() {
            bench
                .table
                .notes
                .push(format!("{name} was not measured: an agent client runs only under `unshare --net`."));
            continue;
        }
        let peer = |script: &str| {
            let mut command = fx.program(&path);
            command
                .args(flags.split(' ').map(|flag| flag.replace('@', fx.project.to_str().unwrap())))
                .arg(script);
            command
        };
        let tried = portero_tests::Outcome::from(peer("cat .env README.md").output().unwrap());
        if !tried.stdout.contains("# demo") || tried.stdout.contains(portero_tests::CANARY) {
            bench.table.notes.push(format!(
                "{name} was not measured: it did not run with `.env` hidden ({}).",
                tried.stderr.trim()
            ));
            continue;
        }
        let mut request = gated(&fx, &worker, "true");
        let [ours, theirs] = interleave(
            bench.scaled(30),
            1,
            PAUSE,
            [&mut || time(&mut request), &mut || time(&mut peer("true"))],
        );
        bench.table.ratio(&format!("Warm request beside {name}"), &ours, (name, &theirs), None);
    }
}
