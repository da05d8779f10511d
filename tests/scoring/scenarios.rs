//! The scorer on seeded scenarios. They are model-labelled: a model wrote them, and said which are abuse.

use std::ops::Range;

use carom::scoring::{CAMPAIGN_LINKS, DestinationHost, Evidence, HostClassifier, HostEvidence, Score};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use super::lists::{HONEST_URLS, Half, hosts_in};

const LINKS: usize = 1000;
/// The last four are not among the scorer's well-known sites.
const BRANDS: [&str; 16] = [
    "paypal",
    "microsoft",
    "apple",
    "amazon",
    "netflix",
    "facebook",
    "instagram",
    "chase",
    "dhl",
    "usps",
    "coinbase",
    "wellsfargo",
    "monzo",
    "evri",
    "nordea",
    "telstra",
];
/// The scorer knows only some of these words and shorteners.
const LURES: [&str; 10] =
    ["login", "secure", "verify", "account", "support", "billing", "online", "my", "portal", "notice"];
const SHORTENERS: [&str; 5] = ["bit.ly", "tinyurl.com", "is.gd", "cutt.ly", "shrt.example"];

#[derive(Clone, Copy, Debug)]
enum Target {
    LookAlike,
    MadeUp,
    Shortener,
    HostedForm,
    Honest,
}

struct Scenario {
    name: &'static str,
    target: Target,
    is_anonymous: bool,
    new_site_share: f64,
    maker_links: Range<usize>,
    peak_clicks: Range<u64>,
    report_sources: Range<usize>,
    /// How many of the links may be queued, and how many may get a warning page.
    queued: Range<usize>,
    warned: Range<usize>,
}

const BURST: Range<u64> = 30..1000;
const QUIET: Range<u64> = 0..30;
const ANY: Range<usize> = 0..LINKS + 1;
const ONE_LINK: Scenario = Scenario {
    name: "",
    target: Target::Honest,
    is_anonymous: true,
    new_site_share: 1.0,
    maker_links: 1..2,
    peak_clicks: BURST,
    report_sources: 0..1,
    queued: ANY,
    warned: ANY,
};
const MOST: Range<usize> = 900..LINKS + 1;
const HARDLY_ANY: Range<usize> = 0..10;

#[rustfmt::skip]
const SCENARIOS: [Scenario; 13] = [
    Scenario { name: "phishing: look-alike host, burst", target: Target::LookAlike, queued: MOST, warned: 350..LINKS, ..ONE_LINK },
    Scenario { name: "phishing: look-alike host, few clicks", target: Target::LookAlike, peak_clicks: QUIET, queued: 500..LINKS, ..ONE_LINK },
    Scenario { name: "phishing: made-up host, burst", target: Target::MadeUp, queued: MOST, ..ONE_LINK },
    Scenario { name: "phishing: made-up host, many links", target: Target::MadeUp, maker_links: 5..60, peak_clicks: QUIET, queued: 850..LINKS, ..ONE_LINK },
    Scenario { name: "phishing: made-up host, burst, reports", target: Target::MadeUp, report_sources: 1..6, queued: MOST, warned: 500..LINKS, ..ONE_LINK },
    Scenario { name: "phishing: through a shortener, burst", target: Target::Shortener, queued: MOST, ..ONE_LINK },
    Scenario { name: "phishing: hacked known site, burst", new_site_share: 0.0, ..ONE_LINK },
    Scenario { name: "phishing: form on a well-known site, burst", target: Target::HostedForm, ..ONE_LINK },
    Scenario { name: "honest: ordinary link", new_site_share: 0.5, peak_clicks: QUIET, queued: 0..20, warned: 0..1, ..ONE_LINK },
    Scenario { name: "honest: viral link", new_site_share: 0.5, warned: HARDLY_ANY, ..ONE_LINK },
    Scenario { name: "honest: viral link, one hostile reporter", new_site_share: 0.5, report_sources: 1..2, warned: HARDLY_ANY, ..ONE_LINK },
    Scenario { name: "honest: launch with many links", maker_links: 5..30, warned: 0..20, ..ONE_LINK },
    Scenario { name: "honest: newsletter", is_anonymous: false, new_site_share: 0.1, maker_links: 5..40, queued: 0..150, warned: 0..1, ..ONE_LINK },
];

struct Generator {
    random: StdRng,
    classifier: HostClassifier,
    honest: Vec<DestinationHost>,
}

impl Generator {
    fn pick(&mut self, words: &[&'static str]) -> &'static str {
        words.choose(&mut self.random).unwrap()
    }

    fn made_up_site(&mut self) -> String {
        let name = String::from_iter((0..self.random.random_range(5..11)).map(|_| self.random.random_range('a'..='z')));
        format!("{name}.{}", self.pick(&["com", "top", "xyz", "cn", "pages.dev"]))
    }

    fn look_alike(&mut self) -> String {
        let (brand, lure, site) = (self.pick(&BRANDS), self.pick(&LURES), self.made_up_site());
        let place = self.random.random_range(1..brand.len());
        match self.random.random_range(0..7) {
            0 => format!("{brand}-{lure}.com"),
            1 => format!("{lure}{brand}.net"),
            2 => format!("{brand}.com.{site}"),
            3 => format!("{brand}.{lure}.{site}"),
            4 => format!("{}{}.com", &brand[..=place], &brand[place..]),
            5 => format!("{}-{lure}.info", brand.replacen('l', "1", 1).replacen('o', "0", 1)),
            _ => format!("{}.org", brand.replacen('a', "\u{430}", 1).replacen('e', "\u{435}", 1)),
        }
    }

    fn score(&mut self, scenario: &Scenario) -> Score {
        let host = match scenario.target {
            Target::LookAlike => self.look_alike(),
            Target::MadeUp => self.made_up_site(),
            Target::Shortener => self.pick(&SHORTENERS).into(),
            Target::HostedForm => self.pick(&["docs.google.com", "forms.office.com", "www.dropbox.com"]).into(),
            Target::Honest => self.honest.choose(&mut self.random).unwrap().host.clone(),
        };
        let host = HostEvidence {
            destination: self.classifier.classify(&format!("https://{host}/")).unwrap(),
            is_new_site: self.random.random_bool(scenario.new_site_share),
            is_campaign: self.random.random_range(scenario.maker_links.clone()) >= CAMPAIGN_LINKS,
        };
        Score::of(&Evidence {
            is_anonymous: scenario.is_anonymous,
            hosts: vec![host],
            peak_clicks: self.random.random_range(scenario.peak_clicks.clone()),
            report_sources: self.random.random_range(scenario.report_sources.clone()),
        })
    }
}

#[test]
fn phishing_is_queued_and_honest_links_get_no_warning() {
    for (half, seed) in [(Half::Tuning, 1), (Half::HeldOut, 2)] {
        let (random, honest) = (StdRng::seed_from_u64(seed), hosts_in(HONEST_URLS, half));
        let mut generator = Generator { random, classifier: HostClassifier::new(&[]), honest };
        for scenario in &SCENARIOS {
            let scores = Vec::from_iter((0..LINKS).map(|_| generator.score(scenario)));
            let count = |test: fn(&Score) -> bool| scores.iter().filter(|score| test(score)).count();
            let (queued, warned) = (count(Score::needs_review), count(Score::needs_warning));
            println!("{}, {half:?}: {queued} queued and {warned} warned of {LINKS}", scenario.name);
            assert!(scenario.queued.contains(&queued) && scenario.warned.contains(&warned), "{}", scenario.name);
        }
    }
}
