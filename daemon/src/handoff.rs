//! Drafts and checks a grant's handoff from its history.

use std::sync::Arc;

use portero_protocol::Done;

use crate::error::{Error, Result};
use crate::gate::Gate;
use crate::grant::Grant;

pub fn serve(_: &Gate, _: Arc<Grant>, _text: Option<&str>) -> Result<Done> {
    Err(Error::failed("handoffs are not built yet"))
}
