//! Each sign by itself, and the promises that hold for any evidence.

use carom::scoring::{Evidence, HostClassifier, HostEvidence, HostKind, Score, Technique, WARNING_SCORE};

#[test]
fn imitations_are_told_from_the_real_sites_and_from_chance_likenesses() {
    let classifier = HostClassifier::new(&["www.my-bank.example".parse().unwrap()]);
    let technique = |host: &str| match classifier.classify(&format!("https://{host}/")).unwrap().kind {
        HostKind::Imitation(imitation) => Some(imitation.technique),
        _ => None,
    };
    for (host, expected) in [
        ("paypa1.com", Technique::LookAlike),
        ("rnicrosoft.example", Technique::LookAlike),
        ("\u{430}pple.com", Technique::LookAlike),
        ("g00gle.example", Technique::LookAlike),
        ("nétflix.com", Technique::LookAlike),
        ("paypal.com@other.example", Technique::UserName),
        ("www.paypal.com.other.example", Technique::Subdomain),
        ("apple-support.pages.dev", Technique::Lure),
        ("securechase.example", Technique::Lure),
        ("login.my-bank.other.example", Technique::Lure),
        ("paypall.com", Technique::Typo),
        ("netflix-deals.example", Technique::Name),
    ] {
        assert_eq!(technique(host), Some(expected), "{host}");
    }
    for host in [
        "login.paypal.com",
        "accounts.google.co.uk",
        "apple.stackexchange.com",
        "apple-orchard.example",
        "finance.example",
        "pineapple.example",
        "my-bank.example",
        "192.0.2.1",
        "[2001:db8::1]",
        "localhost",
        "co.uk",
    ] {
        assert_eq!(technique(host), None, "{host}");
    }
    assert_eq!(classifier.classify("mailto:jo@paypa1.com"), None);
}

#[test]
fn neither_popularity_nor_one_reporter_nor_a_key_leads_to_a_warning() {
    let classifier = HostClassifier::new(&[]);
    for host in ["shop.example", "paypal.com", "bit.ly", "paypall.com", "paypa1.com"] {
        for flags in 0..8 {
            let [is_new_site, is_campaign, has_burst] = [1, 2, 4].map(|bit| flags & bit != 0);
            let score = |is_anonymous, report_sources| {
                let destination = classifier.classify(&format!("https://{host}/")).unwrap();
                let hosts = vec![HostEvidence { destination, is_new_site, is_campaign }; 3];
                Score::of(&Evidence {
                    is_anonymous,
                    hosts,
                    peak_clicks: if has_burst { u64::MAX } else { 0 },
                    report_sources,
                })
            };
            assert_eq!(score(true, 1).needs_warning(), score(true, 0).needs_warning(), "{host} {flags}");
            assert!(score(true, 1).needs_review() && !score(false, 100).needs_warning());
            if host == "shop.example" {
                assert!(score(true, 1).points() < WARNING_SCORE, "{flags}");
            }
        }
    }
}
