//! A verifier's draft.

use super::{MOST_LISTED, VERDICT, check_result, code, other_runs, outside_effects, result};
use crate::delegation::evidence::Record;
use crate::delegation::text::some;

pub const MUTATION: &str = "- Unexpected mutation:";

pub fn verifier(record: &Record) -> String {
    let mut out = String::from("## Verdicts\n");
    out.extend(record.facts.specs.iter().map(|spec| format!("- {spec}: unverified - {VERDICT}\n")));
    let mutated = record.mutated();
    if !mutated.is_empty() {
        out += &format!("\n## Blockers\n{MUTATION} a check changed {} in the copy.\n", some(&mutated));
    }
    out.extend(outside_effects(record).map(|effects| format!("\n## Advisories\n- Note that {effects}.\n")));
    out += "\n## Commands run\n";
    let checks = record.facts.authority.checks.iter().take(MOST_LISTED);
    out.extend(checks.map(|check| format!("- {}: {}\n", code(check), check_result(record, check))));
    let probes = other_runs(record);
    if !probes.is_empty() {
        out += "\n## Probes\n";
        out.extend(probes.iter().map(|run| format!("- {}: {}\n", code(run.command), result(run))));
    }
    out
}
