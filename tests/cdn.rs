//! A CDN keeps redirects no longer than it should, and its clicks are counted.
//!
//! Varnish is real. Cloudflare and Fastly are mocks of their purge calls.

use std::collections::HashSet;
use std::io::Write;
use std::net::SocketAddr;

use crate::harness::*;

const PAGE: &str = "https://shop.example/a";
const OTHER: &str = "https://shop.example/b";
const ZONE: &str = "domains/go.example/cdn";

fn behind(cdn: &str) -> Stack {
    let args = ["--cdn", cdn, "--cdn-ttl", "600"];
    Stack::with(&args, &args)
}

fn link(path: &str) -> String {
    format!("urls{path}")
}

struct Varnish {
    address: SocketAddr,
    _peer: Peer,
    work: TempDir,
}

impl Varnish {
    fn start(stack: &Stack) -> Self {
        let (address, work) = (address(), scratch());
        let vcl = include_str!("../tuning/varnish.vcl").replace("127.0.0.1:8080", &stack.edge.address.to_string());
        std::fs::write(work.path().join("vcl"), vcl).unwrap();
        let mut varnishd =
            command(system_binary("varnishd"), &["-F", "-j", "none", "-T", "none", "-s", "malloc,16m", "-l", "8m"]);
        varnishd.args(["-p", "thread_pool_min=10", "-a", &address.to_string(), "-f"]).arg(work.path().join("vcl"));
        varnishd.arg("-n").arg(work.path().join("state"));
        let varnish = Self { address, _peer: Peer::start(varnishd, &[], address), work };
        stack.carom(&["domains", "cdn", "go.example", "--purge-url", &format!("http://{address}")]).success();
        varnish
    }

    fn get(&self, target: &str) -> Response {
        Client::connect(self.address).request("GET", target, "Host: go.example\r\n", "")
    }

    fn log(&self) -> String {
        let format = r#"%h %l %u %t "%r" %s %b "%{Referer}i" "%{User-agent}i" %{Varnish:handling}x"#;
        run(command("varnishncsa", &["-d", "-F", format, "-n"]).arg(self.work.path().join("state"))).success() + "\n"
    }
}

#[test]
fn each_provider_gets_its_own_fields_and_only_on_redirects() {
    let stack = Stack::start();
    let lasting = stack.api.create(json!({"long_url": PAGE, "redirect_status": 301}));
    let expiry = jiff::Timestamp::from_second(unix_seconds() + 300).unwrap();
    let brief = stack.api.create(json!({"long_url": PAGE, "expires_at": expiry.to_string()}));
    let caching = |answer: Response| {
        let is_caching = |name: &str| name.contains("cache") || name.contains("surrogate");
        let fields = answer.headers.iter().filter(|(name, _)| is_caching(name));
        fields
            .map(|(name, value)| if name.ends_with("control") { format!("{name}: {value}") } else { name.clone() })
            .collect::<Vec<_>>()
            .join("; ")
    };
    for (cdn, expected) in [
        ("generic", "cache-control: public, max-age=0, s-maxage=600; surrogate-key"),
        ("cloudfront", "cache-control: public, max-age=0, s-maxage=600"),
        ("cloudflare", "cache-control: no-store; cloudflare-cdn-cache-control: max-age=600; cache-tag"),
        ("fastly", "cache-control: max-age=0; surrogate-control: max-age=600; surrogate-key"),
    ] {
        let edge = Edge::launch(&[stack.writer.address], &stack.edge_key, &["--cdn", cdn, "--cdn-ttl", "600"]).ready();
        assert_eq!(caching(edge.get(&lasting)), expected);
        let shortened = caching(edge.get(&brief));
        let seconds: u32 = shortened.rsplit('=').next().unwrap().split(';').next().unwrap().parse().unwrap();
        assert!((1..=300).contains(&seconds), "{shortened}");

        let uncacheable = [
            edge.get("/missing").is(404),
            edge.get(&format!("{lasting}.")).is(301),
            edge.get("/-/sign-in").is(200),
            Api::new(edge.address, &stack.admin_key).get("urls").is(200),
            Api::new(edge.address, "wrong").get("urls").is(401),
        ];
        for answer in uncacheable {
            assert_eq!(caching(answer), "cache-control: private, no-store");
        }
    }
}

