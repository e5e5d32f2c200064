//! A newcomer's first day on an npm workspace, with no policy.

use portero_tests::{Fixture, Outcome, Server};
use serde_json::json;

use super::{fixture, parent};
use crate::net_installs::use_tool;

/// Serves the packages `slug` and `greet`, and makes that the user's registry.
fn registry(fx: &Fixture) -> Server {
    let server = Server::files(fx.root.join("index"));
    let url = format!("http://127.0.0.1:{}", server.port);
    for name in ["slug", "greet"] {
        let mut manifest = json!({"name": name, "version": "1.0.0"});
        fx.write("../package/package.json", manifest.to_string());
        fx.write("../package/index.js", format!("module.exports = '{name}'\n"));
        manifest["dist"] = json!({"tarball": format!("{url}/{name}.tgz")});
        let listing =
            json!({"name": name, "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": manifest}});
        fx.write(format!("../index/{name}"), listing.to_string());
        fx.bash(&format!("cd .. && tar czf index/{name}.tgz package")).ok();
    }
    fx.write(fx.home.join(".npmrc"), format!("registry={url}/\naudit=false\nupdate-notifier=false\n"));
    server
}

fn test_that(claim: &str) -> String {
    format!("require('node:test')('it', () => require('node:assert').ok({claim}))\n")
}

fn workspace(fx: &Fixture) {
    let top =
        json!({"name": "shop", "workspaces": ["packages/*"], "scripts": {"test": "npm test --workspaces"}});
    fx.write("package.json", top.to_string()).write(".gitignore", ".env\nnode_modules/\n");
    for name in ["api", "web", "util"] {
        let manifest = json!({"name": name, "version": "1.0.0", "scripts": {"test": "node --test"}});
        fx.write(format!("packages/{name}/package.json"), manifest.to_string());
    }
    fx.write("packages/api/routes.js", "exports['/'] = () => 'home'\n");
    fx.write("packages/util/helpers.js", "exports.two = 2\n").write("packages/util/legacy/old.js", "\n");
    fx.write("packages/util/util.test.js", test_that("require('./helpers').two == 2"));
    fx.bash("npm install").ok();
    fx.commit();
}

fn refused_id(outcome: Outcome) -> String {
    let outcome = outcome.exits(126);
    outcome.stderr.split([' ', ':']).find(|word| word.starts_with("r-")).unwrap().into()
}

#[test]
fn a_stock_agent_and_three_workers_leave_tests_that_pass_bare() {
    let mut fx = fixture();
    use_tool(&mut fx, "command -v npm");
    let _registry = registry(&fx);
    workspace(&fx);
    let main = parent(&fx, "claude");

    let stock = main.delegate("a", "general-purpose", "Add a /health endpoint to the API, with a test.");
    stock.run("echo \"exports['/health'] = () => 'up'\" >> packages/api/routes.js").ok();
    stock
        .write("packages/api/health.test.js", &test_that("require('./routes')['/health']() == 'up'"))
        .silent();
    stock.write("try.js", "console.log(require('./packages/api/routes'))\n").silent();
    stock.run("node try.js && rm try.js && npm test").ok().prints("/health");
    stock.stop("I added the endpoint.").silent();

    let workers = [("api", "slug"), ("web", "greet")].map(|(package, dependency)| {
        let task = format!(
            "Use {dependency}.\n## Allowed edit surfaces\n- Edit `packages/{package}/`\n\
             ## Verification steps\n- Run `npm test -w {package}` and make sure it passes\n"
        );
        (main.delegate(package, "portero-worker", &task), package, dependency)
    });
    for (worker, package, dependency) in &workers {
        let install = format!("npm install {dependency} -w {package}");
        fx.portero(&["approve", &refused_id(worker.run(&install))]).ok();
        worker.run(&install).ok();
        let test = test_that(&format!("require('{dependency}') == '{dependency}'"));
        worker.write(&format!("packages/{package}/{dependency}.test.js"), &test).silent();
        worker.run(&format!("npm t -w {package}")).ok();
    }

    let task = "## Allowed edit surfaces\n- packages/util/**\n\
                ## Allowed deletions\n- `packages/util/helpers.js`, `packages/util/legacy/`\n";
    let third = main.delegate("util", "portero-worker", task);
    third.run("cd packages/util && mv helpers.js numbers.js && sed -i s/helpers/numbers/ util.test.js").ok();
    third.run("rm -r packages/util/legacy").ok();

    let status = fx.portero(&["status", "--json"]).ok().json();
    assert_eq!((&status["held"], &status["denied"]), (&json!([]), &json!([])));
    assert!(
        !fx.exists("try.js") && !fx.exists("packages/util/legacy") && !fx.exists("packages/util/helpers.js")
    );
    for script in ["npm ls --all && npm test", "npm ci && npm test"] {
        assert_eq!(fx.bash(script).ok().stdout.matches(" - it").count(), 4, "{script}");
    }
}
