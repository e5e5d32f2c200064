use super::content::holds_private_key;
use super::*;
use crate::Policy;

#[test]
fn files_are_secret_by_name() {
    let policy = Policy::from_text("[secrets]\nhide = ['config/prod/**']\nshow = ['tests/*.pem']").unwrap();
    let name = |path| policy.secret_name(&RelPath::new(path).unwrap());
    for path in [".env", "a/b/.env.local", ".envrc", "id_ed25519", "config/prod/a/b.yml"] {
        assert_eq!(name(path), SecretName::Yes, "{path}");
    }
    for path in [".env.example", ".env.local.dist", ".env/bin/python", "env", "id_rsa.pub", "tests/a.pem"] {
        assert_eq!(name(path), SecretName::No, "{path}");
    }
    assert_eq!(name("deploy.key"), SecretName::ByContent);
}

#[test]
fn a_certificate_is_no_private_key() {
    assert!(holds_private_key(b"junk\n-----BEGIN OPENSSH PRIVATE KEY-----\n"));
    assert!(holds_private_key(&[0x30, 0x82, 4, 0xbd, 2, 1, 0, 0x30]));
    assert!(!holds_private_key(b"-----BEGIN CERTIFICATE-----\n"));
    assert!(!holds_private_key(&[0x30, 0x82, 4, 0xbd, 0x30, 0x82, 3]));
}

#[test]
fn variables_are_secret_by_name_or_value() {
    let policy = Policy::builtin();
    for name in ["DEMO_API_KEY", "GH_TOKEN", "PGPASSWORD", "AWS_SECRET_ACCESS_KEY", "npm_config__authToken"] {
        assert!(policy.is_secret_variable(name, "x"), "{name}");
    }
    for name in ["PATH", "PWD", "OLDPWD", "TOKENIZERS_PARALLELISM", "GIT_AUTHOR_NAME", "KEYBOARD"] {
        assert!(!policy.is_secret_variable(name, "x"), "{name}");
    }
    assert!(!policy.is_secret_variable("COREPACK_INTEGRITY_KEYS", "0"));
    for value in ["postgres://app:pw@db/app", "redis://:p/w@db", "jdbc:x://db?user=a&password=b"] {
        assert!(policy.is_secret_variable("URL", value), "{value}");
    }
    for value in ["postgres://app@db/app", "http://mirror:8080/@scope/x", "ssh://git@host:22/x"] {
        assert!(!policy.is_secret_variable("URL", value), "{value}");
    }
}

fn path(text: &str) -> RelPath {
    RelPath::new(text).unwrap()
}

fn is_secret(name: &str, content: &str) -> bool {
    Policy::builtin().secrets().holds_secret(&path(name), content.as_bytes())
}

#[test]
fn a_copy_of_a_secret_is_one_too() {
    let policy = Policy::from_text("[secrets]\nhide = ['config/prod.yml']").unwrap();
    for name in [
        ".env~",
        "#.env#",
        ".env.swp",
        "..env.swp",
        ".env.~2~",
        ".env copy",
        ".env (1)",
        ".ENV",
        "id_rsa.bak",
        ".netrc.old",
        "..netrc.un~",
        ".dev.vars___jb_old___",
        "config/prod.yml~",
        "config/.prod.yml.swo",
        "a/.aws/credentials.2024-01-02",
        ".pgpass.conflict-r-12",
    ] {
        assert_eq!(policy.secret_name(&path(name)), SecretName::Yes, "{name}");
        assert!(!policy.secrets().is_dotenv(&path(name)), "{name}");
    }
    for name in ["notes.txt~", "#a.py#", "config/dev.yml.bak", "~", "##", "credentials", "env.old", "-1"] {
        assert_eq!(policy.secret_name(&path(name)), SecretName::No, "{name}");
    }
}

