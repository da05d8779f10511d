-- Take the feed's lock first, as every change does, because writers of the previous release may still be running.
SELECT pg_advisory_xact_lock(7161130705398949238);

-- ==== Aliases and reuse ====

-- A hash of the domain and the code, in lower case and without trailing punctuation. It is set only for codes that
-- cannot be found from a near spelling by primary key, so generated codes of the default length add nothing to the
-- index.
ALTER TABLE links ADD COLUMN spelling bigint;
CREATE INDEX links_by_spelling ON links (spelling) WHERE spelling IS NOT NULL;
-- The hash needs Unicode case folding, so a writer computes it for existing links as it starts, and then sets this
-- flag.
ALTER TABLE installation ADD COLUMN has_spellings boolean NOT NULL DEFAULT false;

-- Whether a synchronous standby is known to have the stored response. If so, a retry can be answered without a write.
ALTER TABLE answers ADD COLUMN is_replicated boolean NOT NULL DEFAULT false;

-- ==== Search ====

-- The search index has a row for each block of links, which is replaced when one of those links changes. It tells a
-- search which blocks to read, and is hundreds of times smaller than `links`. Writers fill it in the background.
CREATE TABLE search_blocks (
    block bigint PRIMARY KEY,
    -- The row has every change up to this revision.
    built_rev bigint NOT NULL,
    earliest_expiry timestamptz,
    latest_start timestamptz,
    words tsvector NOT NULL
);
CREATE INDEX search_blocks_by_word ON search_blocks USING gin (words) WITH (gin_pending_list_limit = 1024);

-- Version 1's index split words differently, and kept the words of deleted links. The new table has a different name,
-- so that a writer which has not been upgraded yet cannot add to it.
DROP TABLE link_words;
UPDATE installation SET indexed_rev = 0;

-- ==== Clicks and expired links ====

-- By default only anonymous links are erased after they expire. Finding them by `links_by_expiry` would also read all
-- other expired links.
CREATE INDEX anonymous_links_by_expiry ON links (greatest(expires_at, changed_at))
    WHERE expires_at IS NOT NULL AND NOT deleted AND owner_id = 0;

-- Storing clicks checks whether each link is deleted. This index is far smaller than the primary key.
CREATE INDEX deleted_links ON links (code, domain_id) WHERE deleted;

-- Delete the counts that arrived after their links had been reclaimed.
DELETE FROM click_totals WHERE (code, domain_id) IN (SELECT code, domain_id FROM links WHERE deleted);
DELETE FROM click_periods WHERE (code, scope) IN (SELECT code, domain_id FROM links WHERE deleted);

-- For each stream of an edge's spool, how far its sealed files have been counted. An edge begins a few streams each
-- time it starts. Rows are never deleted, because an edge started from a machine image can resend old clicks at any
-- time.
CREATE TABLE click_streams (
    id bigint PRIMARY KEY,
    -- The last append in the latest file, and where in that file the latest batch ended.
    last_append bigint NOT NULL DEFAULT -1,
    end_offset bigint NOT NULL DEFAULT -1
);

-- The batches that have been counted from open (unsealed) files. An edge sends such files only if it finds them at
-- startup.
CREATE TABLE click_open_batches (
    stream_id bigint NOT NULL,
    first_append bigint NOT NULL,
    last_append bigint NOT NULL,
    end_offset bigint NOT NULL,
    counted_at timestamptz NOT NULL DEFAULT now(),
    -- The keys and counts that the batch added, in Postcard's encoding. They are subtracted if a merged file contains
    -- the same clicks. Maintenance sets this to NULL after 30 days.
    counts bytea,
    lowest_key bytea,
    highest_key bytea,
    PRIMARY KEY (stream_id, first_append, last_append, end_offset)
);
CREATE INDEX click_open_batches_by_age ON click_open_batches (counted_at) WHERE counts IS NOT NULL;

COMMENT ON COLUMN click_batches.sealed_at IS 'When the batch was counted. Only batches that have no stream are here.';

-- ==== The blocklist ====

-- A second sweep reads only the blocked links, so that lifting a block does not wait for a sweep of all links.
CREATE INDEX links_blocked ON links (rev) WHERE blocked;
ALTER TABLE installation
    ADD blocked_swept_rev bigint NOT NULL DEFAULT 0,
    ADD blocked_swept_version bigint NOT NULL DEFAULT 0;

