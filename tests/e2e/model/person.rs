//! The person's edits. Each adds one line and removes none, so only the gate can make a line vanish.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

use super::tree::PERSON;
use super::world::World;

pub fn append_line(file: &Path, line: &str) {
    writeln!(File::options().append(true).open(file).unwrap(), "{line}").unwrap();
}

impl World {
    pub fn edit_as_person(&mut self) {
        let area = self.pick_area();
        let existing = self.pick_file(area).filter(|_| !self.random.one_in(4));
        let path = existing.unwrap_or_else(|| self.pick_file_name(area));
        self.edit_file_as_person(&path);
        self.tree = self.read_tree();
    }

    /// Makes the file, appends to it in place, or saves it by a rename as many editors do.
    pub fn edit_file_as_person(&mut self, path: &str) {
        let file = self.fx.project.join(path);
        let line = self.new_line(PERSON);
        if !file.exists() {
            self.trace(format!("the person creates {path} with {line}"));
            self.fx.write(path, line + "\n");
        } else if self.random.one_in(2) {
            self.trace(format!("the person appends {line} to {path}"));
            append_line(&file, &line);
        } else {
            let text = self.fx.read(path);
            let mut lines: Vec<_> = text.lines().collect();
            let at = self.random.below(lines.len() + 1);
            lines.insert(at, &line);
            self.trace(format!("the person saves {path} by a rename, with {line} as line {}", at + 1));
            let draft = file.with_file_name("draft");
            fs::write(&draft, lines.join("\n") + "\n").and_then(|()| fs::rename(draft, file)).unwrap();
        }
    }

    /// In the middle of a request, the person edits one of `paths` or something else, or the parent uses git.
    pub fn interfere_near(&mut self, paths: &[String]) {
        if self.random.one_in(4) {
            return self.run_git();
        }
        let path = match self.random.pick(paths).filter(|_| !self.random.one_in(4)) {
            Some(file) if file.rsplit('/').next().unwrap().starts_with('f') => file.clone(),
            Some(directory) => format!("{directory}/f{}", self.random.below(3)),
            None => {
                let area = self.pick_area();
                self.pick_file_name(area)
            }
        };
        self.edit_file_as_person(&path);
    }
}
