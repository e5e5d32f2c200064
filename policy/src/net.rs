//! What a grant may reach: its `--net` entries, and which addresses lie inward.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::{Component, Path, PathBuf};

use crate::settings::Network;
use crate::visible;

/// What an entry without a port opens.
const WEB_PORTS: [u16; 2] = [80, 443];

/// A name in lower case without a last dot, or an address in its canonical form.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Host {
    Name(String),
    Address(IpAddr),
}

impl Host {
    /// As it stands in a URL: an IPv6 address is in brackets.
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        if let Some(address) = text.strip_prefix('[').and_then(|text| text.strip_suffix(']')) {
            let address = address.parse::<Ipv6Addr>().map_err(|_| "that is not an IPv6 address")?;
            return Ok(Self::Address(address.to_canonical()));
        }
        if let Ok(address) = text.parse::<Ipv4Addr>() {
            return Ok(Self::Address(address.into()));
        }
        let name = text.strip_suffix('.').unwrap_or(text).to_ascii_lowercase();
        let is_label = |label: &str| {
            (1..=63).contains(&label.len())
                && !label.starts_with('-')
                && !label.ends_with('-')
                && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
        };
        if name.len() > 253 || !name.split('.').all(is_label) {
            return Err("a host is a name in ASCII letters, digits, hyphens and dots, or an address");
        }
        // Resolvers read 127.1, 0x7f000001 and 2130706433 as addresses.
        let last = name.rsplit('.').next().unwrap_or_default();
        if last.starts_with("0x") || last.bytes().all(|byte| byte.is_ascii_digit()) {
            return Err("an IPv4 address is four numbers from 0 to 255");
        }
        Ok(Self::Name(name))
    }

    /// The loopback addresses that this host stands for; none for any other host.
    pub fn loopback(&self) -> Vec<IpAddr> {
        match self {
            Self::Name(name) if name == "localhost" => {
                vec![Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()]
            }
            Self::Address(address) if address.is_loopback() => vec![*address],
            _ => Vec::new(),
        }
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Name(name) => f.write_str(name),
            Self::Address(IpAddr::V4(address)) => address.fmt(f),
            Self::Address(IpAddr::V6(address)) => write!(f, "[{address}]"),
        }
    }
}

/// `HOST[:PORT]` or `*.DOMAIN[:PORT]`.
#[derive(Clone, Debug)]
struct Pattern {
    host: Host,
    /// It covers the names beneath the host, and not the host itself.
    beneath: bool,
    port: Option<u16>,
}

impl Pattern {
    fn parse(text: &str) -> Result<Self, &'static str> {
        if text.contains('/') {
            return Err("write HOST or HOST:PORT, without a scheme or a path");
        }
        let (host, port) = match text.rsplit_once(':').filter(|_| !text.ends_with(']')) {
            Some((host, _)) if host.contains(':') && !host.starts_with('[') => {
                return Err("it has more than one colon; an IPv6 address goes in brackets, as in [::1]:5432");
            }
            Some((host, port)) => {
                let number = port.parse().ok().filter(|&number| number > 0 && !port.starts_with('+'));
                (host, Some(number.ok_or("a port is a number from 1 to 65535")?))
            }
            None => (text, None),
        };
        let domain = host.strip_prefix("*.");
        if domain.unwrap_or(host).contains('*') {
            return Err("a * stands only at the start and before a domain, as in *.example.org");
        }
        match Host::parse(domain.unwrap_or(host))? {
            Host::Address(_) if domain.is_some() => Err("a * stands before a domain, not an address"),
            host => Ok(Self { host, beneath: domain.is_some(), port }),
        }
    }

    fn names(&self, host: &Host) -> bool {
        match (&self.host, host) {
            (Host::Name(domain), Host::Name(name)) if self.beneath => {
                name.strip_suffix(domain).is_some_and(|label| label.ends_with('.'))
            }
            (own, host) => own == host,
        }
    }

    fn covers(&self, host: &Host, port: u16) -> bool {
        self.names(host) && self.port.map_or(WEB_PORTS.contains(&port), |own| own == port)
    }
}

/// Everything that one grant may connect to.
#[derive(Clone, Debug, Default)]
pub struct Reach {
    hosts: Vec<Pattern>,
    local: Vec<SocketAddr>,
    sockets: Vec<PathBuf>,
    private: Vec<Pattern>,
}

impl Reach {
    /// A grant's `entries` and the policy's standing ones. The error names the entry at fault.
    pub fn new(network: &Network, entries: &[String]) -> Result<Self, String> {
        let mut reach = Self::default();
        for entry in entries.iter().chain(&network.allow) {
            let members = match (entry.strip_prefix('@'), network.groups.get(entry.trim_start_matches('@'))) {
                (_, Some(members)) => members.as_slice(),
                (None, None) => std::slice::from_ref(entry),
                (Some(_), None) => {
                    return Err(malformed(entry, "the policy has no such group in network.groups"));
                }
            };
            for member in members {
                reach.add(member, network).map_err(|why| malformed(member, why))?;
            }
        }
        for entry in &network.private {
            reach.private.push(Pattern::parse(entry).map_err(|why| malformed(entry, why))?);
        }
        Ok(reach)
    }

