-- Forgetting a person reads only their own rows, and those that may mention their address.

-- The parts of an item that can hold an address other than its recipient's.
CREATE FUNCTION cronlease.other_text(key text, period text, email text, reason text, payload jsonb)
RETURNS text
LANGUAGE sql IMMUTABLE PARALLEL SAFE
AS $$
    SELECT coalesce(nullif(key, email), '') || ' ' || period || ' ' || coalesce(reason, '') || ' '
        || coalesce((CASE WHEN payload ->> 'to' = email THEN payload - 'to' ELSE payload END)::text, '')
$$;

-- A hash of the last 0, 2, 4 and 6 characters before each at sign, however that is escaped. Where an
-- address begins cannot be told without knowing it, as in %2Bana@example.com, but its end can.
CREATE FUNCTION cronlease.mentions(words text) RETURNS integer[]
LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE
AS $$
DECLARE
    pieces constant text[] := regexp_split_to_array(
        lower(words COLLATE "C"), E'@|%(?:25)?40|\\\\+u0040|&#0*64;|&#x40;');
BEGIN
    RETURN ARRAY(
        SELECT DISTINCT hashtext(right(piece, size) COLLATE "C")
        FROM unnest(pieces[:cardinality(pieces) - 1]) piece, unnest('{0,2,4,6}'::int[]) size);
END
$$;

-- The condition is a quick look for any spelling of an at sign. Most items have none.
CREATE INDEX finished_by_mention ON cronlease.finished
    USING gin (cronlease.mentions(cronlease.other_text(key, period, email, reason, payload)))
    WITH (fastupdate = off)
    WHERE cronlease.other_text(key, period, email, reason, payload) ~ E'[@%&\\\\]';

CREATE INDEX runs_with_remarks ON cronlease.runs (job_id) WHERE error IS NOT NULL OR warnings <> '[]';
