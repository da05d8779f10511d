//! Lists and searches find what they should, among few links and among many.

use crate::harness::*;

#[test]
fn pages_hold_each_link_once_newest_first_whatever_changes_meanwhile() {
    let stack = Stack::start();
    let links: Vec<Value> = (0..25)
        .map(|number| json!({"long_url": "https://shop.example/", "custom_alias": number.to_string()}))
        .collect();
    stack.api.post("bulk", json!({"links": links})).is(200);
    let first = stack.api.get("urls?limit=10").json();
    stack.api.patch("urls/3", json!({"title": "edited"})).is(200);
    stack.api.delete("urls/4").is(204);
    stack.api.shorten("https://late.example/");
    let rest = stack.api.get(&format!("urls?limit=14&cursor={}", first["next_cursor"].as_str().unwrap())).json();
    let seen: Vec<_> = [&first, &rest]
        .into_iter()
        .flat_map(|page| page["links"].as_array().unwrap())
        .map(|link| link["short_code"].as_str().unwrap())
        .collect();
    assert_eq!(seen, (0..25).rev().filter(|&number| number != 4).map(|number| number.to_string()).collect::<Vec<_>>());
    assert_eq!(rest["next_cursor"], json!(null));
    for (query, cause) in [
        ("limit=0", "1 to 1000"),
        ("limit=x", "limit"),
        ("cursor=x", "cursor"),
        ("state=odd", "active"),
        ("search=%00", "control"),
        ("serach=a", "serach"),
    ] {
        stack.api.get(&format!("urls?{query}")).problem(400, cause);
    }
}

#[test]
fn filters_and_words_find_old_links_behind_many_new_ones() {
    let stack = Stack::start();
    stack.api.post("domains", json!({"host": "brand.example"})).is(201);
    for link in [
        json!({"custom_alias": "titled", "long_url": "https://a.example/", "title": "Überraschung: 100%_off", "tags": ["it's"]}),
        json!({"custom_alias": "deep", "long_url": "https://b.example/größe/needle-4711?x=y"}),
        json!({"custom_alias": "branded", "long_url": "https://c.example/", "domain": "brand.example"}),
        json!({"custom_alias": "later", "long_url": "https://c.example/", "starts_at": 4_000_000_000_u64}),
        json!({"custom_alias": "over", "long_url": "https://c.example/"}),
        json!({"custom_alias": "off", "long_url": "https://c.example/"}),
    ] {
        stack.api.create(link);
    }
    stack.user("jo").create(json!({"custom_alias": "theirs", "long_url": "https://b.example/needle-4711"}));
    stack.api.patch("urls/over", json!({"expires_at": unix_seconds() - 1})).is(200);
    stack.api.patch("urls/off", json!({"disabled": true})).is(200);
    let check = || {
        for (query, expected) in [
            ("search=%C3%BCBERRASCH", &["titled"][..]),
            ("search=100%25_", &["titled"]),
            ("search=4711+GR%C3%96%C3%9Fe", &["deep"]),
            ("search=b.example/gr%25C3%25B6", &["deep"]),
            ("search=needle&owner=*", &["theirs", "deep"]),
            ("search=branded", &["branded"]),
            ("search=needle+absent", &[]),
            ("search=')%26|!:*%5C+zzz", &[]),
            ("tag=it's", &["titled"]),
            ("tag=it", &[]),
            ("domain=BRAND.example", &["branded"]),
            ("state=scheduled", &["later"]),
            ("state=expired", &["over"]),
            ("state=disabled", &["off"]),
            ("state=active&domain=default&search=c.example", &[]),
            ("owner=jo", &["theirs"]),
        ] {
            assert_eq!(stack.api.codes(query), expected, "{query}");
        }
    };
    check();
    assert_eq!(stack.api.codes("search=eedl"), ["deep"]);
    run(&mut stack.command(LOADGEN, &["--seed", "30000", "--duration", "0"])).success();
    wait_for("the index", || stack.postgres.sql("SELECT indexed_rev > 27000 FROM installation") == "t");
    check();
    // Each on its first page, and an edit at once, before the index has it.
    stack.api.patch("urls/deep", json!({"title": "haystack"})).is(200);
    for query in ["search=haystack", "search=needle", "tag=it's", "state=expired"] {
        let page = stack.api.get(&format!("urls?{query}")).json();
        assert_eq!((page["links"].as_array().unwrap().len(), &page["next_cursor"]), (1, &json!(null)), "{query}");
    }
    assert_eq!(stack.api.codes("search=catalogue&limit=1000").len(), 30_000);
}
