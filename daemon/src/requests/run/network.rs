//! A command's network, and what its caller is told about it.

use portero_ledger::Entry;
use portero_policy::{Authority, Judgement, Place, Tier, judge};

use super::record::RunRecord;
use crate::net::{Access, Traffic};
use crate::requests::context::RequestContext;
use crate::requests::refusal::teach_offer;

/// `request` is the request's record.
pub fn access<'a>(context: &'a RequestContext<'_>, request: &'a Entry) -> Access<'a> {
    Access {
        settings: &context.policy.settings().network,
        entries: &context.compiled.authority().net,
        parent_env: &context.grant.parent_env,
        home: &context.gate.home,
        scratch: &context.gate.scratch,
        ledger: &context.gate.ledger,
        request,
    }
}

/// `traffic` is `None` if the command had no network.
pub fn notes(
    context: &RequestContext<'_>,
    record: &mut RunRecord,
    judgement: &Judgement,
    traffic: Option<Traffic>,
    exit_code: i32,
) -> Vec<String> {
    let Some(Traffic { wanted, mut problems, .. }) = traffic else {
        if exit_code != 0 && needs_network(context, judgement, exit_code) {
            return vec![hint(context)];
        }
        record.confines.iter_mut().for_each(|confines| confines.no_network = Some(hint(context)));
        return Vec::new();
    };
    if !wanted.is_empty() {
        let offer = Authority { net: wanted, ..Authority::default() };
        problems.push(format!(
            "refused a connection to {} (rule net): your grant does not name it.\n{}",
            offer.net.join(", "),
            teach_offer(&offer, Some(&record.facts.id), context)
        ));
        record.facts.offer = Some(offer.into());
    }
    problems
}

/// Whether the grant let an installer or a migration through, which seldom work without a network, or curl
/// could not resolve a host, which it does not say under `-s`.
fn needs_network(context: &RequestContext<'_>, judgement: &Judgement, exit_code: i32) -> bool {
    if exit_code == 6 && judgement.commands.iter().any(|judged| judged.text.starts_with("curl ")) {
        return true;
    }
    // Under a bare wildcard the judge names the rule that the grant lifted.
    let bare = Authority {
        role: context.compiled.authority().role.clone(),
        allow: vec!["*".into()],
        ..Authority::default()
    };
    let place = Place { cwd: &context.cwd, ..Place::top(context.root(), context.root()) };
    let granted = judgement.commands.iter().filter(|judged| judged.origin == "grant");
    let mut judged = granted.flat_map(|judged| judge(&context.policy, &bare, &place, &judged.text).commands);
    judged.any(|judged| matches!(judged.rule.as_str(), "install" | "migrate"))
}

fn hint(context: &RequestContext<'_>) -> String {
    let remedy = match (context.tier(), context.grant.is_lasting()) {
        (Tier::Landlock, _) => "the landlock tier cannot give it one".into(),
        (_, true) => format!(
            "the parent can give it one: portero amend --grant {} --net HOST[:PORT]",
            context.grant.id
        ),
        (_, false) => "add --net HOST[:PORT]".into(),
    };
    format!("this grant has no network. If that is why the command failed, {remedy}")
}
