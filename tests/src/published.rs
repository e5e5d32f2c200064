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
