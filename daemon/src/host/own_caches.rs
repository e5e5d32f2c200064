//! Package caches for a grant that installs on the landlock tier.
//!
//! Without an overlay the user's caches are read-only, and a manager that cannot write its cache downloads nothing. So
//! from its first install on, such a grant has empty ones of its own for that language.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io;
use std::path::Path;

use portero_policy::RELOCATIONS;
use portero_policy::managers::{Manager, cache_variables};
use portero_sandbox::Sandbox;

use super::places::Places;

/// In the private home. Each cache is named after its variable.
const DIR: &str = ".cache/portero";

pub fn start_own_caches(
    manager: &Manager,
    env: &[(OsString, OsString)],
    sandbox: &Sandbox,
) -> io::Result<()> {
    manager.caches.iter().try_for_each(|variable| {
        let usual = RELOCATIONS
            .iter()
            .find(|(name, _)| name == variable)
            .map(|(_, usual)| sandbox.home().join(usual));
        let former = Places::new(env).path(variable).map(Path::to_owned).or(usual);
        let settings = manager.cache_settings.iter().filter_map(|name| Some(former.as_ref()?.join(name)));
        sandbox.make_in_home(
            &Path::new(DIR).join(variable),
            &Vec::from_iter(settings.filter(|file| file.exists())),
        )
    })
}

pub(super) fn point_at_own_caches(env: &mut BTreeMap<OsString, OsString>, sandbox: &Sandbox) {
    let dir = sandbox.home().join(DIR);
    for variable in cache_variables().filter(|variable| dir.join(variable).is_dir()) {
        env.retain(|name, _| !name.eq_ignore_ascii_case(variable));
        env.insert(variable.into(), dir.join(variable).into());
    }
}
