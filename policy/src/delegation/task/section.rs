//! The sections of a task, and the titles that open them.

use super::prose;
use crate::Authority;
use crate::delegation::text;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Section {
    Surface,
    Deletions,
    Checks,
    KnownFailures,
    Skills,
    Allow,
    Net,
    Ports,
    Outputs,
}

const TITLES: [(Section, &str); 9] = [
    (
        Section::Surface,
        "allowed edit surfaces|allowed edit surface|edit surfaces|edit surface|allowed surfaces|\
         allowed files|allowed paths|allowed edits|allowed edit paths|editable files|files you may edit|\
         files you can edit|files you may modify|files you can modify|files you may change|\
         archivos permitidos|rutas permitidas|\
         superficies de edicion permitidas|superficie de edicion permitida|superficies de edicion|\
         superficies permitidas",
    ),
    (Section::Deletions, "allowed deletions|allowed deletion|eliminaciones permitidas|borrados permitidos"),
    (
        Section::Checks,
        "verification|verification commands|verification command|checks|required checks|verificacion|\
         verification steps|verification checks|required verification|verify|how to verify|validation commands|\
         test commands|commands to run|pasos de verificacion|como verificar|\
         comandos de verificacion|comprobaciones",
    ),
    (
        Section::KnownFailures,
        "known environmental failures|known environment failures|known environmental failure|known failures|\
         fallos ambientales conocidos|fallas ambientales conocidas|fallos conocidos del entorno|\
         fallos de entorno conocidos|fallos conocidos|fallas conocidas",
    ),
    (
        Section::Skills,
        "skills to load before work|skills to load|skills|skills a cargar antes de trabajar|skills a cargar|\
         habilidades",
    ),
    (Section::Allow, "allowed commands|comandos permitidos"),
    (Section::Net, "network|red"),
    (Section::Ports, "ports|published ports|puertos"),
    (Section::Outputs, "outputs|salidas"),
];

/// Words that make a short heading look like a section's.
const HINTS: [(Section, &str); 8] = [
    (Section::Deletions, "deletion*|to delete|to remove|eliminacion*"),
    (
        Section::Surface,
        "surface*|superficie*|allowed file*|allowed path*|to edit|to modify|to change|to create|to touch|edit scope",
    ),
    (Section::KnownFailures, "known fail*|known issue*|expected fail*|existing fail*|flaky|fallos"),
    (Section::Checks, "verif*|validat*|validacion|check|checks|test|tests|testing|pruebas"),
    (Section::Allow, "commands|comandos"),
    (Section::Skills, "skill*"),
    (Section::Net, "network|allowed host*"),
    (Section::Outputs, "allowed output*|generated files|output files"),
];
const VAGUE_HINTS: [(Section, &str); 2] = [
    (Section::Checks, "verif*|acceptance|success criteria|done|criterios"),
    (Section::Surface, "files|scope|archivos|alcance"),
];
const MAX_HINTED_WORDS: usize = 5;

impl Section {
    /// The section that an unknown title may have been meant to open.
    pub fn near(title: &str) -> Option<Self> {
        let words = text::words(text::split_note(text::unbulleted(title)).0);
        let name = words.join(" ");
        let is_misspelled = |title: &str| title.len() >= 8 && strsim::osa_distance(title, &name) <= 2;
        let misspelled = || TITLES.iter().find(|(_, titles)| titles.split('|').any(is_misspelled));
        let hinted = || HINTS.iter().find(|(_, hints)| text::has_phrase(&words, hints));
        match words.len() <= MAX_HINTED_WORDS && name.len() < 100 {
            true => Some(misspelled().or_else(hinted)?.0),
            false => text::has_phrase(&words, "edit surface*").then_some(Self::Surface),
        }
    }

    /// The section that a title may stand for in a task that has none.
    pub fn vaguely(title: &str) -> Option<Self> {
        let words = text::words(title);
        VAGUE_HINTS.iter().find(|(_, hints)| text::has_phrase(&words, hints)).map(|found| found.0)
    }

    pub fn title(self) -> String {
        let titles = TITLES.iter().filter(|(section, _)| *section == self);
        let title = titles.flat_map(|(_, titles)| titles.split('|')).next().unwrap_or_default();
        title[..1].to_uppercase() + &title[1..]
    }

    pub fn titled(title: &str) -> Option<Self> {
        let (name, note) = text::split_note(text::unbulleted(title));
        // `## RED` is a step of test-driven work, not the Spanish for network.
        if name == "RED" || prose::forbids_running(note) {
            return None;
        }
        let name = text::words(name).join(" ");
        TITLES.iter().find(|(_, titles)| titles.split('|').any(|title| title == name)).map(|entry| entry.0)
    }

    pub fn holds_commands(self) -> bool {
        matches!(self, Self::Checks | Self::Allow)
    }

    pub fn list(self, authority: &mut Authority) -> &mut Vec<String> {
        match self {
            Self::Surface => &mut authority.surface,
            Self::Deletions => &mut authority.deletions,
            Self::Checks => &mut authority.checks,
            Self::KnownFailures => &mut authority.known_failures,
            Self::Skills => &mut authority.skills,
            Self::Allow => &mut authority.allow,
            Self::Net => &mut authority.net,
            Self::Ports => &mut authority.publish,
            Self::Outputs => &mut authority.outputs,
        }
    }
}
