//! `portero grep`.

use std::io;
use std::path::Path;

use grep_matcher::Matcher;
use grep_regex::{RegexMatcher, RegexMatcherBuilder};
use grep_searcher::{BinaryDetection, Searcher, SearcherBuilder, Sink, SinkContext, SinkMatch};
use ignore::types::{Types, TypesBuilder};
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
    /// Each glob, and whether it names the files to search or, after `!`, those to skip.
    globs: Vec<(Surface, bool)>,
    types: Option<Types>,
}

impl<'a> Query<'a> {
    pub fn new(search: &'a Search) -> Result<Self> {
        let matcher = RegexMatcherBuilder::new()
            .case_insensitive(search.ignore_case)
            .fixed_strings(search.fixed)
            .multi_line(true)
            .dot_matches_new_line(search.multiline)
            .crlf(true)
            .line_terminator((!search.multiline).then_some(b'\n'))
            .size_limit(10 << 20)
            .dfa_size_limit(10 << 20)
            .build(&search.pattern)
            .map_err(|error| Error::usage(format!("bad pattern (-F takes it literally): {error}")))?;
        let globs = search.glob.iter().chain(&search.more_globs).map(|glob| {
            let (glob, keeps) = glob.strip_prefix('!').map_or((&glob[..], true), |rest| (rest, false));
            let anywhere = if glob.contains('/') { "" } else { "**/" };
            Surface::new(&[format!("{anywhere}{glob}")]).map(|surface| (surface, keeps)).map_err(Error::usage)
        });
        let types =
            search.file_type.as_ref().map(|name| TypesBuilder::new().add_defaults().select(name).build());
        Ok(Self {
            search,
            matcher,
            globs: globs.collect::<Result<_>>()?,
            types: types.transpose().map_err(Error::usage)?,
        })
    }

    /// As in ripgrep, a glob that matches outranks the file's type.
    fn wants(&self, path: &RelPath, start: &RelPath) -> bool {
        let covers = |glob: &Surface| {
            glob.covers(path) || RelPath::within(start, path).is_some_and(|path| glob.covers(&path))
        };
        match self.globs.iter().rfind(|(glob, _)| covers(glob)) {
            Some((_, keeps)) => *keeps,
            None => {
                self.globs.iter().all(|(_, keeps)| !keeps)
                    && self.types.as_ref().is_none_or(|types| types.matched(path, false).is_whitelist())
            }
        }
    }

    /// Returns whether ignored paths were left out.
    pub fn run(
        &self,
        scope: &ReadScope,
        given: &Path,
        start: &Found,
        output: &Output,
    ) -> Result<bool, Unseen> {
        let Search { files, count, only_matching, context, before, after, multiline, .. } = *self.search;
        let lines = |side: Option<usize>| {
            if files || count || only_matching { 0 } else { side.unwrap_or(context).min(1000) }
        };
        let grep = || Grep {
            query: self,
            // A clone has its own cache, for which no thread then waits.
            matcher: self.matcher.clone(),
            searcher: SearcherBuilder::new()
                .binary_detection(BinaryDetection::quit(0))
                .heap_limit(Some(MAX_LINE))
                .multi_line(multiline)
                .before_context(lines(before))
                .after_context(lines(after))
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
            search: self.query.search,
            matcher: &self.matcher,
            count: 0,
            output: self.output,
            lines: Vec::new(),
            is_read: true,
        };
        let searched = match self.scope.content(self.start.skill.as_deref(), folder, entry)? {
            Content::Whole(file) => self.searcher.search_reader(&self.matcher, file, &mut printer),
            Content::Filtered(bytes) => self.searcher.search_slice(&self.matcher, &bytes, &mut printer),
        };
        printer.finish_file();
        searched?;
        Ok(printer.is_read)
    }
}

impl Visitor for Grep<'_> {
    fn wants(&self, _: &RelPath) -> bool {
        true
    }

    fn visit(&mut self, folder: &Folder, entry: &Entry) -> bool {
        if entry.kind != FileType::RegularFile || !self.query.wants(&entry.path, &self.start.folder.path) {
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
    search: &'a Search,
    matcher: &'a RegexMatcher,
    count: u64,
    output: &'a Output,
    lines: Vec<u8>,
    is_read: bool,
}

impl<F: FnOnce() -> Vec<u8>> Printer<'_, F> {
    /// `text` starts at line `first`, and has several lines after a multiline match.
    fn print(&mut self, mark: u8, first: Option<u64>, text: &[u8]) {
        for (number, line) in (first.unwrap_or(0)..).zip(text.split_inclusive(|&byte| byte == b'\n')) {
            self.lines.extend_from_slice(&self.name);
            self.lines.push(mark);
            if !self.search.no_line_numbers {
                self.lines.extend(number.to_string().bytes().chain([mark]));
            }
            self.lines.extend_from_slice(line.strip_suffix(b"\n").unwrap_or(line));
            self.lines.push(b'\n');
            if self.lines.len() > BATCH / 8 {
                self.send();
            }
        }
    }

    fn finish_file(&mut self) {
        if self.count > 0 {
            self.lines.extend_from_slice(&self.name);
            self.lines
                .extend(if self.search.files { "\n".into() } else { format!(":{}\n", self.count) }.bytes());
        }
        self.send();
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
        let (first, text) = (found.line_number(), found.bytes());
        if self.search.files || self.search.count {
            self.count += 1;
        } else if self.search.only_matching {
            let (matcher, mut line, mut counted) = (self.matcher, first.unwrap_or(0), 0);
            matcher.find_iter(text, |part| {
                line += memchr::memchr_iter(b'\n', &text[counted..part.start()]).count() as u64;
                counted = part.start();
                self.print(b':', Some(line), &text[part]);
                self.is_read
            })?;
        } else {
            self.print(b':', first, text);
        }
        Ok(self.is_read && !self.search.files)
    }

    fn context(&mut self, _: &Searcher, near: &SinkContext) -> io::Result<bool> {
        self.print(b'-', near.line_number(), near.bytes());
        Ok(self.is_read)
    }

    fn context_break(&mut self, _: &Searcher) -> io::Result<bool> {
        self.lines.extend_from_slice(b"--\n");
        Ok(true)
    }
}
