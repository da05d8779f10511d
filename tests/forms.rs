//! The console's forms are safe to send twice, and from a page that is out of date.

use std::collections::BTreeMap;

use regex::Regex;

use crate::harness::*;

const PAGE: &str = "https://shop.example/a";

/// A browser without scripts.
struct Tab<'a> {
    stack: &'a Stack,
    cookie: String,
}

/// A form as a page showed it.
#[derive(Clone)]
struct Form<'a> {
    tab: &'a Tab<'a>,
    target: String,
    values: BTreeMap<String, String>,
}

impl<'a> Tab<'a> {
    fn anonymous(stack: &'a Stack) -> Self {
        Self { stack, cookie: String::new() }
    }

    fn signed_in(stack: &'a Stack, key: &str) -> Self {
        Self::after(stack, &Self::anonymous(stack).form("/-/sign-in", "Key").with("key", key).send().is(303))
    }

    fn after(stack: &'a Stack, sign_in: &Response) -> Self {
        let cookie = sign_in.header("set-cookie").unwrap().split(';').next().unwrap();
        Self { stack, cookie: format!("Cookie: {cookie}\r\n") }
    }

    fn get(&self, target: &str) -> Response {
        self.stack.edge.connect().request("GET", target, &self.cookie, "")
    }

    /// Loads a page, and takes its first form that has `text` in it.
    fn form(&self, target: &str, text: &str) -> Form<'_> {
        self.form_in(&self.get(target).is(200).body, target, text)
    }

    fn form_in(&self, page: &str, target: &str, text: &str) -> Form<'_> {
        let mut forms = page.split("<form").skip(1).map(|rest| rest.split("</form>").next().unwrap());
        let html = forms.find(|form| form.contains(text)).unwrap_or_else(|| panic!("no form has {text:?}: {page}"));
        let attribute = |tag: &str, name: &str| {
            Some(tag.split_once(&format!(" {name}=\""))?.1.split('"').next()?.replace("&amp;", "&"))
        };

        let mut values = BTreeMap::new();
        for tag in Regex::new("<(input|button) [^>]*>").unwrap().find_iter(html).map(|tag| tag.as_str()) {
            let Some(name) = attribute(tag, "name") else { continue };
            if tag.contains(" checked") {
                values.insert(name, "on".into());
            } else if !tag.contains("checkbox") {
                values.insert(name, attribute(tag, "value").unwrap_or_default());
            }
        }
        for select in
            Regex::new(r#"<select id="(\w+)".*?<option value="([^"]*)" selected>"#).unwrap().captures_iter(html)
        {
            values.insert(select[1].into(), select[2].into());
        }
        let target = attribute(html.split('>').next().unwrap(), "action").unwrap_or(target.into());
        Form { tab: self, target, values }
    }
}

impl Form<'_> {
    fn with(&self, name: &str, value: &str) -> Self {
        let mut form = self.clone();
        form.values.insert(name.into(), value.into());
        form
    }

    fn start_sending(&self) -> Client {
        let body = url::form_urlencoded::Serializer::new(String::new()).extend_pairs(&self.values).finish();
        let mut client = self.tab.stack.edge.connect();
        client.send(format!(
            "POST {} HTTP/1.1\r\nHost: carom.test\r\nSec-Fetch-Site: same-origin\r\n{}Content-Length: {}\r\n\r\n{body}",
            self.target,
            self.tab.cookie,
            body.len()
        ));
        client
    }

    fn send(&self) -> Response {
        self.start_sending().read()
    }

    /// Sends the form three times at once, and then once more. Every answer must have `status`, and the same
    /// location, cookie and new key.
    #[track_caller]
    fn send_repeatedly(&self, status: u16) -> Response {
        let at_once = [(); 3].map(|()| self.start_sending()).map(|mut client| client.read());
        let last = self.send().is(status);
        for answer in at_once {
            let answer = answer.is(status);
            assert_eq!(answer.header("location"), last.header("location"));
            assert_eq!(answer.header("set-cookie"), last.header("set-cookie"));
            assert_eq!(shown_key(&answer), shown_key(&last));
        }
        last
    }
}

fn shown_key(answer: &Response) -> Option<&str> {
    answer.body.split_once("id=\"key\">")?.1.split('<').next()
}

