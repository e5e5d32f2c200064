//! `init --relaxed`: sets the mode in the project's policy, or in the user's.

use std::path::Path;

use portero_policy::Policy;
use portero_policy::layers::{Entry, Layer, Source};
use portero_policy::settings::Mode;
use portero_policy_files::{PolicyFile, Store};
use toml_edit::DocumentMut;

use super::plan::Plan;

/// Adds the edit to `plan`, and gives the file with its new text. Without a `project`, that is the user's.
pub fn plan(plan: &mut Plan, store: &Store, project: Option<&Path>) -> Result<(PolicyFile, String), String> {
    let (mut files, mut sources) = (store.files(project), Vec::new());
    for file in &files {
        let text = file.read().map_err(|why| format!("{}: {why}", file.path.display()))?;
        sources.push(store.source(file, &text.unwrap_or_default()));
    }
    let load = |sources: &[Source]| Policy::load(sources).map_err(|problems| problems[0].to_string());
    let before = load(&sources)?;
    let (file, own) = files.pop().zip(sources.last_mut()).ok_or("there is no policy file")?;

    let mut document: DocumentMut = own.text.parse().map_err(|error| format!("{}: {error}", own.name))?;
    if document.get("mode").and_then(|mode| mode.as_str()) != Some("relaxed") {
        document["mode"] = toml_edit::value("relaxed");
        plan.put(file.path.clone(), Some(document.to_string()))?;
    }
    let text = document.to_string();
    (own.text, own.trusted) = (text[..].into(), true);
    let after = load(&sources)?;
    if after.settings().mode != Mode::Relaxed {
        let lock = after.ignored().iter().find(|problem| problem.message.starts_with("`mode`"));
        return Err(lock.map_or("the mode is locked".into(), |problem| problem.message.clone()));
    }
    // Trust covers a whole file, and the user has asked for only one line of it.
    let is_gained = |entry: &Entry| {
        entry.key != ["mode"]
            && !before.entries().iter().any(|old| (&old.key, &old.value) == (&entry.key, &entry.value))
    };
    if file.layer == Layer::Project && after.entries().iter().any(is_gained) {
        return Err(format!(
            "{} loosens the policy in other ways, and is not trusted. Read it, and run `portero policy trust` first",
            file.path.display()
        ));
    }
    Ok((file, text))
}
