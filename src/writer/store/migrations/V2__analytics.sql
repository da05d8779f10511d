ALTER TABLE click_totals ADD bot_clicks bigint NOT NULL DEFAULT 0;

-- The clicks of an hour or of a day: on one link, whose scope is its domain, or with an empty code on all the links
-- of the owner that the scope names.
CREATE TABLE click_periods (
    scope bigint NOT NULL,
    -- Since 1970.
    hour integer NOT NULL,
    hours smallint NOT NULL,
    code text COLLATE "C" NOT NULL,
    -- A `Counts`, in Postcard's encoding.
    counts bytea NOT NULL,
    PRIMARY KEY (code, scope, hour, hours)
) WITH (fillfactor = 80);
-- On the day, because the planner would take an index on the hour for finding one link's row, and read every link's.
CREATE INDEX click_periods_to_roll_up ON click_periods ((hour / 24)) WHERE hours = 1;

-- The console's sessions, and the one-time links that begin them.
CREATE TABLE sessions (
    sha256 bytea PRIMARY KEY,
    key_id bigint NOT NULL REFERENCES keys,
    is_link boolean NOT NULL,
    expires_at timestamptz NOT NULL
);
CREATE INDEX sessions_by_expiry ON sessions (expires_at);
