//! What a command gets from the host: which folders, and which variables.

mod environment;
mod exposure;
mod linked;
mod opened;
mod own_caches;
mod places;
mod skills;
#[cfg(test)]
mod tests;
mod toolchains;

pub use environment::{add_git_settings, environment, is_telling};
pub use exposure::{KERNEL_FOLDERS, credential_files, exposure};
pub use linked::linked_dirs;
pub use opened::opened_dirs;
pub use own_caches::start_own_caches;
use portero_policy::Tier;
use portero_sandbox::Confinement;
pub use skills::Skills;

pub fn confinement(tier: Tier) -> Confinement {
    match tier {
        Tier::Overlay | Tier::Copy => Confinement::Namespaces,
        Tier::Landlock => Confinement::Landlock,
    }
}
