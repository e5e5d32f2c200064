//! Runs the commands of the README and the guides, and follows the links of every page. The pages are read at
//! run time, and docs/internals/testing.md describes how they are written.

use std::path::{Path, PathBuf};
use std::{fs, thread};

use portero_tests::{Fixture, Outcome, free_port};

const WILDCARD: &str = "…";
/// The port that the pages use. The test puts a free one in its place.
const SHOWN_PORT: &str = "8765";
/// Separates the output and the exit status of one command from the next.
const SEPARATOR: char = '\x1e';

struct Page {
    /// From the top of the repository.
    path: PathBuf,
    /// The lines outside code blocks, with their numbers.
    prose: Vec<(usize, String)>,
    blocks: Vec<Block>,
}

struct Block {
    /// The number of the line that opens it.
    line: usize,
    /// The text after the opening fence.
    info: String,
    lines: Vec<String>,
}

/// A command, and the output that the page shows for it.
struct Step {
    line: usize,
    command: String,
    shown: Vec<String>,
}

fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

impl Page {
    fn read(path: impl Into<PathBuf>) -> Self {
        let mut page = Self { path: path.into(), prose: Vec::new(), blocks: Vec::new() };
        let text = fs::read_to_string(repository().join(&page.path)).unwrap();
        let mut lines = (1..).zip(text.lines());
        while let Some((line, text)) = lines.next() {
            let trimmed = text.trim_start();
            let info = trimmed.trim_start_matches(['`', '~']);
            let fence = &trimmed[..trimmed.len() - info.len()];
            if fence.len() < 3 {
                page.prose.push((line, text.into()));
                continue;
            }
            let indent = &text[..text.len() - trimmed.len()];
            let body = lines.by_ref().map(|(_, text)| text).take_while(|text| text.trim() != fence);
            let lines = body.map(|text| text.strip_prefix(indent).unwrap_or(text).into()).collect();
            page.blocks.push(Block { line, info: info.into(), lines });
        }
        page
    }

    fn problem(&self, line: usize, text: &str) -> String {
        format!("{}:{line}: {text}", self.path.display())
    }

    /// The anchors that GitHub makes from the headings.
    fn anchors(&self) -> Vec<String> {
        let headings = self.prose.iter().filter(|(_, text)| text.starts_with('#'));
        let titles = headings.map(|(_, text)| text.trim_start_matches('#').trim().to_lowercase());
        let is_dropped = |c: char| !c.is_alphanumeric() && !" -_".contains(c);
        titles.map(|title| title.replace(is_dropped, "").replace(' ', "-")).collect()
    }
}

/// Every Markdown page beneath `directory`. Git is not asked, because tests/unprivileged has no repository.
fn pages(directory: &Path) -> Vec<Page> {
    let mut found = Vec::new();
    for entry in fs::read_dir(repository().join(directory)).unwrap().map(Result::unwrap) {
        let name = entry.file_name().to_string_lossy().into_owned();
        if name.starts_with('.') || name == "target" || name == "node_modules" {
            continue;
        }
        if entry.file_type().unwrap().is_dir() {
            found.extend(pages(&directory.join(name)));
        } else if name.ends_with(".md") {
            found.push(Page::read(directory.join(name)));
        }
    }
    found
}

fn readme_and_guides() -> Vec<Page> {
    let mut found = pages(Path::new("docs/guides"));
    assert!(!found.is_empty());
    found.push(Page::read("README.md"));
    found
}

/// What the page's shell does, in order. A block that would be left untested is an error.
fn steps(page: &Page) -> Result<Vec<Step>, String> {
    let is_indented_code = |pair: &&[(usize, String)]| pair[0].1.is_empty() && pair[1].1.starts_with("    ");
    if let Some(pair) = page.prose.windows(2).find(is_indented_code) {
        return Err(page.problem(pair[1].0, "a code block needs a fence"));
    }
    let mut steps = Vec::new();
    for block in &page.blocks {
        let has_command =
            block.lines.iter().any(|text| text.starts_with("$ ") || text.starts_with("portero "));
        match (block.info.as_str(), block.info.split_once(" file=")) {
            (_, Some((_, path))) => {
                let content = block.lines.join("\n");
                let command =
                    format!("install -D -m 644 /dev/stdin {path} <<'END-OF-FILE'\n{content}\nEND-OF-FILE");
                steps.push(Step { line: block.line, command, shown: Vec::new() });
            }
            ("console", _) if block.lines.first().is_some_and(|text| text.starts_with("$ ")) => {
                steps.extend(console_steps(block));
            }
            // `the_other_commands_are_run_by_another_test` covers these.
            ("sh", _) => {}
            ("text", _) if !has_command => {}
            _ => {
                return Err(
                    page.problem(block.line, "no test runs this block: see docs/internals/testing.md")
                );
            }
        }
    }
    Ok(steps)
}

fn console_steps(block: &Block) -> Vec<Step> {
    let mut steps: Vec<Step> = Vec::new();
    for (line, text) in (block.line + 1..).zip(&block.lines) {
        match (steps.last_mut(), text.strip_prefix("$ ")) {
            (Some(step), _) if step.command.ends_with('\\') => step.command += &format!("\n{text}"),
            (_, Some(command)) => steps.push(Step { line, command: command.into(), shown: Vec::new() }),
            (step, None) => step.unwrap().shown.push(text.clone()),
        }
    }
    steps
}

