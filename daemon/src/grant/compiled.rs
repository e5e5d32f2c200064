//! A grant's record, ready for use, and its tokens.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use portero_policy::{Authority, Policy, Surface, decode};
use portero_store::GrantRecord;
use portero_tree::{ContentId, random_hex};

use crate::error::{Context, Error, Result};
use crate::git;
use crate::host::Skills;

/// A record with its globs compiled.
#[derive(Clone)]
pub struct CompiledGrant {
    pub record: GrantRecord,
    pub surface: Arc<Surface>,
    pub outputs: Surface,
    pub deletions: Surface,
    pub env: Vec<(OsString, OsString)>,
    /// The parent's home folder.
    pub home: PathBuf,
    pub git: git::Environment,
}

impl CompiledGrant {
    pub fn new(record: GrantRecord) -> Result<Self> {
        let surface = Surface::new(&record.authority.surface).map_err(Error::usage)?.into();
        let deletions = Surface::of_deletions(&record.authority.deletions).map_err(Error::usage)?;
        let outputs = Surface::new(&record.authority.outputs).map_err(Error::usage)?;
        let env: Vec<_> = record.env.iter().map(|(name, value)| (decode(name), decode(value))).collect();
        let git = git::Environment::new(&env);
        Ok(Self { record, surface, outputs, deletions, env, home: git.home.clone(), git })
    }

    pub fn is_opened_by(&self, token_hash: &str) -> bool {
        self.record.token_hash == token_hash || self.record.agent_token_hash.as_deref() == Some(token_hash)
    }

    pub fn skills<'a>(&'a self, policy: &'a Policy, workspace: &'a Path) -> Skills<'a> {
        Skills { policy, env: &self.env, workspace, listed: &self.authority().skills }
    }

    pub fn authority(&self) -> &Authority {
        &self.record.authority
    }
}

pub fn hash_of(token: &str) -> String {
    ContentId::of(token.as_bytes()).to_string()
}

pub fn new_token() -> Result<String> {
    Ok(format!("pt_{}", random_hex().cannot("make a token")?))
}
