use std::fs;
use std::sync::Arc;

use portero_ledger::{Entry, Kind, Ledger};
use portero_policy::delegation::history::Event;
use portero_policy::{Authority, Policy, RelPath};
use portero_tree::{ContentId, Node, PathChange};
use tempfile::TempDir;

use crate::{
    Commit, Error, GrantRecord, GrantState, Hold, Journal, OperationKind, Phase, RequestId, Retention, Store,
};

const UNLIMITED: Retention = Retention { keep_days: 0, disk_mb: 0 };

fn open(dir: &TempDir) -> crate::Result<Store> {
    let ledger =
        Ledger::open(&dir.path().join("audit"), Policy::builtin().settings().ledger.clone()).unwrap();
    Store::open(&dir.path().join("state"), Arc::new(ledger))
}

fn fresh() -> (TempDir, Store, GrantRecord) {
    let dir = tempfile::tempdir().unwrap();
    let store = open(&dir).unwrap();
    let grant = GrantRecord {
        id: store.next_grant().unwrap(),
        token_hash: "hash".into(),
        agent_token_hash: None,
        agent_type: None,
        name: Some("export".into()),
        state: GrantState::Open,
        workspace: "/project".into(),
        authority: Authority::default(),
        tier: None,
        env: Vec::new(),
    };
    store.save_grant(&grant).unwrap();
    (dir, store, grant)
}

fn change(store: &Store, path: &str, old: &[u8], new: &[u8]) -> PathChange {
    let mut writer = store.content_writer();
    let [old, new] =
        [old, new].map(|bytes| Node::File { mode: 0o644, hash: writer.keep_bytes(bytes).unwrap() });
    writer.flush_files().unwrap();
    PathChange { path: RelPath::new(path).unwrap(), old, new }
}

fn begin(store: &Store, grant: &GrantRecord, change: PathChange) -> i64 {
    let journal = Journal {
        name: "j".into(),
        grant: grant.clone(),
        moves: Vec::new(),
        modes: Vec::new(),
        stages: Vec::new(),
    };
    store.begin_landing(&journal, &[change]).unwrap()
}

fn commit(id: RequestId, kind: OperationKind, grant: &GrantRecord) -> Commit {
    let entry = Entry { id: Some(id.to_string()), ..Entry::default() };
    Commit { id, kind, grant: grant.clone(), event: None, entry, widen: None }
}

fn land(store: &Store, grant: &GrantRecord, change: PathChange) -> RequestId {
    let (id, key) = (store.next_request().unwrap(), begin(store, grant, change));
    store.commit_landing(key, &commit(id, OperationKind::Command, grant), &[]).unwrap();
    store.end_landing(key).unwrap();
    id
}

fn hold(store: &Store, grant: &GrantRecord, change: PathChange) -> RequestId {
    let id = store.next_request().unwrap();
    let hold = Hold {
        id,
        grant: grant.id,
        at: None,
        command: "x".into(),
        changes: vec![change],
        objections: Vec::new(),
        by_products: Vec::new(),
    };
    store
        .add_hold(grant, &hold, 0, (&Event::Declined { id: String::new(), at: 0 }, &Entry::default()))
        .unwrap();
    id
}

fn has(store: &Store, bytes: &[u8]) -> bool {
    store.copy_content(ContentId::of(bytes), std::io::sink()).is_ok()
}

fn records_of(store: &Store, id: RequestId) -> usize {
    let mut count = 0;
    store.ledger.recent(|entry| count += usize::from(entry.id == Some(id.to_string()))).unwrap();
    count
}

#[test]
fn ids_are_not_used_again_after_a_crash_and_leave_no_gap_after_a_stop() {
    let (dir, store, _) = fresh();
    let first = store.next_request().unwrap();
    drop(store);
    let store = open(&dir).unwrap();
    let second = store.next_request().unwrap();
    assert!(second > first);
    store.shut_down().unwrap();
    drop(store);
    assert_eq!(open(&dir).unwrap().next_request().unwrap().0, second.0 + 1);
}

