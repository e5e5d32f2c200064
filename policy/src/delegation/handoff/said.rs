//! What a phrase such as "12 passed, 0 failed" or "no pasó" says about a run.

use crate::delegation::text::{self, among, any_among, has_phrase, is_negation};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Claim {
    Passed,
    Failed,
    /// "Failed at first, passes now", "passes but for the known failure".
    Both,
    NotRun,
    #[default]
    Unclear,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct Said {
    pub claim: Claim,
    pub exit_codes: Vec<i32>,
    pub passed: Option<usize>,
    pub failed: Option<usize>,
    pub total: Option<usize>,
}

const PASSING: &str = "pass passed passes passing ok okay green success* succeed* clean pasa pasan paso pasaron \
    pasado* pasada* pasando exito* correcto correcta* verde aprobad* superad* limpio";
const FAILING: &str =
    "fail fails failed failing failure failures broke broken crash* panic* falla* fallo* fallid*";
/// These are failures only where nothing is said to pass: "passes, error paths included".
const ERRING: &str = "error errors errores errored red rojo timeout timed traceback";
const TESTS: &str = "test tests prueba pruebas case cases casos specs unit";

/// Whether a word after a command starts its result, and so is not one more argument.
pub(super) fn is_result(word: &str) -> bool {
    let word = text::fold(word.trim_end_matches([',', '.', ':', ';']));
    [PASSING, FAILING, "exit exited exits was is now still again ✅ ❌"].iter().any(|list| among(&word, list))
        && word != "clean"
}

/// The words of each clause. A name such as `test_error` or `src/pass.py` is no word.
fn clauses(text: &str) -> Vec<Vec<String>> {
    let mut plain = String::new();
    for token in
        text.replace(['✅', '✓', '✔'], " passed ").replace(['❌', '✗', '✘'], " failed ").split_whitespace()
    {
        let core = token.trim_matches(|c: char| !c.is_alphanumeric());
        let is_figure = core.chars().all(|c| c.is_ascii_digit() || c == '/');
        if core.len() > 9 && (core.ends_with("Error") || core.ends_with("Exception")) {
            plain.push_str(", error ,");
        } else if is_figure && token.contains('%') {
        } else if is_figure && core.contains('/') {
            plain.push_str(&token.replace('/', " of "));
        } else if core.starts_with("exit_") || !(core.contains(['_', '/', '.']) || core.contains("::")) {
            // 1,024 is one number.
            let grouped = core.split(',').skip(1).all(|group| group.len() == 3)
                && core.replace(',', "").parse::<u32>().is_ok();
            plain.push_str(&if grouped {
                token.replace(core, &core.replace(',', ""))
            } else {
                token.to_owned()
            });
        } else {
            plain.extend(["name", if token.ends_with([',', ';', ':', '.', ')']) { "," } else { "" }]);
        }
        plain.push(' ');
    }
    plain
        .split([',', ';', '(', ')', '.', '—', '|'])
        .map(text::words)
        .filter(|words| !words.is_empty())
        .collect()
}

fn number(word: &str) -> Option<usize> {
    if among(word, "zero cero") { Some(0) } else { word.parse::<u32>().ok().map(|number| number as usize) }
}

/// The figures of one clause. What holds for the whole clause is worked out once, not for each word.
struct Counts<'w> {
    words: &'w [String],
    /// "My 2 tests pass" counts a part of the run, as does everything after it.
    first_possessive: Option<usize>,
    /// The clause reads "pass 3 fail 0", not "3 pass 0 fail".
    figures_follow: bool,
}

impl<'w> Counts<'w> {
    fn new(words: &'w [String]) -> Self {
        let is_figure = |word: Option<&String>| word.is_some_and(|word| number(word).is_some());
        let first_result = words.iter().position(|word| is_result(word) || among(word, ERRING));
        Self {
            words,
            first_possessive: words.iter().position(|word| among(word, "my mis focused own")),
            figures_follow: first_result.is_some_and(|first| {
                is_figure(words.get(first + 1))
                    && is_figure(words.last())
                    && !is_figure(words[..first].last())
            }),
        }
    }

    /// The figure that counts the word at `at`: "3 passed", "3 tests passed" or "passed: 3".
    fn of(&self, at: usize) -> Option<usize> {
        let words = self.words;
        if self.first_possessive.is_some_and(|possessive| possessive < at) {
            return None;
        }
        if self.figures_follow {
            return number(words.get(at + 1)?);
        }
        let before = words[..at].iter().rposition(|word| !among(word, TESTS));
        let is_code = |at: usize| at > 0 && among(&words[at - 1], "exit exited code status rc salida codigo");
        let leading = before.filter(|&at| !is_code(at)).and_then(|at| number(&words[at]));
        leading.or_else(|| words.get(at + 1).filter(|_| at + 2 == words.len()).and_then(|word| number(word)))
    }
}