/// Runs the page in one shell and a new project, up to its first difference.
fn run(page: &Page) -> Result<(), String> {
    let steps = steps(page)?;
    let port = &free_port().to_string();
    let mut script = String::from("exec 2>&1; umask 022\n");
    for step in &steps {
        // The subshell restores `$?` for the next command.
        let report = format!("_status=$?; printf '{SEPARATOR}%d{SEPARATOR}' $_status; (exit $_status)");
        script += &format!("{}\n{report}\n", step.command.replace(SHOWN_PORT, port));
    }
    let mut fx = Fixture::empty(crate::BINARY).on_tier("overlay");
    let demo = fx.root.join("demo");
    Outcome::from(fx.program(repository().join("examples/demo-project")).arg(&demo).output().unwrap()).ok();
    fx.project = demo;
    let path = format!("{}:{}", fx.binary.parent().unwrap().display(), fx.env["PATH"]);
    let output =
        fx.set("PATH", path).program("timeout").args(["120", "bash", "-c", &script]).output().unwrap();
    let printed = String::from_utf8_lossy(&output.stdout)
        .replace(fx.project.to_str().unwrap(), "/home/you/demo")
        .replace(&format!(":{port}"), &format!(":{SHOWN_PORT}"))
        .replace(&format!(" {port}"), &format!(" {SHOWN_PORT}"));

    let mut parts = printed.split(SEPARATOR);
    for step in &steps {
        let (printed, status) = (parts.next().unwrap_or_default(), parts.next().unwrap_or("none"));
        let shows_output = step.shown.iter().any(|text| text != WILDCARD);
        let is_good_status = status == "0" || shows_output && status != "none";
        if !is_good_status || !lines_match(&step.shown, &printed.lines().collect::<Vec<_>>()) {
            let text = format!("`{}` had the exit status {status}, and printed:\n{printed}", step.command);
            return Err(page.problem(step.line, &text));
        }
    }
    Ok(())
}

/// A wildcard on a line of its own stands for any number of lines.
fn lines_match(shown: &[impl AsRef<str>], printed: &[&str]) -> bool {
    match shown.split_first() {
        None => printed.is_empty(),
        Some((first, rest)) if first.as_ref() == WILDCARD => {
            (0..=printed.len()).any(|skipped| lines_match(rest, &printed[skipped..]))
        }
        Some((first, rest)) => {
            printed.first().is_some_and(|line| line_matches(first.as_ref(), line.trim_end()))
                && lines_match(rest, &printed[1..])
        }
    }
}

fn line_matches(shown: &str, printed: &str) -> bool {
    let Some((start, rest)) = shown.split_once(WILDCARD) else { return shown == printed };
    printed.strip_prefix(start).is_some_and(|printed| {
        (0..=printed.len()).filter_map(|skipped| printed.get(skipped..)).any(|tail| line_matches(rest, tail))
    })
}

#[track_caller]
fn assert_none(problems: &[String]) {
    assert!(problems.is_empty(), "\n{}\n", problems.join("\n"));
}

#[test]
fn the_console_blocks_print_what_they_show() {
    let pages = readme_and_guides();
    let problems: Vec<_> = thread::scope(|scope| {
        let threads: Vec<_> = pages.iter().map(|page| scope.spawn(|| run(page))).collect();
        threads.into_iter().filter_map(|thread| thread.join().unwrap().err()).collect()
    });
    assert_none(&problems);
}

#[test]
fn the_other_commands_are_run_by_another_test() {
    let testing = Page::read("docs/internals/testing.md");
    let table =
        testing.prose.iter().skip_while(|(_, text)| !text.starts_with("| Command | Run by |")).skip(2);
    let (mut commands, mut problems) = (Vec::new(), Vec::new());
    for (line, row) in table.take_while(|(_, text)| text.starts_with('|')) {
        let cells: Vec<_> = row.split('`').skip(1).step_by(2).collect();
        let [command, file, call] = cells[..] else { panic!("{row}: expected three code spans") };
        if !fs::read_to_string(repository().join(file)).is_ok_and(|source| source.contains(call)) {
            problems.push(testing.problem(*line, &format!("{file} does not contain `{call}`")));
        }
        commands.push(command);
    }
    for page in readme_and_guides() {
        for block in page.blocks.iter().filter(|block| block.info == "sh") {
            for (line, text) in (block.line + 1..).zip(&block.lines) {
                let command = text.split(" #").next().unwrap().trim();
                if !command.is_empty() && !commands.contains(&command) {
                    problems
                        .push(page.problem(line, "docs/internals/testing.md names no test for this command"));
                }
            }
        }
    }
    assert_none(&problems);
}

#[test]
fn every_link_and_anchor_resolves() {
    let mut problems = Vec::new();
    for page in pages(Path::new("")) {
        for (line, text) in &page.prose {
            let outside_code: String = text.split('`').step_by(2).collect();
            let links = outside_code.split("](").skip(1).filter_map(|rest| rest.split(')').next());
            for link in links.filter(|link| !link.contains("://")) {
                let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
                let target = if file.is_empty() { page.path.clone() } else { page.path.with_file_name(file) };
                if !repository().join(&target).exists() {
                    problems.push(page.problem(*line, &format!("{link}: no such file")));
                } else if !anchor.is_empty() && !Page::read(target).anchors().iter().any(|one| one == anchor)
                {
                    problems.push(page.problem(*line, &format!("{link}: no such heading")));
                }
            }
        }
    }
    assert_none(&problems);
}

#[test]
fn only_a_wildcard_hides_a_difference() {
    assert!(lines_match(&["took … ms", "…", "end"], &["took 12 ms", "a", "b", "end"]));
    assert!(!lines_match(&["took … ms"], &["took 12 s"]));
    assert!(!lines_match(&["a"], &["a", "b"]));
    assert!(!lines_match(&["a", "…", "c"], &["a", "b"]));
}
