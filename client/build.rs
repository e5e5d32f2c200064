//! Every tool call of an agent starts this program, so it is linked to start fast.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;
use std::{env, fs, io};

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=build.rs");
    if env::var("CARGO_CFG_TARGET_ENV").is_ok_and(|libc| libc == "gnu") {
        // The unwinder is linked in, which saves loading one more shared library.
        println!("cargo::rustc-link-lib=static:-bundle=gcc_eh");
    }

    // Builds of one version differ too. This tells whether a `portero-hook` decides as its `portero` would.
    let mut digest = DefaultHasher::new();
    for sources in ["src/runtimes", "../policy/src", "../daemon/protocol/src"] {
        println!("cargo::rerun-if-changed={sources}");
        hash_files(Path::new(sources), &mut digest)?;
    }
    println!("cargo::rustc-env=HOOK_SOURCES={:016x}", digest.finish());
    Ok(())
}

fn hash_files(path: &Path, digest: &mut DefaultHasher) -> io::Result<()> {
    if !path.is_dir() {
        return fs::read(path).map(|bytes| bytes.hash(digest));
    }
    let mut entries = fs::read_dir(path)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    entries.sort();
    entries.iter().try_for_each(|entry| hash_files(entry, digest))
}
