-- name: find
LET $rows = SELECT id, type, key, queue, priority, `group`, parents, pass FROM $jobs;
SELECT type, key, queue, priority, `group`, parents FROM $rows;

-- name: retry
-- It also ends a Wait, which is an operator's way out of a cycle.
FOR $row IN $rows {
    LET $next = <string> rand::uuid();
    UPDATE $row.id SET @not_a_wake, runAt = time::min([runAt, time::now()]), pass.until = NONE,
        attempts = IF gaveUp { 0 } ELSE { attempts }, gaveUp = NONE
    RETURN NONE;
};

-- name: park
FOR $row IN $rows {
    LET $next = <string> rand::uuid();
    UPDATE $row.id SET @not_a_wake, runAt = @NEVER, parents = NONE RETURN NONE;
    LET $links = $row.parents ?? [];
    LET $state = "parked";
    LET $result = NONE;
    @end_links
};

-- name: cancel
FOR $row IN $rows { @cancel_row };

-- name: pause
UPSERT type::record("background_job_pause", $realm)
SET paused = array::union(paused ?? [], [$entry]) RETURN VALUE $before.paused ?? [];

-- name: resume
UPSERT type::record("background_job_pause", $realm)
SET paused = array::complement(paused ?? [], [$entry]) RETURN VALUE $before.paused ?? [];

-- name: next_types
-- $after_type and $after_queue are the least strings beyond each; see jobs.surql on using >.
SELECT queue, type FROM background_job
WHERE realm = $realm AND queue = $queue AND type >= $after_type ORDER BY type LIMIT $limit;
SELECT queue, type FROM background_job
WHERE realm = $realm AND queue >= $after_queue ORDER BY queue, type LIMIT 1;

-- A count with one bound reads the index alone, at 2 to 16 µs a row. With two, or with a LIMIT, it
-- reads every row too.

-- name: count_until
SELECT count() FROM background_job
WHERE realm = $realm AND queue = $queue# AND type = $type# AND runAtMicros <= $at# GROUP ALL;

-- name: count_from
SELECT count() FROM background_job
WHERE realm = $realm AND queue = $queue# AND type = $type# AND runAtMicros >= $at# GROUP ALL;

-- name: count_at
SELECT count() FROM background_job
WHERE realm = $realm AND queue = $queue# AND type = $type# AND runAtMicros = $at# GROUP ALL;

-- name: later
-- Tells apart the earliest of the jobs that are due later. It reads fewer if they are large.
LET $sample = SELECT payload, runAtMicros FROM background_job
    WHERE realm = $realm AND queue = $queue# AND type = $type# AND runAtMicros >= $at#
    ORDER BY runAtMicros LIMIT 4;
LET $limit = math::min([
    $most#, 8000000 / string::len(encoding::json::encode($sample))
]);
LET $rows = SELECT attempts, pass.until AS until, runAtMicros FROM background_job
    WHERE realm = $realm AND queue = $queue# AND type = $type# AND runAtMicros >= $at#
    ORDER BY runAtMicros LIMIT $limit;
[
    count($rows),
    count(SELECT * FROM $rows WHERE until = NONE AND attempts > 0),
    count(SELECT * FROM $rows WHERE until != NONE)
];

-- name: keys
SELECT VALUE key FROM type::record("background_job", $start..array::append($type, ..)) LIMIT $limit;

-- name: keys_after
SELECT VALUE key FROM type::record("background_job", $start>..array::append($type, ..)) LIMIT $limit;

-- name: undone_children
LET $wait = array::append(record::id($job), $job.pass.wait ?? "");
SELECT type, key, state FROM type::record("background_job_wait", $wait..array::append($wait, ..))
WHERE state != "done" LIMIT $limit;
