//! The policy in force for each workspace.

use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use portero_policy::layers::{Layer, Source};
use portero_policy::{Policy, visible};

use crate::file::{PolicyFile, Stamp};
use crate::records::Records;

const SYSTEM_FILE: &str = "/etc/portero/policy.toml";

/// Past this many workspaces, what is remembered about them is read again.
const MAX_SLOTS: usize = 256;

/// Of one file's problems or ignored entries, a request shows this many.
const MAX_SHOWN: usize = 3;

#[derive(Clone, Debug)]
pub struct Loaded {
    pub policy: Arc<Policy>,
    /// The files behind it, or their last good copies.
    pub sources: Vec<Source>,
    /// Broken edits, to be shown with every request.
    pub problems: Vec<String>,
    /// Entries that are ignored, to be shown once: when `is_untold`.
    pub notes: Vec<String>,
    /// No earlier call gave this policy with these problems.
    pub reloaded: bool,
    /// No earlier call for a workspace did. A call for none has nobody to tell.
    pub is_untold: bool,
}

/// The layers down to one file.
struct Stack {
    loaded: Result<Loaded, String>,
    is_new: AtomicBool,
    is_untold: AtomicBool,
}

/// What a file held, if it exists.
type Content = Result<Option<Source>, String>;

struct Slot {
    /// Of the file and of its trust record. `None` if they cannot vouch for `content`.
    stamps: Option<(Stamp, Option<Stamp>)>,
    content: Content,
    /// The text in force. The inner `None` says that the policy was last good without the file.
    good: Option<Option<String>>,
    above: Arc<Stack>,
    stack: Arc<Stack>,
}

pub struct Store {
    system: PolicyFile,
    user: PolicyFile,
    trusted: Records,
    last_good: Records,
    built_in: Arc<Stack>,
    slots: Mutex<HashMap<PathBuf, Slot>>,
}

impl Stack {
    fn new(loaded: Result<Loaded, String>) -> Arc<Self> {
        Arc::new(Self { loaded, is_new: AtomicBool::new(true), is_untold: AtomicBool::new(true) })
    }
}

fn summary(lines: impl ExactSizeIterator<Item = String>) -> Vec<String> {
    let more = lines.len().saturating_sub(MAX_SHOWN);
    lines
        .take(MAX_SHOWN)
        .chain((more > 0).then(|| format!("and {more} more: see `portero policy check`")))
        .collect()
}

impl Store {
    /// `state` is a private folder for trust records and last good copies.
    pub fn new(user_policy: PathBuf, state: PathBuf) -> Self {
        let policy = Arc::new(Policy::builtin());
        let loaded = Loaded {
            policy,
            sources: Vec::new(),
            problems: Vec::new(),
            notes: Vec::new(),
            reloaded: false,
            is_untold: false,
        };
        Self {
            system: PolicyFile { layer: Layer::System, path: SYSTEM_FILE.into() },
            user: PolicyFile { layer: Layer::User, path: user_policy },
            trusted: Records(state.join("trusted")),
            last_good: Records(state.join("last-good")),
            built_in: Stack::new(Ok(loaded)),
            slots: Mutex::default(),
        }
    }

    /// The files that would apply, in order, whether or not they exist.
    pub fn files(&self, workspace: Option<&Path>) -> Vec<PolicyFile> {
        [self.system.clone(), self.user.clone()]
            .into_iter()
            .chain(workspace.map(PolicyFile::of_project))
            .collect()
    }

    /// The policy as the files stand now. An error means that there is none, so nothing may run.
    pub fn current(&self, workspace: Option<&Path>) -> Result<Loaded, String> {
        let mut slots = self.slots.lock().unwrap_or_else(PoisonError::into_inner);
        if slots.len() > MAX_SLOTS {
            slots.retain(|path, _| [&self.system.path, &self.user.path].contains(&path));
        }
        let files = self.files(workspace);
        let stack =
            files.iter().fold(self.built_in.clone(), |above, file| self.refresh(&mut slots, file, above));
        let loaded = stack.loaded.clone()?;
        let reloaded = stack.is_new.swap(false, Ordering::Relaxed);
        let is_untold = workspace.is_some() && stack.is_untold.swap(false, Ordering::Relaxed);
        Ok(Loaded { reloaded, is_untold, ..loaded })
    }

