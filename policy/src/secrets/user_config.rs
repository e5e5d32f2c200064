//! The configuration in a user's home directory, as commands may see it.

use std::path::Path;

use super::config::without_credentials;

/// Maven and NuGet keep logins in these elements, under names of the user's choosing.
const SECRET_ELEMENTS: [&str; 7] = [
    "servers",
    "proxies",
    "properties",
    "packageSourceCredentials",
    "apikeys",
    "clientCertificates",
    "config",
];

/// These files take any name, and are where people are told to keep secrets. So only lines that start so stay.
const KNOWN_SETTINGS: [(&str, &[&str]); 3] = [
    ("gradle.properties", &["org.gradle.", "kotlin.", "android.use"]),
    ("mavenrc", &["JAVA_HOME=", "export JAVA_HOME=", "MAVEN_OPTS=", "export MAVEN_OPTS="]),
    (
        "gemrc",
        &["---", "- ", "gem:", "gemhome:", "gempath:", "install:", "update:", ":sources:", ":ssl_ca_cert:"],
    ),
];

/// Parts of a variable's name that mark it as a possible secret.
const DOUBTFUL: [&str; 9] = ["PASS", "PW", "SECRET", "TOKEN", "KEY", "_SK", "AUTH", "CRED", "DSN"];

/// The file at `path` without its credentials.
pub fn user_config(path: &Path, content: &[u8]) -> Vec<u8> {
    let (name, text) =
        (path.file_name().unwrap_or_default().to_string_lossy(), String::from_utf8_lossy(content));
    let name = name.trim_start_matches('.');
    let is_in_mise = path.ancestors().skip(1).take(2).any(|dir| dir.ends_with("mise"));
    let is_mise = name == "mise.toml" || (is_in_mise && name.ends_with(".toml"));
    let kept = if content.contains(&0) {
        // UTF-16, in which no credential would be recognized.
        String::new()
    } else if let Some((_, starts)) = KNOWN_SETTINGS.iter().find(|(file, _)| *file == name) {
        let is_setting = |line: &&str| {
            starts.iter().any(|start| line.trim_start().starts_with(start))
                && !line.contains("org.gradle.project.")
        };
        let joined = text.replace("\\\r\n", "").replace("\\\n", "");
        without_url_tokens(&joined.split_inclusive('\n').filter(is_setting).collect::<String>())
    } else if name == "settings.xml" || name.eq_ignore_ascii_case("nuget.config") {
        let text = without_spans(&text, "<!--", "-->");
        let without = |text: String, name| without_spans(&text, &format!("<{name}"), &format!("</{name}>"));
        without_url_tokens(&SECRET_ELEMENTS.into_iter().fold(text, without))
    } else if is_mise {
        without_doubtful_variables(&text)
    } else {
        return without_credentials(content);
    };
    without_credentials(kept.as_bytes())
}

/// An element that is never closed takes the rest of the text with it.
fn without_spans(text: &str, open: &str, close: &str) -> String {
    let (mut kept, mut rest) = (String::new(), text);
    let is_element = open != "<!--";
    while let Some((before, inside)) = rest.split_once(open) {
        kept += before;
        if is_element && inside.starts_with(char::is_alphanumeric) {
            kept += open;
            rest = inside;
        } else {
            let empty = inside.trim_start().strip_prefix("/>").filter(|_| is_element);
            rest = empty.or_else(|| Some(inside.split_once(close)?.1)).unwrap_or_default();
        }
    }
    kept + rest
}

fn holds_token(text: &str) -> bool {
    let is_random = |word: &str| word.len() >= 12 && word.contains(|c: char| c.is_ascii_digit());
    text.split(|c: char| !c.is_ascii_alphanumeric()).any(is_random)
}

/// Each URL loses its query, and its path too if a token may be in it.
fn without_url_tokens(text: &str) -> String {
    let clean = |word: &str| {
        let end = word.trim_end_matches(is_delimiter).len();
        let path = word.find("://").and_then(|at| Some(at + 3 + word[at + 3..end].find(['/', '?'])?));
        let Some(path) = path else { return word.to_owned() };
        let kept = word[path..end].split('?').next().filter(|path| !holds_token(path));
        [&word[..path], kept.unwrap_or_default(), &word[end..]].concat()
    };
    text.split_inclusive(is_delimiter).map(clean).collect()
}

fn is_delimiter(c: char) -> bool {
    c.is_whitespace() || "<\"'".contains(c)
}

/// mise sets variables of any name, in any of TOML's forms. Only plain values under harmless names stay.
fn without_doubtful_variables(text: &str) -> String {
    let mut config: toml::Table = text.parse().unwrap_or_default();
    for section in ["env", "vars"] {
        if let Some(toml::Value::Table(mut variables)) = config.remove(section) {
            variables.retain(|name, value| {
                let is_plain = match value.as_str() {
                    Some(text) => !holds_token(text) && !text.contains("://"),
                    None => value.is_integer() || value.is_bool(),
                };
                is_plain && !DOUBTFUL.iter().any(|part| name.to_uppercase().contains(part))
            });
            config.insert(section.into(), variables.into());
        }
    }
    config.to_string()
}

#[cfg(test)]
mod tests {
    use super::user_config;

    fn shown(name: &str, text: &str) -> String {
        String::from_utf8(user_config(name.as_ref(), text.as_bytes())).unwrap()
    }

    #[test]
    fn maven_keeps_its_mirrors_and_loses_its_logins() {
        let text = "<settings><proxies/><!-- S3 --><servers><server><value>\nS3\n</value></server></servers>\
                    <url>https://me:S3@m.example/</url><properties><a>S3</a></properties></settings>";
        assert_eq!(shown("settings.xml", text), "<settings><url>https://m.example/</url></settings>");
    }

    #[test]
    fn gradle_keeps_only_its_own_settings() {
        let text =
            "org.gradle.jvmargs=-Xmx2g\nmaps=S3\\\norg.gradle.S3\norg.gradle.project.a=S3\nkotlin.token=S3\n";
        assert_eq!(shown("gradle.properties", text), "org.gradle.jvmargs=-Xmx2g\n");
    }

    #[test]
    fn a_project_named_mise_keeps_its_git_configuration() {
        let text = "[core]\n\tbare = false\n[remote \"origin\"]\n\turl = https://git.example/mise\n";
        assert_eq!(shown("src/mise/.git/config", text), text);
    }

    #[test]
    fn a_secret_under_any_name_is_left_out() {
        for (name, text) in [
            (
                "settings.xml",
                "<a>kept</a><url>https://r.example/m?t=S3</url><url>https://r.example/S3abcdefghijk/m</url>",
            ),
            ("NuGet.Config", "<configuration>kept<config ><add value=\"S3\"/></config></configuration>"),
            ("NuGet.Config", "kept<clientCertificates><fileCert a=\"S3\"/></clientCertificates>"),
            (".gemrc", "gem: kept\n:github: Bearer S3\n"),
            (".mavenrc", "JAVA_HOME=/kept\nexport REPO_PW=S3\n"),
            (
                "mise/conf.d/a.toml",
                "[env]\nA = 'kept'\nPGPASS = 'S3'\nB = 'https://h/S3'\n[env.C]\nvalue = 'S3'\n",
            ),
        ] {
            let shown = shown(name, text);
            assert!(shown.contains("kept") && !shown.contains("S3"), "{name}: {shown}");
        }
    }
}