    fn add(&mut self, entry: &str, network: &Network) -> Result<(), &'static str> {
        if let Some(path) = entry.strip_prefix("unix:") {
            let path = socket_path(path)?;
            if !network.sockets.iter().any(|listed| socket_path(listed) == Ok(path)) {
                return Err("the policy does not list that socket in network.sockets");
            }
            self.sockets.extend((!self.sockets.iter().any(|known| known == path)).then(|| path.to_owned()));
            return Ok(());
        }
        let pattern = Pattern::parse(entry)?;
        for address in pattern.host.loopback().into_iter().filter(|_| !pattern.beneath) {
            let port = pattern.port.ok_or("a local address needs its port, as in 127.0.0.1:5432")?;
            let address = SocketAddr::new(address, port);
            self.local.extend((!self.local.contains(&address)).then_some(address));
        }
        self.hosts.push(pattern);
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        self.hosts.is_empty() && self.sockets.is_empty()
    }

    /// The host's loopback ports that answer at the same address inside the sandbox.
    pub fn local_ports(&self) -> &[SocketAddr] {
        &self.local
    }

    pub fn sockets(&self) -> &[PathBuf] {
        &self.sockets
    }

    /// The granted ones among the loopback addresses that `host` stands for.
    pub fn local_addresses(&self, host: &Host, port: u16) -> Vec<SocketAddr> {
        let addresses = host.loopback().into_iter().map(|address| SocketAddr::new(address, port));
        addresses.filter(|address| self.local.contains(address)).collect()
    }

    /// Whether the grant names this destination. Until it does, the name is not even resolved.
    pub fn covers(&self, host: &Host, port: u16) -> bool {
        self.hosts.iter().any(|pattern| pattern.covers(host, port))
            || !self.local_addresses(host, port).is_empty()
    }

    /// Whether a covered `host` may turn out to be at `address`.
    pub fn admits(&self, host: &Host, address: SocketAddr) -> bool {
        let is_vouched =
            |pattern: &Pattern| pattern.names(host) && pattern.port.is_none_or(|port| port == address.port());
        match scope(address.ip()) {
            Scope::Public => true,
            // An address that the parent wrote out cannot be repointed, as a name can.
            Scope::Private | Scope::Loopback if matches!(host, Host::Address(_)) => true,
            _ => self.private.iter().any(is_vouched),
        }
    }
}

/// Checks every entry of a policy's `[network]` section.
pub fn check(network: &Network) -> Result<(), String> {
    let groups: Vec<_> = network.groups.keys().cloned().collect();
    Reach::new(network, &groups)?;
    for path in &network.sockets {
        socket_path(path).map_err(|why| malformed(path, why))?;
    }
    network.hosts.keys().try_for_each(|name| Host::parse(name).map(drop).map_err(|why| malformed(name, why)))
}

fn malformed(entry: &str, why: &str) -> String {
    format!("bad network entry `{}`: {why}", visible(entry))
}

fn socket_path(text: &str) -> Result<&Path, &'static str> {
    let path = Path::new(text);
    let is_plain = !text.contains('\0') && path.components().all(|part| part != Component::ParentDir);
    (path.is_absolute() && path.file_name().is_some() && is_plain)
        .then_some(path)
        .ok_or("a socket's path is absolute, without ..")
}

/// Where an address leads. All but `Public` are inward.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    Public,
    Loopback,
    Private,
    /// Link-local, a cloud's metadata service, multicast, unspecified or reserved.
    Special,
}

impl fmt::Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Public => "public",
            Self::Loopback => "loopback",
            Self::Private => "private",
            Self::Special => "link-local or reserved",
        })
    }
}

