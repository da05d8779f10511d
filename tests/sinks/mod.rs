//! Sinks: managing them, and what each kind gets.

mod clickhouse;
mod kafka;
mod managing;
mod secure_kafka;
mod webhooks;

use crate::harness::*;

const MANUAL: &str = include_str!("../../docs/events.md");
const PAGE: &str = "https://shop.example/a";

/// Why a test event was not delivered, or "delivered".
#[track_caller]
fn send_test(stack: &Stack, name: &str) -> String {
    let test = stack.api.post(&format!("sinks/{name}/test"), json!({})).is(200).json();
    assert_eq!(test["delivered"], test["error"].is_null());
    test["error"].as_str().unwrap_or("delivered").into()
}

#[track_caller]
fn expect_test_error(stack: &Stack, name: &str, expected_text: &str) {
    let error = send_test(stack, name);
    assert!(error.contains(expected_text), "wanted {expected_text:?} in {error:?}");
}

fn status(stack: &Stack, name: &str) -> Value {
    stack.api.get(&format!("sinks/{name}")).is(200).json()["status"].take()
}

/// Runs a script in which `carom` calls the stack as an admin.
fn run_script(stack: &Stack, script: &str) -> String {
    let mut shell = shell(script, stack.edge.dir.path());
    run(shell.env("CAROM_URL", format!("http://{}", stack.edge.address)).env("CAROM_KEY", &stack.admin_key)).success()
}

/// Runs a block of the manual, with `address` in place of its example.
fn follow(stack: &Stack, words: &str, example: &str, address: &str) -> String {
    let script = recipe(MANUAL, words);
    assert!(script.contains(example), "{script}");
    run_script(stack, &script.replace(example, address))
}

fn read(path: &str) -> String {
    std::fs::read_to_string(path).unwrap()
}
