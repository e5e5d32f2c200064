//! `read`, `grep` and `glob`.

use std::os::fd::OwnedFd;

use portero_protocol::{Done, Tool};

use crate::call::Call;
use crate::error::{Error, Result};

pub fn serve(_: &mut Call<'_>, _: Tool, _output: OwnedFd) -> Result<Done> {
    Err(Error::failed("the tools are not built yet"))
}
