-- The ledger: jobs, their runs, their items, and who must not be mailed.

-- The one clock. Tests replace this function to move time for every process at once.
CREATE FUNCTION cronlease.now() RETURNS timestamptz
LANGUAGE sql STABLE PARALLEL SAFE
AS 'SELECT pg_catalog.statement_timestamp()';

-- An address's identity, letter case and outer spaces aside. It outlives the address itself.
-- ASCII is folded first, so that no locale can give "I" another lower case.
CREATE FUNCTION cronlease.address_digest(address text) RETURNS bytea
LANGUAGE sql IMMUTABLE PARALLEL SAFE
AS $$
    SELECT substr(sha256(decode(replace(
        lower(lower(btrim(address, E' \t\r\n') COLLATE "C") COLLATE "default"),
        E'\\', E'\\\\'), 'escape')), 1, 16)
$$;

-- What a key that holds an address becomes when its person is forgotten.
CREATE FUNCTION cronlease.forgotten_key(key text) RETURNS text
LANGUAGE sql IMMUTABLE PARALLEL SAFE
AS $$ SELECT 'forgotten:' || encode(cronlease.address_digest(key), 'hex') $$;

CREATE TABLE cronlease.ledger (
    singleton      boolean PRIMARY KEY DEFAULT true CHECK (singleton),
    stage          text,            -- the deployment that first ran live here
    secret         bytea NOT NULL,  -- seals links; kept here so that they survive any rotation
    ticked_at      timestamptz,
    breaker_since  timestamptz,     -- no mail has been accepted since then
    breaker_reason text,
    probe_needed   boolean NOT NULL DEFAULT false
);
INSERT INTO cronlease.ledger (secret)
VALUES (uuid_send(gen_random_uuid()) || uuid_send(gen_random_uuid()));

CREATE TABLE cronlease.jobs (
    id              integer GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    name            text NOT NULL UNIQUE,
    handler         text NOT NULL,
    -- What enqueue() accepts, since SQL cannot ask the handler.
    intake          text NOT NULL CHECK (intake IN ('none', 'any', 'mail', 'notice')),
    -- What an operator chose. Null leaves the handler's default in force.
    state           text CHECK (state IN ('published', 'unpublished', 'paused', 'trashed', 'deleted')),
    title           text,
    cron            text,  -- '' is no schedule
    timezone        text,
    starts_at       timestamptz,
    ends_at         timestamptz,
    params          jsonb NOT NULL DEFAULT '{}',
    -- What has happened.
    resume_to       text,
    scheduled_since timestamptz NOT NULL DEFAULT cronlease.now(),
    last_slot       timestamptz,
    seeded_at       timestamptz,
    fully_seeded_at timestamptz,
    asked_by_hand   boolean NOT NULL DEFAULT false,  -- its backlog goes on though unpublished
    last_success_at timestamptz,
    last_failure_at timestamptz,
    last_error      text,
    failures        integer NOT NULL DEFAULT 0,      -- runs in a row
    CHECK (starts_at < ends_at)
);

CREATE TABLE cronlease.changes (
    id      bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    job_id  integer REFERENCES cronlease.jobs,  -- null: a change to the whole ledger
    made_at timestamptz NOT NULL DEFAULT cronlease.now(),
    origin  text NOT NULL,
    what    text NOT NULL
);
CREATE INDEX changes_by_job ON cronlease.changes (job_id, id);

CREATE TABLE cronlease.renamed_handlers (
    former text COLLATE "C" PRIMARY KEY,
    name   text COLLATE "C" NOT NULL
);

