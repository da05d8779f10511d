//! Metrics, alerts, logs and traces.

use crate::harness::*;

const TRACE: &str = "4bf92f3577b34da6a3ce929d0e0e4736";

#[test]
fn the_alerts_and_the_dashboard_use_metrics_that_exist() {
    let ca = Ca::new();
    let file = ca.issue(&["go.example"]);
    let [writer_tls, edge_tls] = [address(), address()].map(|address| format!("--tls-listen={address}"));
    let stack = Stack::with(&[&file.args()[..], &[&writer_tls]].concat(), &[&file.args()[..], &[&edge_tls]].concat());
    stack.edge.get(&stack.api.shorten("https://shop.example/")).is(302);
    Webhook::start().add_sink(&stack.api, "sms", json!({"events": ["link.deleted"]}));
    wait_for("the sink's metrics", || Client::connect(stack.writer.admin).get("/metrics").body.contains("sms"));
    let metrics = [stack.edge.admin, stack.writer.admin]
        .map(|admin| Client::connect(admin).get("/metrics").is(200).body)
        .concat();
    assert!(metrics.contains(r#"carom_writer_answers_total{call="POST /api/v1/urls",status="201"} 1"#), "{metrics}");

    let (alerts, dashboard) =
        (include_str!("../tuning/prometheus/alerts.yml"), include_str!("../tuning/prometheus/grafana.json"));
    let words = [alerts, dashboard].concat();
    for name in words.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|word| word.starts_with("carom_")) {
        assert!(metrics.lines().any(|line| line.split([' ', '{']).next() == Some(name)), "there is no {name}");
    }

    let promtool = |args: &[&str]| {
        run(command("promtool", args).current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tuning/prometheus"))).success()
    };
    promtool(&["test", "rules", "alerts.test.yml"]);
    // The dashboard's queries are checked as if they were rules.
    let panels = dashboard.replace("$__rate_interval", "1m").parse::<Value>().unwrap()["panels"].take();
    let rules: Vec<Value> = panels
        .as_array()
        .unwrap()
        .iter()
        .map(|panel| json!({"record": format!("panel{}", panel["id"]), "expr": panel["targets"][0]["expr"]}))
        .collect();
    let file = stack.edge.dir.path().join("rules.json");
    std::fs::write(&file, json!({"groups": [{"name": "panels", "rules": rules}]}).to_string()).unwrap();
    promtool(&["check", "rules", "alerts.yml", file.to_str().unwrap()]);
}

#[test]
fn a_call_can_be_followed_from_edge_to_writer_in_logs_and_traces() {
    let (stack, collector) = (Stack::start(), Mock::start(|_| ("200 OK", b"{}".into())));
    let args = ["--otlp-endpoint", &collector.url(), "--log-format", "json", "--log", "debug"];
    let writer = Writer::start(&stack.database_url, &args);
    let edge = Edge::launch(&[writer.address], &stack.edge_key, &args).ready();
    let api = Api::new(edge.address, &stack.admin_key);
    assert_eq!(api.get("urls").header("x-request-id").map(str::len), Some(16));
    let traced = api.with("X-Request-Id: mine-1").with(&format!("traceparent: 00-{TRACE}-00f067aa0ba902b7-01"));
    assert_eq!(
        traced.post("urls", json!({"long_url": "https://shop.example/"})).is(201).header("x-request-id"),
        Some("mine-1")
    );

    for process in [&edge.process, &writer.process] {
        wait_for("a log line", || process.log().lines().any(|line| line.contains("mine-1") && line.contains(TRACE)));
        assert!(process.log().lines().all(|line| line.parse::<Value>().unwrap()["level"].is_string()));
        assert!(!process.log().contains(&stack.admin_key));
    }
    let span = |service: &str| {
        let batches = collector
            .received()
            .into_iter()
            .filter(|call| call.url.path() == "/v1/traces")
            .map(|call| call.json()["resourceSpans"][0].take());
        batches
            .filter(|batch| batch["resource"]["attributes"][0]["value"]["stringValue"] == service)
            .flat_map(|batch| batch["scopeSpans"][0]["spans"].as_array().unwrap().clone())
            .find(|span| span["traceId"] == TRACE)
    };
    wait_for("both spans", || span("carom-edge").and(span("carom-writer")).is_some());
    let (outer, inner) = (span("carom-edge").unwrap(), span("carom-writer").unwrap());
    assert_eq!((&outer["parentSpanId"], &inner["parentSpanId"]), (&json!("00f067aa0ba902b7"), &outer["spanId"]));
    assert_eq!(inner["name"], "POST /api/v1/urls");
}
