//! One command's HTTP proxy. It never looks inside a tunnel.

use std::convert::Infallible;
use std::io;
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use http_body_util::{Either, Empty, Full};
use hyper::body::{Body, Bytes, Incoming};
use hyper::client::conn::http1 as client;
use hyper::ext::ReasonPhrase;
use hyper::header::{CONNECTION, HOST, HeaderMap, HeaderValue, PROXY_AUTHORIZATION};
use hyper::server::conn::http1 as server;
use hyper::service::service_fn;
use hyper::upgrade::{self, OnUpgrade};
use hyper::{Method, Request, Response, StatusCode, Uri};
use hyper_util::rt::{TokioIo, TokioTimer};
use portero_policy::net::Host;
use portero_sandbox::Acceptor;
use tokio::io::unix::AsyncFd;
use tokio::io::{AsyncWriteExt, Interest};
use tokio::net::TcpStream;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::dial::{PATIENCE, dial, unreachable};
use super::log::Failure;
use super::service::{RETRY_ACCEPT, Slots};
use super::upstream::Via;
use super::{Command, relay};
use portero_tree::lock;

const LARGEST_HEAD: usize = 64 << 10;
/// For a request's head to arrive, and so also for a connection to lie idle.
const SLOWEST_HEAD: Duration = Duration::from_secs(15);
const HOP_BY_HOP: [&str; 7] = [
    "connection",
    "keep-alive",
    "proxy-authenticate",
    "proxy-authorization",
    "proxy-connection",
    "te",
    "upgrade",
];

type Reply = Response<Either<Incoming, Full<Bytes>>>;

/// A tunnel that has been agreed, and begins once the client has its answer.
struct Tunnel {
    client: OnUpgrade,
    server: TcpStream,
    /// What the server said right behind the answer of the user's proxy.
    early: Bytes,
}

/// Serves until it is dropped, which ends every connection too.
pub async fn serve(listener: AsyncFd<OwnedFd>, acceptor: Acceptor, command: Arc<Command>, slots: Slots) {
    let mut connections = JoinSet::new();
    loop {
        let accepted = listener.async_io(Interest::READABLE, |socket| acceptor.accept(socket)).await;
        let Ok(stream) = accepted.and_then(|socket| TcpStream::from_std(socket.into())) else {
            sleep(RETRY_ACCEPT).await;
            continue;
        };
        while connections.try_join_next().is_some() {}
        match slots.take(&command) {
            Ok(slot) => {
                let command = command.clone();
                connections.spawn(async move {
                    let _ = converse(stream, &command).await;
                    drop(slot);
                });
            }
            Err(failure) => drop(command.log.failed("the proxy", &failure)),
        }
    }
}

async fn converse(stream: TcpStream, command: &Command) -> io::Result<()> {
    stream.set_nodelay(true)?;
    let agreed = Mutex::new(None);
    let service =
        service_fn(|request| async { Ok::<_, Infallible>(answer(request, command, &agreed).await) });
    let mut server = server::Builder::new();
    server.timer(TokioTimer::new()).header_read_timeout(SLOWEST_HEAD).max_buf_size(LARGEST_HEAD);
    server.half_close(true).preserve_header_case(true).auto_date_header(false);
    if let Err(error) = server.serve_connection(TokioIo::new(stream), service).with_upgrades().await {
        if error.is_parse() {
            command.log.failed("the proxy", &malformed(&error.to_string()));
        }
        return Ok(());
    }
    let Some(Tunnel { client, mut server, early }) = lock(&agreed).take() else { return Ok(()) };
    let (mut client, from_client) = socket_of(client).await?;
    server.write_all(&from_client).await?;
    client.write_all(&early).await?;
    relay::both_ways(relay::descriptor(client)?, relay::descriptor(server)?).await
}

async fn answer(request: Request<Incoming>, command: &Command, agreed: &Mutex<Option<Tunnel>>) -> Reply {
    let (target, reply) = match destination(&request) {
        Err(why) => ("the proxy".to_owned(), Err(malformed(why))),
        Ok((host, port)) if request.method() == Method::CONNECT => {
            let reply = tunnel(request, command, &host, port).await.map(|tunnel| {
                *lock(agreed) = Some(tunnel);
                Response::new(Either::Right(Full::default()))
            });
            (format!("{host}:{port}"), reply)
        }
        Ok((host, port)) => (format!("{host}:{port}"), forward(request, command, &host, port).await),
    };
    reply.unwrap_or_else(|failure| {
        let told = format!("portero: {}", command.log.failed(&target, &failure));
        let mut reply = Response::new(Either::Right(Full::from(format!("{told}\n"))));
        *reply.status_mut() = match failure {
            Failure::Refused(MALFORMED, _) => StatusCode::BAD_REQUEST,
            Failure::NotGranted | Failure::Refused(..) => StatusCode::FORBIDDEN,
            Failure::Unreachable(_) => StatusCode::BAD_GATEWAY,
        };
        // Of a refused tunnel, most clients show only the status line.
        if let Ok(reason) = ReasonPhrase::try_from(told) {
            reply.extensions_mut().insert(reason);
        }
        reply.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        reply
    })
}

