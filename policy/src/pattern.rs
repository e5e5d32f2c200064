//! Patterns for simple commands, as in rules and `--allow`.

use crate::glob::{Wildcard, expand_braces, matches_sequence};
use crate::programs::program_name;
use crate::shell::arg::as_glob;
use crate::shell::parse_alone;
use crate::shell::syntax::{Form, Word};

/// Matches word by word. A last `*`, and `**` anywhere, stand for any number of words. Any other
/// unquoted `*` stays within its word, and `{a,b}` gives a choice.
#[derive(Clone, Debug)]
pub(crate) struct Pattern(Vec<Step>);

#[derive(Clone, Debug)]
enum Step {
    Any,
    Word(Vec<Wildcard>),
}

impl Pattern {
    pub fn parse(text: &str) -> Result<Self, String> {
        // Pasted from a web page, it would join two words, and the rule would never match.
        if let Some(space) = text.chars().find(|c| c.is_whitespace() && !c.is_ascii()) {
            return Err(format!("{} is not a plain space", space.escape_unicode()));
        }
        let list = parse_alone(text).map_err(|error| error.to_string())?;
        let commands: Vec<_> = list.iter().flat_map(|pipeline| &pipeline.stages).collect();
        match commands[..] {
            [] => Err("it is empty".into()),
            [one] if one.form == Form::Simple && one.assignments.is_empty() && one.redirects.is_empty() => {
                Ok(Self::of(&one.words))
            }
            _ => Err("it must be the words of one command, with no operator, variable or redirection".into()),
        }
    }

    pub fn of(words: &[Word]) -> Self {
        let steps = words.iter().enumerate().map(|(at, word)| match as_glob(word) {
            glob if glob == "**" || (glob == "*" && at + 1 == words.len()) => Step::Any,
            glob => {
                let choices = expand_braces(&glob).unwrap_or_else(|_| vec![glob]);
                let choices =
                    choices.iter().map(|text| if at == 0 { program_name(text) } else { text.into() });
                Step::Word(choices.map(|text| Wildcard::new(&text)).collect())
            }
        });
        Self(steps.collect())
    }

    pub fn matches(&self, words: &[&str]) -> bool {
        matches_sequence(
            &self.0,
            words,
            |step| matches!(step, Step::Any),
            |step, word| matches!(step, Step::Word(choices) if choices.iter().any(|choice| choice.matches(word.as_bytes()))),
        )
    }

    pub fn matches_everything(&self) -> bool {
        self.0.iter().all(|step| matches!(step, Step::Any))
    }

    /// The programs that it can match, unless a wildcard leaves that open.
    pub fn names(&self) -> Option<Vec<&[u8]>> {
        match self.0.first()? {
            Step::Word(choices) => choices.iter().map(Wildcard::literal).collect(),
            Step::Any => None,
        }
    }

    /// Whether it matches every command that `other` does. It may miss that, but never errs the other way.
    pub fn includes(&self, other: &Self) -> bool {
        matches_sequence(
            &self.0,
            &other.0,
            |step| matches!(step, Step::Any),
            |ours, theirs| {
                let (Step::Word(ours), Step::Word(theirs)) = (ours, theirs) else { return false };
                theirs.iter().all(|theirs| ours.iter().any(|ours| ours.includes(theirs)))
            },
        )
    }

    pub fn may_overlap(&self, other: &Self) -> bool {
        for at in 0.. {
            match (self.0.get(at), other.0.get(at)) {
                (Some(Step::Any), _) | (_, Some(Step::Any)) | (None, None) => return true,
                (Some(Step::Word(ours)), Some(Step::Word(theirs)))
                    if ours.iter().any(|ours| theirs.iter().any(|theirs| ours.overlaps(theirs))) => {}
                _ => break,
            }
        }
        false
    }
}
