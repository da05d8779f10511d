//! A webhook's receiver, which checks signatures with the Standard Webhooks library.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use http::{HeaderMap, HeaderName};

use super::{Api, Value, json, wait_for};

#[derive(Clone)]
pub struct Delivery {
    /// The path and the query.
    pub target: String,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
    pub events: Vec<Value>,
    pub received_at: jiff::Timestamp,
    /// What the receiver answered.
    pub status: u16,
}

impl Delivery {
    pub fn is_signed_with(&self, secret: &str) -> bool {
        standardwebhooks::Webhook::new(secret).unwrap().verify(&self.body, &self.headers).is_ok()
    }
}

type Respond = Arc<dyn Fn(&Delivery) -> u16 + Send + Sync>;

struct State {
    respond: Respond,
    deliveries: Vec<Delivery>,
}

pub struct Hang {
    requests: Arc<AtomicUsize>,
    _release: std::sync::mpsc::Sender<()>,
}

impl Hang {
    /// How many requests have arrived.
    pub fn requests(&self) -> usize {
        self.requests.load(Ordering::SeqCst)
    }
}

/// It answers 204 until it is told otherwise.
pub struct Webhook {
    pub address: SocketAddr,
    state: Arc<Mutex<State>>,
}

impl Webhook {
    pub fn start() -> Self {
        Self::start_at(super::address())
    }

    pub fn start_at(address: SocketAddr) -> Self {
        let listener = TcpListener::bind(address).unwrap();
        let state = Arc::new(Mutex::new(State { respond: Arc::new(|_| 204), deliveries: Vec::new() }));
        let webhook = Self { address, state: state.clone() };
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let state = state.clone();
                std::thread::spawn(move || serve(stream, &state));
            }
        });
        webhook
    }

    pub fn url(&self) -> String {
        format!("http://{}/hook", self.address)
    }

    /// Adds a sink for this receiver, with `fields` over the defaults, and returns its secret.
    #[track_caller]
    pub fn add_sink(&self, api: &Api, name: &str, fields: Value) -> String {
        let mut sink = json!({"name": name, "kind": "webhook", "url": self.url()});
        sink.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        api.post("sinks", sink).is(201).json()["secret"].as_str().unwrap().into()
    }

    /// `respond` gives the status of each later request. It may block, to act as a slow receiver.
    pub fn respond_with(&self, respond: impl Fn(&Delivery) -> u16 + Send + Sync + 'static) {
        self.state.lock().unwrap().respond = Arc::new(respond);
    }

    /// Answers no request until the result is dropped, and then answers 204.
    pub fn hang(&self) -> Hang {
        let (release, released) = std::sync::mpsc::channel();
        let (released, requests) = (Mutex::new(released), Arc::<AtomicUsize>::default());
        let hang = Hang { requests: requests.clone(), _release: release };
        self.respond_with(move |_| {
            requests.fetch_add(1, Ordering::SeqCst);
            let _ = released.lock().unwrap().recv();
            204
        });
        hang
    }

    /// Every request that has been answered, with any status.
    pub fn deliveries(&self) -> Vec<Delivery> {
        self.state.lock().unwrap().deliveries.clone()
    }

    /// The events of the requests that were answered with a 2xx, in order and with any repeats.
    pub fn events(&self) -> Vec<Value> {
        let state = self.state.lock().unwrap();
        let accepted = state.deliveries.iter().filter(|delivery| delivery.status < 300);
        accepted.flat_map(|delivery| delivery.events.clone()).collect()
    }

    /// Waits for at least `count` different events, and returns them without repeats.
    #[track_caller]
    pub fn wait_for_events(&self, count: usize) -> Vec<Value> {
        let mut events = Vec::new();
        wait_for(&format!("{count} events"), || {
            let mut ids = std::collections::HashSet::new();
            events = self.events();
            events.retain(|event| ids.insert(event["id"].to_string()));
            events.len() >= count
        });
        events
    }
}

fn serve(stream: TcpStream, state: &Mutex<State>) -> Option<()> {
    let mut stream = BufReader::new(stream);
    loop {
        let mut delivery = read_request(&mut stream)?;
        let respond = state.lock().unwrap().respond.clone();
        delivery.status = respond(&delivery);
        let response = format!("HTTP/1.1 {} Status\r\nContent-Length: 0\r\n\r\n", delivery.status);
        state.lock().unwrap().deliveries.push(delivery);
        stream.get_mut().write_all(response.as_bytes()).ok()?;
    }
}

fn read_request(stream: &mut BufReader<TcpStream>) -> Option<Delivery> {
    let mut lines = stream.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty());
    let target = lines.next()?.split(' ').nth(1)?.to_owned();
    let mut headers = HeaderMap::new();
    for line in lines {
        let (name, value) = line.split_once(": ")?;
        headers.insert(name.parse::<HeaderName>().ok()?, value.parse().ok()?);
    }

    let mut body = vec![0; headers.get("content-length")?.to_str().ok()?.parse().ok()?];
    stream.read_exact(&mut body).ok()?;
    let received_at = jiff::Timestamp::now();
    let events = serde_json::from_slice::<Value>(&body).unwrap()["events"].as_array().unwrap().clone();
    Some(Delivery { target, headers, body, events, received_at, status: 0 })
}
