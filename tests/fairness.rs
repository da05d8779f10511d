//! A caller that asks for too much waits behind its own calls, and is the only one to be refused.

use std::net::SocketAddr;

use crate::harness::*;

const FORM: &str = "Sec-Fetch-Site: same-origin\r\nContent-Type: application/x-www-form-urlencoded\r\n";

fn key_of(api: &Api) -> &str {
    api.headers.trim_end().rsplit(' ').next().unwrap()
}

fn at(address: SocketAddr, api: &Api) -> Api {
    Api { address, ..api.clone() }
}

/// Sends a call, and leaves its response to be read later or never.
fn begin(api: &Api, method: &str, path: &str, body: &str) -> Client {
    let head = format!("{method} /api/v1/{path} HTTP/1.1\r\nHost: h\r\n{}", api.headers);
    let mut client = Client::connect(api.address);
    client.send(format!("{head}Content-Length: {}\r\n\r\n{body}", body.len()));
    client
}

fn refusals(edge: &Edge, kind: &str) -> f64 {
    edge.metric(&format!("answers_total{{kind=\"{kind}\",status=\"503\"}}"))
}

/// The `Cookie` line of a new session.
fn sign_in(address: SocketAddr, key: &str) -> String {
    let answer = Client::connect(address).request("POST", "/-/sign-in", FORM, &format!("key={key}")).is(303);
    format!("Cookie: {}\r\n", answer.header("set-cookie").unwrap().split(';').next().unwrap())
}

/// Takes all four of the calls that a writer lets a key have in progress, with bodies that never come.
fn stall(writer: &Writer, api: &Api) -> [Client; 4] {
    let head = format!("POST /api/v1/bulk HTTP/1.1\r\nHost: h\r\n{}", api.headers);
    [(); 4].map(|()| {
        let mut client = Client::connect(writer.address);
        client.send(format!("{head}Content-Length: 9\r\nExpect: 100-continue\r\n\r\n")).read_head().is(100);
        client
    })
}

#[test]
fn unread_responses_hold_up_only_the_key_that_asked_for_them() {
    let stack = Stack::with(&["--yourls-api"], &[]);
    let other = stack.user("other");
    let link = json!({"long_url": format!("https://shop.example/{}", "x".repeat(32_000))});

    let check = |address: SocketAddr, owner: &str| {
        let (greedy, other) = (at(address, &stack.user(owner)), at(address, &other));
        greedy.post("bulk", json!({"links": vec![&link; 100]})).is(200);
        let cookie = sign_in(address, key_of(&greedy));
        let console = || Client::connect(address).request("GET", "/-/analytics", &cookie, "");
        let form = format!("action=db-stats&signature={}", key_of(&greedy));
        let yourls = || Client::connect(address).request("POST", "/yourls-api.php", FORM, &form);
        assert_eq!(console().is(200).header("carom-key-id"), None);

        // More on each connection than the kernel's buffers take.
        let lists = format!("GET /api/v1/urls?limit=1000 HTTP/1.1\r\nHost: h\r\n{}\r\n", greedy.headers).repeat(10);
        let mut unread: Vec<Client> = (0..12).map(|_| Client::connect(address)).collect();
        for client in &mut unread {
            client.send(&lists);
        }

        // A key has one queue, whichever way it calls.
        std::thread::scope(|scope| {
            scope.spawn(|| wait_for("the console to be refused", || console().status == 429));
            scope.spawn(|| wait_for("YOURLS to be refused", || yourls().status == 429));
            wait_for("the API to be refused", || {
                let answer = greedy.get("stats");
                answer.status == 429 && answer.problem(429, "in progress").header("retry-after") == Some("1")
            });
        });
        other.get("urls").is(200);
        other.shorten("https://shop.example/a");
        greedy.shorten("https://shop.example/a");

        drop(unread);
        wait_for("the key to be served again", || greedy.get("stats").status == 200);
    };
    std::thread::scope(|scope| {
        scope.spawn(|| check(stack.edge.address, "through the edge"));
        scope.spawn(|| check(stack.writer.address, "straight to the writer"));
    });
}

