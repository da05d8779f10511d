-- Who made the link: a key's id, or a negative keyed hash of an anonymous caller's network. NULL if it is not known.
ALTER TABLE links ADD maker bigint;
-- True if visitors get a warning page, and otherwise NULL.
ALTER TABLE links ADD warned boolean;

-- Links up to this revision have been scored. Older links are scored once they are edited or reported.
ALTER TABLE installation ADD scored_rev bigint NOT NULL DEFAULT 0;
UPDATE installation SET scored_rev = (SELECT max(rev) FROM feed_heads);

-- A row for each link that has been queued for review, or that an admin has decided on. Rows change only under the
-- feed's lock, together with their links.
CREATE TABLE abuse_cases (
    -- Drawn from `revs` whenever the status changes. It orders lists.
    position bigint NOT NULL,
    -- The score of a waiting link, and otherwise 0.
    priority integer NOT NULL,
    domain_id integer NOT NULL,
    code text COLLATE "C" NOT NULL,
    -- A `ReviewStatus`.
    status text NOT NULL,
    -- A `ReviewCase`, in JSON.
    content text NOT NULL,
    -- The `block_key` of each entry that its decisions hold on the blocklist.
    held_blocks text[] NOT NULL,
    PRIMARY KEY (code, domain_id)
);
CREATE INDEX abuse_cases_in_order ON abuse_cases (status, priority, position);
CREATE INDEX abuse_cases_by_block ON abuse_cases USING gin (held_blocks);

CREATE TABLE abuse_reports (
    -- A keyed hash of the reporter's network and of the link.
    reporter bigint NOT NULL,
    created_at timestamptz NOT NULL,
    domain_id integer NOT NULL,
    code text COLLATE "C" NOT NULL,
    -- A `ReportCategory`.
    category text NOT NULL,
    details text,
    PRIMARY KEY (code, domain_id, reporter)
);
CREATE INDEX abuse_reports_by_age ON abuse_reports (created_at);

-- The clicks of new links that are getting many. Each writer adds those that it has received.
CREATE TABLE click_bursts (
    window_start timestamptz NOT NULL,
    -- Since `window_start`.
    clicks bigint NOT NULL,
    -- The most clicks in any earlier window.
    earlier_peak bigint NOT NULL DEFAULT 0,
    domain_id integer NOT NULL,
    code text COLLATE "C" NOT NULL,
    PRIMARY KEY (code, domain_id)
) WITH (fillfactor = 70);
CREATE INDEX click_bursts_by_age ON click_bursts (window_start);

-- The sites that links lead to, each as a hash of its registered domain.
CREATE TABLE destination_sites (
    site bigint PRIMARY KEY,
    first_linked_at timestamptz NOT NULL,
    -- Updated at most once in 30 days.
    last_linked_at timestamptz NOT NULL
);
CREATE INDEX destination_sites_by_age ON destination_sites (last_linked_at);

-- One maker's first links to a site that is new or suspect.
CREATE TABLE campaigns (
    site bigint NOT NULL,
    maker bigint NOT NULL,
    started_at timestamptz NOT NULL,
    -- Each link as `DOMAIN/CODE`, joined by line breaks.
    links text NOT NULL,
    PRIMARY KEY (site, maker)
);
CREATE INDEX campaigns_by_age ON campaigns (started_at);

INSERT INTO large_tables VALUES
    ('abuse_cases', 'code'),
    ('abuse_reports', 'code'),
    ('click_bursts', 'code'),
    ('destination_sites', 'site'),
    ('campaigns', 'site');
