//! A session of the console, without a browser.

use std::net::SocketAddr;

use super::{Client, Response, Stack};

pub struct Session {
    address: SocketAddr,
    cookie: String,
}

fn cookie_of(response: &Response) -> &str {
    response.header("set-cookie").unwrap().split(';').next().unwrap()
}

impl Session {
    pub fn sign_in(stack: &Stack, key: &str) -> Self {
        let nobody = Self { address: stack.edge.address, cookie: "none=1".into() };
        let response = nobody.post("/-/sign-in", &[("key", key)]).is(303);
        Self { cookie: cookie_of(&response).into(), ..nobody }
    }

    pub fn get(&self, target: &str) -> Response {
        Client::connect(self.address).request("GET", target, &format!("Cookie: {}\r\n", self.cookie), "")
    }

    pub fn post(&self, target: &str, fields: &[(&str, &str)]) -> Response {
        let body = url::form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish();
        let headers = format!("Sec-Fetch-Site: same-origin\r\nCookie: {}\r\n", self.cookie);
        Client::connect(self.address).request("POST", target, &headers, &body)
    }
}
