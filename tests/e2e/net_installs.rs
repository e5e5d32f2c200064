//! Real package managers through the proxy, from small indexes that the tests serve on loopback.

use std::path::Path;
use std::process::Command;

use portero_tests::{Fixture, Server, snapshot};
use serde_json::json;

use crate::net::{connections, fixture};

/// An index, as `a.example.org:PORT`, that serves the folder `index` beside the project.
fn index(fx: &Fixture) -> (Server, String) {
    let server = Server::files(fx.root.join("index"));
    let host = format!("a.example.org:{}", server.port);
    (server, host)
}

/// Puts the folder of the program that `script` prints on the fixture's `PATH`.
pub fn use_tool(fx: &mut Fixture, script: &str) {
    let found = Command::new("bash").args(["-c", script]).output().unwrap();
    assert!(found.status.success(), "this test needs a tool: {script}");
    let folder = Path::new(str::from_utf8(&found.stdout).unwrap().trim()).parent().unwrap();
    let path = format!("{}:{}", folder.display(), fx.env["PATH"]);
    fx.set("PATH", path);
}

fn with_wheel() -> (Fixture, Server, String) {
    let mut fx = fixture("");
    use_tool(&mut fx, "python3 -c 'import pip, sys; print(sys.executable)'");
    let (server, host) = index(&fx);
    fx.write("../wheel/tiny.py", "WORD = 'from the index'\n");
    fx.write("../wheel/tiny-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1.0\n");
    fx.write(
        "../wheel/tiny-1.0.dist-info/WHEEL",
        "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    );
    fx.write("../wheel/tiny-1.0.dist-info/RECORD", "");
    fx.write("../index/tiny/index.html", "<!DOCTYPE html><a href='/tiny-1.0-py3-none-any.whl'>tiny</a>");
    fx.bash("cd ../wheel && python3 -m zipfile -c ../index/tiny-1.0-py3-none-any.whl *").ok();
    // The mirror is in the user's own settings.
    let settings =
        format!("[global]\nindex-url = http://{host}/\ntrusted-host = a.example.org\nretries = 0\n");
    fx.write(fx.home.join(".config/pip/pip.conf"), settings);
    (fx, server, host)
}

const PIP: &str = "python3 -m pip install --disable-pip-version-check --target build/site tiny";

#[test]
fn pip_installs_privately_and_later_commands_use_it() {
    let (fx, _server, host) = with_wheel();
    let before = (snapshot(&fx.project), snapshot(&fx.home));
    let token = fx.grant(&["--role", "worker", "--surface", "src/**", "--allow", PIP, "--allow", "*"]);
    fx.run(&token, PIP).exits(1).says("portero amend --grant g-1 --net");
    fx.run(&token, "python3 -c 'exit(1)'").exits(1).lacks("--net");

    fx.portero(&["amend", "--grant", &token, "--net", &host]).ok();
    fx.run(&token, PIP).ok();
    fx.run(&token, "cd build/site && python3 -c 'import tiny; print(tiny.WORD)'")
        .ok()
        .prints("from the index");
    assert_eq!((snapshot(&fx.project), snapshot(&fx.home)), before);
    assert!(connections(&fx).contains(&format!("ran {host}")));
}

#[test]
fn only_a_worker_that_was_told_to_installs() {
    let (fx, server, host) = with_wheel();
    for role in ["verifier", "explorer"] {
        fx.run_with(&["--role", role, "--net", &host], PIP).exits(126);
        assert_ne!(fx.run_with(&["--role", role, "--net", &host, "--allow", PIP], PIP).code, 0);
    }
    fx.run_with(&["--role", "worker", "--net", &host, "--allow", "*"], PIP).denied("install");
    assert!(server.heard().is_empty());
    fx.run_with(&["--role", "worker", "--net", &host, "--allow", PIP, "--output", "build/"], PIP).ok();
    assert!(fx.exists("build/site/tiny.py"));
}

#[test]
fn npm_lands_its_output_and_its_lock_file() {
    let mut fx = fixture("");
    use_tool(&mut fx, "command -v npm");
    let (_server, host) = index(&fx);
    let mut manifest = json!({ "name": "tiny", "version": "1.0.0", "bin": { "tiny": "index.js" } });
    fx.write("../package/package.json", manifest.to_string());
    fx.write("../package/index.js", "#!/usr/bin/env node\nconsole.log('from the index')");
    manifest["dist"] = json!({ "tarball": format!("http://{host}/tiny.tgz") });
    let listing =
        json!({ "name": "tiny", "dist-tags": { "latest": "1.0.0" }, "versions": { "1.0.0": manifest } });
    fx.write("../index/tiny", listing.to_string()).bash("cd .. && tar czf index/tiny.tgz package").ok();
    fx.write(
        fx.home.join(".npmrc"),
        format!("registry=http://{host}/\naudit=false\nupdate-notifier=false\n"),
    );
    fx.write(fx.home.join(".npm/_cacache/kept"), "");
    fx.write("package.json", json!({ "name": "app", "dependencies": { "tiny": "1.0.0" } }).to_string());
    fx.write(".gitignore", ".env\nnode_modules/\n").commit();
    let home = snapshot(&fx.home);

    let grant = ["--role", "worker", "--net", &host, "--allow", "npm install", "--allow", "npm ci"];
    fx.run_with(&[&grant[..], &["--surface", "package-lock.json"]].concat(), "npm install").ok();
    assert!(fx.read("package-lock.json").contains("tiny.tgz") && !fx.exists("node_modules"));
    fx.run_with(&[&grant[..], &["--output", "node_modules/"]].concat(), "npm ci").ok();
    fx.bash("node_modules/.bin/tiny").ok().prints("from the index");
    assert_eq!(snapshot(&fx.home), home);
}

#[test]
fn cargo_fetches_from_a_mirror() {
    let mut fx = fixture("");
    use_tool(&mut fx, "ls \"$(rustc --print sysroot)/bin/cargo\"");
    let (_server, host) = index(&fx);
    let package = |name: &str| format!("[package]\nname = '{name}'\nversion = '1.0.0'\nedition = '2021'\n");
    fx.write("../tiny-1.0.0/Cargo.toml", package("tiny")).write("../tiny-1.0.0/src/lib.rs", "");
    fx.write("../index/config.json", json!({ "dl": format!("http://{host}/{{crate}}.crate") }).to_string());
    let sum =
        fx.bash("cd .. && tar czf index/tiny.crate tiny-1.0.0 && sha256sum index/tiny.crate").ok().stdout;
    let version = json!({ "name": "tiny", "vers": "1.0.0", "deps": [], "features": {}, "cksum": sum[..64] });
    fx.write("../index/ti/ny/tiny", version.to_string());
    let mirror =
        format!("[source]\ncrates-io.replace-with = 'mirror'\nmirror.registry = 'sparse+http://{host}/'\n");
    fx.write(fx.home.join(".cargo/config.toml"), mirror).write(fx.home.join(".cargo/registry/kept"), "");
    fx.write("Cargo.toml", package("app") + "[dependencies]\ntiny = '1'\n").write("src/lib.rs", "");
    let home = snapshot(&fx.home);
    let grant = ["--role", "worker", "--net", &host, "--allow", "cargo fetch", "--surface", "Cargo.lock"];
    let worker = fx.grant(&[&grant[..], &["--allow", "cargo tree --offline"]].concat());
    fx.run(&worker, "cargo fetch").ok().says("Downloaded tiny");
    fx.run(&worker, "cargo tree --offline").ok().prints("tiny");
    assert!(fx.read("Cargo.lock").contains(&sum[..64]));
    assert_eq!(snapshot(&fx.home), home);
}

#[test]
fn git_fetches_for_an_installer() {
    let fx = fixture("");
    let (_server, host) = index(&fx);
    fx.bash("git clone -q --bare . ../index/lib.git && git -C ../index/lib.git update-server-info").ok();
    fx.write("fetch.sh", format!("git clone -q http://{host}/lib.git ~/lib && cat ~/lib/README.md"));
    fx.run_with(&["--role", "worker", "--net", &host, "--allow", "*"], "sh fetch.sh").ok().prints("# demo");
}

#[test]
fn tls_runs_from_end_to_end_with_the_users_certificates() {
    let mut fx = fixture("");
    fx.bash(
        "cd && openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout ../server.key -out ca.crt \
         -subj /CN=a.example.org -addext subjectAltName=DNS:a.example.org",
    )
    .ok();
    let serve = "import http.server as h, ssl, sys, threading\n\
        s = h.HTTPServer(('127.0.0.1', 0), h.SimpleHTTPRequestHandler)\n\
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)\ntls.load_cert_chain('../home/ca.crt', '../server.key')\n\
        s.socket = tls.wrap_socket(s.socket, server_side=True)\nprint(s.server_port, flush=True)\n\
        threading.Thread(target=s.serve_forever, daemon=True).start()\nsys.stdin.read()";
    let piped = std::process::Stdio::piped;
    let mut server = fx
        .program("python3")
        .args(["-c", serve])
        .stdin(piped())
        .stdout(piped())
        .stderr(piped())
        .spawn()
        .unwrap();
    let mut port = String::new();
    std::io::BufRead::read_line(&mut std::io::BufReader::new(server.stdout.take().unwrap()), &mut port)
        .unwrap();
    let host = format!("a.example.org:{}", port.trim());
    let (grant, curl) =
        (["--role", "verifier", "--net", &host], format!("curl -fsS https://{host}/README.md"));
    fx.run_with(&grant, &curl).exits(60);
    let authority = fx.home.join("ca.crt");
    fx.set("CURL_CA_BUNDLE", authority);
    fx.run_with(&grant, &curl).ok().prints("# demo");
    server.wait().unwrap();
}
