//! Secrets that policy lends to some commands, and masking their values in the output.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;

use portero_policy::{Policy, RelPath};
use portero_protocol::Caller;
use portero_tree::disk;

/// A shorter value, such as `1` or `true`, would mask ordinary output.
const SHORTEST_VALUE: usize = 5;
const MASK: &[u8] = b"[masked]";

#[derive(Default)]
pub struct Loan {
    pub files: Vec<RelPath>,
    pub variables: Vec<String>,
    pub mask: Arc<Mask>,
}

impl Loan {
    /// What the policy's entries `lends` add up to.
    pub fn of(lends: &[usize], policy: &Policy, workspace: &Path, caller: &Caller) -> Self {
        let mut loan = Self::default();
        for lend in lends.iter().map(|index| &policy.settings().lend[*index]) {
            loan.files.extend(lend.files.iter().cloned());
            loan.variables.extend(lend.variables.iter().cloned());
        }
        let mut mask = Mask::default();
        for value in loan.variables.iter().filter_map(|name| caller.variable(name)) {
            mask.add(value.as_bytes());
        }
        for text in loan.files.iter().filter_map(|file| disk::read_small(&workspace.join(file))) {
            for line in
                String::from_utf8_lossy(&text).lines().filter(|line| !line.trim_start().starts_with('#'))
            {
                let value = line.split_once(['=', ':']).map_or(line, |(_, value)| value).trim();
                // What may be a comment after the value, or the padding of a key's line, is masked both ways.
                for value in [
                    value,
                    value.split(" #").next().unwrap_or(value),
                    if value.len() < SHORTEST_VALUE && line.len() > 40 { line } else { "" },
                ] {
                    mask.add(value.trim_matches([' ', '"', '\'', ',']).as_bytes());
                }
            }
        }
        Self { mask: mask.into(), ..loan }
    }
}

/// Values, the longest first.
#[derive(Default)]
pub struct Mask(Vec<Vec<u8>>);

impl Mask {
    fn add(&mut self, value: &[u8]) {
        let text = String::from_utf8_lossy(value);
        let password = text.split_once("://").and_then(|(_, rest)| rest.rsplit_once('@')?.0.split_once(':'));
        let values = [value, password.map_or(&[][..], |(_, password)| password.as_bytes())];
        self.0
            .extend(values.iter().filter(|value| value.len() >= SHORTEST_VALUE).map(|value| value.to_vec()));
        self.0.sort_by_key(|value| std::cmp::Reverse(value.len()));
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn apply(&self, bytes: &[u8]) -> Vec<u8> {
        self.split(bytes, true).0
    }

    /// The masked text, and the end of `bytes` that may be the start of a value.
    pub(super) fn split<'a>(&self, mut bytes: &'a [u8], is_last: bool) -> (Vec<u8>, &'a [u8]) {
        if self.is_empty() {
            return (bytes.to_vec(), &[]);
        }
        let mut masked = Vec::with_capacity(bytes.len());
        while let [first, rest @ ..] = bytes {
            if !is_last && self.0.iter().any(|value| value.len() > bytes.len() && value.starts_with(bytes)) {
                break;
            }
            match self.0.iter().find_map(|value| bytes.strip_prefix(value.as_slice())) {
                Some(after) => {
                    masked.extend(MASK);
                    bytes = after;
                }
                None => {
                    masked.push(*first);
                    bytes = rest;
                }
            }
        }
        (masked, bytes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_is_masked_wherever_the_stream_is_cut() {
        let mut mask = Mask::default();
        mask.add(b"db://app:hunter22@host");
        let text = b"url db://app:hunter22@host, password hunter22, hunter";
        for cut in 0..text.len() {
            let (mut masked, rest) = mask.split(&text[..cut], false);
            masked.extend(mask.apply(&[rest, &text[cut..]].concat()));
            assert_eq!(masked, b"url [masked], password [masked], hunter");
        }
    }
}
