-- A link's ID is [realm, parent's type, parent's key, wait, position]. A child's end writes only
-- its own links, so children that end together never meet on their parent's row. Whoever stores an
-- end then looks for a link that is still pending, and the last to commit finds none.

-- name: save
-- Users' statements follow this, so its variables have a prefix. A RETURN ends the transaction.
LET $scribe = encoding::cbor::decode($scribe_pass);
LET $scribe_won = count(
    UPDATE $scribe.id SET passStep = $scribe.step + 1, passOwner = $scribe.run,
        pass = object::extend(pass ?? $scribe.first, { value: $scribe.value })
    WHERE createdAt = <datetime> $scribe.created AND (passStep ?? 0) = $scribe.step RETURN VALUE 1
) = 1;
$scribe_won;
IF !$scribe_won { RETURN false };

-- name: wait
LET $scribe = encoding::cbor::decode($scribe_pass);
LET $row = $scribe.id.*;
$row.createdAt = <datetime> $scribe.created AND ($row.passStep ?? 0) = $scribe.step;
IF $row.createdAt != <datetime> $scribe.created OR ($row.passStep ?? 0) != $scribe.step {
    RETURN false
};
IF $row.pass.wait {
    LET $wait = array::append(record::id($scribe.id), $row.pass.wait);
    @drop_wait
};
LET $next = <string> rand::uuid();
LET $pass = $row.pass ?? $scribe.first;
LET $until = IF $scribe.micros = NONE { @AWAITING }
    ELSE { time::now() + duration::from_micros($scribe.micros) };
UPDATE $scribe.id SET passStep = $scribe.step + 1, passOwner = $scribe.run, generation = $next,
    pass = object::extend($pass, {
        wait: $scribe.wait, children: count($scribe.links), until: $until,
        generation: IF $pass.generation = generation { $next } ELSE { $pass.generation }
    }),
    runAt = IF runAt = @NEVER { runAt } ELSE { $until },
    attempts = 0, lastError = NONE, failure = NONE, gaveUp = NONE, postponed = NONE
RETURN NONE;
INSERT INTO background_job_wait $scribe.links RETURN NONE;

-- name: keep_waiting
FOR $job IN $jobs {
    LET $next = <string> rand::uuid();
    UPDATE $job SET @not_a_wake, runAt = pass.until, postponed = NONE
    WHERE pass.until > time::now() AND runAt < @NEVER RETURN NONE;
};

-- name: first_pending
SELECT VALUE record::id(id)[4]
FROM type::record("background_job_wait", array::append($wait#, $from#)..array::append($wait#, ..))
WHERE state = "pending" LIMIT 1;

-- name: resume
BEGIN;
$waits.map(|$wait| {
    LET $next = <string> rand::uuid();
    UPDATE type::record("background_job", array::slice($wait, 0, 3))
    SET @not_a_wake, pass.until = NONE, postponed = NONE,
        runAt = IF runAt = @NEVER { runAt } ELSE { time::min([runAt, time::now()]) }
    WHERE pass.wait = $wait[3] AND pass.until > time::now()
    RETURN queue, type, key, priority, `group`
}).flatten();
COMMIT;

-- name: wait_of
$job.pass.wait;

-- name: children
-- By position, so that a page is short if some of its links have been dropped.
encoding::json::encode(
    SELECT type, key, state, result
    FROM type::record("background_job_wait", array::append($wait, $from)..array::append($wait, $to))
);

-- name: count_children
SELECT state, count() FROM type::record("background_job_wait", $wait..array::append($wait, ..))
GROUP BY state;

-- name: parents
($job.parents ?? []).filter(|$link|
    type::record("background_job_wait", $link).state = "pending"
    AND type::record("background_job", array::slice($link, 0, 3)).pass.wait = $link[3]
);

-- name: sweep_page
SELECT VALUE record::id(id)
FROM type::record("background_job_wait", $after>..[$realm, ..]) LIMIT $limit;

-- name: forgotten
-- No parent ever takes up again a Wait that it has left.
$waits.filter(|$wait|
    type::record("background_job", array::slice($wait, 0, 3)).pass.wait != $wait[3]
);

-- name: drop_page
BEGIN;
@drop_links
count($dropped);
COMMIT;

-- name: sweep_links
-- Version 0.1 deletes and parks jobs without telling their parents.
BEGIN;
LET $pending = SELECT id, type, key FROM $links WHERE state = "pending";
FOR $link IN $pending {
    LET $child = type::record("background_job", [$realm, $link.type, $link.key]).{ runAt, parents };
    IF !(($child.parents ?? []) CONTAINS record::id($link.id)) {
        UPDATE $link.id SET state = "cancelled" RETURN NONE;
    } ELSE IF $child.runAt = @NEVER {
        UPDATE $link.id SET state = "parked" RETURN NONE;
    };
};
COMMIT;