#[test]
fn a_key_that_fills_an_edges_buffers_or_queues_gets_no_other_call_refused() {
    let stack = Stack::start();
    let (greedy, other) = (stack.user("greedy"), stack.user("other"));
    let large = json!({"links": vec![json!({"long_url": format!("https://shop.example/{}", "x".repeat(25_000))}); 4]});

    for (limit, calls, body, is_over_limit) in [
        ("--buffered-bytes-max=1600000", 30, large.to_string(), true),
        ("--parked-max=32", 60, "{}".into(), true),
        // More than the forwarder has turns.
        ("--parked-max=4096", 300, "{}".into(), false),
    ] {
        let edge = Edge::launch(&[stack.writer.address], &stack.edge_key, &["--cores", "0", limit]).ready();
        let (greedy, other) = (at(edge.address, &greedy), at(edge.address, &other));
        wait_for("the key's earlier calls to end", || greedy.get("urls?limit=1").status == 200);
        other.get("urls?limit=1").is(200);

        let stalled = stall(&stack.writer, &greedy);
        let mut waiting: Vec<Client> = (0..calls).map(|_| begin(&greedy, "POST", "bulk", &body)).collect();
        if is_over_limit {
            // A call that is refused while its body arrives is counted as a visit.
            wait_for("the limit to be reached", || refusals(&edge, "api") + refusals(&edge, "visit") > 0.0);
        }
        other.post("bulk", large.clone()).is(200);
        other.shorten("https://shop.example/a");

        // The calls that were waiting run once there is room.
        drop(stalled);
        assert!(waiting.iter_mut().any(|client| matches!(client.read().status, 200 | 400)), "{limit}");
    }
}

#[test]
fn an_address_that_fills_the_queue_of_misses_gets_no_other_miss_refused() {
    let stack = Stack::with(&[], &["--cores", "0", "--parked-max", "16", "--trusted-proxy", "127.0.0.0/8"]);
    let miss = |address: &str| {
        let mut client = stack.edge.connect();
        client.send(format!("GET /unknown HTTP/1.1\r\nHost: h\r\nX-Forwarded-For: {address}\r\n\r\n"));
        client
    };
    let refused = || refusals(&stack.edge, "visit");

    // On a busy machine the writer may be stopped for longer than any miss waits, and then this tries again.
    wait_for("another address's miss to be confirmed", || {
        stack.edge.catch_up();
        let refused_before = refused();
        stack.writer.process.signal(Signal::STOP);
        let _flood: Vec<Client> = (0..40).map(|_| miss("192.0.2.1")).collect();
        wait_for("the queue to be full", || refused() > refused_before);

        let mut other = miss("192.0.2.2");
        // The one loop takes connections in order, so it has read that miss once it has answered this.
        stack.edge.get("/robots.txt");
        stack.writer.process.signal(Signal::CONT);
        other.read().status == 404
    });
}

