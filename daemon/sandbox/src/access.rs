//! Landlock rulesets, pinned to an ABI and checked for full enforcement.

use std::os::fd::{AsFd, OwnedFd};

use landlock::{
    ABI, Access, AccessFs, BitFlags, CompatLevel, Compatible, PathBeneath, Ruleset, RulesetAttr,
    RulesetCreated, RulesetCreatedAttr, RulesetStatus, Scope,
};
use rustix::fs::{FileType, OFlags};

use crate::error::{Context, Error, Result};
use crate::sys;

/// Caps the Landlock ABI in use, to test what older kernels get. Zero means no Landlock.
pub const LANDLOCK_ABI_VARIABLE: &str = "PORTERO_LANDLOCK_ABI";

/// The first ABIs that let files move between folders, and that cover truncation, signals and named sockets.
pub(crate) const ABI_REFER: u32 = 2;
pub(crate) const ABI_TRUNCATE: u32 = 3;
pub(crate) const ABI_SCOPES: u32 = 6;
pub(crate) const ABI_SOCKETS: u32 = 9;

/// The Landlock ABI that sandboxes use. Without Landlock it is an error, and nothing runs.
pub fn landlock_abi() -> Result<u32> {
    let missing =
        |why: String| Error::new(format!("Landlock is not available ({why}), and nothing runs without it"));
    let kernel = sys::landlock_version().map_err(|error| missing(error.to_string()))?;
    let Some(cap) = std::env::var_os(LANDLOCK_ABI_VARIABLE).filter(|cap| !cap.is_empty()) else {
        return Ok(kernel);
    };
    match cap.to_string_lossy().parse::<u32>().cannot(format_args!("read {LANDLOCK_ABI_VARIABLE}={cap:?}"))? {
        0 => Err(missing(format!("{LANDLOCK_ABI_VARIABLE} is 0"))),
        cap => Ok(kernel.min(cap)),
    }
}

/// What a command may do beneath a path.
#[derive(Clone, Copy)]
pub(crate) enum Right {
    List,
    Read,
    /// Read and write what is there, but add and remove nothing.
    Use,
    Write,
    /// Reach sockets that were bound outside the command.
    Connect,
}

impl Right {
    fn access(self) -> BitFlags<AccessFs> {
        match self {
            Self::List => AccessFs::ReadDir.into(),
            Self::Read => AccessFs::ReadDir | AccessFs::ReadFile | AccessFs::Execute,
            Self::Use => AccessFs::ReadFile | AccessFs::WriteFile | AccessFs::Truncate | AccessFs::IoctlDev,
            Self::Write => {
                AccessFs::from_all(ABI::V9)
                    & !(AccessFs::MakeChar | AccessFs::MakeBlock | AccessFs::ResolveUnix)
            }
            Self::Connect => AccessFs::ResolveUnix.into(),
        }
    }
}

pub(crate) struct Rules {
    ruleset: RulesetCreated,
    abi: ABI,
}

impl Rules {
    /// With `scoped`, signals and abstract sockets stay within the command, where the ABI can see to it.
    pub fn new(version: u32, scoped: bool) -> Result<Self> {
        let abi = ABI::from(version.min(ABI_SOCKETS) as i32);
        let mut ruleset = Ruleset::default()
            .set_compatibility(CompatLevel::HardRequirement)
            .handle_access(AccessFs::from_all(abi));
        if scoped && version >= ABI_SCOPES {
            ruleset = ruleset.and_then(|ruleset| ruleset.scope(Scope::from_all(abi)));
        }
        Ok(Self { ruleset: ruleset.and_then(Ruleset::create).cannot("make a Landlock ruleset")?, abi })
    }

    pub fn allow(&mut self, path: impl AsFd, right: Right) -> Result<()> {
        let is_folder = file_type(&path)?.is_dir();
        self.add(path, right.access(), is_folder)
    }

    /// Lets `/dev/stdout` and its kin be opened again, for no more than the caller opened them.
    pub fn allow_reopening(&mut self, descriptors: &[OwnedFd]) -> Result<()> {
        for descriptor in descriptors {
            if !matches!(file_type(descriptor)?, FileType::RegularFile | FileType::CharacterDevice) {
                continue;
            }
            let access =
                match rustix::fs::fcntl_getfl(descriptor).cannot("inspect a descriptor")? & OFlags::RWMODE {
                    OFlags::RDONLY => AccessFs::ReadFile.into(),
                    OFlags::WRONLY => AccessFs::WriteFile | AccessFs::Truncate,
                    _ => Right::Use.access(),
                };
            // Landlock takes no rule for a memfd, and needs none.
            let _ = self.add(descriptor, access, false);
        }
        Ok(())
    }

    fn add(&mut self, path: impl AsFd, access: BitFlags<AccessFs>, is_folder: bool) -> Result<()> {
        let access =
            access & if is_folder { AccessFs::from_all(self.abi) } else { AccessFs::from_file(self.abi) };
        if !access.is_empty() {
            (&mut self.ruleset).add_rule(PathBeneath::new(path, access)).cannot("add a Landlock rule")?;
        }
        Ok(())
    }

    pub fn enforce(self) -> Result<()> {
        let status = self.ruleset.restrict_self().cannot("enforce the Landlock rules")?;
        if status.ruleset == RulesetStatus::FullyEnforced && status.no_new_privs {
            Ok(())
        } else {
            Err(Error::new(format!("the kernel did not enforce all Landlock rules: {status:?}")))
        }
    }
}

fn file_type(descriptor: impl AsFd) -> Result<FileType> {
    Ok(FileType::from_raw_mode(rustix::fs::fstat(descriptor).cannot("inspect a descriptor")?.st_mode))
}