    /// `text` as the content of `file`.
    pub fn source(&self, file: &PolicyFile, text: &str) -> Source {
        let trusted = file.layer != Layer::Project || self.trusted.get(&file.path).as_deref() == Some(text);
        Source { layer: file.layer, name: file.path.display().to_string(), text: text.into(), trusted }
    }

    /// Lets a project's file loosen the policy for as long as it holds `text`.
    pub fn trust(&self, file: &PolicyFile, text: &str) -> io::Result<()> {
        self.trusted.set(&file.path, text)
    }

    /// Takes that back. False if the file was never trusted.
    pub fn distrust(&self, file: &PolicyFile) -> io::Result<bool> {
        self.trusted.remove(&file.path)
    }

    fn refresh(
        &self,
        slots: &mut HashMap<PathBuf, Slot>,
        file: &PolicyFile,
        above: Arc<Stack>,
    ) -> Arc<Stack> {
        let Ok(base) = &above.loaded else { return above };
        let stamp = Stamp::of(&file.path);
        let may_be_trusted = file.layer == Layer::Project && matches!(stamp, Stamp::Found { .. });
        let stamps = (stamp, may_be_trusted.then(|| Stamp::of(&self.trusted.path_for(&file.path))));
        let mut known = slots.get_mut(&file.path).filter(|slot| Arc::ptr_eq(&slot.above, &above));
        if let Some(slot) = known.as_ref().filter(|slot| slot.stamps == Some(stamps)) {
            return slot.stack.clone();
        }
        let is_settled = stamp.is_settled() && stamps.1.is_none_or(Stamp::is_settled);
        let content = file.read().map(|text| text.map(|text| self.source(file, &text)));
        // A refusal may be mended without touching the file, as by a chmod of its folder.
        let stamps = Some(stamps).filter(|_| is_settled && content.is_ok());
        if let Some(slot) = known.take_if(|slot| slot.content == content) {
            slot.stamps = stamps;
            return slot.stack.clone();
        }
        let before = slots.remove(&file.path);
        let was_absent = before.as_ref().is_none_or(|slot| slot.content == Ok(None));
        let mut good = before.and_then(|slot| slot.good);
        let loaded = self.load(file, base, &content, &mut good);
        // Workspaces without a file of their own share one stack, so its news is told once.
        let stack = if was_absent && content == Ok(None) && file.layer == Layer::Project {
            above.clone()
        } else {
            Stack::new(loaded)
        };
        slots.insert(file.path.clone(), Slot { stamps, content, good, above, stack: stack.clone() });
        stack
    }

    /// Loads `content`, or else the last `good` text, which it keeps up to date.
    fn load(
        &self,
        file: &PolicyFile,
        base: &Loaded,
        content: &Content,
        good: &mut Option<Option<String>>,
    ) -> Result<Loaded, String> {
        let name = visible(&file.path.display().to_string());
        let text = content
            .clone()
            .map(|found| found.map(|source| source.text.to_string()))
            .map_err(|why| format!("{name}: {why}"));
        let problem = match text.and_then(|text| Ok((self.on_top(file, base, text.as_deref())?, text))) {
            Ok((mut loaded, text)) => {
                let kept = match &text {
                    Some(text) => self.last_good.set(&file.path, text),
                    None => self.last_good.remove(&file.path).map(drop),
                };
                loaded.notes.extend(
                    kept.err().map(|error| format!("no last good copy of {name} could be kept: {error}")),
                );
                *good = Some(text);
                return Ok(loaded);
            }
            Err(problem) => problem,
        };
        *good = good.take().or_else(|| self.last_good.get(&file.path).map(Some));
        let fallback = good.as_ref().and_then(|text| self.on_top(file, base, text.as_deref()).ok());
        let mut loaded =
            fallback.ok_or_else(|| format!("{problem} (there is no last good policy, so nothing runs)"))?;
        loaded.problems.push(format!("{problem} (the last good policy stays in force)"));
        Ok(loaded)
    }

    fn on_top(&self, file: &PolicyFile, base: &Loaded, text: Option<&str>) -> Result<Loaded, String> {
        let Some(text) = text else { return Ok(base.clone()) };
        let sources = [&base.sources[..], &[self.source(file, text)]].concat();
        let policy = Policy::load(&sources)
            .map_err(|problems| summary(problems.iter().map(ToString::to_string)).join("; "))?;
        let notes = summary(policy.ignored().iter().map(ToString::to_string));
        Ok(Loaded { policy: Arc::new(policy), sources, notes, ..base.clone() })
    }
}

#[cfg(test)]
mod tests;