const MALFORMED: &str = "net-request";

fn malformed(why: &str) -> Failure {
    Failure::Refused(MALFORMED, format!("the request is malformed: {why}"))
}

fn destination(request: &Request<Incoming>) -> Result<(Host, u16), &'static str> {
    let (uri, is_tunnel) = (request.uri(), request.method() == Method::CONNECT);
    if uri.scheme_str() != (!is_tunnel).then_some("http") {
        return Err("a proxy takes an absolute http:// URL, or CONNECT HOST:PORT");
    }
    let host = uri.host().ok_or("it names no host")?;
    let port = match uri.port_u16() {
        None if !is_tunnel && uri.authority().is_some_and(|whole| whole.as_str().ends_with(host)) => 80,
        Some(port @ 1..) => port,
        _ => return Err("a port is a number from 1 to 65535"),
    };
    Ok((Host::parse(host)?, port))
}

async fn forward(
    mut request: Request<Incoming>,
    command: &Command,
    host: &Host,
    port: u16,
) -> Result<Reply, Failure> {
    let (stream, via) = dial(command, host, port, false).await?;
    // The server must hear the name that was checked, whatever Host the client sent.
    let authority = if port == 80 { host.to_string() } else { format!("{host}:{port}") };
    let origin = if via.is_some() { format!("http://{authority}") } else { String::new() };
    let query = request.uri().query().map(|query| format!("?{query}")).unwrap_or_default();
    *request.uri_mut() = format!("{origin}{}{query}", request.uri().path()).parse().map_err(unreachable)?;
    drop_hop_by_hop(request.headers_mut());
    let mut reply = send(stream, request, &authority, via).await?;
    drop_hop_by_hop(reply.headers_mut());
    Ok(reply.map(Either::Left))
}

async fn tunnel(
    request: Request<Incoming>,
    command: &Command,
    host: &Host,
    port: u16,
) -> Result<Tunnel, Failure> {
    let (server, via) = dial(command, host, port, true).await?;
    let client = upgrade::on(request);
    if via.is_none() {
        return Ok(Tunnel { client, server, early: Bytes::new() });
    }
    let authority = format!("{host}:{port}");
    let onward = Request::connect(authority.parse::<Uri>().map_err(unreachable)?).body(Empty::<Bytes>::new());
    let reply = timeout(PATIENCE, send(server, onward.map_err(unreachable)?, &authority, via)).await;
    let reply = reply.map_err(|_| unreachable("your own proxy did not answer"))??;
    if !reply.status().is_success() {
        return Err(unreachable(format!("your own proxy answered {}", reply.status())));
    }
    let (server, early) = socket_of(upgrade::on(reply)).await.map_err(unreachable)?;
    Ok(Tunnel { client, server, early })
}

async fn send<B>(
    stream: TcpStream,
    mut request: Request<B>,
    authority: &str,
    via: Option<Via>,
) -> Result<Response<Incoming>, Failure>
where
    B: Body<Data = Bytes, Error: std::error::Error + Send + Sync> + Send + 'static,
{
    stream.set_nodelay(true).map_err(unreachable)?;
    request.headers_mut().insert(HOST, authority.parse().map_err(unreachable)?);
    let is_via_proxy = via.is_some();
    request
        .headers_mut()
        .extend(via.and_then(|via| via.authorization).map(|value| (PROXY_AUTHORIZATION, value)));
    let is_trace = request.method() == Method::TRACE;
    if is_trace && is_via_proxy {
        // Its answer is the request itself, with the password of the user's proxy.
        return Err(malformed("TRACE is not passed to another proxy"));
    }
    let handshake = client::Builder::new()
        .preserve_header_case(true)
        .title_case_headers(true)
        .handshake(TokioIo::new(stream));
    let (mut sender, connection) = handshake.await.map_err(unreachable)?;
    // It ends when the reply, or the wait for it, is dropped.
    tokio::spawn(connection.with_upgrades());
    let reply = sender.send_request(request).await.map_err(unreachable)?;
    // A proxy's error page may quote the request too.
    if is_via_proxy && reply.status() == StatusCode::PROXY_AUTHENTICATION_REQUIRED {
        return Err(unreachable(format!("your own proxy answered {}", reply.status())));
    }
    Ok(reply)
}

/// The socket back from hyper, and what hyper had read too far.
async fn socket_of(upgrade: OnUpgrade) -> io::Result<(TcpStream, Bytes)> {
    let upgraded = upgrade.await.map_err(io::Error::other)?;
    let parts = upgraded.downcast::<TokioIo<TcpStream>>().map_err(|_| io::Error::other("not a socket"))?;
    Ok((parts.io.into_inner(), parts.read_buf))
}

fn drop_hop_by_hop(headers: &mut HeaderMap) {
    let listed = headers.get_all(CONNECTION).iter().filter_map(|value| value.to_str().ok());
    let listed: Vec<_> =
        listed.flat_map(|names| names.split(',')).map(|name| name.trim().to_owned()).collect();
    for name in listed.iter().map(String::as_str).chain(HOP_BY_HOP) {
        headers.remove(name);
    }
}