#[test]
fn configuration_is_secret_only_with_a_credential_in_it() {
    for (name, secret, harmless) in [
        (".npmrc", "//r.example/:_authToken=S3\n", "//r.example/:_authToken=${NPM_TOKEN}\nfund=false\n"),
        ("a/.cargo/config.toml", "[registry]\ntoken = \"S3\"\n", "[registry]\ntoken = \"\"\n"),
        (".mvn/settings.xml", "<password>S3</password>\n", "<password>${env.PASSWORD}</password>\n"),
        (
            "NuGet.Config",
            "<add key=\"ClearTextPassword\" value=\"S3\" />\n",
            "<add key=\"a\" value=\"b\" />\n",
        ),
        (".bundle/config", "BUNDLE_GEMS__EXAMPLE__COM: \"me:S3\"\n", "BUNDLE_BUILD__PG: \"--with-pg\"\n"),
        ("prod.env", "API_TOKEN=S3\n", "VERSION=1.2\nAPI_TOKEN=\n"),
        ("token.json", "{\"refresh_token\": \"1//S3\"}", "{\"refresh_token\": \"Refresh token\"}"),
        ("config/secrets.yml", "  secret_key_base: S3\n", "  secret_key_base: <%= ENV['KEY'] %>\n"),
        ("auth.json", "{\"http-basic\": {}}", "{\"password\": \"Passwort\"}"),
    ] {
        assert!(is_secret(name, secret) && !is_secret(name, harmless), "{name}");
    }
    for name in ["src/env.ts", "prod.env.ts", ".env_check.py", "credentials.py", "node_modules/a/test.env"] {
        assert!(!is_secret(name, "API_TOKEN=S3\n"), "{name}");
    }
}

fn stand_in(real: &str, example: Option<&str>) -> String {
    let made = Policy::builtin().secrets().dotenv_stand_in(real.as_bytes(), example.map(str::as_bytes));
    made.split_once('\n').unwrap().1.replace("portero-placeholder-not-a-real-secret", "?")
}

#[test]
fn a_stand_in_has_the_examples_values_and_placeholders() {
    let example = "# doc\nexport MODE=dev # note\nA_TOKEN=\nB=\"\" # fill in\nC='x\ny'\nDB_URL=\nPORT=\n";
    let real = "MODE=S3\nA_TOKEN=S3\nDB_URL=pg://me:S3@h/db\nPORT=81\nOTHER_TOKEN=S3\n";
    let expected = "MODE=dev\nA_TOKEN=?\nB=?\nC='x\ny'\nDB_URL=pg://placeholder:placeholder@localhost/placeholder\nPORT=81\n";
    assert_eq!(stand_in(real, Some(example)), expected);
    let saved_on_windows = format!("\u{feff}{}", "A=1\nB=\n".replace('\n', "\r\n"));
    assert_eq!(stand_in("", Some(&saved_on_windows)), "A=1\nB=?\n");
}

#[test]
fn without_an_example_only_public_values_are_real() {
    let real = "INNOCENT=S3\nNODE_ENV=test\nA_KEY=\"one\nB_KEY=S3\"\nTZ='UTC\nC_KEY=S3'\nDEBUG=a://me:S3@h\n";
    let expected = "NODE_ENV=test\nA_KEY=?\nTZ=?\nDEBUG=a://placeholder:placeholder@localhost/placeholder\n";
    assert_eq!(stand_in(real, None), expected);
}

#[test]
fn configuration_whose_credential_spans_lines_is_hidden_whole() {
    let policy = Policy::builtin();
    for (name, text) in [
        ("a.tfvars", "password = <<EOT\nS3\nEOT\n"),
        ("a.tfvars", "credentials = {\n  db = \"S3\"\n}\n"),
        ("a.tfvars", "ssh = <<EOT\n-----BEGIN PRIVATE KEY-----\nEOT\n"),
        ("secrets.yml", "password: |\n  S3\n"),
        (".m2/settings.xml", "<password>\n  S3\n</password>\n"),
    ] {
        assert!(is_secret(name, text), "{text}");
        assert_eq!(policy.secrets().config_stand_in(&path(name), text.as_bytes()), None, "{text}");
    }
    let shown = policy.secrets().config_stand_in(&path("a.tfvars"), b"tags = {\n}\npassword = \"S3\"\n");
    assert_eq!(shown.unwrap(), b"tags = {\n}\n");
}
