//! `portero mcp`: serves one grant's tools to an MCP client, on stdio.

mod exchange;
mod grant;
mod own;
mod progress;
mod result;
mod server;
mod tools;
mod transport;

use std::io;

use rmcp::service::ServerInitializeError;
use tokio::signal::unix::{SignalKind, signal};

use crate::failure::Failure;
use crate::flags::AccessFlags;
use grant::Grant;
use server::Server;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    access: AccessFlags,
}

pub fn run(args: Args) -> Result<u8, Failure> {
    let failed = |error: io::Error| Failure::gate(format!("cannot start the server: {error}"));
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(failed)?;
    // The signals are caught before the grant is made, so that none of them leaves it open.
    let kinds = [SignalKind::terminate(), SignalKind::interrupt(), SignalKind::hangup()];
    let [terminate, interrupt, hangup] = runtime.block_on(async { kinds.map(signal) });
    let (mut terminate, mut interrupt, mut hangup) =
        (terminate.map_err(failed)?, interrupt.map_err(failed)?, hangup.map_err(failed)?);

    let grant = Grant::open(args.access)?;
    let served = runtime.block_on(async {
        tokio::select! {
            served = serve(grant.clone()) => served,
            _ = terminate.recv() => Ok(()),
            _ = interrupt.recv() => Ok(()),
            _ = hangup.recv() => Ok(()),
        }
    });
    // This drops the calls that still run, which ends their commands. A thread may be blocked on stdin for ever.
    runtime.shutdown_background();
    grant.end().and(served).map(|()| 0)
}

async fn serve(grant: Grant) -> Result<(), Failure> {
    let (stdio, input_ended) = transport::stdio();
    match rmcp::serve_server(Server::new(grant, input_ended), stdio).await {
        Ok(running) => running.waiting().await.map(drop).map_err(Failure::gate),
        Err(ServerInitializeError::ConnectionClosed(_)) => Ok(()),
        Err(error) => Err(Failure::usage(format!("the client did not open an MCP session: {error}"))),
    }
}
