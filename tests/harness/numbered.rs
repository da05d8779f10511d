//! Thousands of links that are made with SQL and visited on many connections, for edges that cannot hold them all.

use std::net::SocketAddr;
use std::ops::Range;

use super::{Client, Postgres, Response, wait_for};

const CONNECTIONS: usize = 200;

impl Postgres {
    /// Makes the links `n0`, `n1` and so on. `long_url` is SQL, and may use the link's `number`.
    pub fn add_numbered(&self, numbers: Range<usize>, long_url: &str) {
        self.change(&format!(
            "INSERT INTO links (rev, seq, owner_id, created_at, code, long_url)
             SELECT rev, rev, 0, now(), 'n' || number, {long_url}
             FROM (SELECT nextval('revs') AS rev, number FROM generate_series({}, {}) AS number) AS numbered",
            numbers.start,
            numbers.end - 1
        ));
    }

    /// Sets the destination of the numbered links that meet `condition`. Both are SQL, and may use `number`.
    pub fn edit_numbered(&self, condition: &str, long_url: &str) {
        let with_number = |sql: &str| sql.replace("number", "substr(code, 2)::integer");
        self.edit_links(
            &format!("changed_at = now(), long_url = {}", with_number(long_url)),
            &format!("CASE WHEN code ~ '^n[0-9]+$' AND NOT deleted THEN {} END", with_number(condition)),
        );
    }
}

/// Requests each numbered link once.
pub fn visit_numbered(address: SocketAddr, numbers: &[usize]) -> Vec<Response> {
    let mut clients = Vec::from_iter((0..numbers.len().min(CONNECTIONS)).map(|_| Client::connect(address)));
    let mut responses = Vec::new();
    for numbers in numbers.chunks(CONNECTIONS) {
        for (client, number) in clients.iter_mut().zip(numbers) {
            client.send(format!("GET /n{number} HTTP/1.1\r\nHost: carom.test\r\n\r\n"));
        }
        responses.extend(clients[..numbers.len()].iter_mut().map(Client::read));
    }
    responses
}

/// Calls `check` with each link's response. A link that gets a 503, as it may on a busy machine, is requested again.
#[track_caller]
pub fn check_numbered(address: SocketAddr, numbers: impl IntoIterator<Item = usize>, check: impl Fn(usize, Response)) {
    let mut unanswered = Vec::from_iter(numbers);
    wait_for("every link to be answered", || {
        let numbers = std::mem::take(&mut unanswered);
        for (&number, response) in numbers.iter().zip(visit_numbered(address, &numbers)) {
            if response.status == 503 {
                unanswered.push(number);
            } else {
                check(number, response);
            }
        }
        unanswered.is_empty()
    });
}
