//! Every tool call of an agent starts this program, so it is linked to start fast.

use std::env;

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    if env::var("CARGO_CFG_TARGET_ENV").is_ok_and(|libc| libc == "gnu") {
        // The unwinder is linked in, which saves loading one more shared library.
        println!("cargo::rustc-link-lib=static:-bundle=gcc_eh");
    }
}
