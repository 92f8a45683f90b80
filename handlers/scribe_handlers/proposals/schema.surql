-- Migrations, applied in order. A released one is never edited.
--
-- Every row has the fields `realm` and `repo`, and an ID that begins with them, so that one
-- repository's rows are one range of each table:
--   proposal            [realm, repo, number]
--   proposal_snapshot   [realm, repo, number, version]
--   proposal_event      [realm, repo, number, version]
--   proposal_pass       [realm, repo, incarnation]        written only by version 0.1

-- name: 1
DEFINE TABLE OVERWRITE proposal SCHEMALESS PERMISSIONS NONE;
DEFINE TABLE OVERWRITE proposal_snapshot SCHEMALESS PERMISSIONS NONE;
DEFINE TABLE OVERWRITE proposal_event SCHEMALESS PERMISSIONS NONE;
DEFINE TABLE OVERWRITE proposal_pass SCHEMALESS PERMISSIONS NONE;
DEFINE INDEX proposal_number ON proposal FIELDS realm, repo, number;
-- `job` is the tracking job's key, and is absent from a pinned proposal.
DEFINE INDEX proposal_active ON proposal FIELDS realm, job, number;
-- `pending` is set by an edit and cleared by the job.
DEFINE INDEX proposal_pending ON proposal FIELDS realm, job, pending;
