//! A client that openapi-python-client generates from the OpenAPI document works.

use std::path::Path;

use crate::harness::*;

#[test]
fn a_generated_python_client_has_every_operation_and_parses_the_responses() {
    let (stack, dir, root) = (Stack::start(), scratch(), Path::new(env!("CARGO_MANIFEST_DIR")));
    let programs = Path::new(&run(&mut command(root.join("tools/python-env"), &[])).success()).join("bin");
    let python = |args: &[&str]| {
        let mut python = stack.command(programs.join("python").to_str().unwrap(), args);
        run(python.current_dir(dir.path()).env("PYTHONPATH", dir.path())).success()
    };

    std::fs::write(dir.path().join("openapi.json"), stack.nobody().get("openapi.json").is(200).body).unwrap();
    // The usual hooks only format the code.
    std::fs::write(dir.path().join("config.yaml"), "post_hooks: []").unwrap();
    let options = "generate --path openapi.json --config config.yaml --meta none --fail-on-warning";
    python(&Vec::from_iter(["-m", "openapi_python_client"].into_iter().chain(options.split(' '))));

    python(&[root.join("tests/generated_client.py").to_str().unwrap()]);
    stack.edge.catch_up().get("/imported").leads_to("https://new.example/imported");
}
