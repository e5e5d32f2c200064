//! A subagent's calls to its runtime's own tools.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{BufRead, BufReader, Read, Seek};
use std::path::{Path, PathBuf};

use portero_ledger::Entry;
use portero_policy::delegation::doc;
use portero_policy::settings::UnknownTools;
use portero_policy::{
    Authority, Next, Place, READER, Runs, Verdict, Wildcard, Writes, decode, expand_braces, general_role,
    judge, visible,
};
use portero_protocol::agent::{CommandKind, Decision, Intent, Purpose, ToolClass};
use portero_protocol::{ErrorKind, Search, Tool};
use portero_tree::{Node, Objection, PathChange, disk, lock};
use rustix::fs::{MemfdFlags, memfd_create};

use super::PASS;
use super::bind::Subagent;
use super::own::{self, Want};
use crate::changes::{Origin, decide};
use crate::error::{Context, Result};
use crate::grant::Grant;
use crate::requests::context::RequestContext;
use crate::requests::edits::{self, Progress};
use crate::requests::refusal::Denial;
use crate::requests::{own_files, tools};

/// With more names than this to leave out, the gate searches by itself.
const MAX_EXCLUDED: usize = 100;
const MAX_ANSWER: u64 = 50 << 10;

type Judged = Result<Result<Decision, Denial>>;

fn path_of(text: &str) -> PathBuf {
    decode(text).into()
}

impl Subagent<'_> {
    pub(super) fn use_tool(&self, tool: &str, id: &str, purpose: Purpose) -> Result<Decision> {
        let (binding, grant) = match self.admit() {
            Err(error) if error.kind != ErrorKind::Failed => return self.refuse_all(tool, &error.message),
            Err(error) => return Err(error),
            Ok(None) => return Ok(Decision::NeedOrigin {}),
            Ok(Some(admitted)) => admitted,
        };
        edits::settle_finished(self.session.gate, &grant)?;
        let is_inside = || {
            self.session
                .caller
                .folder()
                .canonicalize()
                .is_ok_and(|cwd| cwd.starts_with(&grant.workspace.root))
        };
        let is_astray = matches!(purpose, Purpose::Shell { must_start_inside: true, .. }) && !is_inside();
        // The shim judges the command, when it runs.
        if let Purpose::Shell { classify, .. } = &purpose
            && !binding.is_read_only
            && !is_astray
        {
            let kind = classify.as_ref().map(|text| self.kind_of(&grant, text)).transpose()?.flatten();
            return Ok(Decision::Shim { grant: grant.id.to_string(), kind });
        }
        let mut context =
            RequestContext::for_subagent(self.session.gate, grant, self.session.caller, Vec::new())?;
        let is_edit = matches!(purpose, Purpose::Edit { .. });
        // Being saved output only makes up for lying outside the workspace.
        let is_saved_output = |path: &String| {
            binding.saved_output.contains(path)
                && context.may_read(&path_of(path)).is_err_and(|denial| denial.rule == "workspace")
        };
        let (subject, judged) = match purpose {
            Purpose::Shell { .. } if is_astray => {
                let what = "the call's folder is outside the workspace; start inside it, and use `cd`";
                (tool.into(), Err(Denial::blocked("workspace", what.into())))
            }
            Purpose::Shell { .. } if context.role.writes == Writes::Surface => {
                let what = "the runtime's sandbox is read-only, and a worker's commands would write past it";
                (tool.into(), Err(Denial::blocked("runtime-rule", what.into())))
            }
            Purpose::Shell { .. } => {
                return Ok(Decision::Shim { grant: context.grant.id.to_string(), kind: None });
            }
            Purpose::Read { path } if is_saved_output(&path) => (format!("{tool} {path}"), Ok(PASS)),
            Purpose::Search { search, .. } if search.path.as_ref().is_some_and(is_saved_output) => {
                (format!("{tool} {}", search.pattern), Ok(PASS))
            }
            Purpose::Read { path } => (format!("{tool} {path}"), read(&context, &path_of(&path))?),
            Purpose::List { path } => {
                let own = own::decide(&context, &path_of(&path), Want::List)?;
                (
                    format!("{tool} {path}"),
                    own.unwrap_or_else(|| context.may_read(&path_of(&path)).map(|_| PASS)),
                )
            }
            Purpose::Search { search: wanted, can_exclude, skip, limit } => (
                format!("{tool} {}", wanted.pattern),
                search(&mut context, *wanted, can_exclude, (skip, limit))?,
            ),
            Purpose::Edit { paths, intents } => {
                (format!("{tool} {}", paths.join(" ")), edit(&context, id, tool, &paths, intents)?)
            }
            Purpose::Other { class } => (tool.into(), other(&context, tool, class)),
            Purpose::Refused { subject, rule, reason } => {
                let what = format!("`{}`: {}", crate::words::excerpt(&subject), visible(&reason));
                let next =
                    if rule == "patch" || rule == "deletion" { Next::Rephrase } else { Next::AskParent };
                (subject, Err(Denial::new(&rule, what, next)))
            }
        };
        match judged {
            Ok(decision) => {
                // An edit of the workspace is recorded when it ends, and the gate's own search by itself.
                if !matches!(decision, Decision::Answer { .. } | Decision::Refuse { .. })
                    && (!is_edit || decision != PASS)
                {
                    context.record_use(tool, &subject)?;
                }
                Ok(decision)
            }
            Err(denial) => {
                Ok(Decision::Refuse { reason: context.deny(Some(tool), &subject, &denial)?.notes.join("\n") })
            }
        }
    }

    /// Judged for a reader, and then for a worker that was granted nothing. Its own role and its project have no say.
    fn kind_of(&self, grant: &Grant, text: &str) -> Result<Option<CommandKind>> {
        let (root, cwd) = (&grant.workspace.root, self.session.caller.folder());
        let (policy, compiled) = (self.session.gate.policy(None, &mut Vec::new())?, grant.compiled());
        let place = Place { cwd: &cwd, ..Place::top(root, &compiled.home) };
        let judged = |role: &str, place| {
            judge(&policy, &Authority { role: role.into(), ..Authority::default() }, &place, text)
        };
        // A command that names the grant's own dotenv file does run, and the grant may have one by then.
        Ok(if judged(READER, Place { is_private: &|_| true, ..place }).only_inspects() {
            Some(CommandKind::Inspects)
        } else {
            judged("worker", place).is_plain().then_some(CommandKind::Edits)
        })
    }

    fn refuse_all(&self, tool: &str, why: &str) -> Result<Decision> {
        let (verdict, rule, reason) = (Some(Verdict::Denied), Some("grant".into()), Some(why.into()));
        let (command, tool) = (Some(tool.into()), Some(tool.into()));
        let entry = Entry { verdict, rule, reason, command, tool, ..Entry::default() };
        self.session.record("call", &self.agent.agent_type, entry)?;
        let reason = format!(
            "denied, because you have no open grant:\n{why}\nNothing was changed. Return status: blocked, with this reason."
        );
        Ok(Decision::Refuse { reason })
    }

    pub(super) fn edited(&self, id: &str, has_failed: bool) -> Result<()> {
        let grant = self.stored()?.and_then(|binding| self.session.grant_of(&binding));
        let progress = if has_failed { Progress::Abandoned } else { Progress::Succeeded };
        let Some(grant) = grant else { return Ok(()) };
        edits::end(self.session.gate, &grant, id, progress)?;
        if !lock(&grant.resources.drafts).is_empty() {
            own_files::catch_up(&RequestContext::for_parent(self.session.gate, grant, Vec::new())?);
        }
        Ok(())
    }
}

