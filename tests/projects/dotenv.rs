//! Apps that will not start without their `.env` pass their tests as a worker, with no configuration.

use portero_tests::{CANARY, Fixture};

use crate::{TIERS, installed};

fn passes(mut fx: Fixture, check: &str, summary: &str) {
    fx.write(
        ".env.example",
        "# Copy this to .env\nPORT=8080\nexport GREETING=\"hello there\"\nSESSION_SECRET=\n",
    )
    .commit();
    fx.bash("rm .env").ok();
    assert_ne!(fx.bash(check).code, 0, "the app needs no .env");
    fx.write(".env", format!("PORT=8080\nGREETING=hello there\nSESSION_SECRET={}\n", CANARY.repeat(3)));
    fx.bash(check).ok().prints(CANARY);
    for tier in TIERS {
        fx.set("PORTERO_TIER", tier);
        let worker = ["--role", "worker", "--surface", "src", "--check", check];
        fx.run_with(&worker, check).ok().prints(summary).lacks(CANARY);
    }
}

#[test]
fn a_node_app() {
    let fx = installed(
        r#"echo '{"scripts": {"test": "node --test app.test.js"}}' > package.json
           npm install --no-audit --no-fund dotenv@16.4.7 envalid@8.0.0"#,
    );
    fx.write(
        "src/app.js",
        "require('dotenv').config()\nconst { cleanEnv, port, str } = require('envalid')\n\
         module.exports = cleanEnv(process.env, { PORT: port(), GREETING: str(), SESSION_SECRET: str() })\n",
    );
    fx.write(
        "app.test.js",
        "const app = require('./src/app'), assert = require('assert')\nconsole.log(app.SESSION_SECRET)\n\
         require('node:test')('starts', () => assert(app.PORT === 8080 && app.SESSION_SECRET.length >= 32))\n",
    );
    passes(fx, "npm test", "pass 1");
}

#[test]
fn a_python_app() {
    let fx = installed("python3 -m venv .venv; .venv/bin/pip install python-dotenv==1.0.1 pytest==8.3.4");
    fx.write("src/a.py", "import os, dotenv\ndotenv.load_dotenv()\nGREETING, KEY = os.environ['GREETING'], os.environ['SESSION_SECRET']\n");
    fx.write(
        "tests/test_a.py",
        "from src import a\n\ndef test_starts():\n    print(a.KEY)\n    assert a.GREETING == 'hello there' and len(a.KEY) >= 32\n",
    );
    passes(fx, ".venv/bin/python -m pytest -qs", "1 passed");
}
