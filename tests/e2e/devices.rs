//! Terminals, semaphores, shared memory and temporary files, which are private to a grant on each tier.

use std::io::{BufRead, BufReader};
use std::os::unix::net::UnixListener;
use std::process::Stdio;

use portero_tests::{CANARY, Outcome, finish, is_root};

use crate::confinement::{Sandbox, TIERS};

pub fn assert_devices_work(sandbox: &Sandbox) {
    sandbox.python(
        "
import fcntl, multiprocessing, pty, termios
master, terminal = os.openpty()
write(os.ttyname(terminal), 'by name')
assert os.read(master, 7) == b'by name'
subprocess.run(['sh', '-c', 'printf again > /dev/stdout'], stdout=terminal, check=True)
assert os.read(master, 5) == b'again'
refused(fcntl.ioctl, terminal, termios.TIOCSTI, b'x')
pid, master = pty.fork()
if pid == 0:
    os.execlp('sh', 'sh', '-c', 'printf own > /dev/tty; read line')
assert os.read(master, 3) == b'own'
os.write(master, b'\\n')
assert os.waitpid(pid, 0)[1] == 0

with multiprocessing.Pool(2) as pool:
    assert pool.map(abs, [-1, -2]) == [1, 2]
with multiprocessing.Manager() as manager:
    assert manager.list([1])[0] == 1
assert ctypes.CDLL(None).tmpfile()",
    );
}

#[test]
fn terminals_process_pools_and_nameless_files_work() {
    TIERS.iter().for_each(|tier| assert_devices_work(&Sandbox::on(tier)));
}