#[test]
fn shorten_and_delete_act_once_however_often_they_are_sent() {
    let stack = Stack::with(&["--anonymous"], &[]);
    for (tab, alias) in [(Tab::signed_in(&stack, &stack.admin_key), "ours"), (Tab::anonymous(&stack), "mine")] {
        let before = stack.links_stored();
        let form = tab.form("/-/", "Shorten").with("long_url", PAGE);
        form.send_repeatedly(303);
        assert_eq!(stack.links_stored(), before + 1);

        // Going back and changing a value makes another link, and so does loading the page again.
        let made = form.with("custom_alias", alias).send_repeatedly(303);
        tab.form("/-/", "Shorten").with("long_url", PAGE).send().is(303);
        assert_eq!(stack.links_stored(), before + 3);

        // Someone at the same address who types the same values does not get the link's page.
        let stranger = Tab::anonymous(&stack);
        let copy = stranger.form("/-/", "Shorten").with("long_url", PAGE).with("custom_alias", alias);
        assert!(copy.send().is(409).body.contains("already taken"));

        let delete = tab.form(made.header("location").unwrap(), "Yes, delete");
        delete.send_repeatedly(303);
        stack.api.get(&format!("urls/{alias}")).is(404);

        let other_key = stack.api.post("keys", json!({"role": "user"})).json();
        let other = Tab::signed_in(&stack, other_key["key"].as_str().unwrap());
        Form { tab: &other, target: format!("/-/link?code={alias}"), ..delete }.send().is(404);
    }
}

#[test]
fn signing_in_and_the_admins_forms_act_once_however_often_they_are_sent() {
    let stack = Stack::start();
    let link = stack.carom(&["login-link"]).success();
    let (ours, theirs) = (Tab::anonymous(&stack), Tab::anonymous(&stack));
    let [sign_in, stolen] = [&ours, &theirs].map(|tab| tab.form(link.strip_prefix(PUBLIC_URL).unwrap(), "once"));
    let admin = Tab::after(&stack, &sign_in.send_repeatedly(303));
    stolen.send().is(403);
    assert_eq!(stack.postgres.sql("SELECT count(*) FROM sessions"), "1");

    let make_key = admin.form("/-/admin/keys", "Make key");
    let made = make_key.send_repeatedly(200);
    let key = shown_key(&made).unwrap();
    let user = Api::new(stack.edge.address, key);
    user.shorten(PAGE);
    let user_keys = || stack.postgres.sql("SELECT string_agg(id::text, ' ') FROM keys WHERE role = 'user'");
    let id: u64 = user_keys().parse().expect("there is one user key");
    let dump = run(Postgres::command("pg_dump").arg(stack.postgres.url())).success();
    assert!(dump.contains(PAGE) && !dump.contains(&key["carom_".len()..]));

    // The form alone does not lead to the key: another session gets another one, and so do other values.
    let second_session = Tab::signed_in(&stack, &stack.admin_key);
    for other in [Form { tab: &second_session, ..make_key.clone() }, make_key.with("owner", "jo")] {
        assert_ne!(shown_key(&other.send().is(200)).unwrap(), key);
    }
    admin.form("/-/admin/keys", &format!("value=\"{id}\"")).send_repeatedly(303);
    assert!(make_key.send().is(409).body.contains("has been revoked"));
    user.get("urls").is(401);

    let add = admin.form("/-/admin/domains", "Add domain").with("host", "Brand.example");
    add.with("root_url", "https://shop.example/café").send_repeatedly(303);
    assert!(add.with("root_url", PAGE).send().is(409).body.contains("already registered"));
    assert_eq!(stack.api.get("domains/brand.example").json()["root_url"], "https://shop.example/caf%C3%A9");
    admin.form("/-/admin/domains", "Yes, remove").send_repeatedly(303);
    stack.api.get("domains/brand.example").is(404);

    let blocks = || stack.api.get("blocklist").json()["entries"].as_array().unwrap().len();
    let question = admin.form("/-/admin/blocklist", "Block a host").with("entry", "phish.example").send().is(200);
    assert_eq!(blocks(), 0);
    admin.form_in(&question.body, "/-/admin/blocklist", "Yes, block").send_repeatedly(303);
    assert_eq!(blocks(), 1);
    admin.form("/-/admin/blocklist", "Yes, unblock").send_repeatedly(303);
    assert_eq!(blocks(), 0);

    admin.form("/-/", "Sign out").send_repeatedly(303);
    admin.get("/-/analytics").leads_to("/-/sign-in?next=%2F-%2Fanalytics");
    sign_in.send().is(403);
}

