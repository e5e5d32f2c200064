//! The private home folder, with links to where the toolchains really are.

use std::io;
use std::path::{Path, PathBuf};

use crate::spec::SandboxSpec;
use crate::{files, pattern, sanitize};

pub(super) fn furnish(spec: &SandboxSpec, private: &Path) -> io::Result<()> {
    let exposure = &spec.exposure;
    let private = files::handle(private)?;
    let caches = exposure.caches.iter().filter(|cache| !exposure.is_disposable(cache));
    let mut linked: Vec<&PathBuf> =
        exposure.readable.iter().chain(caches).chain(exposure.links.iter().map(|(link, _)| link)).collect();
    linked.retain(|path| path.starts_with(&exposure.home) && !path.starts_with(&spec.workspace));
    linked.sort();
    linked.dedup_by(|inner, outer| inner.starts_with(outer));
    for path in &linked {
        if let Ok(name) = path.strip_prefix(&exposure.home) {
            files::make_link(&private, name, path)?;
        }
    }

    let configs = exposure.configs.iter().filter(|config| !config.starts_with(&spec.workspace));
    for path in configs.flat_map(|config| pattern::expand(config)) {
        if !linked.iter().any(|tree| path.starts_with(tree))
            && let Ok(name) = path.strip_prefix(&exposure.home)
            && let Some(file) = sanitize::read(&path)
        {
            files::write(&private, name, &file.content)?;
        }
    }
    Ok(())
}
