-- The exports that were built and are not yet pruned. Nothing else in the bucket is ever touched.
CREATE TABLE cronlease.exports (
    id         uuid PRIMARY KEY,  -- names the object, and is sealed in the link
    filename   text NOT NULL,
    expires_at timestamptz NOT NULL
);
