-- ==== Rate limits that hold across writers ====

-- Both tables are unlogged. Their rows are worth nothing after a minute or two, so they need not survive a crash, wait
-- for a disk, or reach a standby or a WAL archive.

-- Each running writer renews its row once a second.
CREATE UNLOGGED TABLE writers (
    id bigint PRIMARY KEY,
    seen_at timestamptz NOT NULL
);

-- The token buckets that are not full. Tokens are counted as the nanoseconds that they take to come back.
CREATE UNLOGGED TABLE rate_buckets (
    -- A keyed hash of the limit and of whom it is for.
    id bigint PRIMARY KEY,
    -- The bucket is full again at `full_at + granted`, in Unix nanoseconds.
    full_at bigint NOT NULL,
    -- What the last exchange granted. It is kept apart so that the statement can return it.
    granted bigint NOT NULL
) WITH (fillfactor = 70);