CREATE TABLE cronlease.runs (
    id           bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    job_id       integer NOT NULL REFERENCES cronlease.jobs,
    trigger      text NOT NULL,
    slot         timestamptz,  -- null: it only took up leftover work
    status       text NOT NULL DEFAULT 'running',
    started_at   timestamptz NOT NULL DEFAULT cronlease.now(),
    finished_at  timestamptz,
    lease_until  timestamptz NOT NULL,  -- covers every claim that the run's workers hold
    workers      integer NOT NULL DEFAULT 1,
    departed     bigint[] NOT NULL DEFAULT '{}',  -- tokens, so that leaving twice counts once
    -- Enough to settle a dead run's claims even when its handler is gone.
    kind         text NOT NULL,
    max_attempts integer NOT NULL,
    claimed      bigint NOT NULL DEFAULT 0,
    sent         bigint NOT NULL DEFAULT 0,
    done         bigint NOT NULL DEFAULT 0,
    skipped      bigint NOT NULL DEFAULT 0,
    failed       bigint NOT NULL DEFAULT 0,
    unknown      bigint NOT NULL DEFAULT 0,
    errors       bigint NOT NULL DEFAULT 0,
    error        text,
    warnings     jsonb NOT NULL DEFAULT '[]'
);
CREATE UNIQUE INDEX runs_one_live_per_job ON cronlease.runs (job_id) WHERE finished_at IS NULL;
CREATE INDEX runs_by_job ON cronlease.runs (job_id, started_at, id);

-- An item is open while it has available_at, and closed once it has finished_at.
-- A closed 'failed' item is exhausted.
CREATE TABLE cronlease.items (
    id             bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    seeded_at      timestamptz NOT NULL,
    available_at   timestamptz,  -- its place in the queue
    deferred_until timestamptz,
    finished_at    timestamptz,
    token          bigint,       -- the worker that holds it
    run_id         bigint,
    job_id         integer NOT NULL,  -- no foreign key: checking one per row halves seeding speed
    attempts       smallint NOT NULL DEFAULT 0,
    batch_limit    smallint,     -- set after a crash, to narrow down which item caused it
    disposable     boolean NOT NULL DEFAULT false,  -- its period can never be due again
    pruned         boolean NOT NULL DEFAULT false,  -- a tombstone
    handler        text COLLATE "C" NOT NULL,
    key            text COLLATE "C" NOT NULL,
    period         text COLLATE "C" NOT NULL,  -- '' is once ever
    state          text COLLATE "C" NOT NULL DEFAULT 'pending',
    -- Indexed in place of state, so that claiming and sending touch no index.
    outcome        text COLLATE "C"
                   GENERATED ALWAYS AS (CASE WHEN finished_at IS NOT NULL THEN state END) STORED,
    reason         text,
    email          text,
    payload        jsonb,
    message_id     text,
    delivery       text,
    CONSTRAINT items_identity UNIQUE (handler, key, period),
    CONSTRAINT items_open_or_closed CHECK (
        CASE WHEN finished_at IS NULL
            THEN available_at IS NOT NULL AND state IN ('pending', 'sending', 'failed')
            ELSE available_at IS NULL AND state IN ('done', 'sent', 'skipped', 'failed', 'unknown')
        END
    )
) WITH (fillfactor = 48);  -- room for a claimed copy of each row in its own page

CREATE INDEX items_open ON cronlease.items (job_id, available_at, id)
    WHERE available_at IS NOT NULL;
CREATE INDEX items_closed ON cronlease.items (job_id, outcome, finished_at, id)
    WHERE outcome IS NOT NULL AND NOT pruned;
CREATE INDEX items_lost ON cronlease.items (job_id, finished_at)
    WHERE reason IN ('missed', 'abandoned');
CREATE INDEX items_by_address ON cronlease.items (cronlease.address_digest(email))
    WHERE email IS NOT NULL;

CREATE VIEW cronlease.history AS
SELECT handler, key, period, state, reason, finished_at
FROM cronlease.items
WHERE handler NOT IN (SELECT former FROM cronlease.renamed_handlers)
UNION ALL
SELECT renamed.name, key, period, state, reason, finished_at
FROM cronlease.renamed_handlers renamed
JOIN cronlease.items ON items.handler = renamed.former;

CREATE TABLE cronlease.suppressions (
    digest     bytea NOT NULL,
    list       text NOT NULL,  -- '*' is every list
    reason     text NOT NULL CHECK (reason IN ('unsubscribed', 'complained', 'bounced')),
    address    text,           -- null once forgotten
    created_at timestamptz NOT NULL DEFAULT cronlease.now(),
    PRIMARY KEY (digest, list, reason)
);
