use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixDatagram;
use std::path::{Path, PathBuf};

use jiff::{SignedDuration, Timestamp};
use portero_policy::{Authority, LedgerSettings, Verdict};
use serde_json::{Value, json};
use tempfile::{TempDir, tempdir};

use crate::*;

fn unlimited() -> LedgerSettings {
    LedgerSettings { rotate_mb: 0, rotate_days: 0, keep_mb: 0, keep_days: 0, journald: false }
}

fn request(n: usize, command: &str) -> Entry {
    let (id, command) = (Some(format!("r-{n}")), Some(command.to_owned()));
    Entry { event: Kind::Request, id, command, verdict: Some(Verdict::Ran), ..Entry::default() }
}

fn filled(records: usize) -> (TempDir, Ledger) {
    let dir = tempdir().unwrap();
    let ledger = Ledger::open(dir.path(), unlimited()).unwrap();
    (1..=records).for_each(|n| _ = ledger.append(&request(n, "ls")).unwrap());
    (dir, ledger)
}

fn file(dir: &TempDir, number: u64) -> PathBuf {
    files::numbered(dir.path(), number)
}

fn chain(dir: &TempDir) -> Chain {
    verify_folder(dir.path(), None).unwrap()
}

fn fault(dir: &TempDir) -> Option<(Harm, u64)> {
    chain(dir).fault.map(|fault| (fault.harm, fault.seq))
}

fn entries(dir: &Path) -> Vec<Entry> {
    Reader::open(dir).unwrap().records().map(|record| record.unwrap().entry).collect()
}

fn ids(reader: &mut Reader) -> Vec<String> {
    reader.filter_map(|line| line.unwrap().summary.id).collect()
}

#[test]
fn a_request_has_its_reports_fields_and_a_start_no_verdict() {
    let (dir, ledger) = filled(0);
    ledger.append(&Entry { event: Kind::Start, ..request(1, "ls") }).unwrap();
    ledger.append(&Entry::default()).unwrap();
    let text = fs::read_to_string(file(&dir, 1)).unwrap();
    let lines: Vec<Value> = text.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(lines[0].get("verdict"), None);
    for field in ["id", "verdict", "exit_code", "rule", "tier", "role", "command"] {
        assert_eq!(lines[1].get(field), Some(&Value::Null), "{field}");
    }
    assert_eq!(
        [&lines[1]["changes"], &lines[1]["private"], &lines[1]["v"]],
        [&json!([]), &json!([]), &json!(1)]
    );
    assert_eq!(lines[1]["prev"], lines[0]["hash"]);
    assert_eq!(fs::metadata(file(&dir, 1)).unwrap().permissions().mode() & 0o077, 0);
}

#[test]
fn no_field_keeps_a_secret_or_a_live_control() {
    let (dir, ledger) = filled(0);
    let mut entry = request(1, "TOKEN=hunter2 echo \u{1b}[2J\u{9b}\u{202e}\u{7f}ñ");
    entry.authority =
        Some(Authority { checks: vec!["PASSWORD=hunter2 make".into()], ..Authority::default() });
    entry.detail.insert("urls".into(), json!(["https://me:hunter2@example.org"]));
    ledger.append(&entry).unwrap();
    let text = fs::read_to_string(file(&dir, 1)).unwrap();
    assert!(
        !text.contains("hunter2") && !text.trim_end().contains(portero_policy::acts_on_terminal),
        "{text}"
    );
    assert_eq!(entries(dir.path())[0].command, entry.command.map(|text| text.replace("hunter2", "REDACTED")));
}

#[test]
fn verify_names_the_first_record_that_was_touched() {
    type Tamper = fn(&mut Vec<String>);
    let cases: [(Tamper, _); 11] = [
        (|_| {}, None),
        (|lines| lines[2] = lines[2].replace("\"ls\"", "\"id\""), Some((Harm::Edited, 3))),
        (|lines| lines[0] = lines[0].replace("\"ls\"", "\"id\""), Some((Harm::Edited, 1))),
        (|lines| lines[4] = lines[4].replace("\"ls\"", "\"id\""), Some((Harm::Edited, 5))),
        (|lines| lines[2].truncate(40), Some((Harm::Edited, 3))),
        (|lines| drop(lines.remove(2)), Some((Harm::Removed, 3))),
        (|lines| drop(lines.remove(0)), Some((Harm::Removed, 1))),
        (|lines| lines.swap(1, 3), Some((Harm::Reordered, 2))),
        (|lines| lines.swap(0, 1), Some((Harm::Reordered, 1))),
        (|lines| lines.insert(2, lines[1].clone()), Some((Harm::Inserted, 3))),
        (
            |lines| {
                let link = record::Link::of(lines[1].as_bytes()).unwrap();
                lines[2] = link
                    .extend(link.time, Kind::Request, &request(3, "id").fields(&Default::default()))
                    .0
                    .trim_end()
                    .into();
            },
            Some((Harm::Edited, 3)),
        ),
    ];
    for (tamper, expected) in cases {
        let (dir, _) = filled(5);
        let mut lines = fs::read_to_string(file(&dir, 1)).unwrap().lines().map(String::from).collect();
        tamper(&mut lines);
        // With no last newline, so that an edit of the last record could pass for a tear.
        fs::write(file(&dir, 1), lines.join("\n")).unwrap();
        assert_eq!((fault(&dir), chain(&dir).torn), (expected, None));
    }
}

