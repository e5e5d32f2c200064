//! The protocol's streams. After stdin ends, rmcp waits for the calls that still run, and does not tell them.

use std::io;

use rmcp::RoleServer;
use rmcp::model::{ClientJsonRpcMessage, ServerJsonRpcMessage};
use rmcp::transport::Transport;
use rmcp::transport::async_rw::AsyncRwTransport;
use tokio::io::{Stdin, Stdout};
use tokio::sync::watch;

pub struct Stdio {
    streams: AsyncRwTransport<RoleServer, Stdin, Stdout>,
    input_ended: watch::Sender<bool>,
}

/// Also gives a flag that is set once stdin has ended.
pub fn stdio() -> (Stdio, watch::Receiver<bool>) {
    let (input_ended, flag) = watch::channel(false);
    (Stdio { streams: AsyncRwTransport::new(tokio::io::stdin(), tokio::io::stdout()), input_ended }, flag)
}

impl Transport<RoleServer> for Stdio {
    type Error = io::Error;

    fn send(
        &mut self,
        message: ServerJsonRpcMessage,
    ) -> impl Future<Output = io::Result<()>> + Send + 'static {
        self.streams.send(message)
    }

    async fn receive(&mut self) -> Option<ClientJsonRpcMessage> {
        let message = self.streams.receive().await;
        if message.is_none() {
            self.input_ended.send_replace(true);
        }
        message
    }

    async fn close(&mut self) -> io::Result<()> {
        self.streams.close().await
    }
}
