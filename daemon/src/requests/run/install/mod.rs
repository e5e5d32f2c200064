//! Adds to the offer for a refused install all else that it needs, so that one approval is enough.

mod project;
mod registries;

use portero_policy::{Authority, Install, Surface, managers};
use portero_protocol::Connection;

use super::RunRequest;
use crate::requests::context::RequestContext;
use project::Project;

const NO_VIRTUALENV: &str = "the workspace has no virtualenv, so what pip installs would not reach it. Ask for \
    `python3 -m venv .venv && .venv/bin/pip install ...` instead";

pub fn complete_offer(
    context: &mut RequestContext<'_>,
    request: &RunRequest<'_>,
    installs: &[Install],
    offer: &mut Authority,
    client: &mut Connection,
) {
    let compiled = context.compiled.clone();
    let own = compiled.authority();
    for install in installs {
        let Some((manager, program)) = managers::find(&install.words[0]) else { continue };
        let project = Project::around(context, manager, program, install, &request.text);
        let (files, mut outputs) = (project.files(), project.install_dirs());
        let outside = files.iter().filter(|file| context.rules().object_to_place(file, false).is_some());
        outputs.extend(outside.map(Surface::literal));
        outputs.retain(|entry| !own.outputs.contains(entry));
        let advice = project.lacks_virtualenv().then_some(NO_VIRTUALENV);
        let top = context.root().join(&project.top);
        context.notes.extend(advice.map(Into::into));
        // Without them, the first refused connection makes an offer of its own.
        let found = registries::ask(context, request, (manager, program), (install, &top), client);
        let mut net = found
            .inspect_err(|error| tracing::warn!("cannot find the registries: {error}"))
            .unwrap_or_default();
        net.retain(|entry| !own.net.contains(entry));
        offer.widen(Authority { outputs, net, ..Authority::default() });
    }
}
