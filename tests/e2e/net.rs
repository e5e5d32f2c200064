//! Network by grant. Every server is on loopback and started here, and `network.hosts` resolves the names.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpStream};
use std::os::unix::net::UnixListener;
use std::thread;

use portero_tests::{CANARY, Fixture, Outcome, Server, read_head, wait_until};

const POLICY: &str = r#"
[network]
private = ["*.example.org"]
hosts = { "a.example.org" = "127.0.0.1", "b.example.org" = "127.0.0.1", "inward.example.com" = "127.0.0.1" }
"#;

/// Has `more` in its `[network]` section.
pub fn fixture(more: &str) -> Fixture {
    let fx = crate::fixture();
    fx.policy(&format!("{POLICY}{more}"));
    fx
}

fn worker(fx: &Fixture, net: &str) -> String {
    fx.grant(&["--role", "worker", "--surface", "src/**", "--allow", "*", "--net", net])
}

/// The ledger's connections, as "VERDICT TARGET".
pub fn connections(fx: &Fixture) -> Vec<String> {
    let records = fx.ledger().into_iter().filter(|record| record["event"] == "connection");
    records
        .map(|record| {
            format!("{} {}", record["verdict"], record["command"]).replace('"', "").replace("connect ", "")
        })
        .collect()
}

/// Sends back what it was sent, once that has ended.
fn echo() -> Server {
    Server::tcp(|mut stream, hear| {
        let mut bytes = Vec::new();
        stream.read_to_end(&mut bytes)?;
        hear(String::from_utf8_lossy(&bytes).into());
        stream.write_all(&bytes)
    })
}

#[test]
fn without_net_there_is_only_the_private_loopback() {
    let (mut fx, server) = (crate::fixture(), Server::saying("hello"));
    let curl = format!("curl -sS http://127.0.0.1:{}/", server.port);
    fx.bash(&curl).ok().prints("hello");
    fx.set("http_proxy", format!("http://127.0.0.1:{}", server.port));
    let token = fx.worker("src/**");
    fx.run(&token, &curl).exits(7);
    fx.run(&token, "env").ok().lacks("_proxy");
    assert_eq!((server.heard().len(), connections(&fx).len()), (1, 0));
}

#[test]
fn a_named_host_answers_by_http_and_by_tunnel() {
    let (fx, server) =
        (fixture(""), Server::http(|target, body| ("200 OK".into(), [target.as_bytes(), &body].concat())));
    let host = format!("a.example.org:{}", server.port);
    let token = worker(&fx, &host);
    let script = format!(
        "curl -sS -H 'Host: b.example.org' -d =body 'http://{host}/one?q' && curl -sSp http://{host}/two"
    );
    let outcome = fx.run(&token, &script).ok();
    assert_eq!((outcome.stdout.as_str(), outcome.stderr.contains("refused")), ("/one?q=body/two", false));
    let head = server.heard()[0].to_lowercase();
    assert!(head.contains(&format!("host: {host}\r")) && !head.contains("proxy"), "{head}");
    assert_eq!(connections(&fx), [format!("ran {host}"), format!("ran {host}")]);
    fx.portero(&["audit", &outcome.id()]).ok().prints(&format!("connect {host}"));
}

#[test]
fn another_port_another_name_and_a_redirect_are_refused_and_recorded() {
    let (fx, other) = (fixture(""), Server::saying("other"));
    let elsewhere = format!("b.example.org:{}", other.port);
    let redirect = format!("302 Found\r\nLocation: http://{elsewhere}/");
    let server = Server::http(move |_, _| (redirect.clone(), Vec::new()));
    let host = format!("a.example.org:{}", server.port);
    let token = worker(&fx, &host);
    let (other_port, other_name) =
        (format!("a.example.org:{}", other.port), format!("b.example.org:{}", server.port));
    for (url, refused) in [(&other_port, &other_port), (&other_name, &other_name), (&host, &elsewhere)] {
        for tunnel in ["", "-p"] {
            let outcome = fx.run(&token, &format!("curl -fsSL {tunnel} http://{url}/ || exit 9")).exits(9);
            outcome.says(&format!("portero amend --grant g-1 --net {refused}\n"));
            assert_eq!(connections(&fx).pop(), Some(format!("denied {refused}")));
        }
    }
    assert!(other.heard().is_empty());
    assert_eq!(fx.portero(&["audit", "--denied", "--json"]).json_lines().len(), 6);

    fx.portero(&["amend", "--grant", "g-1", "--net", &elsewhere]).ok();
    fx.run(&token, &format!("curl -fsSL http://{host}/")).ok().prints("other");
}