#[test]
fn saving_from_an_older_tab_keeps_newer_edits() {
    let stack = Stack::start();
    let tab = Tab::signed_in(&stack, &stack.admin_key);
    stack.api.create(json!({"long_url": PAGE, "custom_alias": "sale", "title": "Old"}));
    let stored = |path: &str, names: &[&str]| {
        let all = stack.api.get(path).is(200).json();
        names.iter().map(|&name| all[name].clone()).collect::<Value>()
    };

    let older = tab.form("/-/link?code=sale", "Destination");
    let newer = json!({"long_url": "https://shop.example/new", "redirect_status": 301, "forward_query": true,
                       "expires_at": "2200-01-01T00:00:00Z"});
    stack.api.patch("urls/sale", newer).is(200);
    older.with("title", "Mine").with("tags", "a,b,a").send_repeatedly(303);
    assert_eq!(
        stored("urls/sale", &["long_url", "redirect_status", "forward_query", "expires_at", "title", "tags"]),
        json!(["https://shop.example/new", 301, true, "2200-01-01T00:00:00Z", "Mine", ["a", "b"]])
    );

    // Both changed the destination. The page says so and keeps what was typed, and saving that page replaces it.
    let conflict = older.with("long_url", "https://shop.example/café").send_repeatedly(409).body;
    assert!(conflict.contains("the destination is now “https://shop.example/new”"));
    assert_eq!(stored("urls/sale", &["long_url"]), json!(["https://shop.example/new"]));
    tab.form_in(&conflict, "/-/link?code=sale", "Destination").send_repeatedly(303);
    assert_eq!(
        stored("urls/sale", &["long_url", "redirect_status", "title"]),
        json!(["https://shop.example/caf%C3%A9", 301, "Mine"])
    );

    let older = tab.form("/-/admin/domains?edit=default", "Front page goes to");
    stack.api.patch("domains/default", json!({"not_found_url": PAGE, "keep_path": true})).is(200);
    older.with("ignore_case", "on").send_repeatedly(303);
    older.with("not_found_url", "https://shop.example/other").send().is(409);
    assert_eq!(stored("domains/default", &["not_found_url", "keep_path", "ignore_case"]), json!([PAGE, true, true]));
}

#[test]
fn a_sink_is_added_once_and_its_forms_keep_its_secrets() {
    let (stack, webhook) = (Stack::start(), Webhook::start());
    let tab = Tab::signed_in(&stack, &stack.admin_key);
    let (list, page) = ("/-/admin/sinks", "/-/admin/sinks?name=sms");
    let secret_in = |answer: Response| {
        answer.is(200).body.split_once("id=\"secret\">").unwrap().1.split('<').next().unwrap().to_owned()
    };
    let send_test = || tab.form(page, "Send a test event").send();

    let url = format!("{}?token=hush", webhook.url());
    let add = tab.form(list, "Add sink").with("name", "sms").with("authorization", "Bearer hush");
    assert!(!add.with("url", "nonsense").with("client_key", "hush").send().is(400).body.contains("hush"));
    let secret = secret_in(add.with("url", &url).send());
    assert_eq!(secret_in(add.with("url", &url).send()), secret);
    tab.form(list, "Add sink").with("name", "sms").with("url", &url).send().is(409);

    // The form shows the URL with its token hidden, and no credentials. Saving it as it is must keep both.
    tab.form(page, "Connection").send().is(303);
    send_test().is(303);
    let delivery = &webhook.deliveries()[0];
    assert!(delivery.is_signed_with(&secret) && delivery.target.ends_with("hush"));
    assert_eq!(delivery.headers["authorization"], "Bearer hush");
    for shown in [list, page].map(|target| tab.get(target).is(200).body) {
        assert!(!shown.contains("hush") && !shown.contains(&secret));
    }

    let rotate = tab.form(page, "Yes, replace it");
    let new_secret = secret_in(rotate.send());
    assert_eq!(secret_in(rotate.send()), new_secret);
    tab.form(page, "Connection").with("remove_authorization", "on").send().is(303);
    webhook.respond_with(|_| 503);
    assert!(send_test().body.contains("not delivered: the webhook answered 503"));
    let delivery = &webhook.deliveries()[1];
    assert!(delivery.is_signed_with(&new_secret) && !delivery.headers.contains_key("authorization"));

    let user_key = stack.api.post("keys", json!({"role": "user"})).json();
    let user = Tab::signed_in(&stack, user_key["key"].as_str().unwrap());
    user.get(page).is(403);
    Form { tab: &user, ..tab.form(page, "Yes, remove") }.send().is(403);
    tab.form(page, "Yes, remove").send_repeatedly(303);

    let kafka = tab.form("/-/admin/sinks?kind=kafka", "Add sink").with("name", "stream").with("tls", "on");
    kafka.with("url", &format!("kafka://{}/clicks", address())).send_repeatedly(303);
    let sinks = stack.api.get("sinks").json()["sinks"].take();
    assert_eq!(json!([sinks[0]["kind"], sinks[0]["tls"], sinks[1]]), json!(["kafka", true, null]));
}
