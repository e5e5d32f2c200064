//! A person acts at the moments of a landing that no end-to-end test can hit on purpose.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use portero_ledger::{Entry, Ledger};
use portero_policy::{Authority, Policy, RelPath, encode};
use portero_store::{Commit, GrantRecord, GrantState, OperationKind, Store};
use portero_tree::{ContentId, Next, Node, PathChange, Root, Rule, disk, walk};
use tempfile::TempDir;

use super::prepare::Staged;
use super::{Cause, Failure, Landed, Source, Target, prepare, recover};
use crate::cancel::Cancel;
use crate::changes::Cleared;

struct Bench {
    dir: TempDir,
    path: PathBuf,
    root: Root,
    view: Root,
    store: Store,
    grant: GrantRecord,
    cancel: Cancel,
    changes: Vec<PathChange>,
}

type Files = &'static [(&'static str, &'static str)];

/// The least that git takes for a repository.
const GIT: [(&str, &str); 3] =
    [(".git/HEAD", "ref: refs/heads/main\n"), (".git/objects/none", ""), (".git/refs/none", "")];
const OLD: Files = &[("a", "old a"), ("dir/one", "one"), ("z", "old z")];
/// Edits two files, and renames the directory between them.
const NEW: Files = &[("a", "new a"), ("moved/one", "one"), ("z", "new z")];

fn write(top: &Path, path: &str, text: &str) {
    fs::create_dir_all(top.join(path).parent().unwrap()).unwrap();
    fs::write(top.join(path), text).unwrap();
}

fn paths(top: &Path) -> Vec<RelPath> {
    let mut paths = Vec::new();
    walk(top, |path, _, _| {
        paths.push(path.clone());
        Ok(if path.name() == ".git" { Next::Skip } else { Next::Enter })
    })
    .unwrap();
    paths.retain(|path| !path.is_root() && path.name() != ".git");
    paths.sort();
    paths
}

impl Bench {
    fn new() -> Self {
        let dir = tempfile::tempdir().unwrap();
        let (path, view_path) = (dir.path().join("project"), dir.path().join("view"));
        OLD.iter().chain(&GIT).for_each(|(file, text)| write(&path, file, text));
        NEW.iter().for_each(|(file, text)| write(&view_path, file, text));
        let (root, view) = (Root::open(&path).unwrap(), Root::open(&view_path).unwrap());
        let all: std::collections::BTreeSet<_> = paths(&path).into_iter().chain(paths(&view_path)).collect();
        let change = |path: RelPath| PathChange {
            old: root.node(&path).unwrap(),
            new: view.node(&path).unwrap(),
            path,
        };
        let changes = all.into_iter().map(change).collect();
        let ledger =
            Ledger::open(&dir.path().join("audit"), Policy::builtin().settings().ledger.clone()).unwrap();
        let store = Store::open(&dir.path().join("state"), Arc::new(ledger)).unwrap();
        let grant = GrantRecord {
            id: store.next_grant().unwrap(),
            token_hash: String::new(),
            agent_token_hash: None,
            agent_type: None,
            name: None,
            state: GrantState::Once,
            workspace: encode(path.as_os_str()),
            authority: Authority::default(),
            tier: None,
            env: Vec::new(),
        };
        Self { dir, path, root, view, store, grant, cancel: Cancel::default(), changes }
    }

    fn try_prepare(&self, quota: u64) -> Result<Staged<'_>, Failure> {
        let Self { store, grant, root, path, cancel, .. } = self;
        let target = Target { store, grant, root, path, spare_dir: self.dir.path(), quota, cancel };
        prepare(target, Cleared::unchecked(&self.changes), Source::Tree(&self.view))
    }

    fn prepare(&self) -> Staged<'_> {
        self.try_prepare(u64::MAX).unwrap()
    }

    /// `at_commit` runs when all is moved and verified.
    fn publish(&self, staged: Staged<'_>, at_commit: impl FnOnce()) -> Result<Landed, Failure> {
        staged.publish((), |_| {
            at_commit();
            let (id, grant) = (self.store.next_request().unwrap(), self.grant.clone());
            Commit {
                id,
                kind: OperationKind::Command,
                grant,
                event: None,
                entry: Entry::default(),
                widen: None,
            }
        })
    }

    /// Leaves the landing as a daemon does that is killed just before its commit.
    fn crash_before_commit(&self) {
        let crash = std::panic::AssertUnwindSafe(|| {
            self.publish(self.prepare(), || std::panic::resume_unwind(Box::new(())))
        });
        assert!(std::panic::catch_unwind(crash).is_err());
        self.assert_holds(NEW);
    }

    fn files(&self) -> Vec<(String, String)> {
        let read = |path: RelPath| Some((path.to_string(), fs::read_to_string(self.path.join(path)).ok()?));
        paths(&self.path).into_iter().filter_map(read).collect()
    }

    #[track_caller]
    fn assert_holds(&self, wanted: &[(&str, &str)]) {
        assert_eq!(
            self.files(),
            wanted.iter().map(|(path, text)| (path.to_string(), text.to_string())).collect::<Vec<_>>()
        );
    }

    /// The number of operations, once nothing is staged or journaled any more.
    #[track_caller]
    fn operations_at_rest(&self) -> usize {
        assert_eq!(fs::read_dir(self.path.join(".git")).unwrap().count(), GIT.len());
        assert!(self.store.unfinished_landings().unwrap().is_empty());
        self.store.operations(self.grant.id).unwrap().len()
    }
}

#[track_caller]
fn assert_objects(outcome: Result<Landed, Failure>, rule: Rule) {
    match outcome.map(drop).unwrap_err() {
        Failure { cause: Cause::Objection(objection), aftermath } => {
            assert_eq!((objection.rule, aftermath), (rule, Vec::new()))
        }
        other => panic!("{other:?}"),
    }
}