#[test]
fn a_torn_line_is_no_fault_and_is_mended_on_the_record() {
    for lost in [1, 2, 100] {
        let (dir, _) = filled(3);
        let bytes = fs::read(file(&dir, 1)).unwrap();
        fs::write(file(&dir, 1), &bytes[..bytes.len() - lost]).unwrap();
        let is_torn = lost > 1;
        assert_eq!((fault(&dir), chain(&dir).torn.is_some()), (None, is_torn));
        Ledger::open(dir.path(), unlimited()).unwrap().append(&request(4, "ls")).unwrap();
        assert_eq!((fault(&dir), chain(&dir).torn, chain(&dir).records), (None, None, 4));
        assert_eq!(entries(dir.path())[2].event == Kind::Recovery, is_torn);
    }
}

#[test]
fn retention_by_size_is_told_from_removal() {
    let (dir, ledger) = filled(0);
    ledger.configure(&LedgerSettings { rotate_mb: 1, keep_mb: 3, ..unlimited() });
    let mut large = request(1, "ls");
    large.detail.insert("padding".into(), json!(".".repeat(600_000)));
    (0..9).for_each(|_| _ = ledger.append(&large).unwrap());
    let kept = files::list(dir.path()).unwrap();
    assert_eq!(kept, [3, 4, 5].map(|number| file(&dir, number)));
    assert_eq!((fault(&dir), chain(&dir).retired), (None, 4));
    fs::remove_file(&kept[0]).unwrap();
    assert_eq!(fault(&dir), Some((Harm::Removed, 5)));
}

#[test]
fn files_rotate_and_go_by_age_across_restarts() {
    let dir = tempdir().unwrap();
    for day in [0, 1, 3, 6, 9] {
        let ledger =
            Ledger::open(dir.path(), LedgerSettings { rotate_days: 2, keep_days: 7, ..unlimited() }).unwrap();
        ledger
            .append_at(&request(1, "ls"), || Timestamp::now() + SignedDuration::from_hours(24 * day))
            .unwrap();
    }
    assert_eq!(files::list(dir.path()).unwrap(), [2, 3, 4].map(|number| file(&dir, number)));
    assert_eq!((fault(&dir), chain(&dir).retired), (None, 2));
    fs::remove_file(file(&dir, 3)).unwrap();
    assert_eq!(fault(&dir), Some((Harm::Removed, 4)));
}

#[test]
fn the_writer_notices_what_is_done_to_its_file() {
    let harms: [fn(&Path); 3] = [
        |path| fs::remove_file(path).unwrap(),
        |path| fs::write(path, "").unwrap(),
        |path| fs::remove_dir_all(path.parent().unwrap()).unwrap(),
    ];
    for harm in harms {
        let (dir, ledger) = filled(2);
        harm(&file(&dir, 1));
        ledger.append(&request(3, "ls")).unwrap();
        let kinds: Vec<_> = entries(dir.path()).iter().map(|entry| entry.event).collect();
        assert_eq!(kinds, [Kind::Recovery, Kind::Request]);
        assert_eq!(fault(&dir), Some((Harm::Removed, 1)));
    }
}

#[test]
fn a_record_that_cannot_be_written_is_an_error_until_it_can() {
    let (dir, ledger) = filled(1);
    fs::remove_dir_all(dir.path()).unwrap();
    fs::write(dir.path(), "").unwrap();
    let error = ledger.append(&request(2, "ls")).unwrap_err().to_string();
    assert!(error.contains(dir.path().to_str().unwrap()), "{error}");
    fs::remove_file(dir.path()).unwrap();
    ledger.append(&request(3, "ls")).unwrap();
    assert_eq!(ids(&mut Reader::open(dir.path()).unwrap()), ["r-3"]);
}

