//! Producing to librdkafka's mock cluster.

use std::collections::BTreeMap;

use super::secure_kafka::{self, PASSWORD, USERNAME};
use super::{PAGE, expect_test_error, follow, read, send_test, status};
use crate::harness::*;

/// Each key's partition. A key must have only one.
fn partitions(messages: &[Value]) -> BTreeMap<&str, &Value> {
    let mut partitions = BTreeMap::new();
    for message in messages {
        let known = partitions.entry(message["key"].as_str().unwrap()).or_insert(&message["partition"]);
        assert_eq!(*known, &message["partition"]);
    }
    partitions
}

#[test]
fn messages_are_keyed_by_link_and_partitioned_as_java_does() {
    let (stack, kafka) = (Stack::start(), Kafka::start(3));
    stack.api.post("domains", json!({"host": "brand.example"})).is(201);
    follow(&stack, "sinks add stream", "kafka://kafka1:9092,kafka2:9092/carom-events", &kafka.url("carom-events"));

    // The cluster hangs while these events happen.
    kafka.process.signal(Signal::STOP);
    let mut keys = vec!["test".to_owned(), "brand.example/sale".to_owned()];
    stack.api.create(json!({"long_url": PAGE, "custom_alias": "sale", "domain": "brand.example"}));
    stack.edge.get_on("brand.example", "/sale").is(302);
    for length in 3..20 {
        let alias = &"abcdefghijklmnopqrst"[..length];
        stack.edge.get(&stack.api.create(json!({"long_url": PAGE, "custom_alias": alias}))).is(302);
        keys.push(alias.into());
    }

    wait_for("the events to wait", || status(&stack, "stream")["waiting"] == 2 * 18);
    kafka.process.signal(Signal::CONT);

    // The test event, and each link's creation and click.
    wait_for("the messages", || kafka.messages("carom-events").len() > 2 * 18);
    let messages = kafka.messages("carom-events");
    for message in &messages {
        let event: Value = serde_json::from_str(message["payload"].as_str().unwrap()).unwrap();
        assert!(message["key"].as_str().unwrap().ends_with(event["short_code"].as_str().unwrap()));
    }

    let file = stack.edge.dir.path().join("keyed");
    std::fs::write(&file, keys.join(":value\n") + ":value\n").unwrap();
    let args = ["-P", "-b", &kafka.bootstrap(), "-t", "reference", "-K:", "-X", "partitioner=murmur2", "-l"];
    run(command("kcat", &args).arg(file)).success();
    assert_eq!(partitions(&messages), partitions(&kafka.messages("reference")));
}

#[test]
fn kafka_is_reached_with_tls_and_each_sasl_mechanism() {
    let (stack, kafka, ca) = (Stack::start(), Kafka::start(1), Ca::new());
    let (front, client) = (secure_kafka::start(kafka.brokers[0], &ca), ca.issue(&["carom"]));
    let sink = json!({
        "name": "k", "kind": "kafka", "url": format!("kafka://{front}/clicks"), "username": USERNAME, "password": "hush",
        "ca_cert": read(&ca.root), "client_cert": read(&client.cert), "client_key": read(&client.key),
    });
    assert_eq!(stack.api.post("sinks", sink).is(201).json()["tls"], true);
    expect_test_error(&stack, "k", "SaslAuthenticationFailed");

    for mechanism in ["plain", "scram-sha-256", "scram-sha-512"] {
        stack.api.patch("sinks/k", json!({"password": PASSWORD, "sasl_mechanism": mechanism})).is(200);
        assert_eq!(send_test(&stack, "k"), "delivered", "{mechanism}");
    }
    assert_eq!(kafka.messages("clicks").len(), 3);

    stack.api.patch("sinks/k", json!({"ca_cert": null})).is(200);
    expect_test_error(&stack, "k", "set the sink's ca_cert");
}
