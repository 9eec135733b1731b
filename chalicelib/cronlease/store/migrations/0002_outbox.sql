-- What the host application calls, inside its own transactions.

-- The sender's own rule for an address, so that what is accepted here can be sent.
CREATE FUNCTION cronlease.is_address(address text) RETURNS boolean
LANGUAGE sql IMMUTABLE
AS $$
    SELECT length(address) <= 254 AND strpos(address, '=?') = 0
       AND address ~ '^[^@]+@[^].!#$%&''*+/=?^`{|}~@[]+(\.[^].!#$%&''*+/=?^`{|}~@[]+)+$'
       AND strpos(address, '@') <= 65
       AND address !~ '[][,;:<>()\\"\u0001-\u0020\u007f-\u00a0\u1680\u2000-\u200b\u200e\u200f]'
       AND address !~ '[\u2028-\u202f\u205f\u2060\u3000\ufeff]'
$$;

-- Why a payload cannot be a mail, or null. A notice carries its own subject and body.
CREATE FUNCTION cronlease.mail_payload_problem(payload jsonb, is_notice boolean) RETURNS text
LANGUAGE sql IMMUTABLE
AS $$
    SELECT CASE
        WHEN jsonb_typeof(payload) <> 'object' THEN 'the payload must be a JSON object'
        WHEN NOT coalesce(cronlease.is_address(btrim(payload ->> 'to', E' \t\r\n')), false)
            THEN '"to" must be one e-mail address, such as ana@example.com'
        WHEN lower(btrim(payload ->> 'list')) !~ '^[a-z0-9][a-z0-9_-]{0,63}$'
            THEN '"list" must be up to 64 letters, digits, hyphens or underscores'
        WHEN NOT is_notice THEN NULL
        WHEN stray IS NOT NULL
            THEN format('"%s" is not a field; use to, subject, text, html, reply_to and list', stray)
        WHEN mistyped IS NOT NULL THEN format('"%s" must be a string', mistyped)
        WHEN coalesce(payload ->> 'subject', '') !~ '[^\u0001-\u0020\u007f-\u00a0[:space:]]'
            THEN '"subject" is missing or blank'
        WHEN concat(payload ->> 'text', payload ->> 'html') !~ '\S'
            THEN '"text" or "html" is needed'
        WHEN NOT cronlease.is_address(btrim(payload ->> 'reply_to'))
            THEN '"reply_to" must be one e-mail address'
    END
    FROM (
        SELECT
            min(key) FILTER (
                WHERE key NOT IN ('to', 'subject', 'text', 'html', 'reply_to', 'list')) AS stray,
            min(key) FILTER (WHERE jsonb_typeof(value) NOT IN ('string', 'null')) AS mistyped
        FROM jsonb_each(CASE WHEN jsonb_typeof(payload) = 'object' THEN payload END)
    ) fields
$$;

CREATE FUNCTION cronlease.enqueue(
    job text, key text, payload jsonb DEFAULT '{}', run_at timestamptz DEFAULT NULL
) RETURNS boolean
LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp
SET enable_seqscan = off  -- a plan cached while the ledger was small would scan it for ever
SET jit = off             -- or the line above makes the plan look dear enough to compile
AS $$
DECLARE
    target record;
    problem text;
BEGIN
    SELECT j.id, j.handler, j.intake,
           j.handler || ARRAY(SELECT r.former FROM cronlease.renamed_handlers r
                              WHERE r.name = j.handler) AS names
    INTO target
    FROM cronlease.jobs j
    WHERE j.name = job AND j.state IS DISTINCT FROM 'deleted';

    problem := CASE
        WHEN NOT FOUND THEN 'there is no such job; see `cronlease list`, or run `cronlease migrate`'
        WHEN target.intake = 'none' THEN 'this job takes its items from its cohort'
        WHEN coalesce(length(key), 0) NOT BETWEEN 1 AND 500 THEN 'the key must be 1 to 500 characters'
        WHEN payload IS NULL THEN 'the payload is null'
        WHEN octet_length(payload::text) > 1000000 THEN 'the payload is over 1 MB'
        WHEN run_at NOT BETWEEN '1970-01-01Z' AND '3000-01-01Z'
            THEN 'run_at must be between the years 1970 and 2999'
    END;
    IF problem IS NULL AND target.intake <> 'any' THEN
        problem := cronlease.mail_payload_problem(payload, target.intake = 'notice');
    END IF;
    IF problem IS NOT NULL THEN
        RAISE invalid_parameter_value USING MESSAGE = format('cronlease.enqueue(%L): %s', job, problem);
    END IF;

    INSERT INTO cronlease.items (job_id, handler, key, period, seeded_at, available_at, email, payload)
    SELECT target.id, target.handler, enqueue.key, '', cronlease.now(),
           coalesce(run_at, cronlease.now()),
           CASE WHEN target.intake <> 'any' THEN btrim(enqueue.payload ->> 'to', E' \t\r\n') END,
           enqueue.payload
    WHERE NOT EXISTS (
        -- One probe for each: given a list, a misled planner reads all of the handler's items.
        SELECT FROM unnest(target.names) name,
                    (VALUES (enqueue.key), (cronlease.forgotten_key(enqueue.key))) known (key)
        WHERE (SELECT true FROM cronlease.items i
               WHERE i.handler = name AND i.key = known.key AND i.period = '')
    )
    ON CONFLICT DO NOTHING;
    RETURN FOUND;
END
$$;

-- Clearing the token withdraws an item that is claimed and not yet on its way.
CREATE FUNCTION cronlease.cancel(job text, key text) RETURNS boolean
LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp
SET enable_seqscan = off
SET jit = off
AS $$
DECLARE
    names text[];
BEGIN
    SELECT j.handler || ARRAY(SELECT r.former FROM cronlease.renamed_handlers r
                              WHERE r.name = j.handler)
    INTO names
    FROM cronlease.jobs j
    WHERE j.name = job;
    IF NOT FOUND THEN
        RAISE invalid_parameter_value USING MESSAGE =
            format('cronlease.cancel(%L): there is no such job; see `cronlease list`', job);
    END IF;

    UPDATE cronlease.items i
    SET state = 'skipped', reason = 'cancelled', finished_at = cronlease.now(),
        available_at = NULL, token = NULL
    WHERE i.handler = ANY (names) AND i.key = cancel.key AND i.period = ''
      AND i.state IN ('pending', 'failed') AND i.payload IS NOT NULL;
    RETURN FOUND;
END
$$;

REVOKE ALL ON FUNCTION cronlease.enqueue, cronlease.cancel FROM PUBLIC;
