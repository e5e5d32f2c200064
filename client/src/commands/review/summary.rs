//! What a person reads before deciding: who asks, for what, and why it waits.

use portero_policy::{shell, visible};
use portero_protocol::{Story, Waiting, ago};

use crate::output::shorten;

/// Of a task or a command.
const SHOWN_LINES: usize = 8;
const SHOWN_WIDTH: usize = 300;

/// `others` is how many more requests wait.
pub fn describe(waiting: &Waiting, story: &Story, others: usize) -> String {
    let Waiting { id, grant, rule, reason, offer, .. } = waiting;
    let verdict = if offer.is_empty() { "held" } else { "denied" };
    let when = waiting.time.map(|time| format!(" {}", ago(time))).unwrap_or_default();
    let others = if others > 0 { format!(" ({others} more after this)") } else { String::new() };
    let names = [Some(grant), story.name.as_ref(), story.agent_type.as_ref()].into_iter().flatten();
    let names = Vec::from_iter(names.map(|name| shorten(name, SHOWN_WIDTH))).join(", ");
    let effect = match (offer.is_empty(), waiting.can_approve) {
        (false, _) => format!("adds {} to the grant", shell::join(offer)),
        (true, true) => "lands these changes, and adds their paths to the grant's surface".into(),
        (true, false) => "is not possible under this rule; make the change yourself if you want it".into(),
    };
    let rows = [
        ("agent", vec![format!("{names}; role {}; in {}", story.role, story.workspace)]),
        ("task", first_lines(story.task.as_deref().unwrap_or_default())),
        ("command", first_lines(&waiting.command)),
        ("why", vec![format!("{reason} (rule {rule})")]),
        ("approval", vec![effect]),
    ];
    let mut text = format!("\n── {id}, {verdict}{when}{others} ──\n");
    for (label, lines) in rows {
        for (at, line) in lines.iter().enumerate() {
            // The margin keeps a line of the agent's from passing for one of ours.
            text += &format!("{:>9} │ {}\n", if at == 0 { label } else { "" }, visible(line));
        }
    }
    text
}

fn first_lines(text: &str) -> Vec<String> {
    let mut lines = text.lines().filter(|line| !line.trim().is_empty());
    let mut shown = Vec::from_iter(lines.by_ref().take(SHOWN_LINES).map(|line| shorten(line, SHOWN_WIDTH)));
    shown.extend(Some(lines.count()).filter(|&more| more > 0).map(|more| format!("({more} more lines)")));
    shown
}