#[test]
fn a_terminal_of_the_host_or_of_another_grant_stays_closed() {
    const HOLD: &str = "import os; _, terminal = os.openpty(); print(flush=True); print(os.ttyname(terminal), flush=True); input()";
    let sandbox = Sandbox::on("landlock");
    let mut bare = sandbox.fx.program("python3");
    let bare = bare.args(["-c", HOLD]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let start = |token: &str| sandbox.fx.start(token, &format!("python3 -c '{HOLD}'"));
    let mut holders = [bare, start(&sandbox.fx.worker("docs")), start(&sandbox.token)];
    let [hosts, others, own] = holders.each_mut().map(|holder| {
        let mut lines = BufReader::new(holder.stdout.as_mut().unwrap()).lines().map(Result::unwrap);
        lines.find(|line| !line.is_empty()).unwrap()
    });
    sandbox.python(&format!(
        "
os.open('{own}', os.O_RDWR)
for path in '{hosts}', '{others}':
    for mode in os.O_RDONLY, os.O_WRONLY, os.O_RDWR:
        refused(os.open, path, mode)
        refused(os.open, '/proc/self/fd/%d' % os.open(path, os.O_PATH), mode)"
    ));
    holders.into_iter().for_each(|holder| _ = finish(holder).ok());
}

#[test]
fn shared_memory_lasts_for_the_grant_and_is_its_own() {
    const SHARED: &str = "from _posixshmem import shm_open, shm_unlink\n";
    let hosts = tempfile::NamedTempFile::new_in("/dev/shm").unwrap();
    std::fs::write(&hosts, CANARY).unwrap();
    let hosts_name = hosts.path().file_name().unwrap().to_str().unwrap();
    let name = format!("{hosts_name}-own");
    for tier in TIERS {
        let sandbox = Sandbox::on(tier);
        sandbox.python(&format!(
            "{SHARED}os.umask(0o027)
own = shm_open('/{name}', os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o666)
assert os.write(own, b'own') and os.fstat(own).st_mode & 0o777 == 0o640
refused(shm_open, '/{hosts_name}', os.O_RDONLY)
refused(shm_unlink, '/{hosts_name}')"
        ));
        sandbox.python_as(
            &sandbox.fx.worker("docs"),
            &format!("{SHARED}refused(shm_open, '/{name}', os.O_RDONLY)"),
        );
        assert!(!hosts.path().with_file_name(&name).exists());
        sandbox
            .run(&format!("cat /dev/shm/{name} && ln -s \"$FIXTURE/project/.env\" /dev/shm/link"))
            .ok()
            .prints("own");
        sandbox.python(&format!("{SHARED}shm_unlink('/{name}')\nrefused(read, '/dev/shm/{name}')\nrefused(shm_open, '/link', os.O_RDONLY)"));
    }
    assert_eq!(std::fs::read_to_string(&hosts).unwrap(), CANARY);
}

#[test]
fn the_jvm_has_a_temporary_directory_a_home_and_a_loopback() {
    let program = r#"import java.io.File; import java.net.*; import java.net.http.*;
        class Main { public static void main(String[] words) throws Exception {
            File.createTempFile("abc", null);
            new File(System.getProperty("user.home"), "made").createNewFile();
            var server = com.sun.net.httpserver.HttpServer.create(new InetSocketAddress(0), 0);
            server.start();
            var request = HttpRequest.newBuilder(URI.create("http://localhost:" + server.getAddress().getPort()));
            var response = HttpClient.newHttpClient().send(request.build(), HttpResponse.BodyHandlers.discarding());
            System.out.println(response.statusCode() + " " + System.getProperty("own"));
            System.exit(0);
        } }"#;
    let sandbox = Sandbox::with("landlock", |fx| {
        fx.gate = fx.root.join("the gate's");
        let gate = fx.gate.clone();
        fx.set("PORTERO_HOME", gate).set("JAVA_TOOL_OPTIONS", "-Down=kept").write("Main.java", program);
    });
    sandbox.run("java Main.java && test -e ~/made").ok().prints("404 kept");
}

/// Only root can give a checkout away. For anybody else it is their own, and git accepts it in every case.
#[test]
fn git_accepts_a_copy_of_another_users_checkout_exactly_if_it_accepts_the_checkout() {
    let fx = crate::fixture().on_tier("landlock");
    fx.bash("git init -q build/inner").ok();
    if is_root() {
        fx.bash("chown -R 1234:1234 .").ok();
    }
    let project = fx.project.display();
    for (entries, accepts) in [
        (String::new(), false),
        (format!("directory = {project}\n"), true),
        (format!("directory = {project}\ndirectory =\n"), false),
        (format!("directory = {project}/build/inner\n"), false),
        ("directory = *\n".into(), true),
    ] {
        fx.write("../home/.gitconfig", format!("[safe]\n{entries}"));
        let script = "git rev-parse --is-inside-work-tree; git -C build/inner rev-parse --is-inside-git-dir";
        let [bare, gated]: [Outcome; 2] =
            [fx.bash(script), fx.run_with(&["--role", "verifier", "--allow", "*"], script)];
        assert_eq!(
            (gated.stdout.contains("true"), &gated.stdout),
            (accepts || !is_root(), &bare.stdout),
            "{entries}"
        );
    }
}

#[test]
fn tmpdir_leaves_room_for_a_sockets_name_and_a_granted_socket_may_lie_in_tmp() {
    let fx = crate::fixture().on_tier("landlock");
    let listener = tempfile::Builder::new().make_in("/tmp", |path| UnixListener::bind(path)).unwrap();
    let name = listener.path().display();
    fx.policy(&format!("[network]\nsockets = ['{name}']"));
    let verifier = fx.grant(&["--role", "verifier", "--allow", "*", "--net", &format!("unix:{name}")]);
    let code = "import socket, sys; socket.socket(socket.AF_UNIX).bind(sys.argv[1]); socket.socket(socket.AF_UNIX).connect(sys.argv[2])";
    fx.run(&verifier, &format!("python3 -c '{code}' \"$TMPDIR/{}\" {name}", "x".repeat(60))).ok();
    listener.as_file().accept().unwrap();

    let note = fx.run(&verifier, "echo noted > /tmp/note; printf %s $TMPDIR/note").ok().stdout;
    fx.portero(&["read", "--grant", &verifier, &note]).ok().prints("noted");
    fx.run(&verifier, &format!("cat {note}")).ok().prints("noted");
}
