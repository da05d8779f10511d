-- A NULL status is 302.
ALTER TABLE domains
    ADD root_status smallint CHECK (root_status IN (301, 302, 307, 308)),
    ADD not_found_status smallint CHECK (not_found_status IN (301, 302, 307, 308)),
    ADD not_found_html text,
    ADD gone_html text,
    ADD apple_app_site_association text,
    ADD assetlinks_json text;