fn read(context: &RequestContext, path: &Path) -> Judged {
    let path = &own_files::original(context, path.to_owned());
    if let Some(judged) = own::decide(context, path, Want::Read)? {
        return Ok(judged);
    }
    let file = match context.may_read(path) {
        Ok(file) if file.stops_at_log && file.real.is_file() => file.real,
        Ok(_) => return Ok(Ok(PASS)),
        Err(mut denial) => {
            if denial.rule == "workspace" && context.role.runs != Runs::Nothing {
                denial.what += "; shell commands can also read the system and the toolchains";
            }
            return Ok(Err(denial));
        }
    };
    let mut text = Vec::new();
    disk::open_regular(&file)
        .and_then(|mut file| file.read_to_end(&mut text))
        .cannot("read the feature document")?;
    let shown = doc::before_log(&text);
    let lines = memchr::memchr_iter(b'\n', shown).count();
    Ok(Ok(if shown.len() == text.len() { PASS } else { Decision::FirstLines { lines } }))
}

/// Whether a pattern matches a secret must not show either, so the decision never depends on the pattern.
fn search(
    context: &mut RequestContext,
    search: Search,
    can_exclude: bool,
    (skip, limit): (usize, Option<usize>),
) -> Judged {
    let path = path_of(search.path.as_deref().unwrap_or("."));
    let top = match own::differs_beneath(context, &path)? {
        true => None,
        false => match context.may_read(&path) {
            Ok(top) => top.inside.filter(|_| can_exclude && !top.stops_at_log),
            Err(denial) => return Ok(Err(denial)),
        },
    };
    if let Some(inside) = &top {
        let doc = context.compiled.authority().doc.as_ref().filter(|_| !context.role.reads_log);
        let hidden =
            context.snapshot.secrets.paths().iter().chain(doc).filter(|path| path.starts_with(inside));
        let names: BTreeSet<String> = hidden.map(|path| path.name().to_string_lossy().into()).collect();
        match names.len() {
            0 => return Ok(Ok(PASS)),
            1..=MAX_EXCLUDED => return Ok(Ok(Decision::Exclude { names: names.into_iter().collect() })),
            _ => {}
        }
    }
    let mut output = File::from(memfd_create("search", MemfdFlags::CLOEXEC).cannot("make a buffer")?);
    let notes =
        match tools::serve(context, Tool::Grep(search), output.try_clone().cannot("make a buffer")?.into()) {
            Ok(done) => done.notes.join("\n"),
            Err(error) if error.kind == ErrorKind::Usage => error.message,
            Err(error) => return Err(error),
        };
    output.rewind().cannot("read the search's result")?;
    let found = window(BufReader::new(output), skip, limit).cannot("read the search's result")?;
    let text = if found.is_empty() && notes.is_empty() { "No matches.".into() } else { found + &notes };
    Ok(Ok(if can_exclude {
        Decision::Refuse {
            reason: format!("the gate ran this search itself, on what your role may read:\n{text}"),
        }
    } else {
        Decision::Answer { text }
    }))
}

