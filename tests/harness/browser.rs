//! Headless Chromium, driven through ChromeDriver.

use std::path::Path;

use base64::prelude::*;

use super::{CAROM, Process, TempDir, Value, command, json, scratch, wait_for};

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

/// What a person's device is like, and what they can see and reach on it.
impl Browser {
    pub const DESKTOP: [u32; 2] = [1280, 800];
    pub const PHONE: [u32; 2] = [360, 740];

    /// Sends a command of the Chrome DevTools Protocol.
    #[track_caller]
    pub fn devtools(&self, name: &str, parameters: Value) -> Value {
        self.call("/goog/cdp/execute", json!({"cmd": name, "params": parameters}))
    }

    pub fn set_time_zone(&self, name: &str) {
        self.devtools("Emulation.setTimezoneOverride", json!({"timezoneId": name}));
    }

    pub fn set_screen(&self, [width, height]: [u32; 2]) {
        let screen = json!({"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false});
        self.devtools("Emulation.setDeviceMetricsOverride", screen);
    }

    /// `scheme` is `light` or `dark`.
    pub fn set_color_scheme(&self, scheme: &str) {
        let features = json!([{"name": "prefers-color-scheme", "value": scheme}]);
        self.devtools("Emulation.setEmulatedMedia", json!({"features": features}));
    }

    /// Fills in the sign-in page, which must be open.
    #[track_caller]
    pub fn sign_in(&self, key: &str) {
        self.fill("#key", key);
        self.follow("main button");
    }

    /// For inputs such as dates and colours, whose keys depend on the browser's language.
    #[track_caller]
    pub fn set_value(&self, selector: &str, value: &str) {
        self.evaluate(&format!(
            "Object.assign(document.querySelector({selector:?}), {{value: {value:?}}})
                .dispatchEvent(new Event('change', {{bubbles: true}}))"
        ));
    }

    #[track_caller]
    pub fn value(&self, selector: &str) -> String {
        self.evaluate(&format!("document.querySelector({selector:?}).value")).as_str().unwrap().into()
    }

    /// The path and the query of the open page.
    pub fn target(&self) -> String {
        self.evaluate("location.pathname + location.search").as_str().unwrap().into()
    }

    /// `key` is `Tab`, `Enter` or `Escape`.
    pub fn press(&self, key: &str) {
        let code = match key {
            "Tab" => "\u{e004}",
            "Enter" => "\u{e007}",
            "Escape" => "\u{e00c}",
            _ => panic!("{key} is not a key that the tests press"),
        };
        let strokes = ["keyDown", "keyUp"].map(|kind| json!({"type": kind, "value": code}));
        self.call("/actions", json!({"actions": [{"type": "key", "id": "keyboard", "actions": strokes}]}));
    }

    pub fn has_focus(&self, selector: &str) -> bool {
        self.evaluate(&format!("document.activeElement.matches({selector:?})")) == true
    }

    /// Whether the whole element is on the screen, with nothing in front of its middle.
    #[track_caller]
    pub fn is_in_view(&self, selector: &str) -> bool {
        let check = "element => {
            const { top, left, bottom, right } = element.getBoundingClientRect();
            return top >= 0 && left >= 0 && bottom <= innerHeight && right <= innerWidth
                && element.contains(document.elementFromPoint((left + right) / 2, (top + bottom) / 2));
        }";
        self.evaluate(&format!("({check})(document.querySelector({selector:?}))")) == true
    }

    /// The whole page as a PNG, however long it is.
    pub fn screenshot(&self) -> Vec<u8> {
        let screen: [u32; 2] = serde_json::from_value(self.evaluate("[innerWidth, innerHeight]")).unwrap();
        let page_height = self.evaluate("document.documentElement.scrollHeight").as_u64().unwrap();
        self.set_screen([screen[0], page_height as u32]);
        let image = self.devtools("Page.captureScreenshot", json!({}));
        self.set_screen(screen);
        BASE64_STANDARD.decode(image["data"].as_str().unwrap()).unwrap()
    }

    /// What axe-core rates as serious or critical on the open page: a line for each rule and element.
    pub fn accessibility_faults(&self) -> Vec<String> {
        if self.evaluate("'axe' in window") == false {
            let source = Path::new(CAROM).parent().unwrap().with_file_name("node/node_modules/axe-core/axe.min.js");
            let source = std::fs::read_to_string(source).expect("run `tools/node-env`, as `make test` does");
            self.devtools("Runtime.evaluate", json!({"expression": source}));
        }
        let faults = self.evaluate(
            "axe.run({ resultTypes: ['violations'], preload: false }).then(({ violations }) => violations
                .filter(({ impact }) => ['serious', 'critical'].includes(impact))
                .flatMap(({ id, nodes }) => nodes.map((node) => `${id}: ${node.html} ${node.failureSummary}`)))",
        );
        serde_json::from_value(faults).unwrap()
    }
}
