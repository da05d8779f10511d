-- A row for each change to a link, a key, a domain, a sink or the blocklist. Creating a link adds no row: until the
-- link first changes, its own row says who made it and with what values.
CREATE TABLE audit_log (
    -- Drawn from `revs`, so that entries sort together with `links.seq`. The entry for a link's creation has its `seq`.
    id bigint NOT NULL,
    changed_at timestamptz NOT NULL DEFAULT statement_timestamp(),
    -- Set if `actor` is 'key'.
    key_id bigint,
    -- The link's owner after the change, and its owner before if that was another. NULL for other subjects.
    owner_id bigint,
    previous_owner_id bigint,
    -- The link's domain and code. For other subjects they are NULL and empty, and `name` is set.
    domain_id integer,
    code text COLLATE "C" NOT NULL,
    name text,
    -- An `AuditSubject`, an `AuditAction`, and an `ActorKind` or the name of a job.
    subject text NOT NULL,
    action text NOT NULL,
    actor text NOT NULL,
    -- The fields that differ, as JSON objects. Erasing a link sets both to NULL in all of its entries.
    before text,
    after text,
    -- True on the entry for an erasure while earlier entries of the link still have values, and otherwise NULL.
    is_unfinished boolean,
    PRIMARY KEY (code, id)
);
CREATE INDEX audit_log_by_id ON audit_log (id);
CREATE INDEX audit_log_by_owner ON audit_log (owner_id, id);
CREATE INDEX audit_log_by_previous_owner ON audit_log (previous_owner_id, id) WHERE previous_owner_id IS NOT NULL;
CREATE INDEX unfinished_erasures ON audit_log (id) WHERE is_unfinished;
INSERT INTO large_tables VALUES ('audit_log', 'code');

-- The log says nothing about how the links up to this `seq` were made. Those from before it began may have been edited
-- since, and the number rises as entries pass their retention.
ALTER TABLE installation ADD audit_start_rev bigint NOT NULL DEFAULT 0;
UPDATE installation SET audit_start_rev = (SELECT last_value FROM revs);

-- True once the link has changed, and the entry for its creation is in `audit_log`. Otherwise NULL.
ALTER TABLE links ADD has_history boolean;

-- A deleted link keeps its values for a while. Nobody can edit it, so `changed_at` is when it was deleted.
DROP INDEX links_to_reclaim;
CREATE INDEX links_to_reclaim ON links (changed_at) WHERE deleted AND long_url IS NOT NULL;
CREATE INDEX restorable_links ON links (seq) WHERE deleted AND long_url IS NOT NULL;
CREATE INDEX restorable_links_by_owner ON links (owner_id, seq) WHERE deleted AND long_url IS NOT NULL;
