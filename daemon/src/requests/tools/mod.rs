//! `read`, `grep` and `glob`: what a grant's commands would see, without starting one.

pub mod glob;
mod grep;
mod output;
mod scope;
mod tree;
mod walk;

use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use portero_policy::{decode, shell, visible};
use portero_protocol::{Done, Tool, exit};

use crate::error::Result;
use crate::requests::context::RequestContext;
use crate::requests::refusal::Denial;
use output::{BlockingWriter, Output};
use scope::Found;
pub use scope::{Content, ReadScope, Unseen};

const NOTHING_FOUND: u8 = 1;
/// What a shell reports for a program whose reader has gone.
const BROKEN_PIPE: u8 = 128 + 13;

/// One use of a tool.
struct Use<'c, 'g> {
    context: &'c mut RequestContext<'g>,
    scope: ReadScope,
    name: &'static str,
    /// For the ledger.
    command: String,
    /// The path as the caller gave it.
    given: PathBuf,
}

pub fn serve(context: &mut RequestContext<'_>, tool: Tool, output: OwnedFd) -> Result<Done> {
    let (scope, output) = (ReadScope::of(context)?, File::from(output));
    let start = |name, words: &[&String], given| {
        let words: Vec<_> = words.iter().map(|word| decode(word).to_string_lossy().into_owned()).collect();
        Use { context, scope, name, command: format!("{name} {}", shell::join(&words)), given }
    };
    match &tool {
        Tool::Read { path, offset, limit } => {
            start("read", &[path], decode(path).into()).read(*offset, *limit, output)
        }
        Tool::Grep(search) => {
            let query = grep::Query::new(search)?;
            let words: Vec<_> = [&search.pattern].into_iter().chain(&search.path).collect();
            let given = search.path.as_deref().map(decode).unwrap_or_default().into();
            start("grep", &words, given)
                .search(output, |scope, given, top, output| query.run(scope, given, top, output))
        }
        Tool::Glob { pattern } => {
            let (given, glob) = glob::split(pattern)?;
            start("glob", &[pattern], given).search(output, |scope, given, top, output| {
                Ok(glob::print(scope, given, top, &glob, output)?)
            })
        }
    }
}

impl Use<'_, '_> {
    fn read(mut self, offset: Option<usize>, limit: Option<usize>, output: File) -> Result<Done> {
        let content = match self.scope.open(&self.context.cwd.join(&self.given)) {
            Ok(content) => content,
            Err(unseen) => return self.unseen(unseen),
        };
        self.context.record_use(self.name, &self.command)?;
        // Holding the private layer while the caller reads would make the next command copy it.
        self.scope.private = None;
        let skipped = offset.unwrap_or(1).saturating_sub(1);
        match copy_lines(
            BufReader::with_capacity(64 << 10, content.reader()),
            skipped,
            limit,
            BlockingWriter::new(output, &self.context.cancel),
        ) {
            Ok(()) => Ok(self.context.done(0, None)),
            Err(error) => Ok(self.failed(&error)),
        }
    }

    /// `run` returns whether it left ignored paths out.
    fn search(
        mut self,
        output: File,
        run: impl FnOnce(&ReadScope, &Path, &Found, &Output) -> Result<bool, Unseen>,
    ) -> Result<Done> {
        let found = self.scope.find(&self.context.cwd.join(&self.given)).and_then(|top| {
            // A key is known by its content alone.
            top.file
                .iter()
                .try_for_each(|file| self.scope.content(top.skill.as_deref(), &top.folder, file).map(drop))?;
            Ok(top)
        });
        let top = match found {
            Ok(top) => top,
            Err(unseen) => return self.unseen(unseen),
        };
        self.context.record_use(self.name, &self.command)?;
        let output = Output::new(BlockingWriter::new(output, &self.context.cancel));
        let searched = run(&self.scope, &self.given, &top, &output);
        match searched.and_then(|skipped| Ok((skipped, output.finish()?))) {
            Ok((skipped, (any, notes))) => {
                self.context.notes.extend(notes);
                if skipped && !any {
                    self.context.notes.push(
                        "nothing found; paths that git ignores are left out unless you name them".into(),
                    );
                }
                Ok(self.context.done(if any { 0 } else { NOTHING_FOUND }, None))
            }
            Err(Unseen::Io(error)) => Ok(self.failed(&error)),
            Err(unseen) => self.unseen(unseen),
        }
    }

    fn unseen(mut self, unseen: Unseen) -> Result<Done> {
        let path = visible(&self.given.to_string_lossy());
        let denial = match unseen {
            Unseen::Secret => Denial::blocked("secret", format!("{path} is a secret")),
            Unseen::Outside => Denial::blocked(
                "workspace",
                format!("{path} leads outside the workspace, your skills and the files in your /tmp"),
            ),
            Unseen::Io(error) => {
                self.context.record_use(self.name, &self.command)?;
                return Ok(self.failed(&error));
            }
        };
        self.context.deny(Some(self.name), &self.command, &denial)
    }

    /// Exits as `cat`, `grep` and `ls` would.
    fn failed(&mut self, error: &io::Error) -> Done {
        if error.kind() == io::ErrorKind::BrokenPipe {
            return self.context.done(BROKEN_PIPE, None);
        }
        let path = if self.given.as_os_str().is_empty() { Path::new(".") } else { &self.given };
        self.context.notes.push(format!("cannot read {}: {error}", visible(&path.to_string_lossy())));
        self.context.done(if self.name == "grep" { exit::USAGE } else { NOTHING_FOUND }, None)
    }
}

/// Copies `limit` lines after the first `skipped`, in bounded memory however long they are.
fn copy_lines(
    mut from: impl BufRead,
    skipped: usize,
    limit: Option<usize>,
    mut to: impl Write,
) -> io::Result<()> {
    for _ in 0..skipped {
        if from.skip_until(b'\n')? == 0 {
            return Ok(());
        }
    }
    let Some(mut left) = limit else { return io::copy(&mut from, &mut to).map(drop) };
    while left > 0 {
        let bytes = from.fill_buf()?;
        if bytes.is_empty() {
            break;
        }
        let (lines, last) =
            memchr::memchr_iter(b'\n', bytes).take(left).fold((0, 0), |(lines, _), at| (lines + 1, at));
        let end = if lines == left { last + 1 } else { bytes.len() };
        to.write_all(&bytes[..end])?;
        from.consume(end);
        left -= lines;
    }
    Ok(())
}
