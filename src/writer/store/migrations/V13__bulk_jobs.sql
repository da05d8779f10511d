-- Changes to many links, which any writer carries on a batch at a time.
CREATE TABLE bulk_jobs (
    id bigint PRIMARY KEY GENERATED ALWAYS AS IDENTITY,
    key_id bigint NOT NULL,
    owner_id bigint NOT NULL,
    action text NOT NULL,
    -- `running`, `done`, `stopped`, or `draft` for an upload that has not been confirmed.
    state text NOT NULL,
    -- What to do, as JSON. It may hold a password's hash, so it is cleared when the job ends.
    plan text,
    matched bigint NOT NULL,
    -- The codes and the deleted links that the filter did not select, as JSON.
    left_out text NOT NULL,
    processed bigint NOT NULL DEFAULT 0,
    changed bigint NOT NULL DEFAULT 0,
    refused bigint NOT NULL DEFAULT 0,
    -- Why the job is waiting, or has stopped.
    detail text,
    created_at timestamptz NOT NULL DEFAULT now(),
    advanced_at timestamptz NOT NULL DEFAULT now(),
    -- Put off by the writer that is working on the job, or by the key's rate limit.
    not_before timestamptz NOT NULL DEFAULT now()
);
CREATE INDEX bulk_jobs_to_run ON bulk_jobs (not_before) WHERE state = 'running';
CREATE INDEX bulk_jobs_by_owner ON bulk_jobs (owner_id, id);

-- What a job works through, in chunks: the `seq` of each link that matched, or the rows of an upload.
CREATE TABLE bulk_items (
    job_id bigint NOT NULL REFERENCES bulk_jobs ON DELETE CASCADE,
    -- How many items come before the chunk.
    start bigint NOT NULL,
    seqs bigint[],
    uploaded_rows text[],
    PRIMARY KEY (job_id, start)
);

-- A row for each batch: the `seq` of each link that it changed, and its refusals as JSON.
CREATE TABLE bulk_results (
    job_id bigint NOT NULL REFERENCES bulk_jobs ON DELETE CASCADE,
    start bigint NOT NULL,
    changed_seqs bigint[] NOT NULL,
    refusals text[] NOT NULL,
    PRIMARY KEY (job_id, start)
);
