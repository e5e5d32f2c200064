//! The shell commands that workers run.

use super::request::{Effect, Intent};
use super::tree::overlap;
use super::world::World;

/// One edit, or several that share no path.
#[derive(Default)]
pub struct Edit {
    pub script: String,
    pub effects: Vec<Effect>,
    /// Every path that it names.
    pub paths: Vec<String>,
    /// The paths whose old content it drops.
    pub replaced: Vec<String>,
    /// It deletes or renames something.
    pub removes: bool,
}

/// Gives `None` if the area has nothing to apply it to.
type Maker = fn(&mut World, &str) -> Option<Edit>;

const MAKERS: [(usize, Maker); 8] = [
    (8, World::append),
    (3, World::overwrite),
    (4, World::create),
    (1, World::make_directory),
    (1, World::rename_file),
    (1, World::rename_directory),
    (1, World::delete_file),
    (1, World::delete_directory),
];

fn parent(path: &str) -> &str {
    path.rsplit_once('/').unwrap().0
}

impl World {
    /// Up to `most` edits in `area`, and at least one.
    pub fn plan_edits(&mut self, area: &str, most: usize) -> Edit {
        let mut all = Edit::default();
        let mut scripts = Vec::new();
        let mut tries = 0;
        while tries < most || all.paths.is_empty() {
            tries += 1;
            let is_apart = |edit: &Edit| !edit.paths.iter().any(|a| all.paths.iter().any(|b| overlap(a, b)));
            if let Some(edit) = self.random.weighted(&MAKERS)(self, area).filter(is_apart) {
                scripts.push(edit.script);
                all.effects.extend(edit.effects);
                all.paths.extend(edit.paths);
                all.replaced.extend(edit.replaced);
                all.removes |= edit.removes;
            }
        }
        Edit { script: scripts.join(" && "), ..all }
    }

    /// What `edit` means for the tree as it is now.
    pub fn intent_of(&self, edit: &Edit) -> Intent {
        let may_displace = edit.replaced.iter().flat_map(|path| self.tree.persons_lines(path)).collect();
        Intent { effects: edit.effects.clone(), may_displace }
    }

    fn pick_directory(&mut self, area: &str) -> Option<String> {
        Some(self.pick_directory_name(area)).filter(|path| self.tree.has(path))
    }

    /// Makes the directory of `path` first, if need be.
    fn with_parent(&self, path: &str, script: String) -> String {
        if self.tree.has(parent(path)) { script } else { format!("mkdir -p {} && {script}", parent(path)) }
    }

    fn write_line(&mut self, redirection: &str, path: String) -> Edit {
        let line = self.new_line("worker");
        Edit {
            script: self.with_parent(&path, format!("echo {line} {redirection} {path}")),
            paths: vec![path.clone()],
            effects: vec![Effect::HasLine { path, line }],
            ..Edit::default()
        }
    }

    fn append(&mut self, area: &str) -> Option<Edit> {
        self.pick_file(area).map(|path| self.write_line(">>", path))
    }

    fn overwrite(&mut self, area: &str) -> Option<Edit> {
        self.pick_file(area).map(|path| Edit { replaced: vec![path.clone()], ..self.write_line(">", path) })
    }

    fn create(&mut self, area: &str) -> Option<Edit> {
        let path = self.pick_file_name(area);
        (!self.tree.has(&path)).then(|| self.write_line(">", path))
    }

    fn make_directory(&mut self, area: &str) -> Option<Edit> {
        let path = self.pick_directory_name(area);
        (!self.tree.has(&path)).then(|| Edit {
            script: format!("mkdir -p {path}"),
            effects: vec![Effect::Exists(path.clone())],
            paths: vec![path],
            ..Edit::default()
        })
    }

    fn delete(&self, path: String) -> Edit {
        Edit {
            script: format!("rm -r {path}"),
            // A directory stays if somebody has put another file into it since.
            effects: self.tree.files(&path).cloned().map(Effect::Gone).collect(),
            paths: vec![path.clone()],
            replaced: vec![path],
            removes: true,
        }
    }

    fn delete_file(&mut self, area: &str) -> Option<Edit> {
        self.pick_file(area).map(|path| self.delete(path))
    }

    fn delete_directory(&mut self, area: &str) -> Option<Edit> {
        self.pick_directory(area).map(|path| self.delete(path))
    }

    fn rename(&self, from: String, to: String) -> Edit {
        let mut effects = vec![Effect::Exists(to.clone())];
        effects.extend(self.tree.files(&from).cloned().map(Effect::Gone));
        Edit {
            script: self.with_parent(&to, format!("mv -T {from} {to}")),
            effects,
            paths: vec![from, to.clone()],
            replaced: vec![to],
            removes: true,
        }
    }

    /// The new name may be another file's.
    fn rename_file(&mut self, area: &str) -> Option<Edit> {
        let from = self.pick_file(area)?;
        let to = self.pick_file_name(area);
        (from != to).then(|| self.rename(from, to))
    }

    fn rename_directory(&mut self, area: &str) -> Option<Edit> {
        let from = self.pick_directory(area)?;
        let to = self.pick_directory_name(area);
        (!self.tree.has(&to)).then(|| self.rename(from, to))
    }
}
