//! Whether a check failed for something that the gate kept from it. That is told by its output naming the thing.

use portero_policy::RelPath;
use portero_policy::delegation::evidence::has_known_failure;
use portero_protocol::Confines;

use super::record::RunRecord;
use crate::exec::{Loan, diagnose};
use crate::requests::context::RequestContext;
use crate::words::{excerpt, list};

const MOST_WITHHELD: usize = 100;
/// What the values in a dotenv file's stand-in hold.
const PLACEHOLDERS: [&str; 3] = ["portero-placeholder", "placeholder:placeholder", "localhost/placeholder"];

/// `variables` were withheld from the command as secrets.
pub fn note(context: &mut RequestContext<'_>, record: &mut RunRecord, loan: &Loan, variables: Vec<String>) {
    if record.facts.checks.iter().all(|check| check.exit_code == 0) {
        return;
    }
    let (secrets, view) = (context.snapshot.secrets.clone(), context.grant.resources.used_view());
    let files = Vec::from_iter(secrets.paths().iter().filter(|path| !loan.files.contains(path)));
    let withheld = Vec::from_iter(files.iter().map(ToString::to_string).chain(variables.iter().cloned()));
    if !withheld.is_empty() {
        context.notes.push(format!("withheld from this check as secrets: {}", list(&withheld)));
    }
    // Each word that gives a secret away, with the secret.
    let mut signs = Vec::from_iter(variables.iter().map(|name| (name.clone(), name.clone())));
    let is_replaced = |path: &RelPath| view.as_ref().is_some_and(|view| view.keeps(path));
    for path in files.into_iter().filter(|path| !is_replaced(path)).take(MOST_WITHHELD) {
        let stand_in = secrets.stand_ins().get(path);
        let lines = stand_in.map(|one| String::from_utf8_lossy(&one.content)).unwrap_or_default();
        let keys = lines.lines().filter_map(|line| line.split_once('=')).filter(|(key, value)| {
            value.contains("placeholder")
                && (value.contains("://") || context.policy.is_secret_variable(key, value))
        });
        let mut words = Vec::from_iter(keys.map(|(key, _)| key).take(MOST_WITHHELD));
        words.extend(PLACEHOLDERS.iter().filter(|_| !words.is_empty()).copied().collect::<Vec<_>>());
        // A configuration file is there, and tools name it in passing.
        words.extend(path.name().to_str().filter(|_| stand_in.is_none_or(|one| one.is_dotenv)));
        signs.extend(words.into_iter().map(|word| (word.to_owned(), path.to_string())));
    }
    let refused = record
        .facts
        .offer
        .as_ref()
        .map(|offer| format!("the gate refused a connection to {}", list(&offer.net)));
    let known = &context.compiled.authority().known_failures;
    for check in record
        .facts
        .checks
        .iter_mut()
        .filter(|check| check.exit_code != 0 && !has_known_failure(check, known))
    {
        let complaints = complaints(&check.output);
        let secret = signs.iter().find(|(word, _)| names(&complaints, word));
        let secret = secret.map(|(_, secret)| {
            format!("its output points to {secret}, which the gate withholds as a secret")
        });
        let confines =
            record.confines.clone().map(|confines| Confines { check_output: complaints.clone(), ..confines });
        let hidden = || diagnose::causes(&[], &confines?, &context.cwd).first().map(|cause| excerpt(cause));
        check.obstacle = secret.or(refused.clone()).or_else(hidden);
    }
    record.facts.withheld = withheld.into_iter().take(MOST_WITHHELD).collect();
}

/// The output without the source that a runner quotes around the line that failed.
fn complaints(output: &str) -> String {
    let is_pytest = output.contains("\nE  ");
    let is_quoted = |line: &str| {
        let is_numbered =
            line.split_once('|').is_some_and(|(margin, _)| margin.trim().parse::<u32>().is_ok());
        is_numbered || is_pytest && line.starts_with("    ")
    };
    output.split_inclusive('\n').filter(|line| !is_quoted(line)).collect()
}

/// Whether `word` stands alone in `output`, unlike `.env` in `process.env`.
fn names(output: &str, word: &str) -> bool {
    let in_word = |c: char| c.is_alphanumeric() || c == '_';
    output.match_indices(word).any(|(at, _)| {
        let (before, after) = (&output[..at], &output[at + word.len()..]);
        // The dotenv packages announce each file that they load.
        let is_banner = || before.rsplit('\n').next().is_some_and(|line| line.contains(" env ("));
        !before.ends_with(in_word)
            && !after.strip_prefix('.').unwrap_or(after).starts_with(in_word)
            && !is_banner()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_complaint_itself_names_a_secret() {
        let is_named = |output: &str, word| names(&complaints(output), word);
        assert!(is_named("    def test_a():\n>       login()\nE   KeyError: 'TOKEN'\n", "TOKEN"));
        assert!(!is_named("        os.environ['TOKEN'] = 'x'\n>       assert f()\nE   assert 0\n", "TOKEN"));
        assert!(is_named("> 4 |  load('.env')\n", ".env"));
        assert!(!is_named(
            "  3 |  load('.env')\nprocess.env\n.env.example\ninjecting env (2) from .env",
            ".env"
        ));
    }
}
