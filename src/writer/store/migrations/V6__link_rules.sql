-- All of these are NULL in a plain link, so its row does not grow.
ALTER TABLE links
    -- The rules, the split and the expired URL, as JSON. It is text, so that equal values have equal bytes.
    ADD COLUMN routing text,
    -- True or NULL. A tombstone keeps it, so that the paths below a deleted prefix are never given to another owner.
    ADD COLUMN forward_path boolean,
    -- True or NULL. It is set on a prefix once any link's code is below the prefix's.
    ADD COLUMN has_links_below boolean,
    -- Argon2id, or bcrypt if the link was imported.
    ADD COLUMN password_hash text,
    ADD COLUMN max_clicks bigint;
