//! An HTTP client that sends exactly the bytes that it is given.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};

use super::{PATIENCE, Value, json, wait_for};

pub struct Client<S = TcpStream>(pub BufReader<S>);

#[derive(Debug)]
pub struct Response {
    pub status: u16,
    pub headers: Vec<(String, String)>,
    pub body: String,
}

impl Client {
    pub fn connect(address: SocketAddr) -> Self {
        Self::over(TcpStream::connect(address).unwrap())
    }

    pub fn over(stream: TcpStream) -> Self {
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream.set_nodelay(true).unwrap();
        Self(BufReader::new(stream))
    }
}

impl<S: Read + Write> Client<S> {
    pub fn send(&mut self, bytes: impl AsRef<[u8]>) -> &mut Self {
        self.0.get_mut().write_all(bytes.as_ref()).unwrap();
        self
    }

    fn line(&mut self) -> String {
        let mut line = String::new();
        self.0.read_line(&mut line).unwrap();
        line.strip_suffix("\r\n").unwrap_or_else(|| panic!("the connection ended after {line:?}")).into()
    }

    pub fn read_head(&mut self) -> Response {
        let status = self.line().strip_prefix("HTTP/1.1 ").expect("a status line")[..3].parse().unwrap();
        let headers = std::iter::from_fn(|| {
            self.line().split_once(": ").map(|(name, value)| (name.to_lowercase(), value.into()))
        })
        .collect();
        Response { status, headers, body: String::new() }
    }

    pub fn read(&mut self) -> Response {
        let response = self.read_head();
        let mut body = vec![0; response.header("content-length").map_or(0, |len| len.parse().unwrap())];
        self.0.read_exact(&mut body).unwrap();
        Response { body: String::from_utf8_lossy(&body).into_owned(), ..response }
    }

    /// `headers` are whole lines. A `Host` among them replaces the default.
    pub fn request(&mut self, method: &str, target: &str, headers: &str, body: &str) -> Response {
        let host = if headers.contains("Host:") { "" } else { "Host: carom.test\r\n" };
        let length = if body.is_empty() { String::new() } else { format!("Content-Length: {}\r\n", body.len()) };
        self.send(format!("{method} {target} HTTP/1.1\r\n{host}{headers}{length}\r\n{body}"));
        if method == "HEAD" { self.read_head() } else { self.read() }
    }

    pub fn get(&mut self, target: &str) -> Response {
        self.request("GET", target, "", "")
    }

    /// `None` if the connection ends first.
    pub fn try_status(&mut self) -> Option<u16> {
        self.0.fill_buf().is_ok_and(|bytes| !bytes.is_empty()).then(|| self.read().status)
    }

    /// Whether the server closes the connection cleanly, without sending more bytes.
    pub fn is_closed(&mut self) -> bool {
        matches!(self.0.fill_buf(), Ok([]))
    }
}

impl Response {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|(found, _)| found == name).map(|(_, value)| value.as_str())
    }

    #[track_caller]
    pub fn is(self, status: u16) -> Self {
        assert_eq!(self.status, status, "{self:.2000?}");
        self
    }

    #[track_caller]
    pub fn leads_to(self, location: &str) -> Self {
        assert_eq!(self.header("location"), Some(location), "{self:?}");
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap_or_else(|_| panic!("not JSON: {self:?}"))
    }

    #[track_caller]
    pub fn problem(self, status: u16, expected_text: &str) -> Self {
        assert_eq!((self.status, self.header("content-type")), (status, Some("application/problem+json")), "{self:?}");
        assert_eq!(self.json()["status"], status);
        assert!(
            self.json()["detail"].as_str().unwrap().contains(expected_text),
            "wanted {expected_text:?} in {}",
            self.body
        );
        self
    }
}

/// Sends API requests with one key, each on a new connection.
#[derive(Clone)]
pub struct Api {
    pub address: SocketAddr,
    pub headers: String,
}

impl Api {
    pub fn new(address: SocketAddr, key: &str) -> Self {
        Self { address, headers: format!("Authorization: Bearer {key}\r\n") }
    }

    pub fn call(&self, method: &str, path: &str, body: impl ToString) -> Response {
        Client::connect(self.address).request(method, &format!("/api/v1/{path}"), &self.headers, &body.to_string())
    }

    pub fn get(&self, path: &str) -> Response {
        self.call("GET", path, "")
    }

    pub fn post(&self, path: &str, body: Value) -> Response {
        self.call("POST", path, body)
    }

    pub fn patch(&self, path: &str, body: Value) -> Response {
        self.call("PATCH", path, body)
    }

    pub fn delete(&self, path: &str) -> Response {
        self.call("DELETE", path, "")
    }

    /// The same caller, with one more header.
    pub fn with(&self, header: &str) -> Self {
        Self { address: self.address, headers: format!("{}{header}\r\n", self.headers) }
    }

    /// The codes on every page of a list.
    pub fn codes(&self, query: &str) -> Vec<String> {
        let (mut codes, mut cursor) = (Vec::new(), String::new());
        loop {
            let page = self.get(&format!("urls?{query}{cursor}")).is(200).json();
            codes.extend(
                page["links"].as_array().unwrap().iter().map(|link| link["short_code"].as_str().unwrap().to_owned()),
            );
            let Some(next) = page["next_cursor"].as_str() else { return codes };
            cursor = format!("&cursor={next}");
        }
    }

    /// Makes a link, and returns the path of its short URL.
    #[track_caller]
    pub fn create(&self, link: Value) -> String {
        let link = self.post("urls", link).is(201).json();
        link["short_url"].as_str().unwrap().parse::<url::Url>().unwrap().path().into()
    }

    #[track_caller]
    pub fn shorten(&self, long_url: &str) -> String {
        self.create(json!({"long_url": long_url}))
    }

    pub fn clicks(&self, path: &str) -> u64 {
        self.get(&format!("urls/{}/stats", path[1..].replace('/', "%2F"))).is(200).json()["clicks"].as_u64().unwrap()
    }

    /// Waits for the count to reach `expected`, which it must not pass.
    #[track_caller]
    pub fn expect_clicks(&self, path: &str, expected: u64) {
        wait_for("clicks to arrive", || self.clicks(path) >= expected);
        assert_eq!(self.clicks(path), expected);
    }
}
