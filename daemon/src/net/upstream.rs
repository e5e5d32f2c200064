//! The user's own proxy, and the variables that point commands at the gate's instead.

use std::ffi::{OsStr, OsString};
use std::net::SocketAddr;

use hyper::Uri;
use hyper::header::HeaderValue;
use hyper_util::client::proxy::matcher::Matcher;
use portero_policy::net::{Host, Reach};

type Environment = [(OsString, OsString)];

/// Tools' own settings come too, because they outrank the common ones in those tools' files.
const PROXY_VARIABLES: [&str; 7] = [
    "http_proxy",
    "https_proxy",
    "HTTP_PROXY",
    "HTTPS_PROXY",
    "CARGO_HTTP_PROXY",
    "npm_config_proxy",
    "npm_config_https_proxy",
];
const EXCEPTION_VARIABLES: [&str; 3] = ["no_proxy", "NO_PROXY", "npm_config_noproxy"];

const JAVA_OPTIONS: &str = "JAVA_TOOL_OPTIONS";

/// The proxy settings of the parent. They may hold a password, so they are kept only in memory.
pub struct Upstream(Matcher);

/// The proxy to use for one destination.
pub struct Via {
    pub host: String,
    pub port: u16,
    pub authorization: Option<HeaderValue>,
}

impl Upstream {
    pub fn new(env: &Environment) -> Self {
        let get = |name: &str| {
            let value =
                |name: &str| env.iter().find(|(key, value)| key == name && !value.is_empty())?.1.to_str();
            let names = [name.to_owned(), name.to_uppercase()];
            let url = names.iter().find_map(|name| value(name)).unwrap_or_default();
            // A grant from before a restart has lost the password, which the daemon may have been started with.
            let mut own = names.iter().filter_map(|name| std::env::var(name).ok());
            own.find(|own| without_password(name, own) == url).unwrap_or_else(|| url.to_owned())
        };
        let proxies =
            Matcher::builder().http(get("http_proxy")).https(get("https_proxy")).all(get("all_proxy"));
        Self(proxies.no(get("no_proxy")).build())
    }

    pub fn via(&self, host: &Host, port: u16, is_tunnel: bool) -> Result<Option<Via>, String> {
        let scheme = if is_tunnel { "https" } else { "http" };
        let target: Uri = format!("{scheme}://{host}:{port}/").parse().map_err(|error| format!("{error}"))?;
        let Some(proxy) = self.0.intercept(&target) else { return Ok(None) };
        let uri = proxy.uri();
        if uri.scheme_str() != Some("http") {
            return Err(format!(
                "your own proxy is {}://, and only http:// is supported",
                uri.scheme_str().unwrap_or("?")
            ));
        }
        let host = uri.host().unwrap_or_default().trim_matches(['[', ']']).to_owned();
        Ok(Some(Via { host, port: uri.port_u16().unwrap_or(80), authorization: proxy.basic_auth().cloned() }))
    }
}

/// A variable that names a proxy, which no command could reach, and perhaps its password.
pub fn names_proxy(name: &OsStr) -> bool {
    let name = name.as_encoded_bytes();
    let others = ["all_proxy", "ftp_proxy", "pip_proxy", "yarn_http_proxy", "yarn_https_proxy"];
    PROXY_VARIABLES.iter().chain(&others).any(|known| name.eq_ignore_ascii_case(known.as_bytes()))
}

/// A variable's value as it may be stored. The proxy stays in it, so that a restart never bypasses that.
pub fn without_password(name: &str, value: &str) -> String {
    let Some((user, host)) = value.rsplit_once('@').filter(|_| names_proxy(name.as_ref())) else {
        return value.to_owned();
    };
    user.split_once("://").map_or_else(|| host.to_owned(), |(scheme, _)| format!("{scheme}://{host}"))
}

/// Points a command at `proxy` for all but loopback, which is its own or a granted port.
pub fn point_at(proxy: SocketAddr, reach: &Reach, env: &mut Vec<(OsString, OsString)>) {
    let mut direct = vec!["localhost".to_owned(), "127.0.0.1".into(), "::1".into(), "0.0.0.0".into()];
    for address in reach.local_ports().iter().map(|address| address.ip().to_string()) {
        direct.extend((!direct.contains(&address)).then_some(address));
    }
    let java = java_options(proxy, &direct, env);
    let (url, direct) = (format!("http://{proxy}"), direct.join(","));
    let proxies = PROXY_VARIABLES.map(|name| (name, url.as_str()));
    let exceptions = EXCEPTION_VARIABLES.map(|name| (name, direct.as_str()));
    let ours = [&proxies[..], &exceptions, &[("NODE_USE_ENV_PROXY", "1"), (JAVA_OPTIONS, &java)]].concat();
    env.retain(|(name, _)| !ours.iter().any(|(own, _)| name.eq_ignore_ascii_case(own)));
    env.extend(ours.into_iter().map(|(name, value)| (name.into(), value.into())));
}

/// The JVM reads no proxy variable. Of two settings of a property, the later counts.
fn java_options(proxy: SocketAddr, direct: &[String], env: &Environment) -> String {
    let own = env
        .iter()
        .find(|(name, _)| name == JAVA_OPTIONS)
        .map(|(_, own)| format!("{} ", own.to_string_lossy()));
    let (host, port) = (proxy.ip(), proxy.port());
    format!(
        "{}-Dhttp.proxyHost={host} -Dhttp.proxyPort={port} -Dhttps.proxyHost={host} -Dhttps.proxyPort={port} \
         -Dhttp.nonProxyHosts={}|[::1] -Daether.connector.http.useSystemProperties=true",
        own.unwrap_or_default(),
        direct.join("|")
    )
}
