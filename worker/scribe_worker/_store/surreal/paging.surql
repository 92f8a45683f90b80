-- A range written through type::record stops at its LIMIT. The literal form, table:[a]..[b],
-- reads to its end first: 800 ms against 2 ms on 100,000 rows.

-- name: page
-- {bound} and {filter} are filled with variables' names, never with values.
LET $rows = SELECT * FROM type::record($table, {bound}..array::append($prefix, ..)) LIMIT $limit;
LET $found = SELECT * FROM $rows WHERE {filter};
encoding::json::encode([
    IF count($rows) = $limit {{ record::id(array::last($rows).id) }}, time::now(), {result}
]);

-- name: delete_found
DELETE $found.id;

-- name: get
encoding::json::encode([
    time::now(), (SELECT * FROM type::record("background_job", $id))
]);

-- name: history
encoding::json::encode(SELECT * FROM type::record("background_job_event", $id..array::append($id, ..)));

-- name: record
-- An event's ID ends in the time as a number, so a job's events sort oldest first.
LET $now = time::now();
FOR $entry IN encoding::json::decode($entries) {
    LET $job = [$realm, $entry.event.type, $entry.event.key];
    CREATE type::record("background_job_event", array::concat($job, [time::micros(), rand::id()]))
    CONTENT object::extend($entry.event, {
        realm: $realm, at: $now, digests: $entry.digests,
        failure: IF $entry.event.failure { object::extend($entry.event.failure, { at: $now }) }
    }) RETURN NONE;
    LET $ids = SELECT VALUE id FROM type::record("background_job_event", $job..array::append($job, ..));
    IF count($ids) > $keep { DELETE array::slice($ids, 0, count($ids) - $keep) };
};

-- name: retry
UPDATE type::record("background_job", $id)
SET runAt = time::min([runAt, time::now()]), generation = <string> rand::uuid() RETURN VALUE queue;

-- name: park
UPDATE type::record("background_job", $id)
SET runAt = $never, generation = <string> rand::uuid() RETURN VALUE queue;

-- name: cancel
DELETE type::record("background_job", $id) RETURN VALUE $before.queue;

-- name: pause
UPSERT type::record("background_job_pause", $realm)
SET paused = array::union(paused ?? [], [$entry]) RETURN VALUE $before.paused ?? [];

-- name: resume
UPSERT type::record("background_job_pause", $realm)
SET paused = array::complement(paused ?? [], [$entry]) RETURN VALUE $before.paused ?? [];

-- name: next_lane
-- $after_type and $after_queue are the least strings beyond each; see jobs.surql on using >.
SELECT queue, type FROM background_job
WHERE realm = $realm AND queue = $queue AND type >= $after_type ORDER BY type LIMIT 1;
SELECT queue, type FROM background_job
WHERE realm = $realm AND queue >= $after_queue ORDER BY queue, type LIMIT 1;

-- name: backlog
LET $now = time::now();
LET $rows = SELECT runAt, runAtMicros, attempts FROM background_job
    WHERE realm = $realm AND queue = $queue AND type = $type AND runAtMicros >= 0
    ORDER BY runAtMicros LIMIT $limit;
LET $waiting = SELECT * FROM $rows WHERE runAt > $now AND runAt < $never;
{
    rows: count($rows),
    due: count(SELECT * FROM $rows WHERE runAt <= $now),
    scheduled: count(SELECT * FROM $waiting WHERE attempts = 0),
    retrying: count(SELECT * FROM $waiting WHERE attempts > 0),
    parked: count(SELECT * FROM $rows WHERE runAt >= $never),
    lag: IF $rows AND $rows[0].runAt <= $now { duration::millis($now - $rows[0].runAt) / 1000.0 } ELSE { 0 }
};
