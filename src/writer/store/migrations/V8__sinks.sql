-- ==== Sinks: the webhooks, Kafka topics and ClickHouse tables that get events ====

-- Changed only under the feed's lock, so every change of a link is either before a sink or after it.
CREATE TABLE sinks (
    -- Random, because edges name their spools by it and a restored database must not give it out again.
    id bigint PRIMARY KEY,
    name text NOT NULL UNIQUE,
    kind text NOT NULL,
    events text[] NOT NULL,
    -- The filters. NULL matches every link.
    owner text,
    tag text,
    domain_id integer,
    include text[] NOT NULL,
    -- The URL, the credentials and the signing secret, as JSON.
    connection text NOT NULL,
    created_at timestamptz NOT NULL DEFAULT now()
);
