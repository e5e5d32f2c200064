//! `portero grep`.

use std::io;
use std::path::Path;

use grep_regex::{RegexMatcher, RegexMatcherBuilder};
use grep_searcher::{BinaryDetection, Searcher, SearcherBuilder, Sink, SinkContext, SinkMatch};
use portero_policy::{RelPath, Surface};
use portero_protocol::Search;
use rustix::fs::FileType;

use super::output::{BATCH, Output, shown};
use super::scope::{Content, Found, ReadScope, Unseen};
use super::tree::{Entry, Folder};
use super::walk::{Visitor, walk};
use crate::error::{Error, Result};

/// A file with a longer line is skipped, with a note.
const MAX_LINE: usize = 16 << 20;

pub struct Query<'a> {
    search: &'a Search,
    matcher: RegexMatcher,
    /// The `--glob`, and whether it names the files to search or, after `!`, those to skip.
    filter: Option<(Surface, bool)>,
}

impl<'a> Query<'a> {
    pub fn new(search: &'a Search) -> Result<Self> {
        let matcher = RegexMatcherBuilder::new()
            .case_insensitive(search.ignore_case)
            .fixed_strings(search.fixed)
            .multi_line(true)
            .crlf(true)
            .line_terminator(Some(b'\n'))
            .size_limit(10 << 20)
            .dfa_size_limit(10 << 20)
            .build(&search.pattern)
            .map_err(|error| Error::usage(format!("bad pattern (-F takes it literally): {error}")))?;
        let filter = search.glob.as_deref().map(|glob| {
            let (glob, keeps) = glob.strip_prefix('!').map_or((glob, true), |rest| (rest, false));
            let anywhere = if glob.contains('/') { "" } else { "**/" };
            Surface::new(&[format!("{anywhere}{glob}")]).map(|surface| (surface, keeps)).map_err(Error::usage)
        });
        Ok(Self { search, matcher, filter: filter.transpose()? })
    }

    /// Returns whether ignored paths were left out.
    pub fn run(
        &self,
        scope: &ReadScope,
        given: &Path,
        start: &Found,
        output: &Output,
    ) -> Result<bool, Unseen> {
        let grep = || Grep {
            query: self,
            // A clone has its own cache, for which no thread then waits.
            matcher: self.matcher.clone(),
            searcher: SearcherBuilder::new()
                .binary_detection(BinaryDetection::quit(0))
                .heap_limit(Some(MAX_LINE))
                .before_context(self.search.context.min(1000))
                .after_context(self.search.context.min(1000))
                .build(),
            scope,
            given,
            start,
            output,
        };
        match &start.file {
            Some(file) => grep().search(&start.folder, file).map(|_| false),
            None => Ok(walk(scope, start, grep)?),
        }
    }
}

struct Grep<'a> {
    query: &'a Query<'a>,
    matcher: RegexMatcher,
    searcher: Searcher,
    scope: &'a ReadScope,
    given: &'a Path,
    start: &'a Found,
    output: &'a Output,
}

impl Grep<'_> {
    /// False once nobody reads the output.
    fn search(&mut self, folder: &Folder, entry: &Entry) -> Result<bool, Unseen> {
        let start = self.start.file.as_ref().map_or(&self.start.folder.path, |file| &file.path);
        let name = || shown(self.given, start, &entry.path);
        let mut printer = Printer {
            name: std::cell::LazyCell::new(name),
            path: &entry.path,
            names_only: self.query.search.files,
            output: self.output,
            lines: Vec::new(),
            is_read: true,
        };
        let searched = match self.scope.content(self.start.skill.as_deref(), folder, entry)? {
            Content::Whole(file) => self.searcher.search_reader(&self.matcher, file, &mut printer),
            Content::Filtered(bytes) => self.searcher.search_slice(&self.matcher, &bytes, &mut printer),
        };
        printer.send();
        searched?;
        Ok(printer.is_read)
    }
}

impl Visitor for Grep<'_> {
    fn wants(&self, _: &RelPath) -> bool {
        true
    }

    fn visit(&mut self, folder: &Folder, entry: &Entry) -> bool {
        let is_wanted = self.query.filter.as_ref().is_none_or(|(glob, keeps)| {
            let from_start = RelPath::within(&self.start.folder.path, &entry.path);
            (glob.covers(&entry.path) || from_start.is_some_and(|path| glob.covers(&path))) == *keeps
        });
        if entry.kind != FileType::RegularFile || !is_wanted {
            return true;
        }
        self.search(folder, entry).unwrap_or_else(|unseen| {
            if let Unseen::Io(error) = unseen {
                self.unreadable(&entry.path, &error);
            }
            true
        })
    }

    fn unreadable(&mut self, path: &RelPath, error: &io::Error) {
        self.output.note(path, error);
    }
}

/// Prints one file's matches as `path:line:text`.
struct Printer<'a, F> {
    name: std::cell::LazyCell<Vec<u8>, F>,
    path: &'a RelPath,
    names_only: bool,
    output: &'a Output,
    lines: Vec<u8>,
    is_read: bool,
}

impl<F: FnOnce() -> Vec<u8>> Printer<'_, F> {
    fn line(&mut self, mark: char, number: Option<u64>, text: &[u8]) -> bool {
        self.lines.extend_from_slice(&self.name);
        if !self.names_only {
            self.lines.extend_from_slice(format!("{mark}{}{mark}", number.unwrap_or(0)).as_bytes());
            self.lines.extend_from_slice(text.strip_suffix(b"\n").unwrap_or(text));
        }
        self.lines.push(b'\n');
        if self.lines.len() > BATCH / 8 {
            self.send();
        }
        self.is_read && !self.names_only
    }

    fn send(&mut self) {
        if !self.lines.is_empty() {
            self.is_read = self.output.add(self.path, std::mem::take(&mut self.lines));
        }
    }
}

impl<F: FnOnce() -> Vec<u8>> Sink for Printer<'_, F> {
    type Error = io::Error;

    fn matched(&mut self, _: &Searcher, found: &SinkMatch) -> io::Result<bool> {
        Ok(self.line(':', found.line_number(), found.bytes()))
    }

    fn context(&mut self, _: &Searcher, near: &SinkContext) -> io::Result<bool> {
        Ok(self.names_only || self.line('-', near.line_number(), near.bytes()))
    }

    fn context_break(&mut self, _: &Searcher) -> io::Result<bool> {
        self.lines.extend_from_slice(if self.names_only { b"" } else { b"--\n" });
        Ok(true)
    }
}