#[test]
fn varnish_is_purged_of_every_spelling_of_a_link_that_changes() {
    let stack = behind("generic");
    let varnish = Varnish::start(&stack);
    let origin_redirects = || stack.edge.metric(r#"answers_total{kind="visit",status="302"}"#);
    let bystander = stack.api.shorten(OTHER);
    varnish.get(&bystander).leads_to(OTHER);
    type Change<'a> = &'a dyn Fn(&str) -> Response;
    let changes: [(&str, Change, u16); 4] = [
        ("edited", &|path| stack.api.patch(&link(path), json!({"redirect_status": 307})), 307),
        ("disabled", &|path| stack.api.patch(&link(path), json!({"disabled": true})), 410),
        ("deleted", &|path| stack.api.delete(&link(path)), 410),
        ("blocked", &|_| stack.api.post("blocklist", json!({"entry": "blocked.example"})), 410),
    ];
    for (code, change, status) in changes {
        let path = stack.api.create(json!({"long_url": format!("https://{code}.example/"), "custom_alias": code}));
        let spellings = [path.clone(), format!("{path}?a=1"), path.replace('d', "%64")];
        let before = origin_redirects();
        spellings.iter().cycle().take(12).for_each(|target| drop(varnish.get(target).is(302)));
        assert_eq!(origin_redirects() - before, 3.0);

        let answer = change(&path);
        assert!(answer.status < 300, "{answer:?}");
        wait_for("the purge", || varnish.get(&path).status != 302);
        spellings.iter().for_each(|target| drop(varnish.get(target).is(status)));
    }
    stack.api.post("urls/deleted/restore", json!({})).is(200);
    wait_for("the restored link", || varnish.get("/deleted").status == 302);
    stack.api.delete("urls/deleted?permanent=true").is(204);
    wait_for("the erased link", || varnish.get("/deleted").status == 410);
    stack.api.create(json!({"long_url": OTHER, "custom_alias": "deleted"}));
    wait_for("the new link", || varnish.get("/deleted").header("location") == Some(OTHER));

    let before = origin_redirects();
    varnish.get(&bystander).leads_to(OTHER);
    assert_eq!(origin_redirects(), before);

    varnish.get("/later").is(404);
    varnish.get(&stack.api.create(json!({"long_url": PAGE, "custom_alias": "later"}))).leads_to(PAGE);
}

#[test]
fn the_origins_clicks_and_varnishs_log_add_up_to_the_requests_sent() {
    let stack = behind("generic");
    let varnish = Varnish::start(&stack);
    let paths =
        [302, 301, 307, 308].map(|status| stack.api.create(json!({"long_url": PAGE, "redirect_status": status})));
    let import = |name: &str, content: &[u8]| {
        std::fs::write(stack.edge.dir.path().join(name), content).unwrap();
        stack.carom(&["import-logs", name])
    };
    let visit = |total: usize| {
        paths.iter().cycle().take(100).for_each(|path| drop(varnish.get(path).leads_to(PAGE)));
        varnish.get("/missing").is(404);
        Client::connect(varnish.address).request("HEAD", &paths[0], "Host: go.example\r\n", "").is(302);
        wait_for("the log", || varnish.log().matches("\"HEAD ").count() == total / 100);
        varnish.log()
    };
    let log = visit(100);
    stack.expect_clicks(4);
    assert!(import("log", log.as_bytes()).success().starts_with("96 cache hits counted, 0 already"));
    assert!(import("renamed", log.as_bytes()).success().starts_with("0 cache hits counted, 96 already"));
    stack.expect_clicks(100);

    let mut grown = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    grown.write_all(visit(200).as_bytes()).unwrap();
    assert!(import("log.gz", &grown.finish().unwrap()).success().starts_with("100 cache hits counted, 96 already"));
    paths.iter().for_each(|path| stack.api.expect_clicks(path, 50));

    import("default-format", log.replace(" hit\n", "\n").as_bytes()).fails(1, "%{Varnish:handling}x");
    stack.expect_clicks(200);
}

#[test]
fn cloudflare_and_fastly_are_purged_in_batches_from_a_queue_that_survives_failures() {
    for (cdn, route, credential, member, tag_field, batch) in [
        ("cloudflare", "/client/v4/zones/z1/purge_cache", "authorization: bearer t0ken", "tags", "cache-tag", 100),
        ("fastly", "/service/z1/purge", "fastly-key: t0ken", "surrogate_keys", "surrogate-key", 256),
    ] {
        let mut stack = behind(cdn);
        let refusing = Mock::start(|_| ("429 Too Many Requests\r\nRetry-After: 3000", Vec::new()));
        let mut answers = ["500 Internal Server Error"].into_iter();
        let provider = Mock::start(move |_| (answers.next().unwrap_or("200 OK"), br#"{"success": true}"#.into()));
        let set_zone = |mock: &Mock| {
            stack.api.call("PUT", ZONE, json!({"zone": "z1", "token": "t0ken", "urls": [mock.url()]})).is(200)
        };
        assert!(!set_zone(&refusing).body.contains("t0ken"));

        // Codes that differ only in case must not share a tag.
        let codes: Vec<String> = (0..150).flat_map(|number| [format!("x{number}"), format!("X{number}")]).collect();
        let rows: String = codes.iter().map(|code| format!("{code},{PAGE}\n")).collect();
        stack.import("links.csv", format!("short_code,long_url\n{rows}"), &[]).success();
        let tag = |code| stack.edge.get(&format!("/{code}")).header(tag_field).unwrap()[..16].to_lowercase();
        let tags: HashSet<String> = codes.iter().map(tag).collect();
        assert_eq!(tags.len(), 300);
        stack
            .import("links.csv", format!("short_code,long_url\n{}", rows.replace(PAGE, OTHER)), &["--overwrite"])
            .success();

        stack.writer.process.wait_for_log("will try again in 3000s");
        wait_for("the failure to be stored", || stack.api.get(ZONE).json()["error"].is_string());
        stack.writer.restart();
        let zone = stack.api.get(ZONE).is(200).json();
        assert!(zone["waiting"].as_u64() >= Some(300) && zone["error"].as_str().unwrap().contains("429"), "{zone}");
        assert_eq!(refusing.received().len(), 1);

        set_zone(&provider);
        wait_for("the queue to empty", || stack.api.get(ZONE).json()["waiting"] == 0);
        let batches: Vec<Vec<String>> = provider.received()[1..]
            .iter()
            .map(|call| {
                assert!(call.head.starts_with(&format!("post {route} ")) && call.head.contains(credential), "{call:?}");
                serde_json::from_value(call.json()[member].take()).unwrap()
            })
            .collect();
        assert_eq!(batches.iter().map(Vec::len).max(), Some(batch));
        assert!(tags.is_subset(&batches.concat().into_iter().collect()));
    }
}

#[test]
fn cloudflares_rate_limit_is_waited_out_and_a_long_queue_takes_one_call() {
    let stack = behind("cloudflare");
    let limited = Mock::start(|_| ("429 Too Many Requests", br#"{"success": false}"#.into()));
    let provider = Mock::start(|_| ("200 OK", br#"{"success": true}"#.into()));
    let set_zone =
        |mock: &Mock| stack.api.call("PUT", ZONE, json!({"zone": "z1", "token": "t", "urls": [mock.url()]})).is(200);
    let import = |count: usize, page: &str| {
        let rows: String = (0..count).map(|number| format!("x{number},{page}\n")).collect();
        stack.import("links.csv", format!("short_code,long_url\n{rows}"), &["--overwrite"]).success();
    };
    import(700, PAGE);
    let domain_tag = stack.edge.get("/x0").header("cache-tag").unwrap().split_once(',').unwrap().1.to_owned();

    set_zone(&limited);
    import(1, OTHER);
    wait_for("the refusal", || stack.api.get(ZONE).json()["error"].is_string());
    assert!(stack.writer.process.log().contains("will try again in 12s"));

    import(700, OTHER);
    set_zone(&provider);
    wait_for("the queue to empty", || stack.postgres.sql("SELECT count(*) FROM purges") == "0");
    let calls = provider.received();
    assert!(!calls.is_empty() && calls.iter().all(|call| call.json()["tags"] == json!([domain_tag])), "{calls:?}");
}

#[test]
fn a_purge_is_sent_despite_a_lagging_edge_and_again_when_it_catches_up() {
    let stack = behind("generic");
    let (cache, lagging) = (Mock::start(|_| ("200 OK", Vec::new())), stack.another_edge());
    let path = stack.api.shorten(PAGE);
    let tag = stack.edge.get(&path).header("surrogate-key").unwrap()[..16].to_owned();
    stack.api.call("PUT", ZONE, json!({"urls": [cache.url()]})).is(200);
    wait_for("both edges to report", || stack.carom(&["edges"]).success().matches("following").count() == 2);
    lagging.catch_up().process.signal(Signal::STOP);
    stack.api.patch(&link(&path), json!({"long_url": OTHER})).is(200);
    let purges =
        || cache.received().iter().filter(|call| call.head.starts_with("purge ") && call.head.contains(&tag)).count();
    wait_for("the first purge", || purges() == 1);
    stack.edge.get(&path).leads_to(OTHER);

    lagging.process.signal(Signal::CONT);
    wait_for("the second purge", || purges() == 2);
    lagging.get(&path).leads_to(OTHER);
    wait_for("the queue to empty", || stack.postgres.sql("SELECT count(*) FROM purges") == "0");
}
