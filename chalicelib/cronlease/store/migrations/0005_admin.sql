-- The admin pages. Rows of both tables are short-lived, and each insert clears out the old ones.

CREATE TABLE cronlease.wrong_passwords (
    source   text NOT NULL,
    tried_at timestamptz NOT NULL DEFAULT cronlease.now()
);

-- Forms that have had their effect, and sessions that have signed out.
CREATE TABLE cronlease.spent_tokens (
    token    text PRIMARY KEY,
    spent_at timestamptz NOT NULL DEFAULT cronlease.now(),
    notices  jsonb  -- what came of a form: null while it is under way, and emptied once shown
);
