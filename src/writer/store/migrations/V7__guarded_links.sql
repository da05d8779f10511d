-- A NULL status is 302.
ALTER TABLE domains
    ADD root_status smallint CHECK (root_status IN (301, 302, 307, 308)),
    ADD not_found_status smallint CHECK (not_found_status IN (301, 302, 307, 308)),
    ADD not_found_html text,
    ADD gone_html text,
    ADD apple_app_site_association text,
    ADD assetlinks_json text;

ALTER TABLE links
    -- How much of max_clicks is used. It only grows, and a visit adds to it without the feed's lock. NULL is 0.
    ADD clicks_used bigint,
    -- True if clicks_used has grown since the link got its revision, and otherwise NULL.
    ADD has_unpublished_clicks boolean,
    -- Like options_changed_at, so that editing another option after a restore cannot undo a password or a limit.
    ADD password_changed_at timestamptz,
    ADD max_clicks_changed_at timestamptz;
CREATE INDEX links_with_unpublished_clicks ON links (rev) WHERE has_unpublished_clicks;