#[test]
fn recovery_finds_unfinished_commands_and_landings() {
    let (dir, ledger) = filled(0);
    for n in 1..=3 {
        ledger.append(&Entry { event: Kind::Start, ..request(n, &"a".repeat(50_000)) }).unwrap();
    }
    ledger.append(&Entry { landing: Some("l-1".into()), ..request(2, "ls") }).unwrap();
    let unfinished: Vec<_> = ledger.unfinished().unwrap().into_iter().filter_map(|entry| entry.id).collect();
    assert_eq!(unfinished, ["r-1", "r-3"]);
    let mut landings = Vec::new();
    ledger.recent(|entry| landings.extend(entry.landing)).unwrap();
    assert_eq!(landings, ["l-1"]);
    assert!(has_writer(dir.path()));
    drop(ledger);
    assert!(!has_writer(dir.path()));
}

#[test]
fn ledgers_merge_by_time_and_verify_apart() {
    let ledgers = [filled(0), filled(0)];
    for n in 0..6 {
        let ledger = &ledgers[n % 2].1;
        ledger.configure(&LedgerSettings { rotate_days: 3, ..unlimited() });
        ledger
            .append_at(&request(n, "ls"), || Timestamp::now() + SignedDuration::from_hours(24 * n as i64))
            .unwrap();
    }
    let paths =
        [(1, 2), (0, 2), (0, 1), (1, 1), (0, 1)].map(|(which, number)| file(&ledgers[which].0, number));
    assert_eq!(ids(&mut Reader::merging(&paths).unwrap()), ["r-0", "r-1", "r-2", "r-3", "r-4", "r-5"]);
    let chains: Vec<_> =
        verify(&paths, None).unwrap().into_iter().map(|chain| (chain.records, chain.fault)).collect();
    assert_eq!(chains, [(3, None), (3, None)]);
}

#[test]
fn a_reader_resumes_across_a_half_written_line_and_a_new_file() {
    let (dir, ledger) = filled(2);
    let bytes = fs::read(file(&dir, 1)).unwrap();
    fs::write(file(&dir, 1), &bytes[..bytes.len() - 50]).unwrap();
    let mut reader = Reader::open(dir.path()).unwrap();
    assert_eq!(ids(&mut reader), ["r-1"]);
    fs::write(file(&dir, 1), &bytes).unwrap();
    ledger.configure(&LedgerSettings { rotate_days: 1, ..unlimited() });
    ledger.append_at(&request(3, "ls"), || Timestamp::now() + SignedDuration::from_hours(48)).unwrap();
    reader.resume().unwrap();
    assert_eq!(ids(&mut reader), ["r-2", "r-3"]);
    reader.resume().unwrap();
    assert!(reader.next().is_none());
}

#[test]
fn a_reader_names_damage_and_a_newer_format() {
    let (dir, _) = filled(1);
    let record = fs::read_to_string(file(&dir, 1)).unwrap();
    fs::write(file(&dir, 1), format!("oops\n{record}{{\"v\":2}}\n")).unwrap();
    let read: Vec<_> = Reader::open(dir.path()).unwrap().collect();
    assert!(
        matches!(read[..], [Err(Error::Damaged(_)), Ok(_), Err(Error::Newer { version: 2, .. })]),
        "{read:?}"
    );
}

#[test]
fn journald_gets_fields_and_its_absence_is_noted_once() {
    let (dir, ledger) = filled(0);
    let path = dir.path().join("journal");
    ledger.state().journal.path = path.clone();
    ledger.configure(&LedgerSettings { journald: true, ..unlimited() });
    (1..=3).for_each(|n| _ = ledger.append(&request(n, "ls")).unwrap());
    assert_eq!(entries(dir.path()).iter().filter(|entry| entry.event == Kind::Recovery).count(), 1);

    let journal = UnixDatagram::bind(&path).unwrap();
    ledger
        .append(&Entry { verdict: Some(Verdict::Denied), ..request(4, "TOKEN=hunter2 rm a\nPRIORITY=7") })
        .unwrap();
    let mut datagram = [0; 4096];
    let length = journal.recv(&mut datagram).unwrap();
    let fields: Vec<_> = str::from_utf8(&datagram[..length]).unwrap().lines().collect();
    let hash = format!("PORTERO_HASH={}", chain(&dir).head.unwrap().1);
    for field in
        ["PRIORITY=4", "PORTERO_VERDICT=denied", r"PORTERO_COMMAND=TOKEN=REDACTED rm a\nPRIORITY=7", &hash]
    {
        assert!(fields.contains(&field), "{field} is not in {fields:?}");
    }
}
