-- Clicks are appended to `click_log`, and later folded into the other tables. Each table has a `partition`, from 0 to
-- 255, which for a link is a hash of its code. A fold changes one partition, and Citus distributes by that column.

-- A writer moves the rows of these two tables into the new ones as it starts, and then drops them.
ALTER TABLE click_totals RENAME TO old_click_totals;
ALTER INDEX click_totals_pkey RENAME TO old_click_totals_pkey;
ALTER TABLE click_periods RENAME TO old_click_periods;
DROP INDEX click_periods_to_roll_up;
DROP INDEX deleted_links;

-- A transaction locks a partition's row before it changes that partition's folded rows.
CREATE TABLE click_partitions (
    partition smallint PRIMARY KEY
);
INSERT INTO click_partitions SELECT generate_series(0, 255);

-- The target keeps rows of up to a page in the table itself.
CREATE TABLE click_log (
    id bigserial,
    stored_at timestamptz NOT NULL DEFAULT now(),
    partition smallint NOT NULL,
    -- A `LogKind`.
    kind smallint NOT NULL,
    -- A series of `Entry` values in Postcard's encoding, compressed with LZ4.
    entries bytea NOT NULL,
    PRIMARY KEY (partition, kind, id)
) WITH (toast_tuple_target = 8160);
ALTER TABLE click_log ALTER entries SET STORAGE EXTERNAL;
CREATE INDEX click_log_by_id ON click_log (id);

-- Spare room lets an update stay on its page and leave the indexes alone.
CREATE TABLE click_totals (
    clicks bigint NOT NULL,
    -- The clicks that are in `click_hours` and `click_days`, and the bots' part of them.
    dated_clicks bigint NOT NULL DEFAULT 0,
    bot_clicks bigint NOT NULL DEFAULT 0,
    -- The owner under whom those rows are filed. It is -1 if `links` had no such link.
    owner_id bigint NOT NULL DEFAULT -1,
    domain_id integer NOT NULL,
    partition smallint NOT NULL,
    code text COLLATE "C" NOT NULL,
    PRIMARY KEY (code, domain_id, partition)
) WITH (fillfactor = 70);
CREATE INDEX click_totals_by_owner ON click_totals (owner_id);

-- The clicks of one hour of the current day, in UTC.
CREATE TABLE click_hours (
    owner_id bigint NOT NULL,
    domain_id integer NOT NULL,
    -- Since 1970.
    hour integer NOT NULL,
    partition smallint NOT NULL,
    -- The key of a `Subject`: a link, an owner's deleted links, or all of an owner's links.
    subject bytea NOT NULL,
    -- An `EncodedCounts`.
    counts bytea NOT NULL,
    PRIMARY KEY (subject, hour, partition)
) WITH (fillfactor = 70, toast_tuple_target = 8160);
ALTER TABLE click_hours ALTER counts SET STORAGE EXTERNAL;
CREATE INDEX click_hours_by_owner ON click_hours (owner_id, partition, hour);
CREATE INDEX click_hours_by_hour ON click_hours (partition, hour, domain_id);

-- The clicks of an earlier day. `counts` has the clicks of each hour, and the breakdowns of the whole day.
CREATE TABLE click_days (
    owner_id bigint NOT NULL,
    domain_id integer NOT NULL,
    day integer NOT NULL,
    partition smallint NOT NULL,
    subject bytea NOT NULL,
    counts bytea NOT NULL,
    -- The same clicks with each hour's own breakdowns. NULL if the day has one hour, and after --hourly-stats-age.
    hourly bytea,
    PRIMARY KEY (subject, day, partition)
);
ALTER TABLE click_days ALTER counts SET STORAGE EXTERNAL, ALTER hourly SET STORAGE EXTERNAL;
CREATE INDEX click_days_by_owner ON click_days (owner_id, partition, day);
CREATE INDEX click_days_by_day ON click_days (partition, day, domain_id);
CREATE INDEX click_days_with_hourly ON click_days (partition, day) WHERE hourly IS NOT NULL;

-- Edits up to this revision have been noted in `click_log`.
ALTER TABLE installation ADD COLUMN edits_logged_rev bigint NOT NULL DEFAULT 0;
UPDATE installation SET edits_logged_rev = (SELECT max(rev) FROM feed_heads);

-- The rows of `click_log` below this id have been folded. Scans start here, so that they need not pass the deleted rows
-- that Postgres keeps while a snapshot is open, as during a backup.
ALTER TABLE installation ADD COLUMN click_log_floor bigint NOT NULL DEFAULT 0;

-- Finds a tag's links for a report. A link without tags adds nothing to it.
CREATE INDEX links_by_tag ON links USING gin (tags) WITH (gin_pending_list_limit = 1024) WHERE tags IS NOT NULL;
