//! Imported redirects answer each request as the old server did, or not at all.

use std::os::unix::fs::PermissionsExt;

use crate::harness::*;
use crate::importing::{counts, link, summary};

pub const IPHONE: &str = "User-Agent: Mozilla/5.0 (iPhone; CPU iPhone OS 17_4 like Mac OS X) AppleWebKit/605.1.15 \
                          (KHTML, like Gecko) Version/17.4 Mobile/15E148 Safari/604.1\r\n";
pub const ANDROID: &str = "User-Agent: Mozilla/5.0 (Linux; Android 14; Pixel 8) AppleWebKit/537.36 (KHTML, like Gecko) \
                           Chrome/124.0.0.0 Mobile Safari/537.36\r\n";
pub const WINDOWS: &str = "User-Agent: Mozilla/5.0 (Windows NT 10.0; Win64; x64) AppleWebKit/537.36 (KHTML, like Gecko) \
                           Chrome/124.0.0.0 Safari/537.36\r\n";
pub const NEW_ZEALAND: &str = "X-Country-Code: NZ\r\n";
pub const GERMAN: &str = "Accept-Language: de-AT,en;q=0.5\r\n";

pub fn stack_with_countries() -> Stack {
    Stack::with(&[], &["--cdn", "generic", "--trusted-proxy", "127.0.0.0/8"])
}

