-- ==== Events on their way to the sinks ====
-- No table here has a foreign key to `sinks`. A job deletes the rows of a sink or a tail that has gone.

-- A running `carom events tail`. It acts as a sink whose events wait in the outbox until the command reads them.
CREATE TABLE event_tails (
    id bigint PRIMARY KEY,
    events text[] NOT NULL,
    owner text,
    tag text,
    domain_id integer,
    expires_at timestamptz NOT NULL
);

-- Citus would warn that the view is only on the coordinator, which is where it belongs.
SET LOCAL client_min_messages = error;
CREATE VIEW event_subscribers AS
    SELECT id, false AS is_tail, events, owner, tag, domain_id, include FROM sinks
    UNION ALL SELECT id, true, events, owner, tag, domain_id, '{}' FROM event_tails WHERE expires_at > now();
SET LOCAL client_min_messages TO DEFAULT;

-- Being volatile, it sees the sinks that were committed while its statement waited for the feed's lock.
CREATE FUNCTION wants_link_events() RETURNS boolean VOLATILE LANGUAGE plpgsql AS $$
BEGIN
    RETURN EXISTS (SELECT FROM event_subscribers WHERE events <> '{link.clicked}');
END $$;

-- How many events have ever entered each sink's outbox. The row's lock makes positions commit in order.
CREATE TABLE event_outbox_ends (
    sink_id bigint PRIMARY KEY,
    next_position bigint NOT NULL
);

-- Link events and CDN hits. Its size has a bound for each sink, so it is not in `large_tables`.
CREATE TABLE event_outbox (
    sink_id bigint NOT NULL,
    first_position bigint NOT NULL,
    event_count integer NOT NULL,
    queued_at timestamptz NOT NULL DEFAULT now(),
    -- A JSON array.
    events text NOT NULL,
    PRIMARY KEY (sink_id, first_position)
);

-- Which writer is delivering a sink's outbox.
CREATE TABLE event_outbox_leases (
    sink_id bigint PRIMARY KEY,
    holder bigint NOT NULL,
    expires_at timestamptz NOT NULL
);

-- How each of a sink's spools is doing. The row with no edge and the spool 0 is the outbox's, and also takes over the
-- counts of edges that have gone.
CREATE TABLE sink_progress (
    sink_id bigint NOT NULL,
    edge_id text NOT NULL DEFAULT '',
    spool_id bigint NOT NULL DEFAULT 0,
    waiting bigint NOT NULL DEFAULT 0,
    oldest_at timestamptz,
    delivered bigint NOT NULL DEFAULT 0,
    refused bigint NOT NULL DEFAULT 0,
    dropped bigint NOT NULL DEFAULT 0,
    is_failing boolean NOT NULL DEFAULT false,
    last_error text,
    last_error_at timestamptz,
    last_delivered_at timestamptz,
    reported_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (sink_id, edge_id, spool_id)
);
