//! A grant's own servers, on each tier. On `landlock` they share the machine's loopback.

use std::io::ErrorKind;
use std::net::{TcpListener, UdpSocket};

use portero_tests::{finish, free_port};

use crate::confinement::{Sandbox, TIERS};

const TALK: &str = "
TMP = os.environ.get('TMPDIR', '/tmp')
def talk(server, client):
    with client, server.accept()[0] as served:
        client.sendall(b'x')
        assert served.recv(1) == b'x'
def unix(path):
    client = socket.socket(socket.AF_UNIX)
    client.connect(path)
    return client
";

pub fn assert_own_servers_work(sandbox: &Sandbox) {
    sandbox.python(&format!(
        "{TALK}
for bound, asked in ('127.0.0.1', 'localhost'), ('', '127.0.0.1'), ('', '0.0.0.0'), ('127.0.1.1', '127.0.1.1'):
    with socket.create_server((bound, 0), reuse_port=True) as server:
        assert server.getsockname()[0] == (bound or '0.0.0.0')
        server.listen(5)
        talk(server, socket.create_connection((asked, server.getsockname()[1]), timeout=60, source_address=('', 0)))
if socket.has_dualstack_ipv6():
    with socket.create_server(('::', 0), family=socket.AF_INET6, dualstack_ipv6=True) as server:
        for asked in '::1', '127.0.0.1', '::ffff:127.0.0.1':
            talk(server, socket.create_connection((asked, server.getsockname()[1])))

with socket.socket() as probe:
    probe.bind(('127.0.0.1', 0))
    address = probe.getsockname()
    refused(socket.socket().bind, address)
    early = socket.socket()
    assert early.connect_ex(address) == errno.ECONNREFUSED
server = socket.socket()
server.bind(address)
server.listen()
early.connect(address)
talk(server, early)

os.chdir(TMP)
for path in TMP + '/absolute', 'relative':
    server = socket.create_server(path, family=socket.AF_UNIX)
    assert server.getsockname() == path
    talk(server, unix(path))
ctypes.CDLL(None).prctl(4, 0)  # PR_SET_DUMPABLE, as ssh-agent does
server = socket.create_server('/proc/self/fd/%d/by-descriptor' % os.open(TMP, os.O_PATH), family=socket.AF_UNIX)
talk(server, unix('by-descriptor'))
assert 'lo' in dict(map(reversed, socket.if_nameindex()))"
    ));
}

#[test]
fn a_command_reaches_its_own_servers() {
    TIERS.iter().for_each(|tier| assert_own_servers_work(&Sandbox::on(tier)));
}

#[test]
fn a_grants_commands_reach_each_others_servers_and_another_grant_does_not() {
    for tier in TIERS {
        let (sandbox, port) = (Sandbox::on(tier), free_port());
        let serve = format!(
            "import os, socket, sys; port = socket.create_server(('127.0.0.1', {port})); \
             named = socket.create_server(sys.argv[1], family=socket.AF_UNIX); \
             open(os.environ['HOME'] + '/name', 'w').write(sys.argv[1]); print(flush=True); input()"
        );
        let server = sandbox.fx.start(&sandbox.token, &format!("python3 -c \"{serve}\" /tmp/s"));
        let name = sandbox.run("cat ~/name").ok().stdout;
        let (by_port, by_name) =
            (format!("socket.create_connection, ('localhost', {port})"), format!("unix, '{name}'"));
        sandbox.python(&format!("{TALK}for call, target in ({by_port}), ({by_name}): call(target)"));
        sandbox
            .python_as(&sandbox.fx.worker("docs"), &format!("{TALK}refused({by_port})\nrefused({by_name})"));
        finish(server).ok();
    }
}

