//! Whether the gate is really in each runtime's path.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, SystemTime};

use super::adapter::findings::Findings;
use super::adapter::paths::{Site, executable};
use super::adapter::{Profile, Runtime};
use super::{known, seen};

/// For a client to print its version.
const PATIENCE: Duration = Duration::from_secs(20);

const FIND_IT: &str = "put the client that you use on PATH, and run `portero doctor` again";
const TRY_IT: &str = "start it here, let it run a subagent, and run `portero doctor` again";

type Version = [u32; 3];

pub struct Health {
    pub runtime: &'static str,
    /// The files that attach the gate. None, and no problem, means that it is not installed for this runtime.
    pub files: Vec<PathBuf>,
    /// What keeps subagents from being gated, or from working, each with its remedy.
    pub problems: Vec<String>,
    /// Why it is not certain that the gate works, although no problem was found, and how to find out.
    pub doubt: Option<(String, &'static str)>,
    pub versions: Vec<String>,
    /// When the runtime last called the gate, in any project.
    pub last_seen: Option<SystemTime>,
}

/// Every runtime, as it would start in `folder`.
pub fn check(folder: &Path) -> Vec<Health> {
    known::ALL.iter().map(|&runtime| of(runtime, &Site::at(folder))).collect()
}

pub(super) fn of(runtime: &dyn Runtime, site: &Site) -> Health {
    let profile = runtime.profile();
    let mut findings =
        Findings { runtime: profile.name, files: Vec::new(), problems: Vec::new(), hook: None };
    let failed = runtime.examine(site, &mut findings).err();
    let Findings { mut files, mut problems, .. } = findings;
    problems.extend(failed);
    problems.dedup();
    files.sort();
    files.dedup();

    let programs = runtime.programs().into_iter().filter(|_| !files.is_empty());
    let clients = Vec::from_iter(programs.filter_map(|name| Some((name, version_of(&executable(name)?)))));
    let last_seen = seen::last(profile.name);
    let attached = files.iter().filter_map(|file| file.metadata().ok()?.modified().ok()).max();
    let mut doubt = clients
        .is_empty()
        .then(|| (format!("`{}` is not on PATH, so its version is unknown", profile.name), FIND_IT));
    for &(name, version) in &clients {
        let Some(version) = version else {
            doubt = Some((format!("`{name} --version` gave no version"), FIND_IT));
            continue;
        };
        match compare(profile, version) {
            Err(problem) => problems.push(problem),
            // A call from this very version shows what its number cannot.
            Ok(Some(untested)) if last_seen < attached.max(Some(seen::since(name, &dotted(version)))) => {
                doubt =
                    Some((format!("{untested}, and no call from that version has reached the gate"), TRY_IT));
            }
            Ok(_) => {}
        }
    }
    let versions = clients.iter().filter_map(|&(_, version)| version.map(dotted)).collect();
    Health { runtime: profile.name, files, problems, doubt, versions, last_seen }
}

/// Fails for a version that the adapter cannot serve, and gives a doubt about one that is newer than the tested.
fn compare(profile: &Profile, version: Version) -> Result<Option<String>, String> {
    let installed = format!("{} {}", profile.title, dotted(version));
    match profile.versions.iter().find(|[oldest, _]| oldest[0] == version[0] && *oldest <= version) {
        Some(&[_, tested]) => {
            Ok((version > tested).then(|| format!("{installed} is newer than the tested {}", dotted(tested))))
        }
        None => {
            let known = profile
                .versions
                .iter()
                .map(|&[oldest, _]| format!("{} or a later {}.x", dotted(oldest), oldest[0]));
            Err(format!("the gate does not know {installed}: use {}", Vec::from_iter(known).join(", or ")))
        }
    }
}

fn dotted([major, minor, patch]: Version) -> String {
    format!("{major}.{minor}.{patch}")
}

fn version_of(program: &Path) -> Option<Version> {
    let mut client = Command::new(program)
        .arg("--version")
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .ok()?;
    let (mut output, (sender, printed)) = (client.stdout.take()?.take(4096), mpsc::channel());
    thread::spawn(move || sender.send(std::io::read_to_string(&mut output)));
    let printed = printed.recv_timeout(PATIENCE);
    let _ = client.kill().and_then(|()| client.wait());
    let numbers = |word: &str| {
        word.split('.').map(|part| part.parse().ok()).collect::<Option<Vec<u32>>>()?.try_into().ok()
    };
    printed.ok()?.ok()?.split(|c: char| !c.is_ascii_digit() && c != '.').find_map(numbers)
}
