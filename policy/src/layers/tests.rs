use super::*;
use crate::{Authority, Place, Policy, RelPath, Runs, SecretName, Tier, judge};

fn load(files: &[(Layer, &str)]) -> Result<Policy, Vec<Problem>> {
    let source = |&(layer, text): &(Layer, &str)| Source {
        layer,
        name: format!("{layer:?}"),
        text: text.into(),
        trusted: layer != Layer::Project,
    };
    Policy::load(&files.iter().map(source).collect::<Vec<_>>())
}

fn rule(id: &str, command: &str, decision: &str, more: &str) -> String {
    format!("[[rule]]\nid = '{id}'\ncommand = '{command}'\ndecision = '{decision}'\n{more}\n")
}

/// The rule that refuses `text` to a worker with no authority.
fn refuser(policy: &Policy, text: &str) -> Option<String> {
    let workspace = "/w".as_ref();
    let place = Place::top(workspace, "/h".as_ref());
    judge(policy, &Authority { role: "worker".into(), ..Authority::default() }, &place, text)
        .refusal
        .map(|refusal| refusal.rule)
}

#[test]
fn a_mistake_is_named_with_its_place() {
    for (text, expected) in [
        ("\n[secrets]\n  hdie = []", "3:3: unknown key `hdie`; did you mean `hide`?"),
        ("[[rules]]", "1:3: unknown key `rules`; did you mean `rule`?"),
        ("[limits]\ndisable = []", "2:1: unknown key `disable` in this section"),
        (
            "[limits]\nprocesses = 'many'",
            "2:13: processes: invalid type: string \"many\", expected a whole number",
        ),
        ("limits = [5, 99999]", "1:10: limits: invalid type: a list, expected a table"),
        ("roles.worker = []", "worker: invalid type: a list, expected a table"),
        ("rule = [['a', 'x', 'forbid']]", "1:9: rule: invalid type: a list, expected a table"),
        ("minimum_tier = { copy = {} }", "minimum_tier: invalid type: a table, expected a value"),
        ("[rule]\nid = 'a'", "write [[rule]]"),
        ("limits.processes = 0", "1:20: limits.processes must be at least 1"),
        ("secrets.hide = ['a',\n 'b/{c']", "2:2: secrets.hide: bad glob `b/{c`"),
        ("paths.readable = ['opt']", "must start with / or ~/"),
        ("version = 2\nnovel = 1", "1:11: this Portero reads version 1"),
        ("disable = ['delet']", "did you mean `delete`?"),
        ("lock = ['limits.memory']", "did you mean `memory_mb`?"),
        ("agents.default_role = 'workr'", "did you mean `worker`?"),
        ("\nnetwork.allow = ['not a host']", "2:18: "),
        ("[[rule]]\nid = 'a'", "missing key `command`"),
        (&rule("a", "x", "forbidd", ""), "4:12: decision: unknown value `forbidd`; did you mean `forbid`?"),
        (&rule("a", "x\u{a0}y", "forbid", ""), "\\u{a0} is not a plain space"),
        (&rule("a", "x | y", "forbid", ""), "3:11: bad pattern `x | y`"),
        (&rule("a", "x", "forbid", "").repeat(2), "6:1: duplicate id `a`: policy.toml:1 has it too"),
        (
            &rule("a", "x", "forbid", "match = ['nice x', 'x y']"),
            "5:20: the rule `a` does not match its `match` example `x y`",
        ),
        (
            &rule("a", "x *", "forbid", "not_match = ['x y']"),
            "5:14: the rule `a` matches its `not_match` example",
        ),
    ] {
        let error = Policy::from_text(text).unwrap_err();
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn layout_does_not_change_a_policy_and_another_encoding_is_named() {
    let clean = rule("a", "x *", "forbid", "reason = '''one\ntwo'''");
    let hash = |bytes: &[u8]| Policy::from_text(&text_of(bytes).unwrap()).unwrap().hash().to_owned();
    assert_eq!(hash(format!("\u{feff}\n\n{clean}").replace('\n', "\r\n").as_bytes()), hash(clean.as_bytes()));
    assert_ne!(hash(clean.replace("x *", "y *").as_bytes()), hash(clean.as_bytes()));
    let wide: Vec<_> = clean.encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert!(text_of(&wide).unwrap_err().contains("UTF-16"));
    assert!(text_of(b"\n# a\xf1o").unwrap_err().contains("line 2"));
}

#[test]
fn the_relaxed_mode_counts_as_loosening() {
    let runs = |files: &[(Layer, &str)]| load(files).unwrap().role("worker").unwrap().runs;
    let relaxed = (Layer::User, "mode = 'relaxed'");
    assert_eq!(runs(&[relaxed]), Runs::Anything);
    assert_eq!(runs(&[(Layer::Project, relaxed.1)]), Runs::Authorized);
    assert_eq!(runs(&[relaxed, (Layer::Project, "mode = 'strict'")]), Runs::Authorized);
    for lock in ["lock = ['mode']", "lock = ['roles']", "lock = ['roles.worker.runs']"] {
        assert_eq!(runs(&[(Layer::System, lock), relaxed]), Runs::Authorized, "{lock}");
    }
}

#[test]
fn an_untrusted_file_only_tightens() {
    let text = format!(
        "disable = ['delete']\nminimum_tier = 'copy'\nlimits = {{ memory_mb = 100, processes = 99999 }}\n\
         secrets = {{ hide = ['a'], show = ['.env'] }}\nnetwork.allow = ['example.org']\n\
         roles = {{ boss.runs = 'probes', reader.runs = 'probes', verifier.runs = 'inspection' }}\n{}{}{}",
        rule("loose", "make", "allow", ""),
        rule("tight", "ls -R", "forbid", ""),
        rule("sly", "sudo *", "authorize", "overrides = ['privilege']"),
    );
    let (policy, built_in) = (load(&[(Layer::Project, &text)]).unwrap(), Policy::builtin());
    let settings = policy.settings();
    assert_eq!((settings.minimum_tier, settings.limits.memory_mb), (Tier::Copy, 100));
    assert_eq!(settings.limits.processes, built_in.settings().limits.processes);
    assert!(settings.network.allow.is_empty() && policy.role("boss").is_err());
    assert_eq!(["reader", "verifier"].map(|name| policy.role(name).unwrap().runs), [Runs::Inspection; 2]);
    assert_eq!(
        ["a", ".env"].map(|path| policy.secret_name(&RelPath::new(path).unwrap())),
        [SecretName::Yes; 2]
    );
    let refusers = ["rm b", "make", "ls -R", "sudo x"].map(|text| refuser(&policy, text).unwrap());
    assert_eq!(refusers, ["delete", "unauthorized", "tight", "privilege"]);
    assert_eq!(policy.ignored().len(), 8);

    let trusted = load(&[(Layer::User, &text)]).unwrap();
    assert_eq!((refuser(&trusted, "make"), trusted.ignored()), (None, &[][..]));
}

#[test]
fn no_later_layer_lifts_what_the_system_forbids_or_locks() {
    let system = format!(
        "lock = ['limits', 'disable']\nsecrets.hide = ['a']\nenvironment.hide = ['A']\n{}",
        rule("no-x", "x *", "forbid", "")
    );
    let user = format!(
        "disable = ['no-x', 'delete']\nlimits = {{ memory_mb = 99999, processes = 9 }}\n\
         secrets.show = ['a', '.env']\nenvironment.pass = ['A']\n{}",
        rule("yes", "{x,rm} *", "allow", "overrides = ['no-x', 'delete']")
    );
    let policy = load(&[(Layer::System, &system), (Layer::User, &user)]).unwrap();
    assert_eq!(["x", "rm b"].map(|text| refuser(&policy, text).unwrap()), ["no-x", "delete"]);
    assert_eq!((policy.settings().limits.memory_mb, policy.settings().limits.processes), (16384, 9));
    assert_eq!(
        ["a", ".env"].map(|path| policy.secret_name(&RelPath::new(path).unwrap())),
        [SecretName::Yes, SecretName::No]
    );
    assert!(policy.is_secret_variable("A", ""));
    assert!(policy.ignored().iter().any(|note| note.message.contains("System:1 locks `limits`")));
}

#[test]
fn a_broad_authorize_rule_lifts_no_narrow_one() {
    let policy = load(&[(Layer::Project, &rule("all", "*", "authorize", ""))]).unwrap();
    let workspace = "/w".as_ref();
    let place = Place::top(workspace, "/h".as_ref());
    let refuser = |role: &str, allow: &str| {
        let authority = Authority { role: role.into(), allow: vec![allow.into()], ..Authority::default() };
        judge(&policy, &authority, &place, "npm ci").refusal.map(|refusal| refusal.rule)
    };
    assert_eq!(refuser("worker", "*").as_deref(), Some("install"));
    assert_eq!(refuser("verifier", "npm ci").as_deref(), Some("install"));
    assert_eq!(refuser("worker", "npm ci"), None);
}

#[test]
fn no_later_layer_shows_or_lends_what_the_system_hides() {
    let lend = |what: &str| format!("[[lend]]\ncheck = 'make'\n{what}\n");
    let system = format!(
        "secrets = {{ hide = ['a'], names = ['*.vault'] }}\nenvironment.hide = ['A']\n{}",
        lend("files = ['a']")
    );
    let user =
        ["files = ['a']", "files = ['b.vault']", "variables = ['A']", "files = ['.env']"].map(lend).concat();
    let user = format!("secrets = {{ show = ['b.vault'], example_names = ['c.*'] }}\n{user}");
    let policy = load(&[(Layer::System, &system), (Layer::User, &user)]).unwrap();
    assert_eq!(
        ["b.vault", "c.vault"].map(|path| policy.secret_name(&RelPath::new(path).unwrap())),
        [SecretName::Yes; 2]
    );
    let lent = Vec::from_iter(policy.settings().lend.iter().map(|lend| lend.files[0].to_string()));
    assert_eq!((lent, policy.ignored().len()), (vec!["a".to_owned(), ".env".to_owned()], 3));

    let user = lend("files = ['.env']") + &lend("variables = ['B']");
    let policy = load(&[(Layer::System, "lock = ['secrets']"), (Layer::User, &user)]).unwrap();
    assert!(matches!(&policy.settings().lend[..], [only] if only.variables == ["B"]));
}

#[test]
fn a_built_in_rule_can_be_switched_off_or_overridden() {
    let text = format!(
        "disable = ['git-delivery']\n{}{}",
        rule("add", "git add *", "allow", ""),
        rule("tidy", "rm -r build", "allow", "overrides = ['delete']")
    );
    let policy = Policy::from_text(&text).unwrap();
    assert_eq!(refuser(&policy, "git add a; rm -r build"), None);
    let refusers = ["git commit", "git stash", "rm -r src build"].map(|text| refuser(&policy, text).unwrap());
    assert_eq!(refusers, ["unauthorized", "git-state", "delete"]);
    assert_eq!(policy.warnings(), []);
}

#[test]
fn a_rule_that_can_never_apply_is_pointed_out() {
    for (text, expected) in [
        (rule("a", "rm -r build", "allow", ""), "add overrides = [\"delete\"]"),
        (rule("a", "git fetch *", "authorize", ""), "`git-state`"),
        (
            rule("a", "x y *", "allow", "") + &rule("b", "x *", "authorize", ""),
            "the stricter rule `b` (policy.toml:6)",
        ),
        (rule("a", "x", "forbid", "roles = ['wroker']"), "did you mean `worker`?"),
        ("secrets.hide = ['key[0-9]']".into(), "match only themselves"),
        (rule("a", "x", "forbid", "roles = ['explorer']"), "none of its roles runs commands"),
        (rule("a", "x y", "forbid", "except = ['x *']"), "its `except`"),
    ] {
        let warnings = Policy::from_text(&text).unwrap().warnings();
        assert!(warnings[0].message.contains(expected), "{warnings:?}");
    }
    let live = rule("a", "git log *", "authorize", "")
        + &rule("b", "x *", "allow", "")
        + &rule("c", "x y", "forbid", "");
    assert_eq!(Policy::from_text(&live).unwrap().warnings(), []);
}
