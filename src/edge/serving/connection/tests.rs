//! The connection's state machine, with no socket. Time passes only when a test says so.

use super::*;
use crate::edge::serving::testing::{TestEdge, link, request};

const GET: &str = "GET /sale HTTP/1.1\r\nHost: h\r\n\r\n";
const UNFINISHED_HEAD: &str = "GET /sale HTTP/1.1\r\nHost: h\r\nX: ";
const UNFINISHED_BODY: &str = "POST /api/v1/urls HTTP/1.1\r\nHost: h\r\nContent-Length: 9999\r\n\r\n";

/// A connection that was accepted at time 0, by an edge that has the link `sale`.
struct Client {
    connection: Connection,
    cx: Context,
    is_over_budget: bool,
    _edge: TestEdge,
}

impl Client {
    fn new() -> Self {
        let mut edge = TestEdge::new();
        edge.store(&link("sale"));
        let cx = Context::new(edge.shared.clone(), 0);
        Self { connection: Connection::new(0, Layers::default()), cx, is_over_budget: false, _edge: edge }
    }

    fn reconnect(&mut self, expects_proxy_header: bool) -> &mut Self {
        self.connection = Connection::new(0, Layers { proxy_header: expects_proxy_header, tls: false });
        self.at(0)
    }

    fn at(&mut self, now_ms: u64) -> &mut Self {
        self.cx.now_ms = now_ms;
        self
    }

    fn send(&mut self, text: &str) -> &mut Self {
        self.connection.receive(text.as_bytes(), &mut self.cx);
        self
    }

    /// Takes the connection's output, and completes the send.
    fn read(&mut self) -> String {
        let Some(output) = self.connection.take_output(&mut self.cx) else { return String::new() };
        self.connection.sent(&mut self.cx);
        String::from_utf8(output).unwrap()
    }

    /// Takes the connection's output, and leaves the send in flight.
    fn start_sending(&mut self) {
        self.connection.take_output(&mut self.cx).unwrap();
    }

    fn must_close(&mut self) -> bool {
        self.connection.check_timeouts(self.is_over_budget, &mut self.cx)
            || self.connection.ending() == Some(Ending::Close)
    }

    #[track_caller]
    fn expect_408_at(&mut self, deadline_ms: u64, cause: &str) {
        assert!(!self.at(deadline_ms - 1).must_close());
        assert_eq!(self.read(), "");

        assert!(!self.at(deadline_ms).must_close());
        let response = self.read();
        assert!(response.starts_with("HTTP/1.1 408 ") && response.contains(cause), "{response}");
        assert_eq!(self.connection.ending(), Some(Ending::Linger));
    }

    #[track_caller]
    fn expect_close_at(&mut self, deadline_ms: u64) {
        assert!(!self.at(deadline_ms - 1).must_close());
        assert!(self.at(deadline_ms).must_close());
    }

    /// Passes the connection through a snapshot's bytes, as an upgrade does.
    fn upgrade(&mut self) -> &mut Self {
        let old = std::mem::replace(&mut self.connection, Connection::new(0, Layers::default()));
        let bytes = postcard::to_stdvec(&old.into_snapshot(Vec::new())).unwrap();
        self.connection = Connection::from_snapshot(postcard::from_bytes(&bytes).unwrap());
        self.connection.resume(&mut self.cx);
        self
    }
}

#[test]
fn a_head_has_10_seconds_from_its_first_byte_however_it_trickles() {
    let mut client = Client::new();
    client.at(60_000).send(UNFINISHED_HEAD).at(65_000).send("x").at(69_000).send("x");
    client.expect_408_at(70_000, "head");
}

#[test]
fn a_proxy_header_has_10_seconds_from_the_accept() {
    let mut client = Client::new();
    client.reconnect(true).expect_408_at(10_000, "head");
    client.reconnect(true).at(9_000).send("PROXY TCP4 ").expect_408_at(10_000, "head");
}