#[test]
fn a_commit_reaches_the_ledger_once_however_often_the_daemon_dies() {
    let (dir, mut store, grant) = fresh();
    let id = land(&store, &grant, change(&store, "a", b"old", b"new"));
    assert_eq!(records_of(&store, id), 0);
    for _ in 0..2 {
        drop(store);
        store = open(&dir).unwrap();
        assert_eq!(records_of(&store, id), 1);
    }
    assert_eq!(store.operation(id).unwrap().unwrap().changes.len(), 1);
}

#[test]
fn a_landing_is_found_in_the_phase_in_which_a_crash_left_it() {
    let (dir, store, grant) = fresh();
    let keys = [(); 3].map(|()| begin(&store, &grant, change(&store, "a", b"old", b"new")));
    store.allow_publishing(keys[1]).unwrap();
    store
        .commit_landing(keys[2], &commit(store.next_request().unwrap(), OperationKind::Command, &grant), &[])
        .unwrap();
    drop(store);
    let phases: Vec<_> =
        open(&dir).unwrap().unfinished_landings().unwrap().iter().map(|one| one.phase).collect();
    assert_eq!(phases, [Phase::Staging, Phase::Publishing, Phase::Committed]);
}

#[test]
fn of_two_decisions_on_a_hold_only_the_first_counts() {
    let (_dir, store, grant) = fresh();
    let id = hold(&store, &grant, change(&store, "a", b"old", b"new"));
    let key = begin(&store, &grant, change(&store, "a", b"old", b"new"));
    store.decline(id, grant.id, &Entry::default()).unwrap();
    assert!(matches!(
        store.commit_landing(key, &commit(id, OperationKind::Approval, &grant), &[]),
        Err(Error::Decided(_))
    ));
    assert!(store.operation(id).unwrap().is_none());
}

#[test]
fn a_damaged_content_is_refused_and_storing_it_again_mends_it() {
    let (_dir, store, _) = fresh();
    let (small, large) = (b"small".to_vec(), vec![7; 100_000]);
    change(&store, "a", &small, &large);
    fs::write(store.contents.file(ContentId::of(&large)), vec![8; 100_000]).unwrap();
    store.database.execute("UPDATE contents SET bytes = x'00' WHERE bytes IS NOT NULL", ()).unwrap();
    assert!(!has(&store, &small) && !has(&store, &large));
    change(&store, "a", &small, &large);
    assert!(has(&store, &small) && has(&store, &large));
}

#[test]
fn a_file_that_is_not_the_promised_content_is_not_stored() {
    let (dir, store, _) = fresh();
    fs::write(dir.path().join("file"), "edited").unwrap();
    let keep = |text: &[u8]| {
        store
            .content_writer()
            .keep(ContentId::of(text), fs::File::open(dir.path().join("file")).unwrap())
            .unwrap()
    };
    assert!(!keep(b"judged") && keep(b"edited"));
}

#[test]
fn past_the_quota_a_grants_own_versions_go_first_and_what_is_held_never() {
    let (_dir, store, grant) = fresh();
    let [original, first, second, last, held] = [0, 1, 2, 3, 4].map(|byte| vec![byte; 1 << 20]);
    hold(&store, &grant, change(&store, "b", b"", &held));
    for (old, new) in [(&original, &first), (&first, &second), (&second, &last)] {
        land(&store, &grant, change(&store, "a", old, new));
    }
    let kept = || [&original, &first, &second, &last, &held].map(|bytes| has(&store, bytes));
    store.collect(UNLIMITED).unwrap();
    assert_eq!(kept(), [true; 5]);
    store.collect(Retention { disk_mb: 4, ..UNLIMITED }).unwrap();
    assert_eq!(kept(), [true, false, false, true, true]);
    store.collect(Retention { disk_mb: 1, ..UNLIMITED }).unwrap();
    assert_eq!(kept(), [false, false, false, false, true]);
}

#[test]
fn a_content_is_spared_while_its_writer_lives_and_collected_once_nothing_names_it() {
    let (_dir, store, _) = fresh();
    let mut writer = store.content_writer();
    writer.keep_bytes(b"in flight").and_then(|_| writer.write_batch()).unwrap();
    store.collect(UNLIMITED).unwrap();
    assert!(has(&store, b"in flight"));
    drop(writer);
    store.collect(UNLIMITED).unwrap();
    assert!(!has(&store, b"in flight"));
}