-- Destinations that Safe Browsing has listed. One blocks only while `confirmed_at` is recent.
CREATE TABLE safe_browsing_hits (
    -- The same hash as in blocklist_entries.
    hash bytea PRIMARY KEY,
    url text NOT NULL,
    -- Safe Browsing's ThreatType.
    threat integer NOT NULL,
    created_at timestamptz NOT NULL DEFAULT now(),
    confirmed_at timestamptz NOT NULL,
    check_at timestamptz NOT NULL DEFAULT now()
);

-- Each threat has a source that holds its hits in force. A `wanted_at` of infinity keeps it from being dropped like a
-- threat feed that is no longer configured.
ALTER TABLE blocklist_sources ADD threat integer;
INSERT INTO blocklist_sources (name, threat, wanted_at) VALUES
    ('Google Safe Browsing: malware', 1, 'infinity'),
    ('Google Safe Browsing: social engineering', 2, 'infinity'),
    ('Google Safe Browsing: unwanted software', 3, 'infinity'),
    ('Google Safe Browsing: a potentially harmful application', 4, 'infinity');

-- Version 1 stored hits as manual entries, with the names above as their reasons. Its cache could be a day old, so each
-- hit is treated as lapsed until it is confirmed again.
WITH moved AS (
    DELETE FROM blocklist_entries AS entries USING blocklist_sources AS sources
    WHERE sources.threat IS NOT NULL AND entries.reason = sources.name AND entries.entry LIKE '%://%'
    RETURNING entries.hash, entries.entry, sources.threat, entries.created_at)
INSERT INTO safe_browsing_hits (hash, url, threat, created_at, confirmed_at)
SELECT *, now() - interval '1 day' FROM moved;

-- The new version number also starts a sweep, which normalises destinations that clients could parse in different ways.
UPDATE blocklist_sources
SET version = nextval('blocklist_versions'), hashes = coalesce((SELECT string_agg(hash, '') FROM blocklist_entries), '')
WHERE name = '' AND (version > 0 OR EXISTS (SELECT FROM links));
UPDATE installation SET swept_rev = 0;

-- ==== Domains ====

-- A blocked target keeps its value here, but edges do not redirect to it.
ALTER TABLE domains
    ADD COLUMN root_blocked boolean NOT NULL DEFAULT false,
    ADD COLUMN not_found_blocked boolean NOT NULL DEFAULT false;

-- Writers and edges read only the domains that have changed.
CREATE INDEX domains_by_rev ON domains (rev);
CREATE INDEX domains_not_ready ON domains (id) WHERE NOT is_ready;
CREATE INDEX domains_removed ON domains (id) WHERE removed;

-- ==== Edges ====

-- What an edge has counted since it started. A 0.1.0 edge reports no counts.
ALTER TABLE edges
    ADD COLUMN is_bounded boolean NOT NULL DEFAULT false,
    ADD COLUMN hits bigint,
    ADD COLUMN fetches bigint,
    ADD COLUMN evictions bigint;

-- ==== Recovery after a restore ====

-- Recovery after a restore compares an edge's copy of a link with the database's, one group of columns at a time, and
-- keeps whichever changed later. These three are NULL until the link's first edit; until then, `changed_at` applies to
-- every group.
ALTER TABLE links
    -- When the owner, or the disabled, locked or deleted flag, last changed.
    ADD COLUMN state_changed_at timestamptz,
    ADD COLUMN long_url_changed_at timestamptz,
    -- When the redirect status, query forwarding, start or expiry last changed.
    ADD COLUMN options_changed_at timestamptz;

-- NULL if the domain has not changed since version 1 of the schema.
ALTER TABLE domains ADD COLUMN changed_at timestamptz;

-- The owners, keys and blocklist entries as the feed carries them, so that edges can give them back after a restore.
CREATE TABLE feed_entries (
    name text PRIMARY KEY,
    rev bigint NOT NULL,
    changed_at timestamptz NOT NULL,
    -- An `EntryValue`, in JSON.
    value text NOT NULL
);
CREATE INDEX feed_entries_by_rev ON feed_entries (rev);

INSERT INTO feed_entries
SELECT 'owner/' || id, nextval('revs'), 'epoch', json_build_object('kind', 'owner', 'id', id, 'name', name) FROM owners;

INSERT INTO feed_entries
SELECT 'key/' || encode(sha256, 'hex'), nextval('revs'), 'epoch',
       json_build_object('kind', 'key', 'id', keys.id, 'sha256', encode(sha256, 'hex'), 'role', role, 'owner', name,
                         'rate', rate, 'quota', quota, 'created_at', created_at, 'revoked_at', revoked_at,
                         'domains', (SELECT array_agg(host) FROM domains WHERE id = ANY (domain_ids)))
