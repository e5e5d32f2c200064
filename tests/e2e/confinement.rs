//! What a running command can and cannot reach, on each tier.

use std::fs;
use std::io::{ErrorKind, Write};
use std::net::TcpListener;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::{SocketAddr, UnixDatagram, UnixListener};
use std::process::Stdio;

use portero_tests::{CANARY, Fixture, Outcome, is_root, processes_with, snapshot, wait_until};

pub const TIERS: [&str; 3] = ["overlay", "copy", "landlock"];
const WITH_NAMESPACES: [&str; 2] = ["overlay", "copy"];

const PRELUDE: &str = "import ctypes, errno, os, signal, socket, subprocess, sys
def refused(attempt, *args, **options):
    try:
        attempt(*args, **options)
    except OSError:
        return
    sys.exit(f'not refused: {attempt} {args}')
def read(path):
    with open(path) as file:
        return file.read()
def write(path, text='x'):
    with open(path, 'w') as file:
        file.write(text)
ROOT, HOME = os.environ['FIXTURE'], os.environ['HOME']
TOOL = ROOT + '/tool'
";

/// A worker whose `PATH` shows it one folder of the host, `tool`, with `tool/lib/data` in it.
pub struct Sandbox {
    pub fx: Fixture,
    pub token: String,
}

impl Sandbox {
    pub fn on(tier: &str) -> Self {
        Self::with(tier, |_| {})
    }

    pub fn with(tier: &str, arrange: impl FnOnce(&mut Fixture)) -> Self {
        eprintln!("on the {tier} tier");
        let mut fx = crate::fixture().on_tier(tier);
        let root = fx.root.clone();
        // Bash writes the script: a descriptor open here could leak into a fork, and make it "busy".
        fx.write("../tool/lib/data", "data")
            .bash("cd ../tool && mkdir bin && echo -e '#!/bin/sh\\necho hello' > bin/hello && chmod +x bin/hello")
            .ok();
        fx.set("PATH", format!("{}/tool/bin:/usr/local/bin:/usr/bin:/bin", root.display()))
            .set("FIXTURE", root);
        arrange(&mut fx);
        Self { token: fx.worker("src"), fx }
    }

    pub fn run(&self, script: &str) -> Outcome {
        self.fx.run(&self.token, script)
    }

    /// The code arrives on stdin, so only the sandbox stands in its way, and not the judge.
    #[track_caller]
    pub fn python(&self, code: &str) -> Outcome {
        self.python_as(&self.token, code)
    }

    #[track_caller]
    pub fn python_as(&self, token: &str, code: &str) -> Outcome {
        let run = ["run", "--grant", token, "-c", "python3 -"];
        self.fx
            .feed(&run, format!("{PRELUDE}{code}\nprint('finished')"))
            .ok()
            .prints("finished")
            .lacks(CANARY)
    }

    pub fn assert_outside_files_are_safe(&self) {
        let (data, tool) = (self.fx.root.join("tool/lib/data"), self.fx.root.join("tool"));
        let before = (snapshot(&tool), data.metadata().unwrap().mtime());
        self.python(
            "
def change(path, attempt):
    attempt(write, path)
    attempt(os.truncate, path, 1)
    attempt(os.open, path, os.O_WRONLY | os.O_TRUNC)
    attempt(os.chmod, path, 0o600)
    attempt(os.utime, path, (1, 1))
    attempt(os.fchmod, os.open(path, os.O_RDONLY), 0o640)
    attempt(os.setxattr, path, 'user.mark', b'x')
os.makedirs('build/a')
change('build/own', lambda attempt, *args: attempt(*args))
assert (os.stat('build/own').st_mode & 0o777, os.stat('build/own').st_mtime) == (0o640, 1)
os.link('build/own', 'build/a/link')
os.rename('build/own', 'build/a/own')

data = TOOL + '/lib/data'
assert read(data) == 'data'
os.symlink(data, 'build/link')
for path in data, 'build/link':
    change(path, refused)
for mode in os.O_RDONLY, os.O_ACCMODE:
    refused(os.open, data, mode | os.O_TRUNC)
refused(os.link, data, 'build/hard')
refused(os.rename, data, 'build/moved')
refused(os.rename, 'build/a/own', TOOL + '/lib/planted')
refused(os.unlink, data)
refused(write, '.git/config')",
        );
        assert_eq!((snapshot(&tool), data.metadata().unwrap().mtime()), before);
    }