#[test]
fn a_closed_grant_expires_after_keep_days_unless_it_holds_something() {
    let (_dir, store, grant) = fresh();
    let id = land(&store, &grant, change(&store, "a", b"old", b"new"));
    let held = hold(&store, &grant, change(&store, "b", b"", b"held"));
    store.close_grant(&grant, &Entry { event: Kind::Close, ..Entry::default() }).unwrap();
    for sql in ["UPDATE grants SET saved_at = saved_at - ?", "UPDATE operations SET at = at - ?"] {
        store.database.execute(sql, [8 * 86_400_000]).unwrap();
    }
    let is_kept_for = |keep_days| {
        store.collect(Retention { keep_days, ..UNLIMITED }).unwrap();
        [
            store.operation(id).unwrap().is_some(),
            has(&store, b"old"),
            store.closed_grants("export").unwrap().len() == 1,
        ]
    };
    assert_eq!(is_kept_for(7), [true; 3]);
    store.decline(held, grant.id, &Entry::default()).unwrap();
    assert_eq!(is_kept_for(9), [true; 3]);
    assert_eq!(is_kept_for(7), [false; 3]);
}

#[test]
fn a_damaged_database_is_set_aside_and_reported_and_ids_go_on() {
    for damage in [&b""[..], &[0xaa; 8192]] {
        let (dir, store, grant) = fresh();
        let id = land(&store, &grant, change(&store, "a", b"old", b"new"));
        store.shut_down().unwrap();
        assert!(store.damage_reports().0.is_empty());
        drop(store);
        fs::write(dir.path().join("state/store/records.db"), damage).unwrap();
        let store = open(&dir).unwrap();
        assert!(store.damage_reports().0[0].contains("set aside"));
        assert!(store.next_request().unwrap() > id);
    }
}

#[test]
fn records_that_the_ledger_lists_and_a_damaged_log_has_dropped_are_reported() {
    for (is_damaged, reports) in [(false, 0), (true, 1)] {
        let (dir, store, first) = fresh();
        store.shut_down().unwrap();
        drop(store);
        let store = open(&dir).unwrap();
        let grant = GrantRecord { id: store.next_grant().unwrap(), ..first };
        store.save_grant(&grant).unwrap();
        store
            .record(&Entry { event: Kind::Grant, grant: Some(grant.id.to_string()), ..Entry::default() })
            .unwrap();
        // Closing copies the log into the database, which a crash does not.
        let file = dir.path().join("state/store/records.db");
        let before_close = fs::read(&file).unwrap();
        drop(store);
        if is_damaged {
            fs::write(&file, before_close).unwrap();
        }
        let store = open(&dir).unwrap();
        assert_eq!(store.damage_reports().0.len(), reports);
        assert!(store.next_grant().unwrap() > grant.id);
    }
}

#[test]
fn one_damaged_grant_leaves_the_others_working() {
    let (_dir, store, grant) = fresh();
    let other = GrantRecord { id: store.next_grant().unwrap(), ..grant.clone() };
    store.save_grant(&other).unwrap();
    store.database.execute("UPDATE grants SET data = '{' WHERE id = ?", [grant.id]).unwrap();
    assert_eq!(
        store.lasting_grants().unwrap().iter().map(|(record, _)| record.id).collect::<Vec<_>>(),
        [other.id]
    );
    assert_eq!(store.damage_reports().0.len(), 1);
}

#[test]
fn state_of_a_later_version_is_refused_and_left_alone() {
    let (dir, store, _) = fresh();
    drop(store);
    let marker = dir.path().join("state/grants.json");
    let current = fs::read(&marker).unwrap();
    fs::write(&marker, r#"{"version":3,"data":null}"#).unwrap();
    assert!(matches!(open(&dir), Err(Error::Newer(3))));
    fs::write(&marker, current).unwrap();
    assert_eq!(open(&dir).unwrap().lasting_grants().unwrap().len(), 1);
}
