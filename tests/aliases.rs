//! A new alias cannot take what belongs to someone else, or to the domain.

use crate::harness::*;

const PAGE: &str = "https://shop.example/a";
const NEAR: &str = "someone else's link";

fn create(api: &Api, alias: &str) -> Response {
    api.post("urls", json!({"long_url": PAGE, "custom_alias": alias}))
}

/// The status of each alias in one bulk call, with 201 for those that are made.
fn create_all(api: &Api, aliases: &[impl serde::Serialize]) -> Vec<u64> {
    let links = Vec::from_iter(aliases.iter().map(|alias| json!({"long_url": PAGE, "custom_alias": alias})));
    let answer = api.post("bulk", json!({"links": links})).is(200).json();
    answer["results"].as_array().unwrap().iter().map(|result| result["status"].as_u64().unwrap_or(201)).collect()
}

#[test]
fn well_known_paths_and_invisible_characters_are_refused_in_new_aliases_only() {
    let stack = Stack::start();
    let user = stack.user("jo");
    for alias in [".well-known/acme-challenge/token", ".WELL-known/PKI-Validation/a.txt"] {
        create(&user, alias).problem(400, "certificate authorities");
        create(&stack.api, alias).problem(400, "certificate authorities");
    }
    create(&user, ".Well-Known/security.txt").problem(403, "only an admin");
    create(&stack.api, ".well-known/security.txt").is(201);
    stack.edge.get("/.well-known/security.txt").leads_to(PAGE);

    for (alias, named) in
        [("sa\u{2060}le", "U+2060"), ("sa\u{ad}le", "U+00AD"), ("\u{3164}", "U+3164"), ("a\u{2800}", "U+2800")]
    {
        create(&user, alias).problem(400, named);
    }
    for alias in ["👩🏽\u{200d}🚀", "i❤\u{fe0f}", "می\u{200c}خواهم"] {
        stack.edge.get(&user.create(json!({"long_url": PAGE, "custom_alias": alias}))).leads_to(PAGE);
    }

    // An export may hold either kind. It still imports whole, and its links can be read and deleted.
    let file = format!("short_code,long_url\n.well-known/acme-challenge/old,{PAGE}\nsa\u{ad}le,{PAGE}\n");
    stack.import("old.csv", file, &[]).success();
    stack.edge.get("/sa%C2%ADle").leads_to(PAGE);
    let challenge = "urls/.well-known%2Facme-challenge%2Fold";
    assert_eq!(stack.api.get(challenge).is(200).json()["state"], "disabled");
    stack.api.delete(challenge).is(204);
    stack.api.delete("urls/sa%C2%ADle").is(204);
}

#[test]
fn an_alias_may_not_be_a_near_spelling_of_another_owners_link() {
    let stack = Stack::with(&["--anonymous"], &[]);
    let (jo, al, nobody) = (stack.user("jo"), stack.user("al"), stack.nobody());
    assert_eq!(create_all(&jo, &["sale", "tea).", "off", "gone", "SpringSale", "Café", "sale,"]), [201; 7]);
    jo.patch("urls/off", json!({"disabled": true})).is(200);
    jo.delete("urls/gone").is(204);
    for alias in ["sale.", "sale)", "sale」!", "tea", "tea)", "tea).!", "off.", "gone."] {
        create(&al, alias).problem(409, NEAR);
    }
    create(&stack.api, "sale.").problem(409, NEAR);
    create(&nobody, "sale.").problem(409, NEAR);
    // No path that finds one of these would otherwise have found one of jo's.
    assert_eq!(create_all(&al, &["sale-", "sale.x", "tea!", "OFF", "springsale."]), [201; 5]);
    create(&nobody, "mine").is(201);
    create(&nobody, "mine.").problem(409, NEAR);

    stack.api.patch("domains/default", json!({"ignore_case": true})).is(200);
    let generated = [7, 12].map(|len| jo.create(json!({"long_url": PAGE, "code_length": len}))[1..].to_owned());
    for code in generated {
        create(&al, &format!("{}.", code.to_uppercase())).problem(409, NEAR);
    }
    for alias in ["SALE", "Sale.", "TEA)", "SPRINGSALE", "springsale", "CAFÉ", "café!"] {
        create(&al, alias).problem(409, NEAR);
    }
    create(&jo, "SALE").is(201);

    stack.api.post("domains", json!({"host": "brand.example"})).is(201);
    al.create(json!({"long_url": PAGE, "custom_alias": "sale.", "domain": "brand.example"}));
    stack.import("f.csv", format!("short_code,long_url\nsale;,{PAGE}\n"), &[]).success();

    // A lookup reads a limited number of rows, so an owner must not be able to hide a link behind their own.
    let marks = || ".,;:!)".chars();
    let crowd = Vec::from_iter(marks().flat_map(|first| marks().map(move |second| format!("crowd{first}{second}"))));
    assert_eq!(create_all(&al, &crowd), [[201; 33].as_slice(), &[409; 3]].concat());
    create(&al, "crowd").problem(409, "more than 32");
}

#[test]
fn of_two_owners_who_race_for_near_spellings_one_wins() {
    let stack = Stack::start();
    let second = Writer::start(&stack.postgres.url(), &[]);
    let (jo, al) = (stack.user("jo"), stack.user("al"));
    for round in 0..20 {
        // In one writer they can share a transaction, and in two they cannot.
        let al = Api { address: [al.address, second.address][round % 2], ..al.clone() };
        let mut statuses = std::thread::scope(|scope| {
            let first = scope.spawn(|| create(&jo, &format!("race{round}")).status);
            [create(&al, &format!("race{round}.")).status, first.join().unwrap()]
        });
        statuses.sort();
        assert_eq!(statuses, [201, 409]);
    }
}

#[test]
fn links_from_before_spellings_were_indexed_are_protected_too() {
    let mut stack = Stack::start();
    stack.api.patch("domains/default", json!({"ignore_case": true})).is(200);
    assert_eq!(create_all(&stack.api, &["sale.", "SpringSale", "Café", "plain", "7fK2mQx"]), [201; 5]);
    let rows = "SELECT code, rev, spelling FROM links ORDER BY code";
    let before = stack.postgres.sql(rows);
    assert_eq!(stack.postgres.sql("SELECT count(spelling) FROM links"), "3");

    stack.postgres.sql("UPDATE links SET spelling = NULL; UPDATE installation SET has_spellings = false");
    stack.writer.restart();
    assert_eq!(stack.postgres.sql(rows), before);
    let user = Api { address: stack.writer.address, ..stack.user("jo") };
    assert_eq!(create_all(&user, &["sale", "springsale", "café", "PLAIN", "7FK2MQX"]), [409; 5]);
}

#[test]
fn a_link_with_no_destination_is_enabled_only_with_one() {
    let stack = Stack::start();
    create(&stack.api, "lost").is(201);
    stack.postgres.edit_links("long_url = NULL, disabled = true", "true");
    stack.api.patch("urls/lost", json!({"disabled": false})).problem(400, "no destination");
    stack.api.patch("urls/lost", json!({"title": "found"})).is(200);
    stack.api.patch("urls/lost", json!({"disabled": false, "long_url": PAGE})).is(200);
    stack.edge.catch_up().get("/lost").leads_to(PAGE);
}
