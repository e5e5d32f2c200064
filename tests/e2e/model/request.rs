//! A call of the binary, and what the model expects of it.

use portero_tests::Outcome;

use super::tree::{Lines, Tree};
use super::world::World;

/// Something that is true of the tree once a change has landed.
#[derive(Clone, Debug)]
pub enum Effect {
    Exists(String),
    Gone(String),
    HasLine {
        path: String,
        line: String,
    },
    LacksLine {
        path: String,
        line: String,
    },
    /// A line of the person's is back, in whichever file.
    Restored(String),
}

impl Effect {
    pub fn path(&self) -> Option<&str> {
        match self {
            Self::Exists(path) | Self::Gone(path) => Some(path),
            Self::HasLine { path, .. } | Self::LacksLine { path, .. } => Some(path),
            Self::Restored(_) => None,
        }
    }

    pub fn holds_in(&self, tree: &Tree) -> bool {
        match self {
            Self::Exists(path) => tree.has(path),
            Self::Gone(path) => !tree.has(path),
            Self::HasLine { path, line } => tree.has_line(path, line),
            Self::LacksLine { path, line } => !tree.has_line(path, line),
            Self::Restored(line) => tree.files("").any(|path| tree.has_line(path, line)),
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Intent {
    pub effects: Vec<Effect>,
    /// The person's lines that the change was meant to overwrite or delete. No others may leave the tree.
    pub may_displace: Lines,
}

pub struct Request {
    /// The program and its arguments.
    pub argv: Vec<String>,
    pub intent: Intent,
    /// Whether 126 is a right answer.
    pub may_be_refused: bool,
    /// Stdout holds this if the request landed. An undo also exits 0 when it has nothing to do.
    pub success_text: &'static str,
}

impl World {
    /// A request that may be refused, with `args` for the binary.
    pub fn request(&self, args: &[&str], intent: Intent) -> Request {
        let argv = [self.fx.binary.to_str().unwrap()].into_iter().chain(args.iter().copied());
        Request { argv: argv.map(Into::into).collect(), intent, may_be_refused: true, success_text: "" }
    }

    pub fn send(&mut self, request: &Request) -> Outcome {
        self.trace(request.argv[1..].join(" "));
        let outcome = self.fx.program(&request.argv[0]).args(&request.argv[1..]).output().unwrap().into();
        self.trace_outcome(&outcome);
        outcome
    }

    /// Sends a request that nothing disturbs, and checks the result.
    pub fn carry_out(&mut self, request: &Request) {
        let outcome = self.send(request);
        // A process that another test thread is spawning has this thread's open files until it calls exec.
        let may_be_refused = request.may_be_refused || outcome.stderr.contains("rule in-use");
        assert!(outcome.code == 0 || outcome.code == 126 && may_be_refused, "{outcome:#?}");
        self.check_request(request, &outcome);
    }
}