pub fn scope(address: IpAddr) -> Scope {
    let embedded = |high: u16, low: u16| scope(Ipv4Addr::from(u32::from(high) << 16 | u32::from(low)).into());
    match address.to_canonical() {
        IpAddr::V4(address) => match address.octets() {
            // Metadata services outside the link-local range.
            [100, 100, 100, 200] | [168, 63, 129, 16] | [192, 0, 0, _] => Scope::Special,
            [0 | 224.., ..] | [169, 254, ..] => Scope::Special,
            [127, ..] => Scope::Loopback,
            [10, ..] | [172, 16..=31, ..] | [192, 168, ..] | [100, 64..=127, ..] | [198, 18 | 19, ..] => {
                Scope::Private
            }
            // Ranges for documentation are never routed outside.
            [192, 0, 2, _] | [198, 51, 100, _] | [203, 0, 113, _] => Scope::Private,
            _ => Scope::Public,
        },
        IpAddr::V6(address) => match address.segments() {
            [0, 0, 0, 0, 0, 0, 0, 1] => Scope::Loopback,
            // NAT64 and 6to4 lead wherever the IPv4 address in them does.
            [0x64, 0xff9b, 0, 0, 0, 0, high, low] | [0x2002, high, low, ..] => embedded(high, low),
            // Metadata services, and Teredo.
            [0xfd00, 0xec2, ..] | [0xfd20, 0xce, ..] | [0x2001, 0, ..] => Scope::Special,
            [0xfc00..=0xfdff | 0xfec0..=0xfeff, ..] | [0x2001, 0xdb8, ..] => Scope::Private,
            [0x2000..=0x3fff, ..] => Scope::Public,
            _ => Scope::Special,
        },
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn strings(entries: &[&str]) -> Vec<String> {
        entries.iter().map(|&entry| entry.into()).collect()
    }

    fn reach(entries: &[&str]) -> Result<Reach, String> {
        let network = Network {
            groups: [("registries".into(), strings(&["index.example.org", "*.files.example.org"]))].into(),
            private: strings(&["mirror.example.org"]),
            sockets: strings(&["/run/db.sock"]),
            ..Network::default()
        };
        Reach::new(&network, &strings(entries))
    }

    #[test]
    fn an_entry_covers_what_it_names_and_nothing_beside_it() {
        let cases: [(&str, &[&str], &[&str]); 7] = [
            (
                "Example.org",
                &["example.org:80", "EXAMPLE.org.:443"],
                &["example.org:22", "a.example.org:443"],
            ),
            ("example.org:8080", &["example.org:8080"], &["example.org:443", "example.org.test:8080"]),
            (
                "*.example.org",
                &["a.example.org:443", "a.b.example.org:80"],
                &["example.org:443", "badexample.org:443"],
            ),
            ("registries", &["index.example.org:443", "a.files.example.org:443"], &["registries:443"]),
            ("@registries", &["index.example.org:443"], &["example.org:443"]),
            (
                "127.0.0.1:5432",
                &["localhost:5432", "[::ffff:127.0.0.1]:5432"],
                &["127.0.0.1:5433", "127.0.0.2:5432", "[::1]:5432"],
            ),
            ("localhost:5432", &["127.0.0.1:5432", "[::1]:5432"], &["localhost:80"]),
        ];
        for (entry, covered, not_covered) in cases {
            let covers = |target: &&str| {
                let (host, port) = target.rsplit_once(':').unwrap();
                reach(&[entry]).unwrap().covers(&Host::parse(host).unwrap(), port.parse().unwrap())
            };
            assert!(covered.iter().all(covers) && !not_covered.iter().any(covers), "{entry}");
        }
        assert!(reach(&[]).unwrap().is_empty());
        assert_eq!(
            reach(&["unix:/run//db.sock", "unix:/run/db.sock"]).unwrap().sockets(),
            [Path::new("/run/db.sock")]
        );
    }

    #[test]
    fn a_malformed_entry_is_named() {
        let entries = [
            "",
            ":80",
            "a:",
            "a:0",
            "a:65536",
            "a:+80",
            "a:http",
            "a b",
            "a..b",
            "-a",
            "*",
            "*:80",
            "a.*.org",
            "*a.org",
            "*.10.0.0.1",
            "https://example.org",
            "me@example.org",
            "añ.org",
            "::1",
            "[::1",
            "[a]:80",
            "300.1.1.1",
            "127.1:80",
            "0x7f000001",
            "010.0.0.1",
            "5432",
            "localhost",
            "127.0.0.1",
            "@nothing",
            "unix:",
            "unix:db.sock",
            "unix:/run/other.sock",
            "unix:/run/../run/db.sock",
        ];
        for entry in entries {
            assert!(reach(&[entry]).is_err_and(|error| error.contains(&format!("`{entry}`"))), "{entry}");
        }
    }

    #[test]
    fn addresses_are_classed_by_where_they_lead() {
        let classes = [
            (Scope::Public, "1.1.1.1 172.32.0.1 100.128.0.1 2606:4700::1 ::ffff:1.1.1.1 64:ff9b::101:101"),
            (Scope::Loopback, "127.0.0.1 127.9.9.9 ::1 ::ffff:127.0.0.1 64:ff9b::7f00:1"),
            (
                Scope::Private,
                "10.0.0.1 172.31.0.1 192.168.1.1 100.64.0.1 fd12::1 ::ffff:10.0.0.1 2002:a00:1::1",
            ),
            (
                Scope::Special,
                "0.0.0.0 169.254.169.254 100.100.100.200 224.0.0.1 255.255.255.255 :: ::127.0.0.1",
            ),
            (Scope::Special, "fe80::1 ff02::1 fd00:ec2::254 64:ff9b::a9fe:a9fe 64:ff9b:1::1 2001::1"),
        ];
        for (class, addresses) in classes {
            for address in addresses.split(' ') {
                assert_eq!(scope(address.parse().unwrap()), class, "{address}");
            }
        }
    }

    #[test]
    fn a_name_leads_inward_only_if_the_policy_says_so() {
        let admits = |host, address: &str| {
            reach(&[]).unwrap().admits(&Host::parse(host).unwrap(), address.parse().unwrap())
        };
        assert!(admits("example.org", "1.1.1.1:443") && !admits("example.org", "10.0.0.1:443"));
        assert!(admits("mirror.example.org", "10.0.0.1:443"));
        assert!(admits("10.0.0.1", "10.0.0.1:443") && !admits("169.254.0.1", "169.254.0.1:80"));
    }
}
