//! A command's network, and what its caller is told about it.

use std::io;

use portero_ledger::Entry;
use portero_policy::{Authority, Judged, Judgement, Place, judge, managers};
use portero_sandbox::Sandbox;

use super::record::RunRecord;
use crate::host;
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
    lifted(context, judgement).iter().any(|judged| matches!(judged.rule.as_str(), "install" | "migrate"))
}

/// On the landlock tier, gives the installers in a command caches that they can write.
pub fn prepare_caches(
    context: &RequestContext<'_>,
    judgement: &Judgement,
    sandbox: &Sandbox,
) -> io::Result<()> {
    if context.compiled.authority().net.is_empty() && context.policy.settings().network.allow.is_empty() {
        return Ok(());
    }
    for judged in lifted(context, judgement).iter().chain(&judgement.commands) {
        let mut words = judged.text.split_whitespace();
        if let Some((manager, _)) = words.find_map(managers::find)
            && (judged.rule == "install"
                || words.take(2).any(|word| manager.downloads.iter().any(|verb| verb == word)))
        {
            host::start_own_caches(manager, &context.grant.parent_env, sandbox)?;
        }
    }
    Ok(())
}

/// The commands that only the grant lets through, each with the rule that would have stopped it.
fn lifted(context: &RequestContext<'_>, judgement: &Judgement) -> Vec<Judged> {
    // Under a bare wildcard the judge names the rule that the grant lifted.
    let bare = Authority {
        role: context.compiled.authority().role.clone(),
        allow: vec!["*".into()],
        ..Authority::default()
    };
    let place = Place { cwd: &context.cwd, ..Place::top(context.root(), context.root()) };
    let granted = judgement.commands.iter().filter(|judged| judged.origin == "grant");
    granted.flat_map(|judged| judge(&context.policy, &bare, &place, &judged.text).commands).collect()
}

fn hint(context: &RequestContext<'_>) -> String {
    let remedy = match context.grant.is_lasting() {
        true => format!(
            "the parent can give it one: portero amend --grant {} --net HOST[:PORT]",
            context.grant.id
        ),
        false => "add --net HOST[:PORT]".into(),
    };
    format!("this grant has no network. If that is why the command failed, {remedy}")
}