FROM keys JOIN owners ON owners.id = owner_id;

INSERT INTO feed_entries
SELECT 'block/' || encode(hash, 'hex'), nextval('revs'), created_at,
       json_build_object('kind', 'block', 'hash', encode(hash, 'hex'), 'entry', entry, 'reason', reason, 'removed', false)
FROM blocklist_entries;

-- A link under these paths could pass a CA's validation of the domain. The feed now reports such links as gone, and a
-- new revision sends that to the edges that have them. The range on `code` lets the primary key find them.
UPDATE links SET rev = nextval('revs')
WHERE code >= '.' AND code < '/' AND lower(code) ~ '^\.well-known/(acme-challenge|pki-validation)/';

INSERT INTO feed_heads (rev, nonce) VALUES (nextval('revs'), hashtextextended(gen_random_uuid()::text, 0));

-- ==== Certificates ====

-- One ACME account for each CA, which all writers share.
CREATE TABLE acme_accounts (
    directory text PRIMARY KEY,
    -- PKCS #8.
    private_key bytea NOT NULL,
    -- NULL until the CA has registered the key.
    url text,
    email text,
    -- When the account's token bucket of new orders is full again.
    orders_refilled_at timestamptz NOT NULL DEFAULT now()
);

-- A row for each host that has or needs a certificate. A removed host keeps its row without the certificate, so that
-- edges drop theirs, and so that adding the host again does not reset its rate limits.
CREATE TABLE certificates (
    host text PRIMARY KEY,
    removed boolean NOT NULL DEFAULT false,
    -- When a writer last had the host in its settings. NULL if the host is only a registered domain.
    configured_at timestamptz,

    -- The chain and then the private key.
    pem text,
    issuer text,
    expires_at timestamptz,
    -- When `pem` was last set or erased. Edges know only the rows where this is set.
    changed_at timestamptz,
    -- Drawn again with each `changed_at`. Edges compare the XOR of each bucket's nonces.
    nonce bigint NOT NULL DEFAULT hashtextextended(gen_random_uuid()::text, 0),
    bucket smallint NOT NULL GENERATED ALWAYS AS (hashtextextended(host, 0) & 255) STORED,

    -- The CA of the last order.
    directory text,
    order_at timestamptz NOT NULL DEFAULT now(),
    -- The CA's limits allow no order before this, not even one that an admin requests.
    not_before timestamptz NOT NULL DEFAULT now(),
    is_requested boolean NOT NULL DEFAULT false,
    error text,
    -- An `OrderHistory`.
    failures integer NOT NULL DEFAULT 0,
    outages integer NOT NULL DEFAULT 0,
    failures_refilled_at timestamptz NOT NULL DEFAULT now(),
    issues_refilled_at timestamptz NOT NULL DEFAULT now(),
    -- The certificate's id in the CA's renewal information (RFC 9773), and when to read that next.
    renewal_id text,
    check_at timestamptz,

    -- The order in progress.
    lease bigint,
    leased_until timestamptz NOT NULL DEFAULT 'epoch',
    challenge_token text,
    challenge_response text
);
CREATE INDEX certificates_by_bucket ON certificates (bucket);
CREATE INDEX certificates_to_order ON certificates (order_at) WHERE NOT removed;
CREATE INDEX certificates_to_check ON certificates (check_at) WHERE renewal_id IS NOT NULL;
CREATE INDEX certificates_failing ON certificates (host) WHERE error IS NOT NULL;
CREATE INDEX certificates_by_challenge ON certificates (challenge_token) WHERE challenge_token IS NOT NULL;

-- Drawn again whenever a row of `certificates` gets a new nonce. It is random, because a restored database would repeat
-- the values of a counter.
CREATE TABLE certificates_version (
    only_row boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    version bigint NOT NULL DEFAULT hashtextextended(gen_random_uuid()::text, 0)
);
INSERT INTO certificates_version DEFAULT VALUES;

-- The secrets of TLS session tickets. The table is unlogged, so that archived WAL does not keep the secrets after they
-- are deleted. Losing them costs each visitor one full handshake.
CREATE UNLOGGED TABLE ticket_secrets (
    period bigint PRIMARY KEY,
    secret bytea NOT NULL
);
