-- Health, alerts and webhooks.

-- Items that went wrong up to this moment no longer count against health.
ALTER TABLE cronlease.jobs ADD COLUMN acknowledged_at timestamptz;

-- Why a channel did not take the last alert.
ALTER TABLE cronlease.ledger ADD COLUMN alert_error text;

-- What the operator has been told. Health itself is never read from here.
CREATE TABLE cronlease.alerts (
    code       text NOT NULL,
    job        text NOT NULL,  -- '' is the whole ledger
    message    text NOT NULL,
    started_at timestamptz NOT NULL,
    seen_at    timestamptz NOT NULL,
    alerted_at timestamptz,    -- when a channel last accepted word of it
    ended_at   timestamptz,    -- when a channel accepted word of its end
    relapses   integer NOT NULL,
    PRIMARY KEY (code, job)
);

-- Signatures that have had their effect.
CREATE TABLE cronlease.webhook_tokens (
    digest    bytea PRIMARY KEY,
    signed_at timestamptz NOT NULL
);
CREATE INDEX webhook_tokens_by_age ON cronlease.webhook_tokens (signed_at);
