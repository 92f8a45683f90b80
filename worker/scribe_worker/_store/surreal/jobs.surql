-- These bypass the SDK's codec, which is pure Python and would cost more than the query, and turns
-- None into NONE, dropping a payload's nulls. Rows come back as one JSON string. Payloads go in as
-- CBOR, because the database's JSON parser can miss a float's last digit.

-- name: wake
-- As fn::wake_job, for rows that the client has checked and formed: computing them here would
-- double the cost. A row without runAt is due now. The update clause is also evaluated against
-- an empty row, which the first test gets out of the way.
INSERT INTO background_job encoding::cbor::decode($scribe_rows) ON DUPLICATE KEY UPDATE
    generation = $input.generation,
    payload = $input.payload ?? payload,
    runAt = runAt AND time::min([runAt, $input.runAt ?? time::now()])
RETURN NONE;

-- name: ensure
INSERT IGNORE INTO background_job encoding::cbor::decode($scribe_rows) RETURN NONE;

-- name: reschedule
-- A changed schedule brings a waiting job forward, and leaves a parked or retrying one alone.
UPDATE type::record("background_job", [$realm, $type, $key]) SET
    runAt = IF attempts = 0 AND runAt < $never { time::min([runAt, $first]) } ELSE { runAt },
    generation = IF runAt > time::now() { <string> rand::uuid() } ELSE { generation },
    schedule = $schedule
WHERE schedule != $schedule RETURN NONE;

-- name: read
encoding::json::encode([time::now(), $pause.paused ?? [], $ids.*]);

-- Only the first bound of a range reaches the index, so these give the lower one alone and the
-- caller drops what isn't due. Each cursor gets a statement of its own, with `#` replaced by its
-- number, because a SELECT inside a closure uses no index at all.
--
-- Never use > on an index column other than the last: rows equal to the bound are counted against
-- the LIMIT and then dropped, so a crowd at one runAt would hide all that follows it.

-- name: scan_after
encoding::json::encode(SELECT VALUE [runAtMicros, key] FROM (
    SELECT runAtMicros, key FROM background_job
    WHERE realm = $realm AND queue = $queue AND type = $type# AND runAtMicros >= $at#
    ORDER BY runAtMicros, key LIMIT $limit
));

-- name: scan_ties
encoding::json::encode(SELECT VALUE [runAtMicros, key] FROM (
    SELECT runAtMicros, key FROM background_job
    WHERE realm = $realm AND queue = $queue AND type = $type# AND runAtMicros = $at# AND key > $key#
    ORDER BY key LIMIT $limit
));

-- name: retire
-- No two rows ever share a generation, so membership of the set is the fence.
encoding::json::encode(
    DELETE $retiring WHERE generation IN $generations RETURN VALUE $before.generation
);

-- name: update
LET $now = time::now();
encoding::json::encode(encoding::cbor::decode($updates).map(|$write| {
    UPDATE $write.id SET
        generation = <string> rand::uuid(),
        runAt = IF $write.at { time::max([<datetime> $write.at, $now]) }
            ELSE { $now + duration::from_micros($write.micros) },
        payload = $write.payload ?? payload,
        attempts = $write.attempts,
        lastError = $write.lastError,
        failure = IF $write.failure { object::extend($write.failure, { at: $now }) }
            ELSE IF $write.attempts > 0 { failure }
    WHERE generation = $write.generation RETURN VALUE $before.generation
}).flatten());
