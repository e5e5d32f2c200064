//! From the parent's flags and task text to a grant, and changes to who holds which surface.

use std::path::Path;
use std::sync::Arc;

use portero_ledger::{Entry, Kind};
use portero_policy::delegation::task;
use portero_policy::{Authority, Policy, RelPath, Writes, decode, validate};
use portero_protocol::{Caller, GrantSpec, text_of};

use super::terms::hash_of;
use super::{Grant, Record, State, Terms};
use crate::error::{Context, Error, Result, lock};
use crate::gate::Gate;
use crate::{ids, workspace};

pub struct Opened {
    pub grant: Arc<Grant>,
    pub token: String,
    /// For the parent's stderr: what was understood of the task, and what was not.
    pub notes: Vec<String>,
}

impl Gate {
    /// Makes a grant that lasts until it is closed.
    pub fn open_grant(&self, spec: GrantSpec, caller: &Caller) -> Result<Opened> {
        let opened = self.draft_grant(spec, caller, State::Open)?;
        self.expire_grants();
        let (grant, terms) = (&opened.grant, opened.grant.terms());
        let _admission = lock(&self.grants.admission);
        self.refuse_overlap(grant, &terms)?;
        let mut entry = Entry { authority: Some(terms.authority().clone()), ..grant.entry(Kind::Grant) };
        entry.detail.insert("token_id".into(), portero_ledger::token_id(&opened.token).into());
        self.record(entry)?;
        grant.update(|_| ())?;
        self.grants.insert(grant.clone());
        Ok(opened)
    }

    /// Checks `spec` as `open_grant` would, and stores nothing. `state` is `Once` for a grant that one
    /// request uses, which needs no surface of its own.
    pub fn draft_grant(&self, spec: GrantSpec, caller: &Caller, state: State) -> Result<Opened> {
        let root = workspace::locate(caller, &self.home)?;
        let mut notes = Vec::new();
        let policy = self.policy(Some(&root), &mut notes)?;
        let name = spec.name.clone();
        let authority = self.vet_spec(spec, caller, (&root, &policy), state, &mut notes)?;
        let token = new_token()?;
        let record = Record {
            id: format!("g-{}", lock(&self.grant_numbers).next().cannot("number the grant")?),
            token_hash: hash_of(&token),
            agent_token_hash: None,
            name,
            state,
            workspace: text_of(&root),
            authority,
            tier: caller.tier,
            env: caller
                .env
                .iter()
                .map(|(name, value)| (name.clone(), crate::net::without_password(name, value)))
                .filter(|(name, value)| is_storable(&policy, name, value))
                .collect(),
        };
        let grant = Grant { parent_env: caller.variables(), ..self.grants.make(Terms::new(record)?) };
        Ok(Opened { grant: grant.into(), token, notes })
    }

    /// The authority that `spec` gives in a workspace, if a grant may have it.
    pub fn vet_spec(
        &self,
        spec: GrantSpec,
        caller: &Caller,
        (root, policy): (&Path, &Policy),
        state: State,
        notes: &mut Vec<String>,
    ) -> Result<Authority> {
        if spec.authority.role.is_empty() {
            let roles = crate::words::list(policy.roles().keys());
            return Err(Error::usage(format!("no role: give --role, one of {roles}")));
        }
        let role = policy.role(&spec.authority.role).map_err(Error::usage)?;
        let needs_surface = state != State::Once || spec.task.is_some();
        let authority = read_spec(spec, caller, root, policy, notes)?;
        if role.writes == Writes::Surface
            && authority.surface.is_empty()
            && authority.outputs.is_empty()
            && needs_surface
        {
            notes.push(format!(
                "a {} needs a surface: give --surface, or a task like this one:\n  {}",
                authority.role,
                task::TEMPLATE.trim_end().replace('\n', "\n  ")
            ));
            return Err(Error::usage(notes.join("\n")));
        }
        self.vet(policy, &authority, caller).map(|()| authority)
    }

    fn vet(&self, policy: &Policy, authority: &Authority, caller: &Caller) -> Result<()> {
        validate(policy, authority).map_err(Error::usage)?;
        crate::net::vet(policy, authority, &self.home, caller.tier.or(self.known_tier()))
    }

