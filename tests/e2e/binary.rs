//! The binary for the tests that are also run by hand, for longer or against another build.

use std::path::PathBuf;

/// `PORTERO_TEST_BINARY` if it is set, else the binary that Cargo built.
pub fn under_test() -> PathBuf {
    let chosen = std::env::var_os("PORTERO_TEST_BINARY");
    chosen.map_or(crate::BINARY.into(), |path| std::path::absolute(path).unwrap())
}