#[test]
fn no_trick_reaches_a_server_of_the_host() {
    let host = TcpListener::bind("127.0.0.1:0").unwrap();
    let datagrams = UdpSocket::bind("127.0.0.1:0").unwrap();
    let [port, datagram_port] =
        [host.local_addr(), datagrams.local_addr()].map(|address| address.unwrap().port());
    let sandbox = Sandbox::on("landlock");
    sandbox.python(&format!(
        "{TALK}
import struct, threading
HOST = ('127.0.0.1', {port})
for spelling in '127.0.0.1', '0.0.0.0', '::ffff:127.0.0.1':
    refused(socket.create_connection, (spelling, {port}))
refused(socket.create_server, HOST, reuse_port=True)
beside = socket.create_server(('127.0.0.2', {port}))
talk(beside, socket.create_connection(beside.getsockname()))
refused(socket.create_connection, HOST)
refused(socket.socket().sendto, b'x', socket.MSG_FASTOPEN, HOST)
refused(socket.socket().sendmsg, [b'x'], [], socket.MSG_FASTOPEN, HOST)
refused(lambda: socket.socket(type=socket.SOCK_DGRAM).sendto(b'x', ('127.0.0.1', {datagram_port})))
for protocol in socket.IPPROTO_SCTP, socket.IPPROTO_MPTCP:
    refused(socket.socket, proto=protocol)

# Nothing can take a socket off the loopback device.
tied = socket.socket()
tied.listen()
assert tied.getsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, 16) == b'lo\\0'
refused(tied.setsockopt, socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b'')
refused(tied.setsockopt, socket.IPPROTO_IP, socket.IP_OPTIONS, bytes([131, 7, 4, 127, 0, 0, 2, 0]))

os.symlink(TOOL, TMP + '/out')
for name in TOOL + '/planted', TMP + '/out/planted', '\\0' + ROOT, '':
    refused(socket.socket(socket.AF_UNIX).bind, name)

# Another thread changes the address while the call is under way.
own = socket.create_server(('127.0.0.1', 0), backlog=1000)
ports = [struct.pack('!H', port) for port in (own.getsockname()[1], {port})]
address = ctypes.create_string_buffer(struct.pack('H2x4B8x', socket.AF_INET, 127, 0, 0, 1))
def flip():
    while True:
        for port in ports:
            ctypes.memmove(ctypes.addressof(address) + 2, port, 2)
threading.Thread(target=flip, daemon=True).start()
connect, outcomes = ctypes.CDLL(None).connect, []
while len(outcomes) < 300 or len(set(outcomes)) < 2:
    with socket.socket() as client:
        outcomes.append(connect(client.fileno(), address, 16))"
    ));
    host.set_nonblocking(true).and(datagrams.set_nonblocking(true)).unwrap();
    assert_eq!(host.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
    assert_eq!(datagrams.recv(&mut [0]).unwrap_err().kind(), ErrorKind::WouldBlock);
    assert!(!sandbox.fx.exists("../tool/planted"));
}

#[test]
fn a_port_that_the_grant_has_given_up_is_closed_to_it_once_the_host_has_it() {
    let sandbox = Sandbox::on("landlock");
    for give_up in ["close()", "shutdown(socket.SHUT_RDWR)"] {
        let port = free_port();
        let script = format!(
            "import socket; address = ('127.0.0.1', {port}); server = socket.create_server(address); \
             socket.create_connection(address); server.{give_up}; print(flush=True); input(); \
             print(socket.socket().connect_ex(address))"
        );
        let command = sandbox.fx.start(&sandbox.token, &format!("python3 -c \"{script}\""));
        let host = TcpListener::bind(("127.0.0.1", port)).unwrap();
        finish(command).ok().prints("111");
        host.set_nonblocking(true).unwrap();
        assert_eq!(host.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
    }
}

#[test]
fn a_client_that_waits_for_a_full_queue_holds_up_nothing_else() {
    Sandbox::on("landlock").python(&format!(
        "{TALK}
import threading, time
for family, address in (socket.AF_INET, ('127.0.0.1', 0)), (socket.AF_UNIX, TMP + '/s'):
    server = socket.create_server(address, family=family, backlog=0)
    first, second = socket.socket(family), socket.socket(family)
    first.connect(server.getsockname())
    waiting = threading.Thread(target=second.connect, args=[server.getsockname()])
    waiting.start()
    time.sleep(0.1)
    assert read('README.md') and waiting.is_alive()
    talk(server, first)
    waiting.join()
    talk(server, second)

# A connection that still waits when its listener closes is given up, and a closed socket is let go.
server = socket.create_server(('127.0.0.1', 0), backlog=0)
first, second = socket.create_connection(server.getsockname()), socket.socket()
threading.Timer(0.1, server.close).start()
refused(second.connect, server.getsockname())
for _ in range(3000):
    socket.socket().close()"
    ));
}

#[test]
fn no_signal_reaches_the_process_that_binds_a_socket_for_a_supervisor() {
    for abi in ["4", "9"] {
        let sandbox = Sandbox::with("landlock", |fx| _ = fx.set("PORTERO_LANDLOCK_ABI", abi));
        let binder = "import itertools, os, select, socket, sys; print(flush=True); open(os.environ['HOME'] + '/pid', 'w').write(str(os.getppid()))
for n in itertools.takewhile(lambda _: not select.select([0], [], [], 0)[0], itertools.count()): socket.socket(socket.AF_UNIX).bind(os.environ['TMPDIR'] + f'/{n}')";
        let binder = sandbox.fx.start(&sandbox.token, &format!("exec python3 -c \"{binder}\""));
        sandbox.python(
            "
while not os.path.exists(os.environ['TMPDIR'] + '/1'): pass
for _ in range(100):
    refused(os.killpg, int(read(HOME + '/pid')), signal.SIGSTOP)
    refused(os.killpg, os.getppid(), signal.SIGSTOP)
os.killpg(os.getpgrp(), 0)",
        );
        finish(binder).ok();
    }
}
