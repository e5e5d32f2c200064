//! The id maps of a keeper's user namespace, written from outside it.

use std::{fs, io};

use crate::error::{Context, Result};

/// Everyone keeps their own id. Root maps all the others too, or their files could not be copied up.
pub(crate) fn map_ids(keeper: u32) -> Result<()> {
    let write = |file: &str, text: &str| fs::write(format!("/proc/{keeper}/{file}"), text);
    let (user, group) = (rustix::process::geteuid(), rustix::process::getegid());
    let map = |file: &str, own: u32| {
        if user.is_root() && every_id(file).and_then(|map| write(file, &map)).is_ok() {
            return Ok(());
        }
        write(file, &format!("{own} {own} 1"))
    };
    write("setgroups", "deny")
        .and_then(|()| map("uid_map", user.as_raw()))
        .and_then(|()| map("gid_map", group.as_raw()))
        .cannot("map ids in a user namespace")
        .map_err(super::unavailable)
}

/// Maps each id that exists here to itself. In a rootless container, that is not all of them.
fn every_id(file: &str) -> io::Result<String> {
    let own_map = fs::read_to_string(format!("/proc/self/{file}"))?;
    let ranges = own_map.lines().filter_map(|line| {
        let mut fields = line.split_ascii_whitespace();
        let (first, count) = (fields.next()?, fields.nth(1)?);
        Some(format!("{first} {first} {count}\n"))
    });
    Ok(ranges.collect())
}
