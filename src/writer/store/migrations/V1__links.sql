-- Large tables carry the code in every unique key, and have no triggers or foreign keys, so that they can be
-- distributed by code.

CREATE TABLE installation (
    only_row boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    id bigint NOT NULL,
    -- Keys the permutation of generated codes.
    code_key bytea NOT NULL CHECK (length(code_key) = 32)
);
INSERT INTO installation (id, code_key)
VALUES (hashtextextended(gen_random_uuid()::text, 0), sha256(uuid_send(gen_random_uuid()) || uuid_send(gen_random_uuid())));

-- Drawn only under the feed's lock. A cache would let revisions commit out of order.
CREATE SEQUENCE revs CACHE 1;

-- A row for each commit that changed links or domains. The newest is the head of the feed.
CREATE TABLE feed_heads (
    rev bigint PRIMARY KEY,
    nonce bigint NOT NULL,
    committed_at timestamptz NOT NULL DEFAULT now()
);
INSERT INTO feed_heads (rev, nonce) VALUES (nextval('revs'), hashtextextended(gen_random_uuid()::text, 0));

CREATE TABLE owners (
    id bigint PRIMARY KEY GENERATED ALWAYS AS IDENTITY,
    name text NOT NULL UNIQUE
);

CREATE TABLE keys (
    id bigint PRIMARY KEY GENERATED ALWAYS AS IDENTITY,
    sha256 bytea NOT NULL UNIQUE,
    role text NOT NULL,
    owner_id bigint NOT NULL REFERENCES owners,
    created_at timestamptz NOT NULL DEFAULT now(),
    revoked_at timestamptz
);

-- The default domain has the id 0, and no row.
CREATE TABLE domains (
    id integer PRIMARY KEY GENERATED ALWAYS AS IDENTITY,
    host text NOT NULL UNIQUE,
    rev bigint NOT NULL,
    removed boolean NOT NULL DEFAULT false
);

-- Rows are never deleted, so a code is never given out twice.
CREATE TABLE links (
    rev bigint NOT NULL,
    owner_id bigint NOT NULL,
    created_at timestamptz NOT NULL,
    starts_at timestamptz,
    expires_at timestamptz,
    domain_id integer NOT NULL,
    redirect_status smallint NOT NULL CHECK (redirect_status IN (301, 302, 307, 308)),
    forward_query boolean NOT NULL,
    is_alias boolean NOT NULL,
    code text COLLATE "C" NOT NULL CHECK (octet_length(code) BETWEEN 1 AND 255),
    -- NULL in a tombstone.
    long_url text CHECK (octet_length(long_url) <= 32768),
    PRIMARY KEY (code, domain_id)
);
CREATE INDEX links_by_rev ON links (rev);

CREATE TABLE code_blocks (
    block bigint PRIMARY KEY,
    leased_at timestamptz NOT NULL DEFAULT now()
);

-- Spare room lets an update stay on its page and leave the index alone.
CREATE TABLE click_totals (
    clicks bigint NOT NULL,
    domain_id integer NOT NULL,
    code text COLLATE "C" NOT NULL,
    PRIMARY KEY (code, domain_id)
) WITH (fillfactor = 70);

-- The batches that have been counted.
CREATE TABLE click_batches (
    id bytea PRIMARY KEY,
    sealed_at timestamptz NOT NULL
);
CREATE INDEX click_batches_by_age ON click_batches (sealed_at);
