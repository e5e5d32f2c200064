//! The tests that a source file declares, read by lines rather than parsed.

use crate::delegation::text;

/// How far ahead a JavaScript test's options or table are looked for, which keeps the reading linear.
const MAX_LOOKAHEAD: usize = 2000;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(in crate::delegation) struct Declared {
    /// The bare name of the function, or the title.
    pub name: String,
    pub skipped: bool,
}

pub(in crate::delegation) fn declared(source: &str) -> Vec<Declared> {
    let source = text::clean(source);
    let code = without_comments(&source);
    // JavaScript comes last, because `test("a", b)` is an ordinary call in the other languages.
    [rust(&code), go(&code), python(&source)]
        .into_iter()
        .find(|tests| !tests.is_empty())
        .unwrap_or_else(|| javascript(&code))
}

/// Drops `//` and `/* */` comments outside strings. A string is taken to end with its line.
fn without_comments(source: &str) -> String {
    let mut code = String::with_capacity(source.len());
    let mut in_block = false;
    for line in source.lines() {
        let mut chars = line.chars().peekable();
        let mut quote = None;
        while let Some(c) = chars.next() {
            match c {
                _ if in_block => in_block = !(c == '*' && chars.next_if_eq(&'/').is_some()),
                '\\' => code.extend([c].into_iter().chain(chars.next())),
                '/' if quote.is_none() && chars.peek() == Some(&'/') => break,
                // After a word it is part of a glob, in a string of several lines.
                '/' if quote.is_none()
                    && !code.ends_with(|c: char| c.is_alphanumeric() || c == '*')
                    && chars.next_if_eq(&'*').is_some() =>
                {
                    in_block = true
                }
                _ => {
                    if quote.take_if(|open| *open == c).is_none() && "'\"`".contains(c) {
                        quote.get_or_insert(c);
                    }
                    code.push(c);
                }
            }
        }
        code.push('\n');
    }
    code
}

