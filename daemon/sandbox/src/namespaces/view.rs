//! Mounts a command's view at the workspace's path.

use std::os::fd::OwnedFd;
use std::path::Path;

use super::mounts::{self, WRITABLE};
use super::root::stale;
use crate::error::{Context, Kind, Result};
use crate::files;
use crate::spec::View;

pub(super) struct Mounted {
    pub top: OwnedFd,
    /// The detached overlay of which `top` is a twin.
    pub original: Option<OwnedFd>,
}

pub(super) fn mount(
    root: &OwnedFd,
    workspace: &Path,
    view: &View,
    earlier: Option<OwnedFd>,
) -> Result<Mounted> {
    let point = files::handle_beneath(root, workspace).map_err(|_| stale(workspace))?;
    let open = |path: &Path| files::handle(path).cannot(format_args!("open {}", path.display()));
    let mut original = None;
    let top = match view {
        View::Overlay { layers, upper, work } => {
            let fresh = || {
                let lower = layers
                    .iter()
                    .map(AsRef::as_ref)
                    .chain([workspace])
                    .map(open)
                    .collect::<Result<Vec<_>>>()?;
                mounts::overlay(&lower, &open(upper)?, &open(work)?)
                    .cannot(format_args!("mount an overlay on {}", workspace.display()))
                    .map_err(|error| error.of_kind(Kind::OverlayRefused))
            };
            let is_shared = earlier.is_some();
            let overlay = earlier.map_or_else(fresh, Ok)?;
            match mounts::twin(&overlay) {
                Err(_) if !is_shared => overlay,
                twin => {
                    original = Some(overlay);
                    twin.cannot("attach the view again")?
                }
            }
        }
        View::Copy { dir, .. } => {
            mounts::clone_tree(dir, WRITABLE).cannot(format_args!("mount {}", dir.display()))?
        }
    };
    mounts::attach(&top, point).cannot("attach the view")?;
    Ok(Mounted { top, original })
}