#[test]
fn a_name_that_leads_inward_needs_the_policy() {
    let (fx, server) = (fixture(""), Server::saying("hello"));
    let host = format!("inward.example.com:{}", server.port);
    let (token, curl) = (worker(&fx, &host), format!("curl -fsS http://{host}/"));
    fx.run(&token, &curl).exits(22).says("loopback address").says("network.private");
    assert_eq!((server.heard().len(), connections(&fx)), (0, vec![format!("denied {host}")]));
    fx.policy(&POLICY.replace("*.example.org", "inward.example.com"));
    fx.run(&token, &curl).ok().prints("hello");
}

#[test]
fn groups_patterns_and_standing_entries_open_hosts() {
    let server = Server::saying("hello");
    let fx = fixture(&format!(
        "allow = ['a.example.org:{0}']\ngroups.mirrors = ['*.example.org:{0}']",
        server.port
    ));
    let curl = |name| format!("curl -fsS http://{name}.example.org:{}/", server.port);
    let token = fx.grant(&["--role", "verifier"]);
    fx.run(&token, &curl("a")).ok().prints("hello");
    fx.run(&token, &curl("b")).exits(22);
    fx.run(&worker(&fx, "mirrors"), &curl("b")).ok().prints("hello");
}

#[test]
fn a_local_port_is_plain_tcp_and_its_neighbour_stays_closed() {
    let (fx, server, neighbour) = (fixture(""), echo(), echo());
    fx.write(
        "client.py",
        "import os, socket, sys\ns = socket.create_connection((sys.argv[1], sys.argv[2]))\nsent = os.urandom(5 << 20)\n\
         s.sendall(sent)\ns.shutdown(socket.SHUT_WR)\nprint(s.makefile('rb').read() == sent)",
    );
    let token = worker(&fx, &format!("localhost:{}", server.port));
    for host in ["127.0.0.1", "localhost"] {
        fx.run(&token, &format!("python3 client.py {host} {}", server.port)).ok().prints("True");
    }
    let closed = format!("127.0.0.1:{}", neighbour.port);
    let direct = format!("python3 client.py 127.0.0.1 {}", neighbour.port);
    for script in [direct, format!("curl -fsS --noproxy '' http://{closed}/ || exit 1")] {
        fx.run(&token, &script).exits(1).says(&format!("--net {closed}"));
    }
    assert_eq!(connections(&fx)[2..], [format!("denied {closed}"), format!("denied {closed}")]);
    assert!(neighbour.heard().is_empty());
}

#[test]
fn a_commands_own_server_works_beside_the_proxy() {
    let fx = fixture("");
    let token = worker(&fx, "a.example.org");
    let mut server = fx.start(&token, "python3 -u -m http.server --bind 127.0.0.1 8000");
    fx.run(&token, "curl -fsS http://127.0.0.1:8000/README.md").ok().prints("# demo");
    server.kill().unwrap();
    server.wait().unwrap();
    assert_eq!(connections(&fx), [""; 0]);
}

#[test]
fn last_words_reach_a_port_and_outlast_a_hold_and_an_undo() {
    let (fx, server) = (fixture(""), echo());
    let token = worker(&fx, &format!("127.0.0.1:{}", server.port));
    let (send, remains) =
        (format!("echo bye > /dev/tcp/127.0.0.1/{}", server.port), "outside the workspace remain");
    fx.run(&token, "echo x > README.md").held("surface").lacks(remains);
    fx.run(&token, &format!("echo x > README.md; {send}")).held("surface").says(remains);
    wait_until("the server has the words", || server.heard() == ["bye\n"]);
    fx.run(&token, "echo x > src/a.py").ok();
    fx.portero(&["undo", "--grant", &token]).ok().says(remains);

    let verifier = fx.grant(&["--role", "verifier", "--net", &format!("127.0.0.1:{}", server.port)]);
    assert_eq!(fx.run(&verifier, &send).ok().says(remains).report["connected"], true);
    fx.portero(&["handoff", "draft", "--grant", &verifier]).ok().prints("outside the sandbox");
}