fn is_word(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

fn identifier(code: &str) -> &str {
    code.split(|c| !is_word(c)).next().unwrap_or_default()
}

fn rust(code: &str) -> Vec<Declared> {
    let mut tests = Vec::new();
    let mut is_test = false;
    let mut skipped = false;
    let mut in_attribute = false;
    for mut line in code.lines().map(str::trim) {
        while in_attribute || line.starts_with("#[") {
            if let Some(attribute) = line.strip_prefix("#[") {
                let path = attribute.split(['(', ']', ' ', '=']).next().unwrap_or_default();
                let name = path.rsplit("::").next().unwrap_or(path);
                is_test |= text::among(name, "test rstest test_case quickcheck") || name.ends_with("_test");
                skipped |= name == "ignore"
                    || (name == "cfg_attr"
                        && attribute.split(']').next().is_some_and(|all| all.contains(", ignore")));
            }
            let end = line.match_indices(']').map(|found| found.0 + 1).find(|&at| {
                let rest = line[at..].trim_start();
                rest.is_empty()
                    || ["#[", "fn ", "pub ", "async ", "mod "].iter().any(|start| rest.starts_with(start))
            });
            in_attribute = end.is_none();
            let Some(end) = end else { break };
            line = line[end..].trim_start();
        }
        if in_attribute || line.is_empty() {
            continue;
        }
        if let Some((_, rest)) = line.split_once("fn ").filter(|_| is_test) {
            tests.push(Declared { name: identifier(rest.trim_start_matches("r#")).to_owned(), skipped });
        }
        is_test = false;
        skipped = false;
    }
    tests
}

fn go(code: &str) -> Vec<Declared> {
    let mut tests: Vec<Declared> = Vec::new();
    let mut in_test = false;
    for line in code.lines() {
        if let Some(rest) = line.strip_prefix("func ") {
            let name = identifier(rest);
            in_test = name != "TestMain"
                && name.strip_prefix("Test").is_some_and(|rest| !rest.starts_with(char::is_lowercase));
            tests.extend(in_test.then(|| Declared { name: name.to_owned(), skipped: false }));
        }
        if let Some(test) = tests.last_mut().filter(|_| in_test) {
            test.skipped |= ["t.Skip(", "t.Skipf(", "t.SkipNow("].iter().any(|call| line.contains(call));
        }
    }
    tests
}

fn python(source: &str) -> Vec<Declared> {
    let mut tests: Vec<Declared> = Vec::new();
    // The open classes, each with its indentation and whether it is skipped.
    let mut classes: Vec<(usize, bool)> = Vec::new();
    // The open function's indentation, and whether it is a test.
    let mut function: Option<(usize, bool)> = None;
    let mut decorated = false;
    for (indent, line) in python_lines(source) {
        // A signature's closing parenthesis stands at the indentation of its `def`.
        if !line.starts_with(')') {
            function.take_if(|open| open.0 >= indent);
            while classes.pop_if(|open| open.0 >= indent).is_some() {}
        }
        let skipped = decorated || classes.last().is_some_and(|class| class.1);
        if function.is_none() {
            if let Some(decorator) = line.strip_prefix('@') {
                let name = decorator.split(['(', ' ']).next().and_then(|path| path.rsplit('.').next());
                decorated |= name.is_some_and(|name| text::among(name, "skip* xfail expectedFailure"));
            } else if line.starts_with("class ") {
                classes.push((indent, skipped));
                decorated = false;
            } else if let Some(rest) = line.strip_prefix("async ").unwrap_or(line).strip_prefix("def ") {
                let name = identifier(rest);
                function = Some((indent, name.starts_with("test")));
                tests.extend(name.starts_with("test").then(|| Declared { name: name.to_owned(), skipped }));
                decorated = false;
            }
        }
        if let (Some((_, true)), Some(test)) = (function, tests.last_mut()) {
            let code = line.split(" #").next().unwrap_or(line);
            test.skipped |=
                ["self.skipTest(", "pytest.skip(", "pytest.xfail("].iter().any(|call| code.contains(call));
        }
    }
    tests
}

/// The lines that start outside comments and triple-quoted strings, each with its indentation.
fn python_lines(source: &str) -> impl Iterator<Item = (usize, &str)> {
    let mut open: Option<&str> = None;
    source.lines().filter_map(move |line| {
        let code = line.trim_start();
        let is_code = open.is_none();
        if is_code && (code.is_empty() || code.starts_with('#')) {
            return None;
        }
        let is_unpaired = |quotes: &&str| line.matches(*quotes).count() % 2 == 1;
        open = match open {
            Some(quotes) => Some(quotes).filter(|quotes| !is_unpaired(quotes)),
            None => ["\"\"\"", "'''"].into_iter().find(is_unpaired),
        };
        is_code.then(|| (text::indent(line), code))
    })
}

fn javascript(code: &str) -> Vec<Declared> {
    let mut tests = Vec::new();
    // The indentation of the outermost skipped suite that is open.
    let mut skipped_suite = None;
    let mut offset = 0;
    for line in code.split_inclusive('\n') {
        let indent = text::indent(line);
        skipped_suite.take_if(|open| indent <= *open && !line.trim().is_empty());
        for (callee, end) in callees(line) {
            let mut parts = callee.trim_start_matches("t.").split('.');
            let function = parts.next().unwrap_or_default();
            let has = |modifiers| parts.clone().any(|part| text::among(part, modifiers));
            let is_suite =
                text::among(function, "describe xdescribe suite context xcontext") || has("describe");
            if !is_suite
                && (!text::among(function, "it test xit xtest fit") || has("step use extend before* after*"))
            {
                continue;
            }
            let Some((name, rest)) = title(&code[offset + end..], has("each for skipIf runIf")) else {
                continue;
            };
            let skipped = function.starts_with('x') || has("skip skipIf todo fixme") || has_skip_option(rest);
            if !is_suite {
                tests.push(Declared { name, skipped: skipped || skipped_suite.is_some() });
            } else if skipped {
                skipped_suite.get_or_insert(indent);
            }
        }
        offset += line.len();
    }
    tests
}

/// The dotted names that a line calls outside its strings, each with the offset of its parenthesis.
fn callees(line: &str) -> Vec<(&str, usize)> {
    let mut found = Vec::new();
    let mut start = 0;
    let mut quote = None;
    let mut chars = line.char_indices();
    while let Some((at, c)) = chars.next() {
        match c {
            '\\' => _ = chars.next(),
            _ if quote.is_some() => _ = quote.take_if(|open| *open == c),
            '\'' | '"' | '`' => quote = Some(c),
            '(' => found.push((&line[start..at], at)),
            _ if is_word(c) || c == '.' || c == '$' => continue,
            _ => {}
        }
        start = at + c.len_utf8();
    }
    found
}

/// The string that a call's arguments start with, and what follows it. `it.each(table)('title')` is curried.
fn title(call: &str, curried: bool) -> Option<(String, &str)> {
    let call = &call[..call.floor_char_boundary(MAX_LOOKAHEAD)];
    let arguments = if curried { call.split_once(")(")?.1 } else { call.strip_prefix('(')? };
    let mut chars = arguments.trim_start().chars();
    let quote = chars.next().filter(|c| "'\"`".contains(*c))?;
    let mut title = String::new();
    loop {
        match chars.next()? {
            '\\' => title.push(chars.next()?),
            c if c == quote => return Some((title, chars.as_str())),
            c => title.push(c),
        }
    }
}

/// Whether the arguments after a title start with options such as `{ skip: true }`.
fn has_skip_option(rest: &str) -> bool {
    let Some(options) = rest.trim_start_matches([',', ' ', '\t', '\n']).strip_prefix('{') else {
        return false;
    };
    options.split('}').next().unwrap_or_default().split(',').any(|option| {
        let (key, value) = option.split_once(':').unwrap_or((option, ""));
        ["skip", "todo"].contains(&key.trim()) && value.trim() != "false"
    })
}
