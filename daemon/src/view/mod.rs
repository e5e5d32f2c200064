//! What a grant's commands see: the workspace as it is now, without its secrets, plus what the grant keeps.

mod backdate;
mod copy;
mod duplicate;
mod interface;
mod kept;
mod layer;
mod live;
mod overlay;
mod private;
mod relocate;
mod tracker;

use std::io;
use std::path::Path;
use std::sync::Arc;

use portero_policy::Tier;
use portero_tree::ScratchDir;

use crate::workspace::Workspace;
pub use backdate::{backdate, earliest_edit};
use copy::CopyView;
pub use copy::Spares;
pub use interface::{Session, View};
use overlay::OverlayView;
pub use private::Private;

pub fn new(tier: Tier, workspace: &Arc<Workspace>, scratch: &ScratchDir, spares: &Spares) -> Arc<dyn View> {
    match tier {
        Tier::Overlay => Arc::new(OverlayView::new(workspace, scratch)),
        Tier::Copy => Arc::new(CopyView::new(workspace, scratch, spares, false)),
        Tier::Landlock => Arc::new(CopyView::new(workspace, scratch, spares, true)),
    }
}

/// The view that [`View::save`] left in `dir`, with the record that it gave.
pub fn restore(
    dir: &Path,
    record: &str,
    workspace: &Arc<Workspace>,
    scratch: &ScratchDir,
) -> io::Result<(Tier, Arc<dyn View>)> {
    Ok((Tier::Overlay, Arc::new(OverlayView::restore(dir, record, workspace, scratch)?)))
}
