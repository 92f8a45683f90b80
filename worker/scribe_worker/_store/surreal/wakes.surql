-- As fn::wake_job, for rows that the client has checked and formed: computing them here would
-- double the cost. A row without runAt is due now. Rows go in as CBOR, because the database's JSON
-- parser can miss a float's last digit.

-- name: wake
-- All that @merge does for a wake with no priority, postponement, trace or parent. The clause is
-- also evaluated against an empty row, so each field in it costs every new job something.
INSERT INTO background_job fn::background_job_rows($scribe_rows) ON DUPLICATE KEY UPDATE
    generation = $input.generation,
    payload = $input.payload ?? payload,
    defaultPriority = IF priority != NONE { true },
    runAt = runAt AND time::min([runAt, $input.runAt ?? time::now()])
RETURN NONE;

-- name: wake_with_options
INSERT INTO background_job fn::background_job_rows($scribe_rows)
ON DUPLICATE KEY UPDATE @merge RETURN NONE;

-- name: ensure
INSERT IGNORE INTO background_job fn::background_job_rows($scribe_rows) RETURN NONE;