#[test]
fn a_client_with_many_connections_is_queued_and_not_refused() {
    let stack = Stack::start();
    let user = stack.user("busy");
    let path = format!("urls{}", user.shorten("https://shop.example/a"));

    for api in [at(stack.edge.address, &user), at(stack.writer.address, &user)] {
        for (count, method, path, body, status) in [
            (300, "POST", "urls", r#"{"long_url": "https://shop.example/b"}"#, 201),
            (64, "GET", &path, "", 200),
            (16, "PATCH", &path, r#"{"title": "Sale"}"#, 200),
        ] {
            let clients: Vec<Client> = (0..count).map(|_| begin(&api, method, path, body)).collect();
            for mut client in clients {
                client.read().is(status);
            }
        }
    }
}

#[test]
fn every_call_without_a_key_is_rate_limited_and_keys_at_that_address_are_not() {
    let stack = Stack::with(&["--anonymous", "--yourls-api"], &["--trusted-proxy", "127.0.0.0/8"]);
    let link = stack.nobody().post("urls", json!({"long_url": "https://shop.example/a"})).is(201).json();
    let (code, token) = (link["short_code"].as_str().unwrap(), link["manage_token"].as_str().unwrap());
    let (bearer, qr) = (Api::new(stack.edge.address, token), format!("urls/{code}/qr"));
    let mut client = stack.edge.connect();

    let mut use_up = || (0..).take_while(|_| client.get("/api/v1/urls").status == 401).count();
    assert!(use_up() >= 599);

    // The bucket refills all the time, so each of these is tried straight after it has been emptied.
    wait_for("a QR code to be refused", || {
        use_up();
        let answer = bearer.get(&qr);
        answer.status == 429 && answer.problem(429, "calls without a key").header("retry-after").is_some()
    });
    wait_for("a page to be refused", || {
        use_up();
        let page = stack.edge.get(&format!("/-/link?token={token}"));
        page.status == 429 && page.header("content-type").unwrap().starts_with("text/html")
    });

    bearer.with("X-Forwarded-For: 192.0.2.1").get(&qr).is(200);
    let form = format!("action=db-stats&signature={}", stack.admin_key);
    for _ in 0..5 {
        use_up();
        stack.api.get(&qr).is(200);
        stack.edge.connect().request("POST", "/yourls-api.php", FORM, &form).is(200);
        stack.edge.get("/-/console.css").is(200);
        let cookie = sign_in(stack.edge.address, &stack.admin_key);
        stack.edge.connect().request("GET", "/-/", &cookie, "").is(200);
    }
}

#[test]
fn one_callers_uploads_are_bounded_across_all_cores() {
    let stack = Stack::start();
    let (greedy, other) = (stack.user("greedy"), stack.user("other"));
    let largest = format!("{{\"links\": []}}{}", " ".repeat(4_190_000));
    for api in [&greedy, &other] {
        api.get("urls").is(200);
    }

    let head = format!("POST /api/v1/bulk HTTP/1.1\r\nHost: h\r\n{}Content-Length: 4190001\r\n\r\n", greedy.headers);
    let begin_upload = || {
        let mut client = stack.edge.connect();
        client.send(&head).send(&largest[..4_190_000]).0.get_ref().set_nonblocking(true).unwrap();
        client
    };
    let mut unfinished: Vec<Client> = (0..8).map(|_| begin_upload()).collect();
    wait_for("a ninth to be refused", || {
        // If the ninth overtook the end of one of the eight, that one was refused instead.
        for client in unfinished.iter_mut().filter(|client| client.0.get_ref().peek(&mut [0]).is_ok()) {
            *client = begin_upload();
        }
        let answer = greedy.call("POST", "bulk", &largest);
        answer.status == 429 && answer.problem(429, "32 MiB").header("retry-after") == Some("1")
    });
    other.call("POST", "bulk", &largest).is(200);
    greedy.shorten("https://shop.example/a");

    drop(unfinished);
    wait_for("its bytes to be given back", || greedy.call("POST", "bulk", &largest).status == 200);
}

#[test]
fn a_request_that_would_take_far_more_memory_than_any_valid_one_is_refused_unparsed() {
    let stack = Stack::with(&["--yourls-api"], &[]);
    let api = stack.api.with("Idempotency-Key: 1");

    api.post("bulk", json!({"links": [vec![0; 100_001]]})).problem(400, "100000 values");
    api.post("bulk", json!({"links": [vec![json!({}); 10_000]]})).problem(400, "10000 objects");
    // Neither the fullest valid call, nor punctuation inside strings, comes to that many.
    let tags: Vec<String> = (0..50).map(|number| number.to_string()).collect();
    let link = json!({"long_url": "https://shop.example/", "title": format!("\"{}", ",".repeat(200)), "tags": tags});
    assert!(
        api.post("bulk", json!({"links": vec![link; 1000]})).is(200).json()["results"][999]["short_code"].is_string()
    );

    let form = "a=b&".repeat(140_000);
    stack.edge.connect().request("POST", "/-/sign-in", FORM, &form).is(413);
    stack.edge.connect().request("POST", "/yourls-api.php", FORM, &form).problem(413, "512 KiB");

    // A writer takes the largest head that an edge does, and little more.
    stack.api.with(&format!("Cookie: {}", "x".repeat(65_000))).get("urls").is(200);
    let mut client = Client::connect(stack.writer.address);
    client.send(format!("GET / HTTP/1.1\r\nCookie: {}", "x".repeat(140_000))).read_head().is(431);
}
