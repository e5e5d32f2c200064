//! What a parent gives a subagent.

use std::collections::{BTreeSet, HashSet};

use serde::{Deserialize, Serialize};

use crate::{RelPath, visible};

/// One role and one task's authority, as the parent wrote it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Authority {
    pub role: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub surface: Vec<String>,
    /// Its surface is the workspace, less the surfaces of open grants.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub whole_workspace: bool,
    /// Where it may delete or rename, inside its surface.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub deletions: Vec<String>,
    /// Command patterns.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub allow: Vec<String>,
    /// Exact, required commands.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub checks: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub known_failures: Vec<String>,
    /// Ignored paths that land all the same.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub outputs: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub net: Vec<String>,
    /// The ports of its loopback that show on the host's.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub publish: Vec<String>,
    /// Identifiers, or paths that the subagent may read.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub skills: Vec<String>,
    /// The feature document.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub doc: Option<RelPath>,
    /// The spec items that the task names, such as `S3`. Empty means all of the document's.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub specs: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub baseline: Option<String>,
}

impl Authority {
    /// Adds what `more` gives. If that has a role, it replaces this one.
    pub fn widen(&mut self, more: Self) {
        if !more.role.is_empty() {
            self.role = more.role;
        }
        self.whole_workspace |= more.whole_workspace;
        let lists = [
            (&mut self.surface, more.surface),
            (&mut self.deletions, more.deletions),
            (&mut self.allow, more.allow),
            (&mut self.checks, more.checks),
            (&mut self.known_failures, more.known_failures),
            (&mut self.outputs, more.outputs),
            (&mut self.net, more.net),
            (&mut self.publish, more.publish),
            (&mut self.skills, more.skills),
            (&mut self.specs, more.specs),
        ];
        for (list, entries) in lists {
            let mut known: HashSet<String> = list.iter().cloned().collect();
            list.extend(entries.into_iter().filter(|entry| known.insert(entry.clone())));
        }
        self.doc = more.doc.or(self.doc.take());
        self.baseline = more.baseline.or(self.baseline.take());
    }

    pub fn published_ports(&self) -> Result<BTreeSet<u16>, String> {
        let port = |entry: &String| {
            let port = entry.parse().ok().filter(|port| *port > 0);
            port.ok_or_else(|| {
                format!(
                    "--publish `{}`: give one port from 1 to 65535, which is the same inside and out",
                    visible(entry)
                )
            })
        };
        self.publish.iter().map(port).collect()
    }

    /// Whether widening by `more` would change nothing.
    pub fn includes(&self, more: &Self) -> bool {
        let mut wider = self.clone();
        wider.widen(more.clone());
        wider == *self
    }

    /// An amendment as the words of a command line.
    pub fn flags(&self) -> Vec<String> {
        let role = (!self.role.is_empty()).then_some(("--role", &self.role));
        let lists = [
            ("--surface", &self.surface),
            ("--delete", &self.deletions),
            ("--allow", &self.allow),
            ("--output", &self.outputs),
            ("--net", &self.net),
            ("--publish", &self.publish),
        ];
        let entries = lists.into_iter().flat_map(|(flag, list)| list.iter().map(move |entry| (flag, entry)));
        let words = |(flag, value): (&str, &String)| match value.starts_with('-') {
            true => vec![format!("{flag}={value}")],
            false => vec![flag.to_owned(), value.clone()],
        };
        role.into_iter().chain(entries).flat_map(words).collect()
    }
}
