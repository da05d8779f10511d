//! Headless Chromium, driven through ChromeDriver.

use super::{Process, TempDir, Value, command, json, scratch, wait_for};

pub struct Browser {
    runtime: tokio::runtime::Runtime,
    http: reqwest::Client,
    session: String,
    _driver: Process,
    _dir: TempDir,
}

impl Browser {
    pub fn start() -> Self {
        Self::start_with("", &[])
    }

    /// Finds `host` at `address`, and accepts a chain in which a public key has this SHA-256 hash, given in base64.
    pub fn trusting(key_hash: &str, host: &str, address: std::net::IpAddr) -> Self {
        let trust = format!("--ignore-certificate-errors-spki-list={key_hash}");
        Self::start_with(&format!("MAP {host} {address}, "), &[&trust])
    }

    fn start_with(resolver_rules: &str, more_args: &[&str]) -> Self {
        let dir = scratch();
        let mut driver = Process::start(&mut command("chromedriver", &["--port=0"]), dir.path().join("log"));
        driver.wait_for_log("successfully on port");
        let port = driver.log().rsplit("port ").next().unwrap().trim().trim_end_matches('.').to_owned();
        let profile = format!("--user-data-dir={}", dir.path().join("profile").display());
        let mut args =
            vec!["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--no-proxy-server", &profile];
        args.extend([
            "--disable-background-networking",
            "--disable-component-update",
            "--disable-sync",
            "--disable-dev-shm-usage",
        ]);
        args.extend(more_args);
        // No other name resolves, and its own user agent would count as a bot's.
        let resolver_rules = format!("--host-resolver-rules={resolver_rules}MAP * ~NOTFOUND, EXCLUDE 127.*");
        args.push(&resolver_rules);
        args.push("--user-agent=Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/140.0.0.0 Safari/537.36");
        args.extend(rustix::process::geteuid().is_root().then_some("--no-sandbox"));
        let mut browser = Self {
            runtime: tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap(),
            http: reqwest::Client::builder().no_proxy().build().unwrap(),
            session: format!("http://127.0.0.1:{port}/session"),
            _driver: driver,
            _dir: dir,
        };
        let wanted = json!({"goog:chromeOptions": {"args": args}, "timeouts": {"implicit": 20_000}});
        let id = browser.call("", json!({"capabilities": {"alwaysMatch": wanted}}))["sessionId"].take();
        browser.session += &format!("/{}", id.as_str().unwrap());
        browser
    }

    #[track_caller]
    pub fn call(&self, path: &str, body: Value) -> Value {
        let request = self.http.post(format!("{}{path}", self.session)).json(&body);
        let mut answer: Value = self.runtime.block_on(async { request.send().await?.json().await }).unwrap();
        assert!(answer["value"]["error"].is_null(), "{path} {body}: {}", answer["value"]["message"]);
        answer["value"].take()
    }

    pub fn open(&self, url: &str) {
        self.call("/url", json!({"url": url}));
    }

    pub fn evaluate(&self, expression: &str) -> Value {
        self.call("/execute/sync", json!({"script": format!("return {expression}"), "args": []}))
    }

    #[track_caller]
    fn act(&self, selector: &str, action: &str, body: Value) {
        let found = self.call("/element", json!({"using": "css selector", "value": selector}));
        let id = found.as_object().unwrap().values().next().unwrap().as_str().unwrap();
        self.call(&format!("/element/{id}/{action}"), body);
    }

    #[track_caller]
    pub fn click(&self, selector: &str) {
        self.act(selector, "click", json!({}));
    }

    /// Clicks something that loads a page, and waits for that page.
    #[track_caller]
    pub fn follow(&self, selector: &str) {
        self.evaluate("window.isOld = true");
        self.click(selector);
        wait_for("the next page", || self.evaluate("!window.isOld && document.readyState == 'complete'") == true);
    }

    #[track_caller]
    pub fn fill(&self, selector: &str, text: &str) {
        self.act(selector, "clear", json!({}));
        self.act(selector, "value", json!({"text": text}));
    }

    pub fn text(&self, selector: &str) -> String {
        self.evaluate(&format!("document.querySelector({selector:?})?.innerText ?? ''")).as_str().unwrap().into()
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        let _ = self.runtime.block_on(async { self.http.delete(&self.session).send().await });
    }
}
