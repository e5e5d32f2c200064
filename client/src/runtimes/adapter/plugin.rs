//! The gate as a TypeScript plugin: one self-contained file, since runtimes load everything in their plugin folder.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::findings::Findings;
use super::{settings, stamp};

pub struct Plugin {
    /// Its place in the runtime's folder.
    pub file: &'static str,
    /// Its modules, each after those that it imports. The last one's default export is the plugin's.
    pub modules: &'static [&'static str],
}

impl Plugin {
    fn lines(&self) -> impl Iterator<Item = &'static str> {
        let is_own_import = |line: &str| line.starts_with("import ") && line.ends_with(".ts\";");
        let modules = [include_str!("hook.ts")].into_iter().chain(self.modules.iter().copied());
        modules.flat_map(str::lines).filter(move |line| !line.starts_with("export {") && !is_own_import(line))
    }

    /// The file's text. Each line `declare const NAME: TYPE;` becomes a constant with the value of that name.
    pub fn source(&self, program: &str, installed_at: &Path, mut values: Value) -> String {
        values["PORTERO"] = program.into();
        values["INSTALLED_AT"] = json!(installed_at.to_string_lossy());
        self.lines().fold(stamp::stamp("//", ""), |source, line| match declared(line) {
            Some((name, kind)) => source + &format!("const {name}: {kind} = {};\n", values[name]),
            None => source + line + "\n",
        })
    }

    /// Notes `file` as an attachment if it exists.
    pub fn find(&self, file: PathBuf, findings: &mut Findings) -> Result<(), String> {
        let Some(source) = settings::text(&file)? else { return Ok(()) };
        match constant(&source, "PORTERO").as_str() {
            Some(program) if stamp::is_intact(&source) => {
                findings.check_program(program, &file);
                let is_same = |(ours, theirs): (&str, &str)| ours == theirs || declared(ours).is_some();
                if !self.lines().zip(source.lines().skip(1)).all(is_same) {
                    findings.mend_by_init(format!("{} is from another release of Portero", file.display()));
                }
            }
            _ => findings
                .problems
                .push(format!("{} is not as init wrote it: remove it, and run init again", file.display())),
        }
        findings.files.push(file);
        Ok(())
    }
}

fn declared(line: &str) -> Option<(&str, &str)> {
    line.strip_prefix("declare const ")?.strip_suffix(';')?.split_once(": ")
}

/// The value that an installed plugin has for the constant `name`; null if it has none.
pub fn constant(source: &str, name: &str) -> Value {
    let start = format!("const {name}: ");
    let literal =
        source.lines().find_map(|line| line.strip_prefix(&start)?.split_once(" = ")?.1.strip_suffix(';'));
    literal.and_then(|literal| serde_json::from_str(literal).ok()).unwrap_or_default()
}
