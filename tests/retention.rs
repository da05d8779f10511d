//! Links and their statistics are kept until someone asks for them to go, and then all of them go.

use crate::harness::*;

const PAGE: &str = "https://shop.example/a";

fn codes(stack: &Stack, rows: &str) -> String {
    stack.postgres.sql(&format!("SELECT string_agg(DISTINCT code, ' ') FROM {rows} AND code <> ''"))
}

/// Deletes a new link and waits until it is a tombstone, by when a whole round of reclaiming has run.
fn wait_for_reclaiming(stack: &Stack) {
    let path = stack.api.shorten(PAGE);
    stack.api.delete(&format!("urls{path}")).is(204);
    stack
        .postgres
        .sql("UPDATE links SET changed_at = now() - interval '31 days' WHERE deleted AND long_url IS NOT NULL");
    wait_for("a round of reclaiming", || codes(stack, "links WHERE deleted AND long_url IS NOT NULL").is_empty());
}

#[test]
fn by_default_only_anonymous_links_are_erased_after_they_expire() {
    let mut stack = Stack::with(&["--expired-grace", "never"], &[]);
    for code in ["anonymous", "owned", "recent"] {
        stack.edge.get(&stack.api.create(json!({"long_url": PAGE, "custom_alias": code}))).is(302);
    }
    stack.expect_clicks(3);
    stack.postgres.sql(
        "UPDATE links SET expires_at = now() - interval '31 days', changed_at = now() - interval '31 days';
         UPDATE links SET owner_id = 0 WHERE code <> 'owned';
         UPDATE links SET expires_at = now() - interval '29 days' WHERE code = 'recent'",
    );
    wait_for_reclaiming(&stack);
    assert_eq!(codes(&stack, "links WHERE NOT deleted"), "anonymous owned recent");

    stack.writer.process.kill();
    let _with_defaults = Writer::start(&stack.database_url, &[]);
    wait_for("the anonymous link to go", || codes(&stack, "links WHERE long_url IS NOT NULL") == "owned recent");
    stack.wait_for_folds();
    assert_eq!(codes(&stack, "click_totals WHERE true"), "owned recent");
    assert_eq!(
        codes(&stack, "links WHERE is_alias AND changed_at < now() - interval '30 days'"),
        "anonymous owned recent"
    );
}

#[test]
fn an_expired_url_keeps_a_key_holders_link_from_being_erased() {
    let stack = Stack::with(&["--expired-grace", "30d"], &[]);
    for (code, expired_url) in [("anonymous", Some(PAGE)), ("owned", Some(PAGE)), ("plain", None)] {
        stack.api.create(json!({"long_url": PAGE, "custom_alias": code, "expired_url": expired_url}));
    }
    stack.postgres.sql(
        "UPDATE links SET expires_at = now() - interval '31 days', changed_at = now() - interval '31 days',
             owner_id = CASE WHEN code = 'anonymous' THEN 0 ELSE owner_id END",
    );
    wait_for_reclaiming(&stack);
    assert_eq!(codes(&stack, "links WHERE NOT deleted"), "owned");
}

#[test]
fn clicks_that_arrive_during_or_after_a_delete_leave_no_rows() {
    let stack = Stack::start();
    for code in ["kept", "late", "racing"] {
        stack.api.create(json!({"long_url": PAGE, "custom_alias": code}));
    }

    // This edge cannot deliver its clicks until the link has been reclaimed.
    let mut other_writer = Writer::start(&stack.database_url, &[]);
    let cut_off = Edge::launch(&[other_writer.address], &stack.edge_key, &[]).ready();
    other_writer.process.kill();
    cut_off.get("/late").is(302);
    cut_off.get("/kept").is(302);
    stack.api.delete("urls/late?permanent=true").is(204);
    wait_for("its tombstone", || codes(&stack, "links WHERE long_url IS NULL") == "late");

    // This fold has seen the link alive, and commits only once the link has been erased and that edit has been logged.
    stack.postgres.sql(
        "CREATE FUNCTION hold() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
             WHILE EXISTS (SELECT FROM links, installation WHERE code = 'racing' AND (long_url IS NOT NULL OR rev > edits_logged_rev))
             LOOP PERFORM pg_sleep(0.01); END LOOP;
             RETURN NEW;
         END $$;
         CREATE TRIGGER hold AFTER INSERT ON click_totals FOR EACH ROW WHEN (NEW.code = 'racing') EXECUTE FUNCTION hold()",
    );
    stack.edge.get("/racing").is(302);
    wait_for("the fold to be held", || stack.postgres.sleeping_sessions() == 1);
    stack
        .postgres
        .change("UPDATE links SET deleted = true, long_url = NULL, rev = nextval('revs') WHERE code = 'racing'");

    other_writer.restart();
    wait_for("the late clicks", || stack.api.get("stats").json()["clicks"] == 3);
    wait_for("the spools", || cut_off.metric("spool_bytes") + stack.edge.metric("spool_bytes") == 0.0);
    stack.wait_for_folds();
    assert_eq!(codes(&stack, "click_totals WHERE true"), "kept");
    let links = "SELECT string_agg(DISTINCT encode(substr(subject, 7), 'escape'), ' ') FROM (
                     SELECT subject FROM click_hours UNION SELECT subject FROM click_days) AS rows WHERE get_byte(subject, 0) = 2";
    assert_eq!(stack.postgres.sql(links), "kept");
}