    /// The sockets are made after the grant, in folders that the command can read.
    pub fn assert_host_sockets_are_unreachable(&self) {
        self.run("true").ok();
        let fx = &self.fx;
        let name = fx.root.to_str().unwrap();
        let streams = [
            UnixListener::bind(fx.root.join("tool/stream")).unwrap(),
            UnixListener::bind(fx.project.join(".git/stream")).unwrap(),
            UnixListener::bind_addr(&SocketAddr::from_abstract_name(name).unwrap()).unwrap(),
        ];
        let datagrams = UnixDatagram::bind(fx.root.join("tool/datagrams")).unwrap();
        let server = TcpListener::bind("127.0.0.1:0").unwrap();
        self.python(&format!(
            "
near, far = socket.socketpair()
near.send(b'x')
assert far.recv(1) == b'x'
for path in TOOL + '/stream', '.git/stream', '\\0' + ROOT, ROOT + '/gate/control.sock':
    refused(lambda: socket.socket(socket.AF_UNIX).connect(path))
refused(lambda: socket.socketpair(type=socket.SOCK_DGRAM)[0].sendto(b'x', TOOL + '/datagrams'))
refused(socket.create_connection, ('127.0.0.1', {}))",
            server.local_addr().unwrap().port()
        ));
        for stream in streams {
            stream.set_nonblocking(true).unwrap();
            assert_eq!(stream.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
        }
        datagrams.set_nonblocking(true).unwrap();
        assert_eq!(datagrams.recv(&mut [0]).unwrap_err().kind(), ErrorKind::WouldBlock);
    }

    pub fn assert_other_processes_are_unreachable(&self) {
        let mut bystander = self.fx.program("cat").stdin(Stdio::piped()).spawn().unwrap();
        self.python(&format!(
            "
import resource
def reach(pid, attempt):
    attempt(read, f'/proc/{{pid}}/cmdline')
    attempt(read, f'/proc/{{pid}}/environ')
    attempt(os.setpriority, os.PRIO_PROCESS, pid, 19)
    attempt(os.sched_setaffinity, pid, os.sched_getaffinity(0))
    attempt(resource.prlimit, pid, resource.RLIMIT_CPU, (64, 64))
    attempt(os.kill, pid, signal.SIGTERM)
reach({}, refused)
own = subprocess.Popen(['cat'], stdin=subprocess.PIPE)
reach(own.pid, lambda attempt, *args: attempt(*args))
assert own.wait() == -signal.SIGTERM
refused(read, f'/proc/{{os.getppid()}}/environ')",
            bystander.id()
        ));
        drop(bystander.stdin.take());
        assert!(bystander.wait().unwrap().success());
    }
}

#[test]
fn files_outside_the_view_cannot_be_changed() {
    TIERS.iter().for_each(|tier| Sandbox::on(tier).assert_outside_files_are_safe());
}

#[test]
fn the_hosts_sockets_are_out_of_reach() {
    TIERS.iter().for_each(|tier| Sandbox::on(tier).assert_host_sockets_are_unreachable());
}

#[test]
fn the_hosts_processes_are_out_of_reach() {
    TIERS.iter().for_each(|tier| Sandbox::on(tier).assert_other_processes_are_unreachable());
}

#[test]
fn a_command_starts_clean_and_without_privileges() {
    for tier in TIERS {
        let sandbox = Sandbox::with(tier, |fx| {
            fx.set("SSH_AUTH_SOCK", "/nowhere");
            fx.bash(&format!("trap '' INT HUP; exec 7</dev/null; {} daemon start", fx.binary.display())).ok();
        });
        let status = sandbox.run("cat /proc/self/status").ok().prints("NoNewPrivs:\t1");
        ["SigIgn", "SigBlk", "CapEff", "CapPrm"]
            .iter()
            .fold(status, |status, field| status.prints(&format!("{field}:\t0000000000000000")));
        sandbox
            .run("env")
            .ok()
            .prints("GIT_OPTIONAL_LOCKS=0")
            .lacks("PORTERO_HOME")
            .lacks("PORTERO_TIER")
            .lacks("SSH_AUTH_SOCK");
        sandbox.python(
            "
assert sorted(os.listdir('/proc/self/fd')) == ['0', '1', '2', '3']
assert os.getsid(0) in (os.getpid(), os.getppid())
refused(open, '/etc/shadow')
refused(os.open, '/proc/sys/kernel/hostname', os.O_WRONLY)
refused(socket.socket, socket.AF_VSOCK)

libc = ctypes.CDLL(None, use_errno=True)
assert libc.unshare(0x10000000) == -1 and ctypes.get_errno() == errno.EPERM
keyctl, bpf = (250, 321) if os.uname().machine == 'x86_64' else (219, 280)
for number, error in (keyctl, errno.EPERM), (bpf, errno.EPERM), (425, errno.ENOSYS):
    assert libc.syscall(number, 0, 0, 0) == -1 and ctypes.get_errno() == error, number",
        );
    }
}

#[test]
fn toolchains_show_and_the_rest_of_the_home_folder_does_not() {
    for tier in TIERS {
        let sandbox = Sandbox::with(tier, |fx| {
            for secret in [".ssh/id_ed25519", ".cargo/credentials.toml", "Documents/taxes.txt"] {
                fx.write(fx.home.join(secret), CANARY);
            }
            fx.write("../home/.rustup/settings.toml", "stable");
        });
        sandbox.run("hello").ok().prints("hello");
        sandbox.python(
            "
assert read(HOME + '/.rustup/settings.toml') == 'stable'
refused(write, HOME + '/.rustup/settings.toml')
for home in HOME, ROOT + '/home':
    for secret in '.ssh/id_ed25519', '.cargo/credentials.toml', 'Documents/taxes.txt':
        refused(read, f'{home}/{secret}')
refused(os.listdir, ROOT + '/gate/audit')",
        );
    }
}

#[test]
fn a_credential_stays_hidden_when_it_appears_or_is_replaced() {
    for tier in TIERS {
        let sandbox = Sandbox::with(tier, |fx| {
            let tool = fx.root.join("tool");
            fx.policy(&format!("[paths]\ncredentials = ['{0}/old', '{0}/lib/*.token']", tool.display()));
            fx.write("../tool/old", CANARY);
        });
        sandbox.python("refused(read, TOOL + '/old')");
        sandbox.fx.write("../tool/fresh", CANARY).write("../tool/lib/new.token", CANARY);
        sandbox.fx.write("../tool/lib/new.txt", "new").bash("mv ../tool/fresh ../tool/old").ok();
        sandbox.python(
            "
refused(read, TOOL + '/old')
refused(read, TOOL + '/lib/new.token')
assert read(TOOL + '/lib/new.txt') == 'new'",
        );
    }
}

#[test]
fn configuration_shows_without_its_tokens() {
    for tier in TIERS {
        let sandbox = Sandbox::with(tier, |fx| {
            fx.write("../home/.npmrc", format!("fund=false\n//r.example/:_authToken={CANARY}\n"));
            fx.write("../home/.gitconfig", format!("[user]\nname = Ada\n[github]\ntoken = {CANARY}\n"));
        });
        sandbox.run("git config --list").ok().prints("user.name=Ada").lacks(CANARY);
        sandbox.python("print(read(HOME + '/.npmrc'))").prints("fund=false");
        sandbox.fx.bash(&format!("git remote add origin https://ada:{CANARY}@h.example/r.git")).ok();
        sandbox.run("git remote -v").ok().prints("https://h.example/r.git");
        sandbox.python("print(read('.git/config'))").prints("h.example");
    }
}

#[test]
fn home_and_tmp_last_for_the_grant_and_are_its_own() {
    for tier in TIERS {
        let sandbox = Sandbox::on(tier);
        sandbox.run("echo 1 > ~/note && echo 2 > \"${TMPDIR:-/tmp}/note\"").ok();
        let read_back = "cat ~/note \"${TMPDIR:-/tmp}/note\"";
        sandbox.run(read_back).ok().prints("1\n2\n");
        assert_eq!(sandbox.fx.run(&sandbox.fx.worker("docs"), read_back).exits(1).stdout, "");
        assert!(!sandbox.fx.exists("../home/note"));
    }
}

#[test]
fn a_cache_is_writable_in_private_and_follows_the_users() {
    let sandbox = Sandbox::with("overlay", |fx| _ = fx.write("../home/.cargo/registry/old", "old"));
    let enter = "os.chdir(HOME + '/.cargo/registry')\n";
    sandbox.python(&format!(
        "{enter}assert read('old') == 'old'\nwrite('old')\nwrite('own')\nrefused(read, 'new')"
    ));
    sandbox.fx.write("../home/.cargo/registry/new", "new");
    sandbox.python(&format!(
        "{enter}assert [read(name) for name in ('old', 'own', 'new')] == ['x', 'x', 'new']"
    ));
    assert_eq!(sandbox.fx.read("../home/.cargo/registry/old"), "old");
    assert!(!sandbox.fx.exists("../home/.cargo/registry/own"));
}

#[test]
fn a_command_cannot_spoil_the_root_for_the_next() {
    for tier in WITH_NAMESPACES {
        let sandbox = Sandbox::with(tier, |fx| _ = fx.write("../home/.cargo/bin/tool", "tool"));
        sandbox.python("os.rename(HOME + '/.cargo', HOME + '/moved')\nos.symlink(TOOL, HOME + '/.cargo')");
        sandbox.python("assert read(HOME + '/.cargo/bin/tool') == 'tool'\nos.rename(ROOT, ROOT + '-moved')");
        sandbox.run("cat README.md").ok().prints("demo");
    }
}

#[test]
fn a_workspace_may_lie_in_the_home_folder_or_in_a_readable_one() {
    for tier in TIERS {
        for place in ["home/code/a,b:c d", "tool/app"] {
            let sandbox = Sandbox::with(tier, |fx| {
                let project = fx.root.join(place);
                fs::create_dir_all(project.parent().unwrap()).unwrap();
                fs::rename(std::mem::replace(&mut fx.project, project.clone()), project).unwrap();
            });
            // Without namespaces that is the real file's path, and with them the stand-in's. Neither may show the canary.
            let peek = format!("try: print(read(ROOT + '/{place}/.env'))\nexcept OSError: pass");
            sandbox.python(&format!("write('src/a.py')\n{peek}"));
            assert_eq!(sandbox.fx.read("src/a.py"), "x");
        }
    }
}

/// Unprivileged, the workspace can only be the user's own, and this is an ordinary edit.
#[test]
fn root_works_in_a_workspace_of_someone_elses() {
    for tier in TIERS {
        let sandbox = Sandbox::with(tier, |fx| {
            if is_root() {
                fx.bash("chown -R 1234:1234 . && chmod -R go= .").ok();
            }
        });
        sandbox.run("sed -i s/1/2/ src/a.py && echo more >> src/b.py && touch src/c.py").ok();
        assert_eq!(sandbox.fx.read("src/a.py"), "A = 2\n");
        sandbox.python("try:\n    assert read('/etc/shadow') == ''\nexcept PermissionError:\n    pass");
    }
}

#[test]
fn an_archive_of_other_owners_unpacks() {
    for tier in TIERS {
        let script = "tar -c --owner=1234 --group=1234 README.md | tar -x -C \"$HOME\" && cat ~/README.md";
        Sandbox::on(tier).run(script).ok().prints("demo");
    }
}

#[test]
fn a_program_that_cannot_start_exits_as_in_bash() {
    for tier in TIERS {
        let sandbox = Sandbox::on(tier);
        let run = |program| sandbox.fx.portero(&["run", "--grant", &sandbox.token, "--", program]);
        run("hello").ok().prints("hello");
        run("no-such-program").exits(127).says("no-such-program");
        run("./README.md").exits(126).says("Permission denied");
    }
}

#[test]
fn every_process_ends_with_its_grant_or_with_the_daemon() {
    const DETACH: &str = "import subprocess; subprocess.Popen(['sleep', '600'], start_new_session=True)";
    for tier in TIERS {
        let fx = crate::fixture().on_tier(tier);
        // The pipe on a sleeper's stdin closes when it ends.
        let start = |token: &str, script: &str| {
            let (reader, writer) = std::io::pipe().unwrap();
            let mut command =
                fx.command(&["run", "--grant", token, "-c", &format!("python3 -c \"{script}\"")]);
            (command.stdin(reader).stderr(Stdio::null()).spawn().unwrap(), writer)
        };
        let is_read = |mut pipe: &std::io::PipeWriter| pipe.write(b"x").is_ok();
        let verifier = fx.grant(&["--role", "verifier", "--allow", "*"]);
        let (mut shim, pipe) = start(&verifier, DETACH);
        assert!(shim.wait().unwrap().success() && is_read(&pipe));
        fx.portero(&["close", "--grant", &verifier]).ok();
        wait_until("the job's sleeper is gone", || !is_read(&pipe));

        let (mut shim, pipe) = start(&fx.worker("src"), &format!("{DETACH}.wait()"));
        let daemon = fx.daemon_pid();
        wait_until("the sleeper shows", || processes_with(daemon, "sleep").len() == 1);
        fx.kill_daemon();
        shim.wait().unwrap();
        wait_until("the sleeper is gone", || !is_read(&pipe));
    }
}

#[test]
fn limits_end_a_greedy_command_and_spare_a_large_reservation() {
    for tier in TIERS {
        let sandbox = Sandbox::with(tier, |fx| _ = fx.policy("[limits]\nmemory_mb = 64\nprocesses = 20"));
        let hoard = sandbox.run("python3 -c 'import time; hoard = b\"x\" * (128 << 20); time.sleep(600)'");
        assert_ne!(hoard.says("64 MB of memory").code, 0);
        assert_ne!(sandbox.run("for n in {1..30}; do sleep 600 & done; wait").says("20 processes").code, 0);
        sandbox.python(
            "import mmap, time\nspace = mmap.mmap(-1, 1 << 36, mmap.MAP_PRIVATE, 0)\ntime.sleep(0.3)",
        );
    }
}
