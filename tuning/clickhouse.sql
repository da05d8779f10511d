CREATE TABLE IF NOT EXISTS carom_events
(
    id String,
    type String,
    time DateTime('UTC'),
    short_code String,
    domain String,
    owner String,
    tags Array(String),
    url String,
    referrer String,
    country String,
    device String,
    browser String,
    os String,
    bot UInt8,
    ip String,
    user_agent String,
    referrer_url String
)
ENGINE = ReplacingMergeTree
PARTITION BY toYYYYMM(time)
ORDER BY (domain, short_code, time, id)