#[test]
fn a_body_has_30_seconds_from_the_end_of_the_head_however_it_trickles() {
    let mut client = Client::new();
    client.at(5_000).send(UNFINISHED_BODY).at(20_000).send("x").at(34_000).send("x");
    client.expect_408_at(35_000, "body");
}

#[test]
fn a_client_has_30_seconds_to_read_a_response_whatever_it_sends_meanwhile() {
    let mut client = Client::new();
    client.at(5_000).send(GET).start_sending();
    client.at(20_000).send(GET).expect_close_at(35_000);
}

#[test]
fn an_idle_connection_is_closed_650_seconds_after_its_last_response() {
    let mut client = Client::new();
    client.expect_close_at(650_000);

    assert!(client.reconnect(false).at(600_000).send(GET).read().starts_with("HTTP/1.1 302 "));
    client.expect_close_at(1_250_000);
}

#[test]
fn a_rejected_client_has_3_seconds_to_close_whatever_it_sends_meanwhile() {
    let mut client = Client::new();
    assert!(client.at(5_000).send("not HTTP\r\n\r\n").read().starts_with("HTTP/1.1 400 "));
    assert_eq!(client.at(7_000).send(GET).read(), "");
    client.expect_close_at(8_000);
}

#[test]
fn over_the_buffer_budget_every_timeout_but_the_idle_one_is_1_second() {
    let mut client = Client { is_over_budget: true, ..Client::new() };
    client.reconnect(true).expect_408_at(1_000, "head");
    client.reconnect(false).send(UNFINISHED_HEAD).expect_408_at(1_000, "head");
    client.reconnect(false).send(UNFINISHED_BODY).expect_408_at(1_000, "body");
    // It is now lingering after the 408.
    client.expect_close_at(2_000);

    client.reconnect(false).send(GET).start_sending();
    client.expect_close_at(1_000);
    client.reconnect(false).expect_close_at(650_000);
}

#[test]
fn a_parked_request_is_not_timed_out_or_counted_as_stalled() {
    let mut client = Client { is_over_budget: true, ..Client::new() };
    for (target, wait) in [("/missing", Wait::Feed), ("/api/v1/urls", Wait::Writer)] {
        client.reconnect(false).send(&request("GET", target));
        assert_eq!(client.connection.take_wait(true), Some(wait));

        assert!(!client.at(1_000_000).must_close());
        assert_eq!(client.read(), "");
        assert_eq!((client.connection.stalled_ms(1_000_000), client.connection.is_quiet(1_000_000)), (None, false));
    }
}

#[test]
fn a_connection_in_the_middle_of_a_request_is_stalled_but_not_idle() {
    let mut client = Client::new();
    assert!(!client.connection.is_quiet(199) && client.connection.is_quiet(200));

    client.at(500).send(UNFINISHED_HEAD);
    assert_eq!((client.connection.stalled_ms(800), client.connection.is_quiet(800)), (Some(300), false));
    assert!(!client.reconnect(true).send("PROXY ").connection.is_quiet(800));
}

#[test]
fn an_upgrade_keeps_a_partial_proxy_header_the_clients_address_and_a_parked_miss() {
    let mut client = Client::new();
    client.reconnect(true).send("PROXY TCP4 192.0").upgrade().send(".2.1 192.0.2.2 1 443\r\n");
    client.send(&request("GET", "/missing")).send(GET);
    assert_eq!(client.connection.take_wait(true), Some(Wait::Feed));

    client.upgrade();
    assert_eq!(client.connection.transport.client, Some([192, 0, 2, 1].into()));
    assert_eq!(client.connection.take_wait(true), Some(Wait::Feed));
    client.connection.end_feed_wait(Freshness::Confirmed, &mut client.cx);
    let responses = client.read();
    assert!(responses.starts_with("HTTP/1.1 404 ") && responses.contains("HTTP/1.1 302 "), "{responses}");
}
