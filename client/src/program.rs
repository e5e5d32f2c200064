//! Where the two programs are: `portero`, and the optional `portero-hook` beside it.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, io};

use portero_protocol::RELEASE;

const MAIN: &str = "portero";
const HOOK: &str = "portero-hook";

/// `portero`, by a path that neither `PATH` nor the current folder can redirect.
pub fn main() -> io::Result<PathBuf> {
    let own = env::current_exe()?.into_os_string();
    // An MCP session may outlive its own file. The new program at that path then takes its place.
    let own = own.as_bytes().strip_suffix(b" (deleted)").map_or(&*own, OsStr::from_bytes);
    Ok(main_of(own.as_ref()))
}

/// The `portero` that `program` is, or that it starts as the daemon and the shim.
pub fn main_of(program: &Path) -> PathBuf {
    if program.ends_with(HOOK) { program.with_file_name(MAIN) } else { program.into() }
}

/// The program that hooks should run: the small one beside `main` if it belongs to `main`, else `main`.
pub fn for_hooks(main: &Path) -> PathBuf {
    let small = main.with_file_name(HOOK);
    let said = Command::new(&small).arg("--version").output();
    if said.is_ok_and(|said| said.stdout == version(main).as_bytes()) { small } else { main.into() }
}

/// What `portero-hook --version` prints: its release, a digest of its sources, and the `portero` that it uses.
pub fn version(main: &Path) -> String {
    format!("{HOOK} {RELEASE} ({}) for {}\n", env!("HOOK_SOURCES"), main.display())
}
