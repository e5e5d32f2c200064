//! Two workers run a Vite app and its API, edit both while they run, and look at the result in Chromium.

use std::net::TcpStream;

use portero_tests::{CHROMIUM, Fixture, free_port, processes_under, wait_until};

use crate::installed;

const API: &str = "const greeting = require('./greeting.js')
require('http').createServer((request, response) => {
  console.log(request.url)
  response.end(greeting)
}).listen(process.argv[2], '127.0.0.1')
";

const MAIN: &str = "import { title } from './title.js'
const greeting = await (await fetch('/api/' + title)).text()
document.body.textContent = `${title} ${greeting}`
";

#[track_caller]
fn comes_to_print(what: &str, wanted: &str, mut printed: impl FnMut() -> String) {
    wait_until(&format!("{what} has {wanted:?}"), || printed().contains(wanted));
}

fn write_app(fx: &Fixture, api_port: u16) {
    fx.write("api/server.js", API).write("api/greeting.js", "module.exports = 'hello'\n");
    fx.write("web/index.html", "<body><script type=\"module\" src=\"/main.js\"></script></body>\n");
    fx.write("web/main.js", MAIN).write("web/title.js", "export const title = 'first'\n");
    let config =
        format!("export default {{ server: {{ proxy: {{ '/api': 'http://127.0.0.1:{api_port}' }} }} }}\n");
    fx.write("web/vite.config.mjs", config).commit();
}

#[test]
fn a_vite_app_and_its_api_are_run_edited_and_looked_at() {
    let mut fx = installed("echo '{}' > package.json; npm install --no-audit --no-fund vite@7.1.12");
    for tier in crate::TIERS {
        fx.set("PORTERO_TIER", tier);
        let (web_port, api_port) = (free_port(), free_port());
        write_app(&fx, api_port);
        let worker = |surface: &str, more: &str| {
            let commands = "- `node --watch api/server.js *`\n- `npx vite *`\n- `chromium *`";
            let task =
                format!("## Allowed edit surfaces\n- {surface}\n## Allowed commands\n{commands}\n{more}");
            fx.feed(&["grant", "--role", "worker", "--task", "-"], task).ok().stdout.trim().to_owned()
        };
        let api = worker("api", &format!("## Ports\n- {api_port}\n"));
        let web = worker("web", &format!("## Ports\n- {web_port}\n## Network\n- localhost:{api_port}\n"));
        let api_job = fx.run(&api, &format!("node --watch api/server.js {api_port} &")).ok().id();
        fx.run(&web, &format!("npx vite web --port {web_port} --strictPort > vite.log 2>&1 &"))
            .ok()
            .says("lives on");

        // The parent opens the page, and through it reaches the other worker's API.
        let page = format!("http://localhost:{web_port}");
        let fetch = |path: &str| fx.bash(&format!("curl -s {page}{path}")).stdout;
        comes_to_print("the page", "/@vite/client", || fetch("/"));
        comes_to_print("the API", "hello", || fetch("/api/"));
        fx.portero(&["status"]).ok().prints(&format!("port {web_port}")).prints(&format!("port {api_port}"));

        // A browser that stays open calls the API on each load, so the API's log shows the reload.
        let heard = || fx.run(&api, &format!("cat /tmp/portero-{api_job}.log")).ok().stdout;
        fx.run(&web, &format!("{CHROMIUM} --user-data-dir=/tmp/open --remote-debugging-port=0 {page} &"))
            .ok();
        comes_to_print("the API's log", "/api/first", heard);
        fx.run(&web, "sed -i s/first/second/ web/title.js").ok();
        comes_to_print("the API's log", "/api/second", heard);
        fx.run(&web, "cat vite.log").ok().prints("page reload");
        fx.run(&api, "sed -i s/hello/welcome/ api/greeting.js").ok();
        comes_to_print("the API", "welcome", || fetch("/api/"));

        let look = format!(
            "{CHROMIUM} --user-data-dir=/tmp/shot --virtual-time-budget=10000 --screenshot=/tmp/page.png --dump-dom {page}"
        );
        fx.run(&web, &look).ok().prints("second welcome");
        fx.portero(&["cp", "--grant", &web, "/tmp/page.png", ".."]).ok();
        assert!(std::fs::read(fx.root.join("page.png")).unwrap().starts_with(b"\x89PNG"));
        assert_eq!(fx.bash("git status --short").stdout, " M api/greeting.js\n M web/title.js\n");

        for grant in [&web, &api] {
            fx.portero(&["close", "--grant", grant]).ok();
        }
        assert!([web_port, api_port].iter().all(|port| TcpStream::connect(("127.0.0.1", *port)).is_err()));
        wait_until("only the daemon's helper is left", || processes_under(fx.daemon_pid()) == 1);
    }
}
