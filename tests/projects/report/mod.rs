//! The report's page in Chromium. Its screenshots are left in `target/tmp`.

mod day;

use std::path::Path;

use portero_tests::{Browser, Fixture};

fn opened(fx: &Fixture) -> Browser {
    fx.portero(&["report", "--output", "../report.html"]).ok().lacks("damaged");
    let mut browser = Browser::start(fx);
    browser.set_screen(1280, 900, "light");
    browser.open(&fx.root.join("report.html"));
    browser
}

#[track_caller]
fn assert_shows(browser: &mut Browser, selector: &str, text: &str) {
    let shown = browser.shown(selector);
    assert!(shown.iter().any(|one| one.contains(text)), "no {selector} shows {text:?}: {shown:#?}");
}

/// The page itself is the only thing that was loaded, and nothing in it failed or was blocked.
#[track_caller]
fn assert_quiet(browser: &Browser) {
    let of_kind = |method: &'static str| browser.events.iter().filter(move |event| event["method"] == method);
    let urls =
        of_kind("Network.requestWillBeSent").map(|event| event["params"]["request"]["url"].as_str().unwrap());
    let urls = Vec::from_iter(urls.filter(|url| !url.starts_with("data:")));
    assert!(matches!(urls[..], [page] if page.ends_with("/report.html")), "{urls:?}");
    assert_eq!(of_kind("Runtime.exceptionThrown").chain(of_kind("Log.entryAdded")).next(), None);
}

#[test]
fn a_days_work_can_be_read_searched_and_opened_by_keyboard() {
    let fx = day::fixture();
    day::spread_over_a_day(&fx);
    let mut browser = opened(&fx);
    assert!(browser.shown("h2")[0].starts_with("Needs attention"));
    for text in ["held, waits", "It asks for --delete src/b.py", "unsupported handoff", "not proved"] {
        assert_shows(&mut browser, ".card", text);
    }
    assert_eq!(browser.shown(".lane").len(), 7);
    assert_shows(&mut browser, ".policy", "command = \"mypy *\"\nroles = [\"worker\"]");
    assert_shows(&mut browser, "#warnings", "no-in-place-sed");

    assert_eq!(browser.shown(".rows li"), [""; 0]);
    browser.type_in("/RESET --hard");
    assert_eq!([browser.shown(".rows li").len(), browser.shown(".lane").len()], [1, 1]);
    assert_shows(&mut browser, ".rows li.denied", "rule git-destructive");
    browser.type_in(" and more");
    assert_shows(&mut browser, "#found", "Nothing matches");
    browser.press("Escape");
    assert_eq!(browser.shown(".agent").len(), 7);

    for text in ["Fix the total", "src/prices.py"] {
        let is_reached = (0..10).any(|_| {
            browser.press("j");
            browser.shown("summary:focus").concat().contains(text)
        });
        assert!(is_reached, "j never came to {text}");
        assert_eq!(browser.shown(".added"), [""; 0]);
        browser.press("Enter");
    }
    assert_eq!(browser.shown(".added"), ["+    return sum(items)\n"]);
    for text in
        ["Fix the total", "passed python3 -m unittest", "Proof: proved", "The total counts every item."]
    {
        assert_shows(&mut browser, ".story", text);
    }

    browser.eval("document.querySelector('[data-search=mypy]').click()");
    assert_eq!(browser.shown(".rows li").len(), 2);
    browser.press("Escape");
    browser.eval("role.value = 'verifier'; role.dispatchEvent(new Event('input'))");
    assert_eq!(browser.shown(".agent").len(), 1);
    browser.press("Escape");
    look_at(&mut browser);
    assert_quiet(&browser);
}

fn look_at(browser: &mut Browser) {
    let mut backgrounds = Vec::new();
    for (name, width, height, scheme) in
        [("top", 1280, 960, "light"), ("wide", 1280, 4200, "dark"), ("narrow", 380, 7000, "light")]
    {
        browser.eval("document.activeElement.blur(); scrollTo(0, 0)");
        browser.set_screen(width, height, scheme);
        assert_eq!(browser.eval("document.documentElement.scrollWidth"), width, "it scrolls sideways");
        backgrounds.push(browser.eval("getComputedStyle(document.body).backgroundColor"));
        browser.screenshot(&Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("report-{name}.png")));
    }
    assert_ne!(backgrounds[0], backgrounds[1]);
}

#[test]
fn hostile_text_stays_text() {
    let mut fx = Fixture::new(env!("CARGO_BIN_EXE_portero"));
    day::add_hostile_agent(fx.set("PORTERO_HOOK_TIMEOUT", "300"));
    let mut browser = opened(&fx);
    browser.type_in("/<img");
    browser.press("Escape");
    browser.eval("document.querySelectorAll('details').forEach(details => details.open = true)");
    for selector in [".who", ".facts", "pre.prose", ".card", ".rows li", ".added", ".group"] {
        assert_shows(&mut browser, selector, day::HOSTILE);
    }
    assert_shows(&mut browser, ".file summary", "<img src=x onerror=alert(2)>\\u{202e}");
    let found =
        "[window.hacked, document.scripts.length, document.querySelector('img, [onfocus], [onerror]')]";
    assert_eq!(browser.eval(found), serde_json::json!([null, 1, null]));
    assert_quiet(&browser);
}
