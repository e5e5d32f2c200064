use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::redact;

/// In each case `«...»` is what must go, and all else must stay.
#[test]
fn secrets_go_and_the_rest_stays() {
    let cases = [
        "portero run --grant «pt_0123456789abcdef0123456789abcdef» -c ls",
        "API_KEY=«abc» PGPASSWORD=«ñ1» make; export GITHUB_TOKEN='«a b»' && ls",
        r#"DB_PASS="«a \" b»" SECRET=«a\ b» KEY=«x»"«y»" ls"#,
        r"MYSQL_PWD=$'«a\tb»' mysql",
        "tool --password «hunter2» --api-key=«k» --token '«a b»' --verbose",
        r#"docker run -e "DB_PASSWORD=«a b»" image"#,
        r#"bash -c "TOKEN=«abc» make deploy""#,
        r#"curl -H "Authorization: Bearer «abc.def»" -H 'X-Api-Key: «k 1»' -H 'Cookie: «a=1; b=2»' x"#,
        "curl -H 'authorization: Basic «dTpw»' -H Proxy-Authorization:«abc» x; ls",
        "echo Authorization: token «abc»; ls",
        "migrate -database 'me:«pw»@tcp(db:3306)/app' up; TOKENS=«a,b» MAX_TOKENS=5 ls",
        "curl -u me:«pw» x; curl --user='me:«pw»' x",
        "curl -ume:«pw» x; curl -s \\\n  -fsSu me:«pw» x; sort -nu a:b",
        "tool --token \\\n  «abc» x; TOKEN=\\\n«abc» ls; mysql \\\n  -p«pw» app",
        "API_KEYS=«a,b» MY_JWT=«j» SLACK_WEBHOOK_URL=«https://example.org/a» DB_CONNECTION_STRING=«c» BW_SESSION=«s» ls",
        "curl 'https://example.org/?key=«abc»",
        "pip install https://me:«abcdef»... http://example.org:8080/a...",
        r#"curl -d '{"password": "«a b»", "user": "me", "accessToken":"«t»"}' x"#,
        r#"curl -d "{\"client_secret\":\"«s»\",\"a\":1}" x"#,
        r#"curl "https://example.org/?access_token=«abc»&page=2" -o "out""#,
        "psql postgres://me:«pw»@db/app redis://:«pw»@cache",
        "psql postgres://me:«p@ss/w0rd»@db.example.org/app",
        "psql postgres://me:«12/ab»@db/app",
        "npm i https://me:«pw»@example.org/@scope/name@1.0",
        "git clone https://«0123456789abcdefghij0123»@example.org/r.git",
        "echo «ghp_0123456789abcdefghijABCDEFGHIJ012345» «eyJhbGciOiJIUzI1NiJ9.e30.c2ln»",
        "mysql -u me -p«pw» app; mkdir -p a; sshpass -p «pw» ssh -p 22 x",
        "npm config set //example.org/:_authToken «abc»",
        r#"psql -c "ALTER USER me PASSWORD '«pw»'""#,
        "cat > c.yml <<E\ndb:\n  password: «pw»\n  secret: «s»\nE",
        r#"python -c 'os.environ["API_TOKEN"] = "«t»"'"#,
        "echo '-----BEGIN RSA PRIVATE KEY-----\n«MIIEowIBAAKCAQEA0123»\n-----END RSA PRIVATE KEY-----' > k",
        r"printf -- '-----BEGIN PRIVATE KEY-----\n«MIIEowIBAAKCAQEA0123»\n-----END PRIVATE KEY-----'",
        // A secret's name hides no command.
        "TOKEN=$(rm -rf a) ls",
        r#"TOKEN="«a»$(rm -rf a)" SECRET=`rm b` ls"#,
        "TOKEN= rm -rf a",
        r#"grep "^TOKEN=" a && rm b && echo "done"; grep 'a token='; rm c; echo 'done'"#,
        r#"echo "a"TOKEN=«b»; rm c; PASSWORD='«&;x»' echo "d""#,
        r#"curl -H "Authorization: Bearer $TOKEN" https://me:${PW}@example.org"#,
        // Ordinary text.
        "grep -rn password src/token.rs:12 && sort --key=2 && sorted(a, key=len)",
        "PWD=/a TOKEN_FILE=t max_tokens=5 AUTHOR=me npm_config_registry_url=x tokenizer=y",
        "docker run -u 1000:1000 x; docker login --password-stdin example.org",
        "npm view http://localhost:4873/@scope/name ssh://git@example.org:22/r http://[::1]:80/a@b",
        "[ $token == a ] && cargo test token::parse",
        ".env is a secret: commands cannot read it",
    ];
    for case in cases {
        let pieces = case.split(['«', '»']);
        let text: String = pieces.clone().collect();
        let clean: String =
            pieces.enumerate().map(|(n, piece)| if n % 2 == 1 { "REDACTED" } else { piece }).collect();
        assert_eq!(redact(&text), clean);
        assert_eq!(redact(&clean), clean, "a second pass changes nothing");
    }
}

proptest! {
    #![proptest_config(Config { cases: 2000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn a_grant_token_goes_whatever_surrounds_it(
        before in "(token|--password|-u|Bearer|mysql -p|://|-----BEGIN PRIVATE KEY-----|[ =:@/'\"\\\\$(`ñ\n,a]){0,12}",
        after in "(secret|://|[ =:@/'\"\\\\$(`ñ\n,z]){0,12}",
    ) {
        let text = format!("{before}pt_0123456789abcdef0123456789abcdef{after}");
        prop_assert!(!redact(&text).contains("0123456789abcdef"));
        redact(&format!("{before}{after}"));
    }
}