#[test]
fn a_socket_must_be_listed_and_is_never_the_gates() {
    let fx = fixture("");
    let (path, own, alias) =
        (fx.root.join("db.sock"), fx.gate.join("control.sock"), fx.root.join("alias.sock"));
    std::os::unix::fs::symlink(&own, &alias).unwrap();
    let listener = UnixListener::bind(&path).unwrap();
    thread::spawn(move || listener.incoming().try_for_each(|stream| stream?.write_all(b"hello")));
    let grant = |path: &std::path::Path| {
        fx.portero(&["grant", "--role", "verifier", "--net", &format!("unix:{}", path.display())])
    };
    grant(&path).exits(2).says("network.sockets");

    fx.policy(&format!("{POLICY}sockets = {:?}", [&path, &own, &alias]));
    grant(&own).exits(2).says("gate's own");
    grant(&alias).exits(2).says("gate's own");
    let client = format!(
        "python3 -c 'import socket; s = socket.socket(socket.AF_UNIX); s.connect({path:?}); print(s.recv(9))'"
    );
    let token = grant(&path).ok().stdout;
    fx.run(token.trim(), &client).ok().prints("hello");
    fx.run(&fx.grant(&["--role", "verifier"]), &client).exits(1);
    assert_eq!(connections(&fx), [format!("ran unix:{}", path.display())]);

    std::fs::rename(&alias, &path).unwrap();
    fx.run(token.trim(), &client).says("gate's own");
}

#[test]
fn the_users_proxy_is_used_and_its_password_kept() {
    let server = Server::saying("direct");
    let upstream = Server::tcp(|mut stream, hear| {
        let head = read_head(&stream)?;
        hear(head.clone());
        if !head.contains("bWU6Y2FuYXJ5LTUxYzBkZQ==") {
            return stream.write_all(b"HTTP/1.1 407 Who\r\nContent-Length: 0\r\n\r\n");
        }
        if head.starts_with("CONNECT") {
            stream.write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
            read_head(&stream)?;
        }
        stream.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 8\r\n\r\nproxied;")
    });
    let mut fx = fixture("");
    fx.set("http_proxy", format!("http://me:{CANARY}@127.0.0.1:{}", upstream.port));
    fx.set("HTTPS_PROXY", format!("me:{CANARY}@127.0.0.1:{}", upstream.port))
        .set("NO_PROXY", "b.example.org");
    let (a, b) = (format!("a.example.org:{}", server.port), format!("b.example.org:{}", server.port));
    let token = worker(&fx, &format!("*.example.org:{}", server.port));
    let script = format!("env; curl -fsS http://{a}/ && curl -fsSp http://{a}/ && curl -fsS http://{b}/");
    fx.run(&token, &script).ok().prints("proxied;proxied;direct").lacks(CANARY);
    let lines: Vec<_> = upstream.heard().iter().map(|head| head.lines().next().unwrap().to_owned()).collect();
    assert_eq!(lines, [format!("GET http://{a}/ HTTP/1.1"), format!("CONNECT {a} HTTP/1.1")]);
    assert_eq!(fx.bash(&format!("grep -rlsD skip {CANARY} \"$PORTERO_HOME\"")).stdout, "");

    // A daemon that never learned the password does not go round the proxy.
    fx.portero(&["daemon", "stop"]).ok();
    fx.env.retain(|name, _| !name.to_lowercase().ends_with("_proxy"));
    fx.run(&token, &script).exits(22).says("your own proxy answered 407");
    assert_eq!(server.heard().len(), 1);
}

