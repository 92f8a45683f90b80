-- A batch travels as one encoded value. The SDK's own codec is pure Python and would cost more
-- than the query, and it turns None into NONE, which drops a payload's nulls. Payloads go in as
-- CBOR, because the database's JSON parser can miss a float's last digit.

-- name: wake
fn::background_job_wake($scribe_realm, encoding::cbor::decode($scribe_wakes));

-- name: ensure
LET $now = time::now();
INSERT IGNORE INTO background_job (
    SELECT [$scribe_realm, type, key] AS id, $scribe_realm AS realm, type, key, queue, payload,
        $now + duration::from_micros(micros) AS runAt, $now AS createdAt,
        <string> rand::uuid() AS generation, 0 AS attempts
    FROM encoding::cbor::decode($scribe_wakes)
) RETURN NONE;

-- name: reschedule
-- A changed schedule brings a waiting job forward, and leaves a parked or retrying one alone.
UPDATE type::record("background_job", [$realm, $type, $key]) SET
    runAt = IF attempts = 0 AND runAt < $never { time::min([runAt, $first]) } ELSE { runAt },
    generation = IF runAt > time::now() { <string> rand::uuid() } ELSE { generation },
    schedule = $schedule
WHERE schedule != $schedule RETURN NONE;

-- name: now
time::now();

-- name: read
encoding::json::encode([
    time::now(),
    type::record("background_job_pause", $realm).paused ?? [],
    (SELECT VALUE [type, key, generation, attempts, createdAt, payload]
        FROM encoding::json::decode($ids).map(|$id| type::record("background_job", $id))
        WHERE runAt <= time::now() AND queue = $queue)
]);

-- name: watch
encoding::json::encode([
    time::nano(),
    type::record("background_job_pause", $realm).paused ?? [],
    (SELECT VALUE [type, key, createdAt]
        FROM encoding::json::decode($ids).map(|$id| type::record("background_job", $id))
        WHERE generation != NONE)
]);

-- Only the first bound of a range reaches the index, so these give the lower one alone and the
-- caller drops what isn't due. Each cursor gets a statement of its own, with `#` replaced by its
-- number, because a SELECT inside a closure uses no index at all.
--
-- Never use > on an index column other than the last: rows equal to the bound are counted against
-- the LIMIT and then dropped, so a crowd at one runAt would hide all that follows it.

-- name: scan_after
encoding::json::encode(SELECT VALUE [time::nano(time::min([runAt, d"2250-01-01"])), key] FROM (
    SELECT runAt, key FROM background_job
    WHERE realm = $realm AND queue = $queue AND type = $type# AND runAt >= $at#
    ORDER BY runAt, key LIMIT $limit
));

-- name: scan_ties
encoding::json::encode(SELECT VALUE [time::nano(runAt), key] FROM (
    SELECT runAt, key FROM background_job
    WHERE realm = $realm AND queue = $queue AND type = $type# AND runAt = $at# AND key > $key#
    ORDER BY key LIMIT $limit
));

-- name: retire
-- No two rows ever share a generation, so membership of the set is the fence.
LET $generations = encoding::json::decode($retiring_generations);
encoding::json::encode(
    DELETE encoding::json::decode($retiring).map(|$id| type::record("background_job", $id))
    WHERE generation IN $generations RETURN VALUE $before.generation
);

-- name: update
LET $now = time::now();
encoding::json::encode(encoding::cbor::decode($updates).map(|$write| {
    UPDATE type::record("background_job", $write.id) SET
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