pub(super) fn read(text: &str) -> Said {
    let clauses = clauses(text);
    let mut said = Said::default();
    let (mut passes, mut fails, mut errs, mut counted_failure) = (false, false, false, false);
    for words in &clauses {
        let counts = Counts::new(words);
        for (at, word) in words.iter().enumerate() {
            let near = &words[at.saturating_sub(3)..at];
            if among(word, "exit exits exited rc returncode salida codigo") {
                let filler = "code status with de salida";
                let code = words[at + 1..].iter().take(4).find(|word| !among(word, filler));
                said.exit_codes
                    .extend(code.and_then(|code| number(code)).and_then(|code| i32::try_from(code).ok()));
            } else if word == "ran" && words.get(at + 2).is_some_and(|next| among(next, TESTS)) {
                said.total = number(&words[at + 1]);
            } else if among(word, PASSING) {
                let figure = counts.of(at);
                let fraction = words[..at].windows(3).rev().take(2).find(|run| among(&run[1], "of de"));
                match fraction.and_then(|run| number(&run[0]).zip(number(&run[2]))) {
                    Some((part, whole)) => {
                        (said.passed, said.total) = (Some(part), Some(whole));
                        counted_failure |= part < whole;
                        passes = true;
                    }
                    None if figure.is_none()
                        && near
                            .iter()
                            .rfind(|word| !among(word, "fully yet all completely"))
                            .is_some_and(|word| is_negation(word)) =>
                    {
                        fails = true
                    }
                    None => {
                        said.passed = said.passed.or(figure);
                        passes |= figure != Some(0);
                    }
                }
            } else if words
                .get(at + 1)
                .is_some_and(|next| among(next, "handling message* path paths mode modes"))
            {
            } else if among(word, FAILING) || among(word, ERRING) {
                let figure = counts.of(at);
                if among(word, FAILING) && !any_among(near, "of de") {
                    said.failed = said.failed.or(figure);
                }
                match figure {
                    Some(0) => passes = true,
                    Some(_) => counted_failure = true,
                    None if any_among(near, "would could might should") => {}
                    None if near.iter().any(|word| is_negation(word)) => passes = true,
                    None if among(word, FAILING) || words == &["red"] => fails = true,
                    None => errs = true,
                }
            }
        }
    }
    said.exit_codes.dedup();
    let all = clauses.concat();
    passes |= has_phrase(&all, "no issues|no warnings|no problems|sin problemas");
    let qualified = (any_among(&all, "except* but aside known conocid* salvo pero preexist* unrelated")
        && !has_phrase(&all, "no known"))
        || clauses
            .iter()
            .any(|words| words.last().is_some_and(|last| last == "not" || last.ends_with("n't")));
    let in_stages =
        any_among(&all, "before first initially earlier previously then now antes luego ahora despues")
            || all.windows(2).any(|pair| pair[0] == "was" && number(&pair[1]).is_some());
    let (zero, nonzero) = (said.exit_codes.contains(&0), said.exit_codes.iter().any(|&code| code != 0));
    let not_run = "not run|not ran|never ran|never run|not executed|didn't run|couldn't run|cannot run|not be run|\
        unable to run|not been run|not yet run|not attempted|no ejecutad*|no se ejecut*|sin ejecutar|\
        no se pudo ejecutar|no lo ejecute|no se corrio";
    let declines = has_phrase(&all[..all.len().min(6)], not_run)
        || all
            .first()
            .is_some_and(|first| among(first, "skipped omitid* denied refused pending pendiente denegad*"));
    said.claim = match (passes || zero, fails || counted_failure || nonzero) {
        _ if declines && said.exit_codes.is_empty() && said.passed.is_none() => Claim::NotRun,
        (true, true) if (counted_failure || nonzero) && !in_stages && !zero => Claim::Failed,
        (true, true) => Claim::Both,
        (true, false) if qualified && !zero => Claim::Both,
        (true, false) => Claim::Passed,
        (false, true) => Claim::Failed,
        (false, false) if has_phrase(&all, not_run) => Claim::NotRun,
        (false, false) if errs => Claim::Failed,
        (false, false) => Claim::Unclear,
    };
    if in_stages {
        (said.passed, said.failed, said.total) = (None, None, None);
    }
    said
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn results_are_read_however_they_are_spelled() {
        let cases = [
            (
                Claim::Passed,
                "OK|0 failed|no errors|12 passed, 0 failed|failures=0|exit code 0|✅|5/5 passing|sin errores|pasó|\
                 passed, test_error and error paths included|exit 0 passed|3 tests passed, 1 skipped",
            ),
            (
                Claim::Failed,
                "FAILED (failures=1)|3 passed, 1 failed|exit 1|did not pass|4/5 passed|no pasó|falló|❌|\
                 AssertionError: 1 != 2|0 passed; 2 errors|does not fully pass",
            ),
            (Claim::Both, "failed at first, passes now|passes except for test_dns|1 failed, then 3 passed"),
            (Claim::NotRun, "not run|skipped: no database|no se ejecutó|could not run: it would fail"),
            (Claim::Unclear, "see above|src/error.py|a refactor of the error handling"),
        ];
        for (claim, phrases) in cases {
            for phrase in phrases.split('|') {
                assert_eq!(read(phrase).claim, claim, "{phrase}");
            }
        }
    }

    #[test]
    fn figures_are_read() {
        let said = read("exit_code: 101; 1,024 tests passed, 2 failed in 0.3s");
        assert_eq!((said.exit_codes, said.passed, said.failed), (vec![101], Some(1024), Some(2)));
        assert_eq!((read("passed=3 failed=0").passed, read("pass 3 fail 0").failed), (Some(3), Some(0)));
        assert_eq!(read("100% passed").passed, None);
        assert_eq!(read("Ran 7 tests, OK").total, Some(7));
        assert_eq!(read("passed, with 3 new tests").passed, None);
    }
}
