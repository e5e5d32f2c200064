//! The names of tests that are nested in files and suites.

use std::collections::HashSet;

use super::Tests;

/// A suite's title is repeated in the name of each of its tests, so an unbounded one would cost quadratic time.
const MAX_NAME_BYTES: usize = 2000;

/// `file › suite › title`, unless it is too long.
pub(super) fn join<'a>(titles: impl IntoIterator<Item = &'a str>) -> Option<String> {
    let mut name = String::new();
    for (index, title) in titles.into_iter().enumerate() {
        if name.len() + title.len() > MAX_NAME_BYTES {
            return None;
        }
        name.extend([if index == 0 { "" } else { " › " }, title]);
    }
    Some(name)
}

/// Records a failing test. One that has no name leaves the list incomplete.
pub(super) fn record<'a>(tests: &mut Tests, titles: impl IntoIterator<Item = &'a str>) {
    match join(titles).filter(|name| !name.is_empty()) {
        Some(name) => tests.failing.push(name),
        None => tests.incomplete = true,
    }
}

/// Keeps the first of each name, for runners that print a failure more than once.
pub(super) fn without_repeats(mut names: Vec<String>) -> Vec<String> {
    let mut seen = HashSet::new();
    names.retain(|name| seen.insert(name.clone()));
    names
}

/// The file of `a.test.js:2:7`.
pub(super) fn file_of(location: &str) -> &str {
    location.rsplitn(3, ':').last().unwrap_or(location)
}

/// The suites that are open at a line of indented output, outermost first, each with its indentation.
#[derive(Default)]
pub(super) struct Suites<'a>(Vec<(usize, &'a str)>);

impl<'a> Suites<'a> {
    pub fn open(&mut self, indent: usize, title: &'a str) {
        self.close(indent);
        self.0.push((indent, title));
    }

    /// Closes the suites at this indentation or deeper, and returns the title of the outermost of them.
    pub fn close(&mut self, indent: usize) -> Option<&'a str> {
        std::iter::from_fn(|| self.0.pop_if(|suite| suite.0 >= indent)).last().map(|suite| suite.1)
    }

    pub fn titles(&self) -> impl Iterator<Item = &'a str> {
        self.0.iter().map(|suite| suite.1)
    }
}
