//! Runs the doctor's attempts in a real sandbox, on throw-away files in the gate's own folder.

use std::ffi::OsString;
use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, Read};
use std::net::{Ipv4Addr, TcpListener};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};

use portero_protocol::{Home, short_address};
use portero_sandbox::{Confinement, Exit, Exposure, Launcher, Limits, RunSpec, Sandbox, SandboxSpec, View};
use tempfile::TempDir;

use super::attempts::{HOARD_LIMIT_MB, Plan, Results, Targets};

/// Enough of the system to load this binary.
const LIBRARIES: [&str; 6] = ["/etc", "/gnu/store", "/lib", "/lib64", "/nix/store", "/usr"];

pub struct Trial {
    launcher: Launcher,
    exe: PathBuf,
    root: PathBuf,
    _folder: TempDir,
}

impl Trial {
    /// The layers lie where the daemon's would, since their file system decides whether an overlay works.
    pub fn new(home: &Home) -> io::Result<Self> {
        DirBuilder::new().recursive(true).mode(0o700).create(&home.state)?;
        let folder = tempfile::Builder::new().prefix("doctor-").tempdir_in(&home.state)?;
        let (root, exe) = (folder.path().canonicalize()?, std::env::current_exe()?);
        for name in ["shown", "workspace", "copy", "upper", "work"] {
            fs::create_dir(root.join(name))?;
        }
        for name in ["shown/file", "shown/credential", "unlisted"] {
            fs::write(root.join(name), "x")?;
        }
        Ok(Self { launcher: Launcher::start(&exe)?, exe, root, _folder: folder })
    }

    /// Without a workspace, the sandbox gets an empty one.
    pub fn sandbox(&self, tier: Confinement, workspace: Option<&Path>) -> portero_sandbox::Result<Sandbox> {
        let libraries = || LIBRARIES.iter().map(PathBuf::from);
        let mut readable: Vec<_> = libraries().filter_map(|path| path.canonicalize().ok()).collect();
        readable.extend([self.exe.clone(), self.root.join("shown")]);
        let exposure = Exposure {
            home: self.root.join("home"),
            readable,
            links: libraries().filter_map(|path| Some((path.clone(), path.read_link().ok()?))).collect(),
            hidden: vec![self.root.join("shown/credential")],
            ..Exposure::default()
        };
        let scratch = self.root.join(if workspace.is_some() { "real-sandbox" } else { "sandbox" });
        let workspace = workspace.map_or_else(|| self.root.join("workspace"), Path::to_owned);
        self.launcher.sandbox(SandboxSpec { tier, workspace, scratch, exposure })
    }

    /// Mounts an overlay on the sandbox's workspace, and writes nothing to it.
    pub fn overlay(&self, sandbox: &Sandbox) -> io::Result<()> {
        let view = View::Overlay {
            layers: Vec::new(),
            upper: self.root.join("upper"),
            work: self.root.join("work"),
        };
        self.run(sandbox, view, &Plan::Nothing, Limits::default()).map(drop)
    }

    pub fn escape(&self, sandbox: &Sandbox) -> io::Result<Results> {
        let socket = self.root.join("shown/socket");
        let _socket = short_address(&socket, |path| UnixListener::bind(path))?;
        let server = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).ok();
        let plan = Plan::Escape(Targets {
            shown: self.root.join("shown/file"),
            credential: self.root.join("shown/credential"),
            unlisted: self.root.join("unlisted"),
            socket,
            server: server.as_ref().and_then(|server| server.local_addr().ok()),
            doctor: std::process::id() as i32,
        });
        let (exit, output) = self.run(sandbox, self.copy(), &plan, Limits::default())?;
        serde_json::from_str(&output).map_err(|_| {
            io::Error::other(format!("a trial command exited with {}: {}", exit.code, output.trim()))
        })
    }

    /// Whether a command that takes too much memory is ended for it.
    pub fn hoard(&self, sandbox: &Sandbox) -> io::Result<bool> {
        let limits = Limits { memory_mb: HOARD_LIMIT_MB, ..Limits::default() };
        Ok(self.run(sandbox, self.copy(), &Plan::Hoard, limits)?.0.limit.is_some())
    }

    fn copy(&self) -> View {
        View::Copy { dir: self.root.join("copy"), top: self.root.join("copy") }
    }

    fn run(&self, sandbox: &Sandbox, view: View, plan: &Plan, limits: Limits) -> io::Result<(Exit, String)> {
        let (mut reader, writer) = io::pipe()?;
        let argv = ["portero", "doctor", "--attempt", &serde_json::to_string(plan)?].map(OsString::from);
        let is_mounted = sandbox.spec().tier == Confinement::Namespaces;
        let (mut running, _) = sandbox.start(RunSpec {
            mount: None,
            view,
            program: self.exe.clone().into(),
            argv: argv.into(),
            env: Vec::new(),
            cwd: if is_mounted { sandbox.spec().workspace.clone() } else { self.root.join("copy") },
            umask: 0o022,
            stdio: [File::open("/dev/null")?.into(), writer.try_clone()?.into(), writer.into()],
            extra_fd: None,
            hidden: Vec::new(),
            configs: Vec::new(),
            sockets: Vec::new(),
            limits,
            may_leave_job: false,
        })?;
        let mut output = String::new();
        reader.read_to_string(&mut output)?;
        Ok((running.wait()?, output))
    }
}

impl Drop for Trial {
    fn drop(&mut self) {
        // Overlayfs leaves folders that nobody may enter, which would keep the rest from being removed.
        for name in ["work/work", "work/work/incompat", "work/work/incompat/volatile"] {
            let _ = fs::set_permissions(self.root.join(name), Permissions::from_mode(0o700));
        }
    }
}
