//! The closed part of a result: a result word, test counts and an exit code. What follows is prose, and is not read.

use crate::delegation::text::{self, among};

pub(super) const PASSED: &str =
    "pass passed passes passing ok green success succeeded clean pasa pasan paso pasaron";
pub(super) const FAILED: &str = "fail fails failed failing failure failures falla fallan fallo fallaron";
const FILLER: &str = "all the test tests check checks result status code with cleanly successfully todas todos las los pruebas resultado";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Word {
    Passed,
    Failed,
    NotRun,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Claim {
    pub word: Option<Word>,
    pub exit_code: Option<i32>,
    pub passed: Option<usize>,
    pub failed: Option<usize>,
    /// Prose follows, which may qualify it.
    pub has_note: bool,
}

impl Claim {
    /// Reads the clauses at the start of `text`, as long as they hold nothing but the closed forms.
    pub fn read(text: &str) -> Self {
        let mut plain = text[..text.floor_char_boundary(400)].to_owned();
        for (marks, word) in [(['✅', '✓', '✔'], ", passed,"), (['❌', '✗', '✘'], ", failed,")] {
            plain = plain.replace(marks, word);
        }
        let plain = plain.replace(". ", ",").replace(" - ", ",");
        let mut claim = Self::default();
        for clause in plain.split([',', ';', '(', ')', '—', '–', '|', '\n']).map(text::words) {
            match claim.clone().with_clause(&clause) {
                Some(longer) => claim = longer,
                None => {
                    claim.has_note = true;
                    // "passed with no issues". In the present tense, the word may as well describe the command.
                    let is_first = claim.exit_code.is_none() && claim.passed.is_none();
                    let words = [("passed", Word::Passed), ("failed", Word::Failed)];
                    claim.word = claim.word.or(words
                        .into_iter()
                        .find(|(word, _)| is_first && *word == clause[0])
                        .map(|found| found.1));
                    break;
                }
            }
        }
        let by_code = claim.exit_code.map(|code| if code == 0 { Word::Passed } else { Word::Failed });
        // In "1 passing, 1 still red", the prose has the rest of the count.
        let by_counts =
            (claim.passed > Some(0) && !claim.has_note || claim.failed == Some(0)).then_some(Word::Passed);
        claim.word =
            if claim.failed > Some(0) { Some(Word::Failed) } else { claim.word.or(by_code).or(by_counts) };
        claim
    }

    fn with_clause(mut self, words: &[String]) -> Option<Self> {
        let mut words: Vec<_> =
            words.iter().map(String::as_str).filter(|word| !among(word, FILLER)).collect();
        let is_figure = |word: &str| word.starts_with(|c: char| c.is_ascii_digit());
        words.truncate(
            words.windows(2).position(|pair| pair[0] == "in" && is_figure(pair[1])).unwrap_or(words.len()),
        );
        let count = |word: &str| word.parse::<usize>().ok();
        let mut rest = &words[..];
        while !rest.is_empty() {
            let (word, after) = match *rest {
                ["exit" | "exited" | "exits" | "salida", code, ref after @ ..] => {
                    self.exit_code.get_or_insert(code.parse().ok()?);
                    (None, after)
                }
                [figure, word, ref after @ ..] | [word, figure, ref after @ ..]
                    if count(figure).is_some() =>
                {
                    match word {
                        _ if among(word, PASSED) => self.passed = self.passed.or(count(figure)),
                        _ if among(word, FAILED) || among(word, "error errors") => {
                            self.failed = self.failed.max(count(figure))
                        }
                        // "3/3 passed".
                        _ if word != figure && !among(word, "skipped ignored warning*") => return None,
                        _ => {}
                    }
                    (None, after)
                }
                ["not", "run", ..] | ["no", "ejecutado" | "ejecutada", ..] | ["skipped", ..] => {
                    (Some(Word::NotRun), &[][..])
                }
                ["no", "errors" | "failures"] | ["sin", "errores"] => (Some(Word::Passed), &[][..]),
                [word, ref after @ ..] if among(word, PASSED) => (Some(Word::Passed), after),
                [word, ref after @ ..] if among(word, FAILED) => (Some(Word::Failed), after),
                _ => return None,
            };
            // A second, different word makes it a story: "failed, passed".
            if word.is_some() && *self.word.get_or_insert(word?) != word? {
                return None;
            }
            rest = after;
        }
        Some(self)
    }
}

/// Whether a sentence uses one of `words`, and negates nothing.
pub(super) fn affirms(sentence: &str, words: &str) -> bool {
    let all = text::words(sentence);
    text::any_among(&all, words) && !all.iter().any(|word| text::is_negation(word))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_closed_start_of_a_result_is_a_claim() {
        let cases = [
            (
                Some(Word::Passed),
                ": OK|0 failed|12 passed, 0 failed|exit code 0|✅|5/5 passing|pasó|all tests pass|3 passed in 0.12s|\
                 passed (2 failing tests fixed)|passed=3 failed=0|**passed** - no failures now|passed with no issues|all 2 tests passed successfully",
            ),
            (
                Some(Word::Failed),
                "FAILED (failures=1)|3 passed, 1 failed|exit 1|1 passed, 1 error|falló|❌|failed; the rest passed",
            ),
            (Some(Word::NotRun), "not run|skipped: no database|not run because it would fail"),
            (
                None,
                "see above|2 failing tests fixed|1 passing, 1 still red|passes except test_dns|4/5 passed",
            ),
        ];
        for (word, phrases) in cases {
            phrases.split('|').for_each(|phrase| assert_eq!(Claim::read(phrase).word, word, "{phrase}"));
        }
        let claim = Claim::read("exit_code: 101; 24 tests passed, 2 failed in 0.3s");
        assert_eq!((claim.exit_code, claim.passed, claim.failed), (Some(101), Some(24), Some(2)));
    }
}
