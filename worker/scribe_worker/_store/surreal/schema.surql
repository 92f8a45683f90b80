-- The schema's base, version 1. Version 0.1 refuses any higher number, so all else is in
-- additions.surql. It overwrites, because a wake from 0.1 into an empty database leaves an untyped
-- table behind.

-- name: 1
DEFINE TABLE OVERWRITE background_job SCHEMALESS PERMISSIONS NONE;
-- Typed, so that a slip in a hand-written statement is refused rather than met by a worker.
DEFINE FIELD OVERWRITE payload ON background_job TYPE object DEFAULT {};
DEFINE FIELD OVERWRITE generation ON background_job TYPE string;
DEFINE FIELD OVERWRITE attempts ON background_job TYPE int DEFAULT 0;
DEFINE FIELD OVERWRITE runAt ON background_job TYPE datetime DEFAULT time::now();
DEFINE FIELD OVERWRITE createdAt ON background_job TYPE datetime DEFAULT time::now();
-- An index orders datetimes as text, in which 09:00:00Z comes after 09:00:00.5Z. Integers are safe.
DEFINE FIELD OVERWRITE runAtMicros ON background_job VALUE time::micros(runAt);
-- The type comes before runAt, so that rows a replica can't run never stand in its way. The key
-- comes last, so that a page among rows with one runAt is an index seek too.
DEFINE INDEX OVERWRITE background_job_due ON background_job FIELDS realm, queue, type, runAtMicros, key;
DEFINE TABLE OVERWRITE background_job_event SCHEMALESS PERMISSIONS NONE;
DEFINE TABLE OVERWRITE background_job_pause SCHEMALESS PERMISSIONS NONE;
