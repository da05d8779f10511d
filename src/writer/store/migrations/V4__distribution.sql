-- What Carom needs in order to run on Citus. On plain Postgres the functions return at once, and the rest is unused.

-- The tables that `carom database distribute` spreads over the workers. Tables whose columns have the same name are
-- colocated. A migration that adds a table which grows with the number of links or requests adds a row here.
CREATE TABLE large_tables (
    name text PRIMARY KEY,
    distribution_column text NOT NULL
);
INSERT INTO large_tables VALUES
    ('links', 'code'),
    ('answers', 'id'),
    ('search_blocks', 'block'),
    ('click_partitions', 'partition'),
    ('click_log', 'partition'),
    ('click_totals', 'partition'),
    ('click_hours', 'partition'),
    ('click_days', 'partition');

-- Citus commits a write to one shard before it commits the coordinator's own tables, so a crash could keep only the
-- first. It uses two phases for any transaction that writes to a table which it manages on the coordinator.
-- `carom database distribute` hands it this table, which stays empty, so that a DELETE here asks for two phases.
CREATE TABLE two_phase_commit ();

-- The nonce of a commit in `feed_heads` that every worker is known to have finished. Losing it costs one slow check.
CREATE UNLOGGED SEQUENCE finished_head MINVALUE -9223372036854775808 START 0;

CREATE FUNCTION has_citus() RETURNS boolean LANGUAGE sql STABLE
    RETURN to_regclass('pg_catalog.pg_dist_transaction') IS NOT NULL;

-- Commits or rolls back the transactions that a failure has left prepared on the workers. By default Citus does that
-- only once a minute.
CREATE FUNCTION finish_prepared_transactions() RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF has_citus() THEN
        IF has_function_privilege('recover_prepared_transactions()', 'EXECUTE') THEN
            PERFORM recover_prepared_transactions();
        END IF;
    END IF;
END $$;

-- Returns once every worker shows the feed's newest commit, and fails if one cannot. The result is `has_citus()`.
--
-- The coordinator commits first and the workers after it. If a node fails in between, the head is visible, the feed's
-- lock is free, and some of the commit's rows are missing. Every change begins with this check, so only the newest
-- commit can be in that state.
CREATE FUNCTION await_finished_head() RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    head record;
BEGIN
    IF NOT has_citus() THEN
        RETURN false;
    END IF;
    PERFORM pg_advisory_xact_lock_shared(7161130705398949238);
    SELECT nonce, xmin INTO head FROM feed_heads ORDER BY rev DESC LIMIT 1;

    -- A writer whose commit raised no warning sets `finished_head` one round trip later.
    FOR attempt IN 1..50 LOOP
        IF (SELECT last_value FROM finished_head) = head.nonce THEN
            RETURN true;
        END IF;
        PERFORM pg_sleep(0.001);
    END LOOP;

    -- The commit wrote a row of `pg_dist_transaction` for each worker. Citus deletes that row only when it has seen
    -- that the worker has committed.
    IF EXISTS (SELECT FROM pg_dist_transaction WHERE xmin = head.xmin) THEN
        PERFORM finish_prepared_transactions();
        IF EXISTS (SELECT FROM pg_dist_transaction WHERE xmin = head.xmin) THEN
            RAISE 'a Citus worker has not finished the latest commit' USING ERRCODE = 'cannot_connect_now';
        END IF;
    END IF;
    PERFORM setval('finished_head', head.nonce);
    RETURN true;
END $$;

-- Begins a change to the feed, by taking its lock. The result is `has_citus()`.
CREATE FUNCTION begin_feed_change() RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_advisory_xact_lock(7161130705398949238);
    IF NOT await_finished_head() THEN
        RETURN false;
    END IF;
    DELETE FROM two_phase_commit;
    RETURN true;
END $$;