/// At most `limit` lines and `MAX_ANSWER` bytes, after the first `skip` lines.
fn window(mut output: impl BufRead, skip: usize, limit: Option<usize>) -> std::io::Result<String> {
    for _ in 0..skip {
        if output.skip_until(b'\n')? == 0 {
            break;
        }
    }
    let (mut found, mut bounded) = (Vec::new(), output.take(MAX_ANSWER));
    for _ in 0..limit.unwrap_or(usize::MAX) {
        if bounded.read_until(b'\n', &mut found)? == 0 {
            break;
        }
    }
    let end = if bounded.into_inner().fill_buf()?.is_empty() {
        ""
    } else {
        "\n[There is more: narrow the search.]\n"
    };
    Ok(String::from_utf8_lossy(&found).into_owned() + end)
}

/// All of a call's paths are judged before any is noted.
fn edit(
    context: &RequestContext,
    id: &str,
    tool: &str,
    paths: &[String],
    intents: Vec<Option<Intent>>,
) -> Judged {
    for path in paths {
        match own::decide(context, &own_files::original(context, path_of(path)), Want::Write)? {
            Some(Ok(_)) if paths.len() > 1 => {
                let what =
                    format!("{} is private to your grant; change it in a call of its own", visible(path));
                return Ok(Err(Denial::blocked("private", what)));
            }
            Some(judged) => return Ok(judged),
            None => {}
        }
    }
    if context.role.writes == Writes::Copy {
        let what = "this tool would write to the real workspace; use the shell, which works in your copy";
        return Ok(Err(Denial::blocked("role", what.into())));
    }
    let targets: Vec<_> = match paths.iter().map(|path| context.write_target(&path_of(path))).collect() {
        Ok(targets) => targets,
        Err(denial) => return Ok(Err(denial)),
    };
    // Only the paths are known yet.
    let intended: Vec<_> =
        targets.into_iter().map(|path| PathChange { path, old: Node::Absent, new: Node::Absent }).collect();
    let spent_check = context.spent_check()?;
    match decide(&intended, Origin::NativeEdit { spent_check: spent_check.as_deref() }, &context.rules()) {
        Ok(cleared) => edits::begin(context, id, tool, cleared, intents).map(|()| Ok(PASS)),
        Err(objections) => Ok(Err(refuse_edit(context, objections))),
    }
}

/// The first objection, with one offer that lifts them all.
fn refuse_edit(context: &RequestContext, objections: Vec<Objection>) -> Denial {
    let mut denials = objections.into_iter().map(Denial::from);
    let mut first = denials.next().expect("a refusal has an objection");
    for more in denials {
        match (&mut first.next, more.next) {
            (Next::Amend(offer), Next::Amend(more)) => offer.widen(*more),
            (next, _) => *next = Next::AskParent,
        }
    }
    if first.rule == "role" && context.compiled.authority().role == READER {
        first.next = general_role(&context.policy);
    }
    first
}

fn other(context: &RequestContext, tool: &str, class: ToolClass) -> Result<Decision, Denial> {
    let rules = &context.policy.settings().tools;
    let is_in = |patterns: &[String]| {
        let mut patterns = patterns.iter().flat_map(|pattern| expand_braces(pattern).unwrap_or_default());
        patterns.any(|pattern| Wildcard::new(&pattern).matches(tool.as_bytes()))
    };
    let why = if class == ToolClass::Delegating || is_in(&rules.deny) {
        "is not for subagents"
    } else if class == ToolClass::Harmless
        || is_in(&rules.allow)
        || context.role.external_tools && (class == ToolClass::External || is_in(&rules.external))
        || rules.unknown == UnknownTools::Allow
    {
        return Ok(PASS);
    } else {
        "is unknown to the gate, and not under tools.allow in its policy"
    };
    Err(Denial::blocked("tool", format!("the tool {} {why}", visible(tool))))
}
