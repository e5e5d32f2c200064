//! What a failed command was kept from, for the client to hold against its errors.

use std::path::PathBuf;

use portero_policy::delegation::history::CheckRun;
use portero_protocol::{Confines, text_of};
use portero_sandbox::Sandbox;

use crate::host::KERNEL_FOLDERS;

pub fn of(sandbox: &Sandbox, checks: &[CheckRun]) -> Confines {
    let (spec, texts) = (sandbox.spec(), |paths: &[PathBuf]| paths.iter().map(text_of).collect::<Vec<_>>());
    let exposure = &spec.exposure;
    let own = [&[spec.workspace.clone()][..], &KERNEL_FOLDERS.map(PathBuf::from)].concat();
    Confines {
        shown: [&own[..], &exposure.readable, &exposure.caches, &exposure.configs].map(texts).concat(),
        credentials: texts(&exposure.hidden),
        private_dirs: sandbox
            .private_dirs()
            .iter()
            .map(|(host, own)| (text_of(own), text_of(host)))
            .collect(),
        no_network: None,
        check_output: checks
            .iter()
            .filter(|check| check.exit_code != 0)
            .map(|check| &check.output[..])
            .collect(),
    }
}