pub fn sample(name: &str) -> String {
    std::fs::read_to_string(format!("{}/tests/data/import/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

/// Imports onto the default domain and returns the summary. Checks that a dry run foretells the import, and that a
/// second import changes nothing.
#[track_caller]
pub fn import(stack: &Stack, text: &str, format: &str) -> Value {
    let run = |extra: &[&str]| {
        let options = ["--json", "--domain", "default", "--base-url", "https://store.example"];
        stack.import("f", text, &[&options, extra].concat())
    };
    let last_change = || stack.postgres.sql("SELECT max(rev) FROM links");

    let before = last_change();
    let dry = run(&["--dry-run"]);
    assert_eq!(last_change(), before);
    let real = run(&[]);
    assert_eq!(counts(&dry), counts(&real), "{dry:#?} {real:#?}");
    assert_eq!(summary(&real)["format"], format);

    let after = last_change();
    let again = run(&[]);
    assert_eq!((&counts(&again)[..2], last_change()), (&[0, 0][..], after), "{again:#?}");
    stack.edge.catch_up();
    summary(&real)
}

/// Each visit is a path, some headers, and the `Location` or else the status.
#[track_caller]
pub fn assert_visits(stack: &Stack, visits: &[(&str, &str, &str)]) {
    for &(path, headers, expected) in visits {
        let response = stack.edge.connect().request("GET", path, headers, "");
        let found = response.header("location").map_or(response.status.to_string(), String::from);
        assert_eq!(found, expected, "{path} {headers}");
    }
}

/// The lines that the summary names for the losses whose descriptions have `words`.
pub fn lines_with(summary: &Value, words: &str) -> Vec<u64> {
    let losses = summary["not_carried_lines"].as_object().unwrap().iter().filter(|(what, _)| what.contains(words));
    losses.flat_map(|(_, lines)| lines.as_array().unwrap()).map(|line| line.as_u64().unwrap()).collect()
}

fn refused_lines(stack: &Stack) -> Vec<u64> {
    let mut rejects = csv::Reader::from_path(stack.edge.dir.path().join("f.rejects.csv")).unwrap();
    let mut lines: Vec<u64> = rejects.records().map(|row| row.unwrap()[0].parse().unwrap()).collect();
    lines.sort_unstable();
    lines
}

#[test]
fn apaches_directives_are_prefixes_and_the_first_match_wins() {
    let stack = Stack::start();
    let report = import(&stack, &sample("apache.htaccess"), "apache");
    assert_visits(
        &stack,
        &[
            ("/docs", "", "https://help.example/v2"),
            ("/docs/a/b?c=1", "", "https://help.example/v2/a/b?c=1"),
            ("/docsx", "", "404"),
            ("/docs/api/x", "", "https://api.example/reference/x"),
            ("/docs/v1/x", "", "410"),
            ("/docs/late", "", "https://help.example/v2/late"),
            ("/shop/tea", "", "https://store.example/all/tea"),
            ("/faq?a=1", "", "https://help.example/?page=faq"),
            ("/faq/x", "", "404"),
            ("/about.html", "", "https://store.example/about"),
            ("/about.html/x", "", "404"),
            ("/blog/2024/tea", "", "https://news.example/2024/tea"),
            ("/item", "", "https://store.example/items"),
            ("/item/7", "", "404"),
        ],
    );
    stack.edge.get("/docs/a").is(301);
    assert_eq!(refused_lines(&stack), [5, 10, 11]);
    assert_eq!(lines_with(&report, "only the exact path"), [7, 12]);

    let report = import(&stack, &format!("Redirect /manual {PUBLIC_URL}/docs"), "apache");
    assert_eq!(lines_with(&report, "own hosts"), [1]);
    assert_visits(&stack, &[("/manual", "", &format!("{PUBLIC_URL}/docs")), ("/manual/a", "", "404")]);

    let report = import(&stack, "Redirect / https://new.example/\nRedirect /later https://never.example/", "apache");
    assert!(report["examples"][0].as_str().unwrap().contains("--keep-path"), "{report}");
    stack.edge.get("/later").is(404);
}

#[test]
fn netlifys_splats_and_conditions_are_carried_in_their_order() {
    let stack = stack_with_countries();
    let report = import(&stack, &sample("netlify.txt"), "netlify");
    assert_visits(
        &stack,
        &[
            ("/docs/a/b?c=1", "", "https://help.example/v2/a/b?c=1"),
            ("/docs/late", "", "https://help.example/v2/late"),
            ("/docs/private/plan", "", "410"),
            ("/docs/draft", "", "410"),
            ("/docs/draft/x", "", "https://help.example/v2/draft/x"),
            ("/old", "", "https://store.example/archive"),
            ("/old/x", "", "404"),
            ("/store?id=5", "", "https://store.example/five"),
            ("/store?id=6", "", "404"),
            ("/store", "", "https://store.example/all"),
            ("/guide/tea", &[GERMAN, NEW_ZEALAND].concat(), "https://help.example/de/tea"),
            ("/guide/tea", NEW_ZEALAND, "https://help.example/anz/tea"),
            ("/guide/tea", "", "https://help.example/en/tea"),
            ("/admin", "", "404"),
        ],
    );
    assert_eq!(refused_lines(&stack), [1, 2, 4, 7, 12, 13, 14]);
    assert_eq!(lines_with(&report, "only the exact path"), [5]);

    // The path itself and the paths below it lead to unrelated places.
    import(&stack, "/a https://a.example/intro 301\n/a/* https://a.example/:splat 301", "netlify");
    assert_visits(&stack, &[("/a", "", "https://a.example/intro"), ("/a/b", "", "404")]);
    assert_eq!(refused_lines(&stack), [2]);
    let report = import(&stack, "/b/* https://b.example/:splat 302 Country=nz\n/b/c https://c.example/ 302", "netlify");
    assert_eq!(lines_with(&report, "the order is not kept"), [2]);
    assert_visits(&stack, &[("/b/d", NEW_ZEALAND, "https://b.example/d"), ("/b/d", "", "404")]);
}

#[test]
fn cloudflares_subpaths_are_prefixes_and_the_longest_wins() {
    let stack = Stack::start();
    let report = import(&stack, &sample("cloudflare.csv"), "cloudflare");
    assert_visits(
        &stack,
        &[
            ("/docs/a?b=1", "", "https://help.example/v2/a?b=1"),
            ("/docs/api/keys?b=1", "", "https://api.example/keys"),
            ("/docs/faq", "", "https://help.example/questions"),
            ("/docs/faq/x", "", "https://help.example/v2/faq/x"),
            ("/docs/old/x", "", "410"),
            ("/sale", "", "https://store.example/sale"),
            ("/sale/x", "", "404"),
        ],
    );
    assert_eq!((refused_lines(&stack), lines_with(&report, "subdomains")), (vec![4], vec![2]));
}

#[test]
fn the_redirection_plug_ins_exports_keep_its_order_and_queries() {
    let stack = Stack::start();
    import(&stack, &sample("redirection.csv"), "redirection");
    assert_eq!(link(&stack, "index.php")["click_count"], 12);
    assert_eq!(refused_lines(&stack), [8]);
    import(&stack, &sample("redirection.json"), "redirection");
    assert_eq!(refused_lines(&stack), [2, 7]);
    assert_visits(
        &stack,
        &[
            ("/index.php", "", "https://store.example/"),
            ("/index.php?page=faq", "", "https://help.example/faq"),
            ("/index.php?page=old", "", "404"),
            ("/tea", "", "https://store.example/tea"),
            ("/blog/a?b=1", "", "https://news.example/a?b=1"),
            ("/offer?a=1", "", "https://store.example/offer?a=1"),
            ("/view?id=1", "", "https://store.example/one"),
            ("/view?id=2", "", "404"),
            ("/ended", "", "410"),
            ("/paused", "", "410"),
            ("/club", "", "404"),
        ],
    );
}

#[test]
fn golinks_links_are_prefixes_and_a_rewrite_maps_keys_may_have_queries() {
    let stack = Stack::start();
    let report = import(&stack, &sample("golink.jsonl"), "golink");
    assert_eq!(lines_with(&report, "template"), [3]);
    import(&stack, &sample("rewritemap.txt"), "rewritemap");
    assert_visits(
        &stack,
        &[
            ("/wiki", "", "https://wiki.example/team"),
            ("/wiki/plans?a=1", "", "https://wiki.example/team/plans?a=1"),
            ("/bug/12", "", "https://bugs.example/issue/12"),
            ("/find/x", "", "404"),
            ("/menu.html", "", "https://store.example/food/menu"),
            ("/show.php?id=2", "", "https://store.example/items/two"),
        ],
    );
}

#[test]
fn rows_with_queries_become_one_link_and_send_nobody_to_another_rows_destination() {
    let stack = Stack::start();
    let rows = |path: &str, count: usize| -> String {
        (0..count).map(|n| format!("/{path}?id={n},https://a.example/{n}\n")).collect()
    };
    // The rows of `index.php` are further apart than one request holds.
    let filler: String = (0..5000).map(|n| format!("/page{n},https://a.example/page\n")).collect();
    let long: String = (0..40).map(|n| format!("/long?id={n},https://a.example/{}\n", "x".repeat(1000))).collect();
    let file = format!(
        "old,new\n/index.php?page=faq,https://a.example/faq\n/index.php,https://a.example/\n{filler}\
         /index.php?page=faq&lang=de,https://a.example/de\n/index.php?q=a+b%26c,https://a.example/abc\n\
         /index.php?page=faq,https://never.example/\n/index.php?page=bad,not a url\n\
         {}{}/many,https://a.example/many\n{long}/long?other=1,https://a.example/\n/long,https://a.example/\n",
        rows("only", 101),
        rows("many", 1200),
    );
    let report = import(&stack, &file, "csv");
    assert_visits(
        &stack,
        &[
            ("/index.php", "", "https://a.example/"),
            ("/index.php?utm_source=x&page=faq", "", "https://a.example/faq"),
            ("/index.php?lang=de&page=faq", "", "https://a.example/de"),
            ("/index.php?q=a%20b%26c", "", "https://a.example/abc"),
            ("/index.php?page=bad", "", "404"),
            ("/only?id=99", "", "https://a.example/99"),
            ("/only?id=100", "", "404"),
            ("/only", "", "404"),
            ("/many?id=98", "", "https://a.example/98"),
            ("/many?id=99", "", "404"),
            ("/many?id=1199", "", "404"),
            ("/many", "", "https://a.example/many"),
            ("/long?id=0", "", &format!("https://a.example/{}", "x".repeat(1000))),
            ("/long?id=39", "", "404"),
            ("/long?other=1", "", "404"),
        ],
    );
    let accounted: u64 = ["created", "merged", "refused"].iter().map(|name| report[name].as_u64().unwrap()).sum();
    assert_eq!(accounted, file.lines().count() as u64 - 1);
    assert_eq!(report["refused"], refused_lines(&stack).len());

    // During a move, the old server still gets what was not carried.
    stack.api.patch("domains/default", json!({"not_found_url": "https://old.example", "keep_path": true})).is(200);
    stack.edge.catch_up().get("/only?id=100").leads_to("https://old.example/only?id=100");

    // Every row of a link that the server turns down is listed.
    import(&stack, "/index.php?a=1,https://b.example/\n/index.php?a=2,https://b.example/2", "pairs");
    assert_eq!(refused_lines(&stack), [1, 2]);
}

#[test]
fn the_report_names_every_line_with_a_loss_and_rules_that_cannot_match() {
    let stack = Stack::start();
    let text = stack.import("_redirects", "/nz https://a.example/ 302 Country=nz", &[]).success();
    assert!(text.lines().any(|line| line.starts_with("Warning") && line.contains("countr")), "{text}");

    let file: String = (1..=30).map(|n| format!("/p{n}/* https://a.example/ 301\n")).collect();
    let text = stack.import("_redirects", file, &[]).success();
    assert!(text.contains("30 with a prefix") && text.contains("no longer redirect); lines 1, 2, 3"), "{text}");
    let all = std::fs::read_to_string(stack.edge.dir.path().join("_redirects.not-carried.csv")).unwrap();
    assert!(all.lines().count() == 31 && all.contains("\n30,\"a prefix"), "{all}");
}

#[test]
fn a_refused_row_below_a_prefix_answers_410_until_it_is_imported() {
    let stack = Stack::start();
    stack.api.post("blocklist", json!({"entry": "bad.example"})).is(201);
    let file = "/docs/bad https://bad.example/\n/docs/old/* https://bad.example/:splat\n/docs/near /near\n\
                /other/bad https://bad.example/\n/docs/* https://help.example/:splat\n";
    let ran = stack.import("f", file, &["--json"]);
    let mut closed = lines_with(&summary(&ran), "answers 410");
    closed.sort_unstable();
    assert_eq!((closed, refused_lines(&stack)), (vec![1, 2, 3], vec![1, 2, 3, 4]));
    stack.edge.catch_up();
    assert_visits(
        &stack,
        &[
            ("/docs/a", "", "https://help.example/a"),
            ("/docs/bad", "", "410"),
            ("/docs/old/a", "", "410"),
            ("/docs/near", "", "410"),
            ("/other/bad", "", "404"),
        ],
    );

    // The mended rows need no overwrite, and the faulty ones do not close them again even with one.
    import(&stack, &file.replace("bad.example", "good.example"), "netlify");
    assert_eq!(counts(&stack.import("f", file, &["--json", "--overwrite"])), [0, 0, 2, 0, 4]);
    stack.edge.catch_up();
    assert_visits(
        &stack,
        &[
            ("/docs/bad", "", "https://good.example/"),
            ("/docs/old/a", "", "https://good.example/a"),
            ("/docs/near", "", "https://store.example/near"),
        ],
    );
}

#[test]
fn a_restriction_in_an_unusual_place_is_kept_or_named() {
    let stack = Stack::start();
    for section in ["<RequireAll>", "<Limit GET POST>", "<LimitExcept POST>"] {
        let file = format!("{section}\nRequire valid-user\n</x>\nRedirect /staff https://a.example/");
        stack.import(".htaccess", file, &[]).fails(1, "line 2");
    }
    let file = "<Files secret>\nRequire all denied\n</Files>\nRedirect /public https://a.example/";
    assert!(stack.import(".htaccess", file, &[]).success().contains("Warning: line 2"));

    let file = r#"{"domain": "go.example", "key": "flag", "url": "https://a.example/", "password": true}"#;
    assert_eq!(lines_with(&import(&stack, file, "dub"), "a password that is not in the file"), [1]);

    let file = "code,custom link,url,max clicks,clicks\nspent,go.example/named,https://a.example/,2,2";
    assert_eq!(lines_with(&import(&stack, file, "csv"), "several short URLs"), [2]);
    assert_visits(&stack, &[("/flag", "", "410"), ("/spent", WINDOWS, "410"), ("/named", WINDOWS, "410")]);

    // The refused row has its password, so the file is private even if it was not before.
    let rejects = stack.edge.dir.path().join("f.rejects.csv");
    std::fs::write(&rejects, "").unwrap();
    std::fs::set_permissions(&rejects, PermissionsExt::from_mode(0o644)).unwrap();
    let file = "old,new,pin\n/p?a=1,https://a.example/1,\n/p,https://a.example/,\n/p,https://a.example/,hunter2";
    stack.import("f", file, &["--column", "plain-password=pin"]).fails(1, "f.rejects.csv");
    assert_eq!(refused_lines(&stack), [4]);
    assert_eq!(rejects.metadata().unwrap().permissions().mode() & 0o777, 0o600);
}
