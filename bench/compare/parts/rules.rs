//! Links with rules, and prefixes, against plain links on the same edge.

use std::path::Path;

use carom::table::{SHARDS, TableInspector};
use carom::wire::api::IMPORT_LINES_MAX;

use crate::database::{Link, most_popular, write_lines};
use crate::harness::{Api, CAROM, Edge, Postgres, Value, Writer, command, json, run, scratch};
use crate::load::with_baseline;
use crate::machine::Machine;
use crate::options::Options;
use crate::report::{Report, links};
use crate::servers::{Carom, Target};

/// The path that visitors add to a prefix. The edge looks up three codes that do not exist before it finds the prefix.
const ADDED_PATH: &str = "/v2/api/ref";

fn rules_of(link: Link) -> Value {
    let url = |name: &str| format!("{}&to={name}", link.destination());
    json!([
        {"if": {"os": ["ios"]}, "url": url("ios")},
        {"if": {"os": ["android"], "device": ["phone"]}, "url": url("android")},
        {"if": {"language": ["de", "fr"]}, "url": url("de")},
    ])
}

fn import(api: &Api, lines: impl Iterator<Item = Value>) {
    // Half as many as a request may have, to stay within its size.
    for lines in Vec::from_iter(lines.map(|line| line.to_string())).chunks(IMPORT_LINES_MAX / 2) {
        let results = api.call("POST", "import", lines.join("\n")).is(200).json()["results"].take();
        assert!(results.as_array().unwrap().iter().all(|result| result["outcome"] == "created"), "{results:.500}");
    }
}

/// The size of the record that a writer and an edge of this binary make of a plain link.
fn plain_record_bytes(binary: &Path) -> usize {
    let postgres = Postgres::start();
    let key = |role| run(&mut command(binary, &["keys", "create", "--role", role, "--database-url", &postgres.url()]));
    let [admin_key, edge_key] = ["admin", "edge"].map(|role| key(role).success());
    let writer = Writer::start_binary(binary, &postgres.url(), &[]);
    Api::new(writer.address, &admin_key).shorten(&Link(0).destination());
    let edge = Edge::launch_with(command(binary, &[]), scratch(), &[writer.address], &edge_key, &[]).ready();

    let (table, mut encoded) = (TableInspector::open(&edge.catch_up().data("table")).unwrap(), Vec::new());
    for shard in 0..SHARDS {
        let add = |record: carom::wire::Record| {
            if !record.is_auxiliary() {
                record.encode(&mut encoded);
            }
        };
        table.records(shard, add).unwrap();
    }
    assert!(!encoded.is_empty(), "the edge's table has no link");
    encoded.len()
}

pub fn measure(carom: &mut Carom, machine: &Machine, options: &Options, report: &mut Report) {
    let count = options.links / 10;
    eprintln!("making {count} links with rules, and as many prefixes");
    let api = Api::new(carom.stack.writer.address, &carom.stack.admin_key);
    let line = |letter: char, link: Link, field: &str, value: Value| json!({"short_code": format!("{letter}{}", link.code()), "long_url": link.destination(), field: value});
    import(&api, most_popular(count).map(|link| line('r', link, "rules", rules_of(link))));
    import(&api, most_popular(count).map(|link| line('p', link, "forward_path", json!(true))));
    carom.stack.edge.catch_up();
    carom.refresh();

    let iphone = "User-Agent: Mozilla/5.0 (iPhone; CPU iPhone OS 18_6 like Mac OS X)\r\n";
    let response = carom.stack.edge.connect().request("HEAD", &format!("/r{}", Link(0).code()), iphone, "");
    response.leads_to(rules_of(Link(0))[0]["url"].as_str().unwrap());

    let dir = scratch();
    let target = |name: &str, line: &dyn Fn(Link) -> String| {
        let links = dir.path().join(name);
        write_lines(&links, most_popular(count).map(line));
        Target { name: name.into(), links, ..carom.target.clone() }
    };
    let plain = target("plain links", &|link| format!("{} {}", link.code(), link.destination()));
    let prefixes = target("prefixes", &|link| {
        format!("p{}{ADDED_PATH} {}", link.code(), link.destination().replacen('?', &format!("{ADDED_PATH}?"), 1))
    });
    // Every URL of a link begins with its `long_url`.
    let mut rules = target("three rules", &|link| format!("r{} {}", link.code(), link.destination()));
    rules.args.push(format!("--location-bytes={}", Link(0).destination().len()));

    let (baseline_edge, baseline) = carom.baseline_edge(options.baseline.as_deref(), machine).unzip();
    let baseline = baseline.map(|baseline| Target { links: plain.links.clone(), ..baseline });
    carom.pause_writer();
    for (load, args) in [("Unpipelined, Zipf", &[][..]), ("Unpipelined, uniform", &["--mix", "uniform"])] {
        let measure = |targets: &[&Target]| machine.at_top_rate(targets, args);
        let (all, baseline_runs) = with_baseline(&[&plain, &rules, &prefixes], baseline.as_ref(), measure);
        if let Some(baseline_runs) = baseline_runs {
            report.baseline_rates(load, &all[0], &baseline_runs);
        }
        report.rates(load, &all);

        let load = load.replace("Un", "un");
        report.ratio(&format!("{load}: three rules, against plain links"), &all[1], &all[0], 0.85);
        report.ratio(&format!("{load}: three segments below a prefix, against plain links"), &all[2], &all[0], 0.8);
    }
    carom.refresh();
    carom.retire(baseline_edge);

    let bytes = plain_record_bytes(Path::new(CAROM));
    report.notes.push(format!(
        "There are also {0} links with three rules and {0} prefixes, and each load visits {0} links. A plain link's record takes {bytes} bytes.",
        links(count)
    ));
    if let Some(binary) = &options.baseline {
        report.baseline_size("a plain link's record", bytes, plain_record_bytes(binary));
    }
}
