//! Paths inside a workspace.

use std::borrow::Borrow;
use std::ffi::{OsStr, OsString};
use std::fmt;
use std::ops::Deref;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Component, Path, PathBuf};

use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// A path relative to the workspace, without `.` or `..`. The empty path is the workspace itself.
///
/// Paths sort by component, so a folder comes directly before everything beneath it.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RelPath(PathBuf);

impl RelPath {
    /// Folds `.` and `..` away. `None` if the path is absolute or climbs out.
    pub fn new(path: impl AsRef<Path>) -> Option<Self> {
        let mut folded = PathBuf::new();
        for part in path.as_ref().components() {
            match part {
                Component::Normal(name) => folded.push(name),
                Component::CurDir => {}
                Component::ParentDir if folded.pop() => {}
                _ => return None,
            }
        }
        Some(Self(folded))
    }

    /// `path` as seen from `root`, if it lies there. No link is resolved.
    pub fn within(root: &Path, path: &Path) -> Option<Self> {
        Self::new(path.strip_prefix(root).ok()?)
    }

    /// The entry `name` of this folder.
    pub fn child(&self, name: impl AsRef<OsStr>) -> Self {
        Self(self.0.join(name.as_ref()))
    }

    /// The path that `rest` names when it is taken from this one.
    pub fn descendant(&self, rest: &Self) -> Self {
        Self(self.0.iter().chain(&rest.0).collect())
    }

    /// The folder that holds this path; `None` for the workspace itself.
    pub fn folder(&self) -> Option<Self> {
        self.0.parent().map(|parent| Self(parent.to_owned()))
    }

    /// Every path from the top-level entry down to this one.
    pub fn descent(&self) -> impl Iterator<Item = Self> + '_ {
        self.0.iter().scan(Self::default(), |above, name| {
            *above = above.child(name);
            Some(above.clone())
        })
    }

    pub fn is_root(&self) -> bool {
        self.0.as_os_str().is_empty()
    }

    /// The last component; empty for the workspace itself.
    pub fn name(&self) -> &OsStr {
        OsStr::from_bytes(self.as_bytes().rsplit(|&byte| byte == b'/').next().unwrap_or_default())
    }

    pub fn as_bytes(&self) -> &[u8] {
        self.0.as_os_str().as_bytes()
    }
}

impl Deref for RelPath {
    type Target = Path;

    fn deref(&self) -> &Path {
        &self.0
    }
}

impl AsRef<Path> for RelPath {
    fn as_ref(&self) -> &Path {
        &self.0
    }
}

impl Borrow<Path> for RelPath {
    fn borrow(&self) -> &Path {
        &self.0
    }
}

/// Safe to print: see [`visible`].
impl fmt::Display for RelPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&if self.is_root() { ".".into() } else { visible(&self.0.to_string_lossy()) })
    }
}

impl Serialize for RelPath {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&encode(self.0.as_os_str()))
    }
}

impl<'de> Deserialize<'de> for RelPath {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = String::deserialize(deserializer)?;
        Self::new(decode(&text)).ok_or_else(|| serde::de::Error::custom("the path leaves the workspace"))
    }
}

/// Any OS string as text: a byte that is not UTF-8 becomes NUL and the character of that number.
///
/// Paths, arguments and variables cannot hold a NUL of their own, so nothing is ambiguous.
pub fn encode(raw: &OsStr) -> String {
    let mut text = String::with_capacity(raw.len());
    for chunk in raw.as_bytes().utf8_chunks() {
        text.push_str(chunk.valid());
        text.extend(chunk.invalid().iter().flat_map(|&byte| ['\0', char::from(byte)]));
    }
    text
}

/// The inverse of [`encode`]. A NUL that escapes no such byte stays, for the system call to refuse.
pub fn decode(text: &str) -> OsString {
    let mut bytes = Vec::with_capacity(text.len());
    let mut chars = text.chars().peekable();
    while let Some(c) = chars.next() {
        match chars.next_if(|next| c == '\0' && ('\u{80}'..='\u{ff}').contains(next)) {
            Some(escaped) => bytes.push(escaped as u8),
            None => bytes.extend_from_slice(c.encode_utf8(&mut [0; 4]).as_bytes()),
        }
    }
    OsString::from_vec(bytes)
}

/// Whether a character could move the cursor, reorder a line or hide in it.
pub fn acts_on_terminal(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{61c}' | '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2060}'..='\u{2069}' | '\u{feff}')
}

/// Untrusted text on one line, with escapes, newlines and bidirectional controls spelled out.
pub fn visible(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        if acts_on_terminal(c) {
            shown.extend(c.escape_default());
        } else {
            shown.push(c);
        }
    }
    shown
}

/// The same for text of several lines, whose line ends and tabs stay.
pub fn visible_lines(text: &str) -> String {
    let (mut shown, mut chars) = (String::with_capacity(text.len()), text.chars().peekable());
    while let Some(c) = chars.next() {
        let is_layout = c == '\n' || c == '\t' || c == '\r' && chars.peek() == Some(&'\n');
        if acts_on_terminal(c) && !is_layout { shown.extend(c.escape_default()) } else { shown.push(c) }
    }
    shown
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_is_folded_and_never_climbs_out() {
        assert_eq!(RelPath::new("./a/../b//c/"), RelPath::new("b/c"));
        assert_eq!(RelPath::new("a/../.."), None);
        assert_eq!(RelPath::new("/a"), None);
    }

    #[test]
    fn any_bytes_survive_as_text() {
        let raw = OsStr::from_bytes(b"a\xff\xc3\xb1\xc3");
        assert_eq!(decode(&encode(raw)), raw);
        assert_eq!(encode("año".as_ref()), "año");
    }

    #[test]
    fn controls_are_spelled_out() {
        assert_eq!(visible("a\n\u{1b}[2J\u{202e}ñ"), "a\\n\\u{1b}[2J\\u{202e}ñ");
    }
}
