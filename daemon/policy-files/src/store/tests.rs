use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};

use super::*;

struct Folder(tempfile::TempDir);

impl Folder {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    /// A new store is what a restarted daemon has.
    fn store(&self) -> Store {
        let mut store = Store::new(self.0.path().join("policy.toml"), self.0.path().join("state"));
        store.system.path = self.0.path().join("system.toml");
        store
    }

    fn write(&self, name: &str, text: &str) {
        fs::write(self.0.path().join(name), text).unwrap();
        self.chmod(name, 0o644);
    }

    fn chmod(&self, name: &str, mode: u32) {
        fs::set_permissions(self.0.path().join(name), Permissions::from_mode(mode)).unwrap();
    }

    fn current(&self, store: &Store) -> Result<Loaded, String> {
        store.current(Some(self.0.path()))
    }

    fn timeout(&self, store: &Store) -> u64 {
        self.current(store).unwrap().policy.settings().limits.timeout_seconds
    }
}

#[test]
fn an_edit_of_the_same_size_is_seen_at_once() {
    let folder = Folder::new();
    let store = folder.store();
    for seconds in 10..20 {
        folder.write("policy.toml", &format!("limits.timeout_seconds = {seconds}"));
        assert!(folder.current(&store).unwrap().reloaded);
        assert!(!folder.current(&store).unwrap().reloaded);
        assert_eq!(folder.timeout(&store), seconds);
    }
    fs::remove_file(folder.0.path().join("policy.toml")).unwrap();
    assert!(folder.current(&store).unwrap().reloaded);
    assert_eq!(folder.timeout(&store), 3600);
}

#[test]
fn the_last_good_policy_outlasts_a_broken_edit_and_a_restart() {
    let folder = Folder::new();
    folder.write("policy.toml", "limits.timeout = 7");
    assert!(folder.current(&folder.store()).unwrap_err().contains("nothing runs"));

    folder.write("policy.toml", "limits.timeout_seconds = 7");
    let store = folder.store();
    assert_eq!(folder.timeout(&store), 7);
    folder.write("policy.toml", "limits.timeout_seconds = 99\n[[rule");
    for store in [store, folder.store()] {
        assert_eq!(folder.timeout(&store), 7);
        assert!(folder.current(&store).unwrap().problems[0].contains("policy.toml:2:"));
    }
}

#[test]
fn other_layers_follow_their_edits_while_one_is_broken() {
    let folder = Folder::new();
    let store = folder.store();
    folder.write("policy.toml", "limits.timeout_seconds = 7");
    assert_eq!(folder.timeout(&store), 7);
    folder.write("policy.toml", "broken");
    folder.write("portero.toml", "limits.timeout_seconds = 5");
    assert_eq!(folder.timeout(&store), 5);
    assert_eq!(folder.current(&store).unwrap().problems.len(), 1);
}

#[test]
fn trust_holds_for_one_content() {
    let folder = Folder::new();
    let (store, file) = (folder.store(), PolicyFile::of_project(folder.0.path()));
    folder.write("portero.toml", "limits.timeout_seconds = 9000");
    assert!(folder.current(&store).unwrap().notes[0].contains("not trusted"));
    assert_eq!(folder.timeout(&store), 3600);

    folder.store().trust(&file, &file.read().unwrap().unwrap()).unwrap();
    assert!(folder.current(&store).unwrap().reloaded);
    assert_eq!(folder.timeout(&store), 9000);

    folder.write("portero.toml", "limits.timeout_seconds = 9001");
    assert_eq!(folder.timeout(&store), 3600);
}

#[test]
fn a_file_that_others_could_write_is_refused() {
    let folder = Folder::new();
    folder.write("policy.toml", "limits.timeout_seconds = 7");
    folder.chmod("policy.toml", 0o646);
    let store = folder.store();
    assert!(folder.current(&store).unwrap_err().contains("writable by others"));
    folder.chmod("policy.toml", 0o644);
    assert_eq!(folder.timeout(&store), 7);

    symlink("policy.toml", folder.0.path().join("portero.toml")).unwrap();
    assert!(folder.current(&folder.store()).unwrap_err().contains("symlink"));
}

#[test]
fn only_root_may_own_the_system_file() {
    let folder = Folder::new();
    folder.write("system.toml", "limits.timeout_seconds = 7");
    if nix::unistd::Uid::effective().is_root() {
        assert_eq!(folder.timeout(&folder.store()), 7);
        std::os::unix::fs::chown(folder.0.path().join("system.toml"), Some(1234), None).unwrap();
    }
    let said = folder.current(&folder.store()).map_or_else(|error| error, |loaded| loaded.problems.concat());
    assert!(said.contains("must be owned by root"), "{said}");
}
