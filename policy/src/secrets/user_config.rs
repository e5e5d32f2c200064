//! The configuration in a user's home directory, as commands may see it.

use std::path::Path;

use super::config::{without_credentials, without_url_credentials};

/// Maven and NuGet keep logins in these elements, under names of the user's choosing.
const SECRET_ELEMENTS: [(&str, &str); 7] = [
    ("<!--", "-->"),
    ("<servers", "</servers>"),
    ("<proxies", "</proxies>"),
    ("<properties", "</properties>"),
    ("<packageSourceCredentials", "</packageSourceCredentials>"),
    ("<apikeys", "</apikeys>"),
    ("<config>", "</config>"),
];
/// Gradle's file takes any name, and is where people are told to keep secrets. So only these stay.
const GRADLE_SETTINGS: [&str; 3] = ["org.gradle.", "kotlin.", "android.use"];

/// The file at `path` without its credentials.
pub fn user_config(path: &Path, content: &[u8]) -> Vec<u8> {
    let (name, text) = (path.file_name().unwrap_or_default(), String::from_utf8_lossy(content));
    if content.contains(&0) {
        // UTF-16, in which no credential would be recognized.
        Vec::new()
    } else if name == "gradle.properties" {
        let is_setting = |line: &&str| {
            GRADLE_SETTINGS.iter().any(|start| line.starts_with(start))
                && !line.starts_with("org.gradle.project.")
        };
        let joined = text.replace("\\\r\n", "").replace("\\\n", "");
        without_credentials(joined.split_inclusive('\n').filter(is_setting).collect::<String>().as_bytes())
    } else if name == "settings.xml" || name.eq_ignore_ascii_case("nuget.config") {
        without_url_credentials(SECRET_ELEMENTS.iter().fold(text.into_owned(), without_elements).as_bytes())
    } else {
        without_credentials(content)
    }
}

/// An element that is never closed takes the rest of the text with it.
fn without_elements(text: String, &(open, close): &(&str, &str)) -> String {
    let (mut kept, mut rest) = (String::new(), &text[..]);
    while let Some((before, inside)) = rest.split_once(open) {
        kept += before;
        let empty = inside.trim_start().strip_prefix("/>").filter(|_| open != "<!--");
        rest = empty.or_else(|| Some(inside.split_once(close)?.1)).unwrap_or_default();
    }
    kept + rest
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
}
