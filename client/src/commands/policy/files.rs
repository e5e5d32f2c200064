//! The policy files that apply here, with a draft in place of one of them.

use std::env;
use std::fs::File;
use std::path::{Path, PathBuf};

use portero_policy::layers::{Layer, Origin, Problem, Severity, Source};
use portero_policy::visible;
use portero_policy_files::{PolicyFile, Store, read_text};
use portero_protocol::{Home, project_around};

use crate::failure::Failure;

pub struct Files {
    pub home: Home,
    pub store: Store,
    pub workspace: PathBuf,
}

pub struct Draft {
    pub layer: Layer,
    /// `None` for a file that is already in its place.
    source: Option<Result<Source, Problem>>,
}

/// A problem with a file as a whole.
fn unreadable(file: &PolicyFile, why: &str) -> Problem {
    let at = Origin { layer: file.layer, file: file.path.to_string_lossy().into(), line: 1, column: 1 };
    Problem { severity: Severity::Error, at, message: visible(why) }
}

impl Files {
    pub fn find(named: Option<&Path>) -> Result<Self, Failure> {
        let home = Home::from_env().map_err(Failure::gate)?;
        let start = named.unwrap_or(".".as_ref());
        let start = start
            .canonicalize()
            .map_err(|error| Failure::usage(format!("the workspace {}: {error}", start.display())))?;
        let workspace =
            if named.is_some() { start } else { project_around(&start, env::home_dir().as_deref()) };
        Ok(Self { store: Store::new(home.policy.clone(), home.policy_state()), home, workspace })
    }

    pub fn draft(&self, path: &Path, layer: Option<Layer>) -> Result<Draft, Failure> {
        let opened = File::open(path)
            .map_err(|error| Failure::usage(format!("cannot read {}: {error}", path.display())))?;
        let is_same = |file: &PolicyFile| {
            file.path.canonicalize().is_ok_and(|real| path.canonicalize().is_ok_and(|ours| ours == real))
        };
        let in_place =
            self.store.files(Some(&self.workspace)).into_iter().find(is_same).map(|file| file.layer);
        let by_name = if path.ends_with("portero.toml") { Layer::Project } else { Layer::User };
        let layer = layer.or(in_place).unwrap_or(by_name);
        let file = PolicyFile { layer, path: path.to_owned() };
        let read = || {
            read_text(opened)
                .map(|text| self.store.source(&file, &text))
                .map_err(|why| unreadable(&file, &why))
        };
        Ok(Draft { layer, source: (in_place != Some(layer)).then(read) })
    }

    /// The files for `workspace` as they are now, with `draft` in its layer's place.
    pub fn sources(&self, workspace: Option<&Path>, draft: Option<&Draft>) -> Result<Vec<Source>, Problem> {
        let read = |file: PolicyFile| match draft
            .filter(|draft| draft.layer == file.layer)
            .and_then(|draft| draft.source.clone())
        {
            Some(source) => Some(source),
            None => file
                .read()
                .map(|text| text.map(|text| self.store.source(&file, &text)))
                .map_err(|why| unreadable(&file, &why))
                .transpose(),
        };
        self.store.files(workspace).into_iter().filter_map(read).collect()
    }
}

/// The same files, as they would be once the project's is trusted.
pub fn as_trusted(sources: &[Source]) -> Vec<Source> {
    sources.iter().map(|source| Source { trusted: true, ..source.clone() }).collect()
}

/// Each problem with its line shown.
pub fn render(problems: &[Problem], sources: &[Source]) -> String {
    let shown =
        problems.iter().map(|problem| match sources.iter().find(|source| source.layer == problem.at.layer) {
            Some(source) => format!("{}\n\n", problem.render(&source.text)),
            None => format!("error: {}: {}\n", visible(&problem.at.file), problem.message),
        });
    shown.collect()
}
