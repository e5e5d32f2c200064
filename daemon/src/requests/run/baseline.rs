//! A grant's second view, which holds the baseline commit and a verifier's own probe files.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::sync::Arc;

use portero_policy::{RelPath, Role, Writes, encode, shell};
use portero_protocol::Connection;
use portero_tree::{Node, Root, disk, lock};

use crate::changes::Rules;
use crate::error::{Context, Error, Result};
use crate::exec::{Launch, Loan};
use crate::grant::BaselineStamp;
use crate::requests::context::RequestContext;
use crate::view::View;
use crate::workspace::Changed;

/// Takes the revision, and then each repository's work tree. Git runs confined, because the workspace can configure
/// it, and on its private directory. Ignored files, such as installed dependencies, stay as they are. The last line printed is the commit.
const CHECK_OUT: &str = r#"set -euo pipefail
revision=$1 known=; shift
for top; do
    cd "$workspace/$top"
    unset GIT_DIR GIT_WORK_TREE
    if [[ -e .git ]]; then
        find_commit() { git rev-parse --quiet --verify --end-of-options "$1^{commit}"; }
    else
        export GIT_DIR=$PWD/.jj/repo/store/git GIT_WORK_TREE=$PWD
        find_commit() { jj log --ignore-working-copy --no-graph -T commit_id -r "${1/#HEAD/@-}" 2>/dev/null; }
    fi
    if commit=$(find_commit "$revision"); then known=${known:-$commit}; else commit=$(find_commit HEAD) || continue; fi
    [[ -e .git ]] || git read-tree "$commit"
    git clean -fdq -e .jj
    git update-index -q --refresh || true
    if [[ $(git rev-parse --show-prefix) ]]; then
        git restore --source="$commit" --staged --worktree --no-recurse-submodules -- .
    else
        git read-tree --reset -u --no-recurse-submodules "$commit"
    fi
done
[[ $known ]] || { echo "git knows no commit $revision" >&2; exit 1; }
echo "$known"
"#;

/// Brings `view` to the baseline commit, unless nothing has changed since it last was. Gives the commit's id, or
/// `None` if the tier turned out not to work.
pub fn prepare(
    context: &RequestContext<'_>,
    view: Arc<dyn View>,
    like: &Launch<'_>,
    client: &mut Connection,
) -> Result<Option<String>> {
    let probes = context.view(like.tier, false);
    let kept = probes.private(&context.snapshot).cannot("read the copy")?;
    let mut files = probes.edits();
    files.retain(|change| !change.old.exists() && change.new.content().is_some());
    let mut ready = lock(&context.grant.resources.baseline);
    let mut session =
        view.open(&context.snapshot, &context.snapshot.secrets).cannot("open the baseline's view")?;
    let revision = context.compiled.authority().baseline.as_deref().unwrap_or("HEAD");
    let git = context.snapshot.secrets.git.as_ref();
    let wanted = BaselineStamp {
        name: revision.into(),
        git: git.map(|git| git.dir.to_path_buf()),
        view_revision: session.revision(),
        probes: files.clone(),
    };
    if let Some((_, commit)) = ready.as_ref().filter(|(stamp, _)| *stamp == wanted) {
        return Ok(Some(commit.clone()));
    }
    let mut tops: Vec<_> = git.iter().flat_map(|git| &git.facts.tops).filter_map(RelPath::folder).collect();
    tops.sort();
    // Submodules and other repositories inside one stay as they are.
    tops.dedup_by(|inner, outer| inner.starts_with(outer));
    let words: Vec<_> = [revision.into()]
        .into_iter()
        .chain(tops.iter().map(|top| format!("./{}", encode(top.as_os_str()))))
        .collect();
    let root = encode(context.root().as_os_str());
    let text = format!("workspace={}; set -- {}\n{CHECK_OUT}", shell::quote(&root), shell::join(&words));
    let (mut complaints, stdio) = quiet_streams().cannot("check out the baseline")?;
    let launch = Launch { text: &text, judgement: None, loan: &Loan::default(), stdio: &stdio, ..*like };
    let Some(ended) = launch.run(&mut *session, client)? else { return Ok(None) };
    let mut printed = vec![0; 64 << 10];
    let size = complaints.read(&mut printed).unwrap_or(0);
    let printed = String::from_utf8_lossy(&printed[..size]);
    let commit = crate::words::excerpt(printed.lines().next_back().unwrap_or_default());
    if ended.exit.code != 0 || ended.cut.is_some() {
        let why = crate::words::excerpt(printed.trim());
        return Err(Error::failed(format!(
            "cannot check out the baseline {}: {why}",
            crate::words::excerpt(revision)
        )));
    }
    // Probe files are about to be written beneath the mount.
    session.set_mount(None);
    let role = Role { writes: Writes::Copy, ..context.role.clone() };
    let rules = Rules { role: &role, ..context.rules() };
    let filled = (|| {
        let tree = session.tree().to_owned();
        for (change, kept) in files.iter().zip(kept.iter().cycle()) {
            if let (Node::File { mode, .. }, Some(_unlocked)) =
                (&change.new, disk::make_parents(&tree, &kept.dir, &change.path)?)
            {
                let twin = tree.join(&change.path);
                disk::remove(&twin)?;
                io::copy(
                    &mut Root::open(&kept.dir)?.open_file(&change.path)?,
                    &mut File::create_new(&twin)?,
                )?;
                disk::set_mode(&twin, *mode)?;
            }
        }
        let mut found = session.classify(&rules, u64::MAX / 2)?;
        // A secret that was committed stays hidden there too.
        let tree = session.tree().to_owned();
        let is_secret = |change: &mut portero_tree::PathChange| {
            change.new.exists() && rules.is_secret(&change.path, Some(&tree.join(&change.path)))
        };
        for secret in found.changes.extract_if(.., is_secret) {
            let _ = fs::remove_file(Root::open(&tree)?.locate(&secret.path)?.path);
        }
        found.unchanged.retain(|path| !rules.is_secret(path, None));
        session.keep(&found, true, &Changed::default(), &context.snapshot)
    })();
    *ready = Some((wanted, commit.clone())).filter(|_| matches!(filled, Ok(true)));
    if filled.cannot("fill the baseline's view")? {
        Ok(Some(commit))
    } else {
        Err(Error::failed("another baseline run is in the way; try again"))
    }
}

/// No input, and a pipe for both outputs that never makes its writer wait.
pub fn quiet_streams() -> io::Result<(io::PipeReader, [OwnedFd; 3])> {
    let (reader, writer) = io::pipe()?;
    rustix::fs::fcntl_setfl(&reader, rustix::fs::OFlags::NONBLOCK)?;
    rustix::fs::fcntl_setfl(&writer, rustix::fs::OFlags::NONBLOCK)?;
    Ok((reader, [io::pipe()?.0.into(), writer.try_clone()?.into(), writer.into()]))
}
