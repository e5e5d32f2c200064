//! Asks a package manager which registries it would use, since only it knows all the places that can say so.

use std::io::Read;
use std::path::Path;
use std::time::Duration;

use portero_policy::managers::Manager;
use portero_policy::net::Reach;
use portero_policy::{Install, shell};
use portero_protocol::Connection;

use crate::error::{Context, Result};
use crate::exec::{Launch, Loan};
use crate::net::Access;
use crate::requests::context::RequestContext;
use crate::requests::run::{RunRequest, baseline, network, screen, start};

const PATIENCE: Duration = Duration::from_secs(15);
const MAX_HOSTS: usize = 8;

/// `--net` entries. The project can configure the manager, so it runs confined, with no network, and nothing lands.
pub fn ask(
    context: &mut RequestContext<'_>,
    request: &RunRequest<'_>,
    (manager, program): (&Manager, &str),
    (install, top): (&Install, &Path),
    client: &mut Connection,
) -> Result<Vec<String>> {
    context.prepare_git(Some(client))?;
    let (gate, grant) = (context.gate, context.grant.clone());
    let (tier, confined) = grant.resources.sandboxes.strongest(&gate.executor, context.needs())?;
    let text = format!(
        "program={}\n{{\n{}\n}} 2>/dev/null | grep -oE 'https?://[^/ ,|>\"]+' | sort -u | head -100",
        shell::quote(program),
        manager.registries
    );
    let (mut printed, stdio) = baseline::quiet_streams().cannot("make a pipe")?;
    let (entry, no_network) = (grant.entry(portero_ledger::Kind::Request), Default::default());
    let view = context.view(tier, false);
    context.stock_view(&*view, client)?;
    let mut session = view.open(&context.snapshot, &context.snapshot.secrets).cannot("make the view")?;
    start::note_losses(context, &mut *session, false);
    let launch = Launch {
        needs: context.needs(),
        tier,
        confined: &confined,
        exe: &gate.executor.exe,
        caller: request.caller,
        cwd: top,
        text: &text,
        helper: None,
        judgement: None,
        loan: &Loan::default(),
        screened: &screen::on_host(context, &confined, client)?,
        stdio: &stdio,
        timeout: PATIENCE,
        is_live: false,
        may_leave_job: false,
        is_relayed: false,
        network: &grant.resources.sandboxes.network,
        reach: Access { entries: &[], settings: &no_network, ..network::access(context, &entry) },
        upkeep: &|| (),
        interruption: &|| context.cancel.is_stopping().then_some("the daemon was stopped"),
    };
    launch.run(&mut *session, client)?;
    let mut urls = [0; 8 << 10];
    let size = printed.read(&mut urls).unwrap_or(0);
    let urls = String::from_utf8_lossy(&urls[..size]);

    let mut entries: Vec<_> =
        install.words.iter().map(String::as_str).chain(urls.lines()).filter_map(entry_for).collect();
    entries
        .retain(|entry| Reach::new(&context.policy.settings().network, std::slice::from_ref(entry)).is_ok());
    entries.truncate(MAX_HOSTS);
    Ok(entries)
}

/// The host and port of the first URL in `text`.
fn entry_for(text: &str) -> Option<String> {
    let (scheme, rest) =
        text.split_once("://").filter(|(scheme, _)| scheme.ends_with("http") || scheme.ends_with("https"))?;
    let host = rest.split(['/', '\'']).next()?.rsplit('@').next()?;
    // A local address needs its port.
    let is_local = ["localhost", "127.0.0.1", "[::1]"].contains(&host);
    Some(if is_local {
        format!("{host}:{}", if scheme.ends_with('s') { 443 } else { 80 })
    } else {
        host.into()
    })
}
