-- Who made the link: a key's id, or a negative keyed hash of an anonymous caller's network. NULL if it is not known.
ALTER TABLE links ADD maker bigint;
-- True if visitors get a warning page, and otherwise NULL.
ALTER TABLE links ADD warned boolean;
