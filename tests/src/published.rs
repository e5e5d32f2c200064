//! Published packages at pinned versions, fetched by their registries' ordinary clients.

use std::env;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use crate::{Fixture, Outcome};

pub struct Published {
    pub name: &'static str,
    /// Bash that unpacks the package in the current folder and installs what its tests need.
    install: &'static str,
    /// What the package's own repository ignores.
    ignored: &'static str,
    /// Runs the whole suite.
    pub test: &'static str,
    /// A source file that the suite covers, and what starts a comment in it.
    pub source: &'static str,
    pub comment: &'static str,
    /// The files and directories that a worker takes from the next version, if that is fetched too.
    pub fixed: &'static [&'static str],
}

impl Published {
    /// It has a build script, a dependency and doctests. Its own lock file pins the dependency.
    pub const RUST: Self = Self {
        name: "semver 1.0.26",
        install: r#"cargo info --quiet semver@1.0.26
            crates=("${CARGO_HOME:-$HOME/.cargo}"/registry/cache/*/semver-1.0.26.crate)
            tar -xzf "${crates[0]}" --strip-components=1 --no-same-owner
            cargo fetch --locked"#,
        ignored: "/target/\n/Cargo.lock\n",
        test: "cargo test --features serde",
        source: "src/eval.rs",
        comment: "//",
        fixed: &[],
    };

    /// An editable install in a virtualenv.
    pub const PYTHON: Self = Self {
        name: "click 8.1.8",
        install: "python3 -m venv .venv
            . .venv/bin/activate
            pip install flit_core==3.10.1 pytest==8.3.4 iniconfig==2.0.0 packaging==24.2 pluggy==1.5.0
            pip download --no-deps --no-build-isolation --no-binary click click==8.1.8
            tar -xzf click-8.1.8.tar.gz --strip-components=1 --no-same-owner
            rm click-8.1.8.tar.gz
            pip install --no-deps --no-build-isolation --editable .",
        ignored: ".venv/\n__pycache__/\n",
        test: ".venv/bin/pytest -q",
        source: "src/click/types.py",
        comment: "#",
        fixed: &[],
    };

    /// Nearly each test starts an HTTP server on loopback, and talks to it.
    pub const HTTP: Self = Self {
        name: "pytest-httpserver 1.1.3",
        install: "python3 -m venv .venv
            . .venv/bin/activate
            pip install poetry-core==2.1.3 pytest==8.3.4 requests==2.32.3 werkzeug==3.1.3 toml==0.10.2
            pip download --no-deps --no-build-isolation --no-binary pytest_httpserver --dest .. pytest_httpserver==1.1.3
            tar -xzf ../pytest_httpserver-1.1.3.tar.gz --strip-components=1 --no-same-owner
            pip install --no-deps --no-build-isolation --editable .",
        source: "pytest_httpserver/httpserver.py",
        ..Self::PYTHON
    };

    /// Its suite runs under a coverage tool. `npm test` would go on to audit, which needs the network.
    pub const NODE: Self = Self {
        name: "minimist 1.2.8",
        install: concat!(
            "cp '",
            env!("CARGO_MANIFEST_DIR"),
            "'/projects/npm/package{,-lock}.json .
            npm ci --prefer-offline --ignore-scripts --no-audit --no-fund
            npm pack --prefer-offline minimist@1.2.8
            tar -xzf minimist-1.2.8.tgz --strip-components=1 --no-same-owner
            rm minimist-1.2.8.tgz package-lock.json"
        ),
        ignored: "node_modules/\ncoverage/\n.nyc_output/\n",
        test: "npm run tests-only",
        source: "index.js",
        comment: "//",
        fixed: &[],
    };

    /// The package, installed and committed but never built, with the caller's toolchains on the `PATH`.
    pub fn fixture(&self, binary: impl Into<PathBuf>) -> Fixture {
        let mut fx = Fixture::empty(binary);
        // Only the install gets the caller's own environment, which says how to reach the registries.
        let mut install = Command::new("bash");
        install.args(["-ec", self.install]).current_dir(&fx.project).stdin(Stdio::null());
        Outcome::from(install.output().unwrap()).ok();
        fx.write(".gitignore", self.ignored).commit();

        let home = env::home_dir().unwrap();
        for (name, default) in [("CARGO_HOME", ".cargo"), ("RUSTUP_HOME", ".rustup")] {
            fx.set(name, env::var_os(name).map_or_else(|| home.join(default), PathBuf::from));
        }
        for name in ["PATH", "RUSTUP_TOOLCHAIN"] {
            if let Some(value) = env::var_os(name) {
                fx.set(name, value);
            }
        }
        // With a new home folder, a bare npm would ask the registry for its own latest version.
        fx.set("npm_config_update_notifier", "false");
        fx
    }
}

/// Versions that are followed by a bug fix with a test. Each `install` also unpacks the next in `../newer`.
impl Published {
    /// Jaro's similarity of two equal characters was 0. The fix and its unit tests are in one file.
    pub const RUST_FIX: Self = Self {
        name: "strsim 0.9.2 to 0.9.3",
        install: r#"unpack() {
                cargo info --quiet "strsim@$1"
                crates=("${CARGO_HOME:-$HOME/.cargo}"/registry/cache/*/"strsim-$1.crate")
                mkdir -p "$2"
                tar -xzf "${crates[0]}" -C "$2" --strip-components=1 --no-same-owner
            }
            unpack 0.9.2 .
            unpack 0.9.3 ../newer"#,
        ignored: "/target/\n/Cargo.lock\n",
        test: "cargo test",
        source: "src/lib.rs",
        comment: "//",
        fixed: &["src/", "Cargo.toml", "CHANGELOG.md", "README.md"],
    };

    /// Several fixes. The versions have different build backends, so a `.pth` file makes the install editable.
    pub const PYTHON_FIX: Self = Self {
        name: "click 8.1.7 to 8.1.8",
        install: r#"python3 -m venv .venv
            . .venv/bin/activate
            pip install flit_core==3.10.1 setuptools==75.6.0 \
                pytest==8.3.4 iniconfig==2.0.0 packaging==24.2 pluggy==1.5.0
            unpack() {
                pip download --no-deps --no-build-isolation --no-binary click --dest .. "click==$1"
                mkdir -p "$2"
                tar -xzf "../click-$1.tar.gz" -C "$2" --strip-components=1 --no-same-owner
            }
            unpack 8.1.7 .
            unpack 8.1.8 ../newer
            sites=(.venv/lib/python*/site-packages)
            echo "$PWD/src" > "${sites[0]}/click.pth""#,
        fixed: &["src/click/", "tests/", "pyproject.toml", "CHANGES.rst"],
        ..Self::PYTHON
    };

    /// Prototype pollution through `constructor`.
    pub const NODE_FIX: Self = Self {
        name: "minimist 1.2.5 to 1.2.6",
        install: concat!(
            "cp '",
            env!("CARGO_MANIFEST_DIR"),
            r#"'/projects/npm/package{,-lock}.json .
            npm ci --prefer-offline --ignore-scripts --no-audit --no-fund
            rm package-lock.json
            unpack() {
                npm pack --prefer-offline --pack-destination .. "minimist@$1"
                mkdir -p "$2"
                tar -xzf "../minimist-$1.tgz" -C "$2" --strip-components=1 --no-same-owner
            }
            unpack 1.2.5 .
            unpack 1.2.6 ../newer"#
        ),
        test: "node_modules/.bin/tape test/*.js",
        fixed: &["index.js", "test/", "package.json", "readme.markdown"],
        ..Self::NODE
    };

    /// The older version, committed. The git tag `newer` names the same tree with the newer version of `fixed`.
    pub fn before_fix(&self, binary: impl Into<PathBuf>) -> Fixture {
        let fx = self.fixture(binary);
        let paths = self.fixed.join(" ");
        fx.bash(&format!(
            "git --work-tree=../newer add {paths} && git tag newer $(git write-tree) && git reset -q"
        ))
        .ok();
        fx
    }

    /// The token of a worker that may change `fixed`, and has the suite as its check.
    pub fn worker(&self, fx: &Fixture) -> String {
        let mut flags = vec!["--role", "worker", "--check", self.test];
        flags.extend(self.fixed.iter().flat_map(|path| ["--surface", path]));
        fx.grant(&flags)
    }

    /// Has the worker land the newer version of `paths` through the gate.
    pub fn land(fx: &Fixture, worker: &str, paths: &[&str]) {
        let paths = paths.join(" ");
        fx.run(worker, &format!("git diff HEAD newer -- {paths} | patch -p1")).ok();
    }
}
