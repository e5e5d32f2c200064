//! Whether the prose around an entry takes it back. Prose can only ever narrow a grant.

use super::Section;
use crate::delegation::text::{among, any_among, has_phrase, is_negation, words};

const FORBIDDING: &str = "forbid* prohib* avoid* evit* denied disallow* banned exclu* example* ejemplo*";
const EXCEPTING: &str = "except* outside beyond fuera salvo menos but";

/// Whether a note says that its entry, or a part of it, is not to be touched.
pub(super) fn restricts(note: &str) -> bool {
    let words = words(note);
    let only_new = has_phrase(&words, "not exist|doesn't exist|no existe");
    words.iter().filter(|word| is_negation(word)).count() > usize::from(only_new)
        || any_among(&words, FORBIDDING)
        || any_among(&words, EXCEPTING)
        || any_among(
            &words,
            "readonly lectura untouched unchanged intact* frozen protect* proteg* reference referencia context \
             contexto maybe perhaps quiza* unless ask pregunt* approval aprobacion owned belongs",
        )
        || has_phrase(
            &words,
            "read only|off limits|hands off|leave|out of scope|another worker*|other worker*|otro worker",
        )
        || note.contains(['❌', '🚫', '⛔', '?'])
}

/// Whether a note says that its command is not to be run. "Do not alter it" and "no failures" do not.
pub(super) fn forbids_running(note: &str) -> bool {
    let words = words(note);
    let running =
        "run use execute allowed permitted required needed this yet ejecut* corr* uses usar permitid*";
    let negated = |at: usize| {
        is_negation(&words[at])
            && (words.len() == 1 || any_among(&words[at + 1..words.len().min(at + 4)], running))
    };
    (0..words.len()).any(negated)
        || any_among(&words, FORBIDDING)
        || any_among(&words, "optional* opcional* maybe perhaps quiza*")
        || words.first().is_some_and(|first| among(first, "skip* omit*"))
        || has_phrase(&words, "parent runs|parent will|parent only|by the parent|i will|i'll|only if|solo si")
}

/// Whether a line introduces quoted text that is not meant as the task.
pub(super) fn quotes_an_example(line: &str) -> bool {
    let words = words(line);
    any_among(&words, "example* ejemplo* template plantilla sample format* ignor* previous anterior old like")
        || has_phrase(&words, "e g")
        || (line.ends_with(':') && words.iter().any(|word| is_negation(word)))
}

/// Whether a line of prose introduces a list that is not, or may not be, more of its section.
pub(super) fn withholds_what_follows(line: &str, section: Section) -> bool {
    let words = words(line);
    let is_label =
        line.trim_end_matches(['*', '_']).ends_with(':') || (line.starts_with("**") && line.ends_with("**"));
    let points_on = any_among(&words, "following below these siguiente* estos estas");
    if !is_label && !points_on && words.len() > 3 {
        return false;
    }
    if !is_label && line.contains(['`', '/']) && !points_on {
        return false;
    }
    match section {
        Section::Checks => forbids_running(line),
        Section::KnownFailures => has_phrase(&words, "must pass|not known|no longer|fixed|deben pasar|ya no"),
        _ if limits_to_what_follows(&words) => false,
        _ => {
            let affirms = "edit* modif* chang* writ* touch creat* allow* permit* only solo may can puede* run use \
                load carg* file* archivo* path* ruta* source* code codigo test* prueba* doc docs new nuevo* host* \
                command* comando* skill*";
            let reads = section != Section::Skills && any_among(&words, "read see look lee leer consult*");
            restricts(line) || (is_label && (reads || !any_among(&words, affirms)))
        }
    }
}

/// "Do not edit anything outside these paths:" forbids everything but its list.
fn limits_to_what_follows(words: &[String]) -> bool {
    let filler = "of for these this the following list paths files surfaces below de estos estas esta las los \
        siguientes lista rutas archivos superficies";
    words.iter().position(|word| among(word, EXCEPTING) || word == "than").is_some_and(|at| {
        words[..at].iter().any(|word| is_negation(word))
            && words[at + 1..].iter().all(|word| among(word, filler))
    })
}