#[test]
fn what_will_be_displaced_is_in_the_store_before_the_workspace_changes() {
    let bench = Bench::new();
    let staged = bench.prepare();
    bench.assert_holds(OLD);
    for (_, text) in OLD {
        bench.store.copy_content(ContentId::of(text.as_bytes()), std::io::sink()).unwrap();
    }
    assert!(bench.publish(staged, || ()).unwrap().notes.is_empty());
    bench.assert_holds(NEW);
    assert_eq!(bench.operations_at_rest(), 1);
}

#[test]
fn an_edit_after_staging_takes_the_whole_landing_back() {
    for edited in ["z", "dir/one", "dir/new", "moved/mine"] {
        let bench = Bench::new();
        let staged = bench.prepare();
        write(&bench.path, edited, "person");
        let before = bench.files();
        assert_objects(bench.publish(staged, || ()), Rule::Conflict);
        assert_eq!((bench.files(), bench.operations_at_rest()), (before, 0), "{edited}");
    }
}

#[test]
fn an_edit_that_keeps_the_size_and_the_time_is_found_in_what_was_displaced() {
    let bench = Bench::new();
    let staged = bench.prepare();
    let time = bench.path.join("z").metadata().unwrap().modified().unwrap();
    write(&bench.path, "z", "own z");
    File::open(bench.path.join("z")).unwrap().set_modified(time).unwrap();
    assert_objects(bench.publish(staged, || ()), Rule::Conflict);
    bench.assert_holds(&[("a", "old a"), ("dir/one", "one"), ("z", "own z")]);
}

#[test]
fn a_file_that_is_opened_for_writing_after_staging_stays_in_place() {
    let bench = Bench::new();
    let staged = bench.prepare();
    let mut open = File::options().append(true).open(bench.path.join("z")).unwrap();
    assert_objects(bench.publish(staged, || ()), Rule::InUse);
    open.write_all(b" and more").unwrap();
    bench.assert_holds(&[("a", "old a"), ("dir/one", "one"), ("z", "old z and more")]);
}

#[test]
fn a_write_into_a_displaced_directory_after_the_check_comes_back_as_a_copy() {
    let bench = Bench::new();
    let held_open = Root::open(&bench.path.join("dir")).unwrap();
    let landed = bench.publish(bench.prepare(), || write(&held_open.path(), "late", "person")).unwrap();
    let (copy, text) = bench.files().swap_remove(1);
    assert!(copy.starts_with("dir.conflict-") && copy.ends_with("/late") && text == "person", "{copy}");
    assert!(landed.notes[0].contains("dir.conflict-"));
    assert_eq!(bench.operations_at_rest(), 1);
}

#[test]
fn nothing_lands_in_a_workspace_that_was_replaced() {
    let bench = Bench::new();
    let staged = bench.prepare();
    fs::rename(&bench.path, bench.dir.path().join("away")).unwrap();
    OLD.iter().for_each(|(file, text)| write(&bench.path, file, text));
    assert_objects(bench.publish(staged, || ()), Rule::Conflict);
    bench.assert_holds(OLD);
    assert_eq!(fs::read_to_string(bench.dir.path().join("away/a")).unwrap(), "old a");
}

#[test]
fn a_new_content_that_is_not_the_judged_one_does_not_land() {
    let bench = Bench::new();
    write(&bench.view.path(), "z", "swapped");
    assert!(matches!(bench.try_prepare(u64::MAX).map(drop), Err(Failure { cause: Cause::Error(_), .. })));
    bench.assert_holds(OLD);
    assert_eq!(bench.operations_at_rest(), 0);
}

#[test]
fn a_landing_whose_old_contents_exceed_the_quota_is_refused() {
    let bench = Bench::new();
    assert!(
        crate::error::Error::from(bench.try_prepare(12).map(drop).unwrap_err())
            .message
            .contains("limits.disk_mb")
    );
    bench.publish(bench.try_prepare(13).unwrap(), || ()).unwrap();
}

#[test]
fn a_crash_before_the_commit_is_taken_back() {
    let bench = Bench::new();
    bench.crash_before_commit();
    recover(&bench.store).unwrap();
    bench.assert_holds(OLD);
    assert_eq!(bench.operations_at_rest(), 0);
}

#[test]
fn what_is_edited_between_a_crash_and_the_recovery_stays_and_is_on_the_record() {
    let bench = Bench::new();
    bench.crash_before_commit();
    write(&bench.path, "moved/one", "person");
    recover(&bench.store).unwrap();
    bench.assert_holds(&[("a", "old a"), ("dir/one", "one"), ("moved/one", "person"), ("z", "old z")]);
    assert_eq!(bench.operations_at_rest(), 1);
    let remainder = bench.store.operations(bench.grant.id).unwrap().remove(0);
    assert_eq!((remainder.kind, remainder.changes.len()), (OperationKind::Remainder, 2));
    assert!(
        remainder.changes.iter().all(|change| change.path.starts_with("moved") && change.old == Node::Absent)
    );
}

#[test]
fn with_its_staging_directory_gone_a_recovery_touches_nothing_and_records_what_landed() {
    let bench = Bench::new();
    bench.crash_before_commit();
    disk::remove(&bench.path.join(".git")).unwrap();
    GIT.iter().for_each(|(file, text)| write(&bench.path, file, text));
    recover(&bench.store).unwrap();
    bench.assert_holds(NEW);
    assert_eq!(bench.operations_at_rest(), 1);
    assert_eq!(bench.store.operations(bench.grant.id).unwrap()[0].changes, bench.changes);
    assert!(bench.store.damage_reports().0[0].contains("cannot be taken back"));
}