    /// Adds `spec` to a grant's authority, on the record with `corrections`. Gives what was added.
    pub fn widen_grant(
        &self,
        grant: &Grant,
        mut spec: GrantSpec,
        corrections: u32,
        caller: &Caller,
        notes: &mut Vec<String>,
    ) -> Result<Authority> {
        let mut record = grant.terms().record.clone();
        if !spec.authority.role.is_empty() && spec.authority.role != record.authority.role {
            return Err(Error::usage("a grant keeps its role; make a new grant for another"));
        }
        spec.authority.role.clone_from(&record.authority.role);
        let policy = self.policy(Some(&grant.workspace.root), notes)?;
        let name = spec.name.clone();
        let more = read_spec(spec, caller, &grant.workspace.root, &policy, notes)?;
        record.authority.widen(more.clone());
        self.vet(&policy, &record.authority, &Caller { tier: record.tier, ..Caller::default() })?;
        let _admission = lock(&self.grants.admission);
        self.refuse_overlap(grant, &Terms::new(Record { authority: more.clone(), ..record })?)?;
        let mut entry = Entry { authority: Some(more.clone()), ..grant.entry(Kind::Amend) };
        entry.detail.extend((corrections > 0).then(|| ("corrections".into(), corrections.into())));
        self.record(entry)?;
        grant.update(|record| {
            record.authority.widen(more.clone());
            record.name = name.or(record.name.take());
        })?;
        Ok(more)
    }

    /// Its subagent has stopped: its surface is free for others, and it runs nothing until reopened.
    pub fn suspend_grant(&self, grant: &Grant) -> Result<()> {
        if grant.state() == State::Open {
            self.settle_edits(grant, true)?;
            grant.update(|record| record.state = State::Ended)?;
            grant.rest();
        }
        Ok(())
    }

    /// Is refused if another worker has taken part of its surface meanwhile.
    pub fn reopen_grant(&self, grant: &Grant) -> Result<()> {
        let _admission = lock(&self.grants.admission);
        if grant.state() == State::Ended {
            self.refuse_overlap(grant, &grant.terms())?;
            grant.update(|record| record.state = State::Open)?;
            grant.touch();
        }
        Ok(())
    }

    /// Refuses `terms` for `grant` if another open grant of its workspace could edit the same path.
    pub fn refuse_overlap(&self, grant: &Grant, terms: &Terms) -> Result<()> {
        for other in self.grants.all() {
            let theirs = other.terms();
            if other.id != grant.id
                && theirs.record.state == State::Open
                && other.workspace.root == grant.workspace.root
                && let Some((ours, entry)) = terms.surface.overlap(&theirs.surface)
            {
                let name =
                    theirs.record.name.as_ref().map(|name| format!(" ({})", portero_policy::visible(name)));
                return Err(Error::refused(format!(
                    "the surface `{ours}` overlaps `{entry}` of the open worker grant {id}{}. Narrow it, wait for that \
                     worker, or end it with `portero close --grant {id}`.",
                    name.unwrap_or_default(),
                    id = other.id,
                )));
            }
        }
        Ok(())
    }
}

impl Grant {
    /// A token for the subagent that takes this grant. The parent's is stored nowhere.
    pub fn second_token(&self) -> Result<String> {
        let token = new_token()?;
        self.update(|record| record.agent_token_hash = Some(hash_of(&token))).map(|()| token)
    }
}

fn new_token() -> Result<String> {
    Ok(format!("pt_{}", ids::random().cannot("make a token")?))
}

fn is_storable(policy: &Policy, name: &str, value: &str) -> bool {
    name != "PORTERO_GRANT"
        && !policy.is_secret_variable(name, value)
        && portero_ledger::redact(value) == value
}

/// The flags' authority, with what the task adds.
fn read_spec(
    spec: GrantSpec,
    caller: &Caller,
    root: &Path,
    policy: &Policy,
    notes: &mut Vec<String>,
) -> Result<Authority> {
    let mut authority = Authority { role: spec.authority.role.clone(), ..Authority::default() };
    if let Some(text) = &spec.task {
        let mut task = task::parse(text).map_err(Error::usage)?;
        notes.append(&mut task.warnings);
        // Parents give a verifier the worker's task.
        if policy.role(&authority.role).is_ok_and(|role| role.writes != Writes::Surface) {
            task.authority.surface.clear();
            task.authority.outputs.clear();
        }
        if let Some(doc) = task.authority.doc.as_ref().filter(|doc| !root.join(doc).is_file()) {
            notes.push(format!("the feature document {doc} does not exist"));
        }
        notes.extend(task::describe(&task.authority));
        authority.widen(task.authority);
    }
    authority.widen(spec.authority);
    if let Some(doc) = &spec.doc {
        let found =
            [caller.folder(), root.into()].iter().find_map(|base| base.join(decode(doc)).canonicalize().ok());
        let inside = found.filter(|found| found.is_file()).and_then(|found| RelPath::within(root, &found));
        authority.doc =
            Some(inside.ok_or_else(|| Error::usage(format!("--doc {doc}: the workspace has no such file")))?);
    } else if let Some(real) = authority.doc.as_ref().and_then(|doc| root.join(doc).canonicalize().ok()) {
        authority.doc = RelPath::within(root, &real).or(authority.doc);
    }
    Ok(authority)
}
