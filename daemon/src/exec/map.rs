//! Without namespaces, the workspace and the temporary directories are elsewhere than a command's text says.

use std::cmp::Reverse;
use std::path::Path;

use portero_policy::{encode, shell};
use portero_sandbox::temporary_dirs;

use super::sandboxes::Confined;

pub fn map_paths(text: &str, confined: &Confined, copy: &Path) -> String {
    let spec = confined.sandbox.spec();
    let mut places = temporary_dirs(&spec.scratch);
    places
        .iter_mut()
        .filter(|(named, _)| named == "/tmp")
        .for_each(|(_, real)| real.clone_from(&confined.tmpdir));
    // These stay where they are, also inside a temporary directory.
    let shown = spec
        .exposure
        .readable
        .iter()
        .chain(&spec.exposure.caches)
        .chain(spec.exposure.links.iter().map(|(link, _)| link))
        .filter(|tree| !tree.starts_with(&spec.workspace));
    let fixed = shown.map(|tree| &**tree).chain([&*spec.scratch, &confined.tmpdir, copy]);
    let fixed = Vec::from_iter(
        fixed.filter(|tree| places.iter().any(|(above, _)| tree.starts_with(above) && tree != above)),
    );
    places.extend(fixed.into_iter().map(|tree| (tree.into(), tree.into())));
    places.push((spec.workspace.clone(), copy.into()));

    let mut places =
        Vec::from_iter(places.iter().map(|(named, real)| [named, real].map(|path| encode(path.as_os_str()))));
    places.sort_by_key(|[named, _]| Reverse(named.len()));
    // Any may lie beneath another, so each is first replaced by a name that lies beneath none.
    let stand_in = |index: usize| format!("/portero-private-place-{index}");
    let (mut text, mut replaced) = (text.to_owned(), Vec::new());
    for (index, [named, real]) in places.iter().enumerate() {
        let mapped = shell::map_paths(&text, named, &stand_in(index));
        replaced.extend((mapped != text).then_some((stand_in(index), real)));
        text = mapped;
    }
    replaced.iter().fold(text, |text, (stand_in, real)| shell::map_paths(&text, stand_in, real))
}
