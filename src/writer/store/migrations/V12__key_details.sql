ALTER TABLE keys
    ADD name text,
    -- The start of the secret. A key from release 0.1.0 gets it when it is next used.
    ADD prefix text,
    ADD expires_at timestamptz,
    -- Written at most once a minute.
    ADD last_used_at timestamptz;
