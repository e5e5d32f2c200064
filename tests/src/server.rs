//! Loopback servers for tests of the network.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::path::PathBuf;
use std::sync::atomic::{AtomicU16, Ordering};
use std::sync::{Arc, Mutex};
use std::{fs, thread};

/// Serves on `127.0.0.1` until the test process ends.
pub struct Server {
    pub port: u16,
    heard: Arc<Mutex<Vec<String>>>,
}

impl Server {
    /// Calls `serve` for each connection, on a thread of its own. What it is given to `hear` is kept.
    pub fn tcp(serve: impl Fn(TcpStream, &dyn Fn(String)) -> io::Result<()> + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let server = Self { port: listener.local_addr().unwrap().port(), heard: Arc::default() };
        let shared = Arc::new((serve, server.heard.clone()));
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let shared = shared.clone();
                thread::spawn(move || shared.0(stream, &|text| shared.1.lock().unwrap().push(text)));
            }
        });
        server
    }

    /// Answers each request with the status (and any header lines after it) and body that `answer`
    /// gives for its target and body. It hears the heads.
    pub fn http(answer: impl Fn(&str, Vec<u8>) -> (String, Vec<u8>) + Send + Sync + 'static) -> Self {
        Self::tcp(move |mut stream, hear| {
            let head = read_head(&stream)?;
            let length = head
                .to_lowercase()
                .lines()
                .find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
            let mut body = vec![0; length.unwrap_or(0)];
            stream.read_exact(&mut body)?;
            let (status, body) = answer(head.split(' ').nth(1).unwrap_or_default(), body);
            hear(head);
            write!(
                stream,
                "HTTP/1.1 {status}\r\nContent-Length: {}\r\nConnection: close\r\n\r\n",
                body.len()
            )?;
            stream.write_all(&body)
        })
    }

    /// Answers every request with `text`.
    pub fn saying(text: &'static str) -> Self {
        Self::http(move |_, _| ("200 OK".into(), text.into()))
    }

    /// Serves the files under `root`, and a folder's `index.html`.
    pub fn files(root: PathBuf) -> Self {
        Self::http(move |target, _| {
            let path = root.join(target.split('?').next().unwrap_or_default().trim_start_matches('/'));
            let kind = if path.is_dir() { "text/html" } else { "application/octet-stream" };
            match fs::read(&path).or_else(|_| fs::read(path.join("index.html"))) {
                Ok(content) => (format!("200 OK\r\nContent-Type: {kind}"), content),
                Err(_) => ("404 Not Found".into(), Vec::new()),
            }
        })
    }

    pub fn heard(&self) -> Vec<String> {
        self.heard.lock().unwrap().clone()
    }
}

/// An HTTP request's head, and not a byte more.
pub fn read_head(stream: &TcpStream) -> io::Result<String> {
    let (mut reader, mut head) = (BufReader::with_capacity(1, stream), String::new());
    while reader.read_line(&mut head)? > 0 && !head.ends_with("\r\n\r\n") {}
    Ok(head)
}

/// A port of `127.0.0.1` that nothing has now. It lies below the range from which the kernel picks ports, and no
/// other call in this process gives it.
pub fn free_port() -> u16 {
    static CALLS: AtomicU16 = AtomicU16::new(0);
    let next = || 10_000 + (std::process::id() % 200) as u16 * 100 + CALLS.fetch_add(1, Ordering::Relaxed);
    std::iter::repeat_with(next).find(|port| TcpListener::bind((Ipv4Addr::LOCALHOST, *port)).is_ok()).unwrap()
}
