//! `explain`: the judgement that `run` would get, with nothing run and nothing recorded.

use portero_policy::visible;
use portero_protocol::{Done, exit};
use serde_json::json;

use crate::requests::context::RequestContext;
use crate::requests::refusal::Denial;
use crate::words::excerpt;

pub fn explain(context: &mut RequestContext<'_>, text: &str) -> Done {
    let judgement = context.judge(text);
    let mut lines = Vec::new();
    for command in &judgement.commands {
        let (decision, origin) = (command.decision.to_string(), visible(&command.origin));
        lines.push(format!(
            "{decision:<9} {}    (rule {}, {origin})\n",
            excerpt(&command.text),
            command.rule
        ));
    }
    for rule in &judgement.warned {
        lines.push(format!("warn      the ledger would note that it matches the rule {}\n", visible(rule)));
    }
    let commands = json!(judgement.commands);
    let denial = judgement.refusal.map(Denial::from);
    lines.push(match &denial {
        Some(denial) => denial.teach(None, context) + "\n",
        None => "allowed: it would run, and its changes would be judged by their effect\n".into(),
    });
    let data = json!({
        "allowed": denial.is_none(),
        "verdict": if denial.is_none() { "allowed" } else { "denied" },
        "rule": denial.as_ref().map(|denial| &denial.rule),
        "reason": denial.as_ref().map(|denial| &denial.what),
        "role": context.compiled.authority().role,
        "commands": commands,
        "warned": judgement.warned,
    });
    Done {
        text: lines.concat(),
        data,
        ..context.done(if denial.is_some() { exit::REFUSED } else { 0 }, None)
    }
}