#[test]
fn bad_requests_are_cut_off_and_the_proxy_goes_on() {
    let (fx, server) = (fixture(""), Server::saying("hello"));
    let script = r#"
import os, socket, urllib.request, sys
def proxy():
    return socket.create_connection(os.environ["http_proxy"][7:].split(":"))
def answer(s):
    try:
        return s.recv(12)[9:].decode()
    except ConnectionError:
        return ""
slow = proxy()
slow.sendall(b"GET http://")
for line in ["\0\xff", "GET / HTTP/1.1", "GET ftp://a.example.org/ HTTP/1.1", "CONNECT a.example.org HTTP/1.1",
             "GET http://a.example.org:99999/ HTTP/1.1", "GET http://127.1/ HTTP/1.1"]:
    s = proxy()
    s.sendall(line.encode() + b"\r\n\r\n")
    assert answer(s) == "400", line
large = proxy()
try:
    large.sendall(b"GET " + sys.argv[1].encode() + b" HTTP/1.1\r\nA: " + b"a" * 300_000 + b"\r\n\r\n")
except ConnectionError:
    pass
assert answer(large) in ("431", "")
print(urllib.request.urlopen(sys.argv[1]).read())
assert answer(slow) in ("408", "")
"#;
    fx.write("client.py", script);
    let host = format!("a.example.org:{}", server.port);
    fx.run(&worker(&fx, &host), &format!("python3 client.py http://{host}/"))
        .ok()
        .prints("hello")
        .says("malformed");
    assert_eq!(server.heard().len(), 1);
}

#[test]
fn one_grants_connections_are_limited_and_anothers_are_not() {
    let server = Server::tcp(|mut stream, _| {
        stream.write_all(b"hello\n")?;
        io::copy(&mut stream, &mut io::sink()).map(drop)
    });
    let (fx, port) = (fixture("connections = 2"), server.port);
    let token = worker(&fx, &format!("127.0.0.1:{port}"));
    let open = |fd| format!("exec {fd}<>/dev/tcp/127.0.0.1/{port}; read -u {fd} || exit 9; ");
    let holder = fx.start(&token, &format!("{}{}echo full; cat", open(3), open(4)));
    fx.run(&token, &open(3)).exits(9).says("network.connections");
    fx.run_with(&["--role", "verifier", "--net", &format!("127.0.0.1:{port}")], &open(3)).ok();
    Outcome::from(holder.wait_with_output().unwrap()).ok();
    fx.run(&token, &open(3)).ok();
}

#[test]
fn a_server_that_is_down_is_named() {
    // The near end of a connection holds a port on which nothing listens, and nothing else can.
    let held = TcpStream::connect((Ipv4Addr::LOCALHOST, echo().port)).unwrap();
    let host = format!("a.example.org:{}", held.local_addr().unwrap().port());
    let fx = fixture("");
    fx.run(&worker(&fx, &host), &format!("curl -fsS http://{host}/"))
        .exits(22)
        .says(&format!("could not connect to {host}"));
    assert_eq!(connections(&fx), [format!("error {host}")]);
    held.shutdown(Shutdown::Both).unwrap();
}

#[test]
fn a_malformed_entry_is_a_usage_error() {
    let fx = fixture("");
    for entry in ["a.example.org:0", "a.example.org:http", "https://a.example.org", "a b", "localhost", ""] {
        fx.portero(&["grant", "--role", "verifier", "--net", entry]).exits(2).says(&format!("`{entry}`"));
    }
    fx.grant(&["--role", "verifier", "--net", "[::1]:5432"]);
}

#[test]
fn one_commands_many_connections_are_counted_and_do_not_fill_the_ledger() {
    let (fx, server) = (fixture(""), Server::saying("hello"));
    let token = worker(&fx, &format!("127.0.0.1:{}", server.port));
    let connect = format!("socket.create_connection(('127.0.0.1', {})).close()", server.port);
    fx.run(&token, &format!("python3 -c \"import socket\nfor _ in range(300): {connect}\"")).ok();
    let records: Vec<_> = fx
        .ledger()
        .into_iter()
        .filter(|record| record["event"] == "connection" && record["verdict"] == "ran")
        .collect();
    assert_eq!((records.len(), &records[200]["reason"]), (201, &"100 more connections were made".into()));
}
