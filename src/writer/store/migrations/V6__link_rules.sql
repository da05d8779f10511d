-- A 0.1.0 writer that is still running knows none of the columns below, and would give edges a link with a password or
-- rules as a plain one. It names this column whenever it reads or writes a link, so now all of that fails.
ALTER TABLE links RENAME forward_query TO forwards_query;

-- All of these are NULL in a plain link, so its row does not grow.
ALTER TABLE links
    -- The rules, the split and the expired URL, as JSON. It is text, so that equal values have equal bytes.
    ADD COLUMN routing text,
    -- True or NULL. A tombstone keeps it, so that the paths below a deleted prefix are never given to another owner.
    ADD COLUMN forward_path boolean,
    -- True or NULL. It is set on a prefix once any link's code is below the prefix's.
    ADD COLUMN has_links_below boolean,
    -- The code with its case folded, if that differs, and the link is a prefix or its code has a slash. A writer computes
    -- it, because `lower` folds only ASCII here.
    ADD COLUMN folded_code text COLLATE "C",
    -- Argon2id, or bcrypt if the link was imported.
    ADD COLUMN password_hash text,
    ADD COLUMN max_clicks bigint;

-- Finds a link to `reuse`. The index covers everything that must match, so a lookup reads one row however many links
-- share a destination.
DROP INDEX links_by_destination;
CREATE INDEX links_by_destination ON links (
    hashtextextended(long_url, owner_id),
    hash_record(ROW (domain_id, redirect_status, forwards_query, starts_at, expires_at, routing, forward_path,
                     password_hash, max_clicks, disabled, blocked)),
    (CASE WHEN is_alias THEN 7 ELSE greatest(length(code), 7) END)
) WHERE NOT deleted;

-- The first finds the links below a prefix, and the second a prefix from its code in any case.
CREATE INDEX links_in_folders ON links (domain_id, coalesce(folded_code, code))
    WHERE forward_path OR strpos(code, '/') > 0;
CREATE INDEX prefix_links ON links (coalesce(folded_code, code)) WHERE forward_path;

-- A key holder's link with an `expired_url` still redirects after it expires, so it is never erased.
DROP INDEX links_by_expiry;
CREATE INDEX links_by_expiry ON links (greatest(expires_at, changed_at))
    WHERE expires_at IS NOT NULL AND NOT deleted AND (owner_id = 0 OR routing::jsonb ->> 'expired_url' IS NULL);

ALTER TABLE edges ADD COLUMN knows_countries boolean NOT NULL DEFAULT false;
