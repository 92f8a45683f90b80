-- Pieces of several statements. SET and ON DUPLICATE KEY UPDATE see the row as it was before them.

-- name: merge
-- What a wake does to an existing row. `fn::wake_job` holds a copy, so a change here needs a new
-- step in additions.surql. It is also evaluated against an empty row, hence `runAt AND`.
generation = $input.generation,
payload = $input.payload ?? payload,
priority = IF $input.priority != NONE { math::max([priority ?? -100, $input.priority]) }
    ELSE { priority },
defaultPriority = IF $input.priority = NONE { IF priority != NONE { true } }
    ELSE IF priority = NONE { IF runAt < @NEVER OR runAt >= @DEAD { true } }
    ELSE { defaultPriority },
traces = IF $input.traces { array::slice(array::concat($input.traces, traces ?? []), 0, 8) }
    ELSE { traces },
parents = IF $input.parents { array::union(parents ?? [], $input.parents) } ELSE { parents },
postponed = IF runAt AND $input.postponed { object::extend($input.postponed, {
    series: IF postponed.by = generation { postponed.series } ELSE { generation },
    most: $input.postponed.most ?? (IF postponed.by = generation { postponed.most }),
    bound: @bound
}) },
runAt = runAt AND (IF $input.postponed { time::min([$input.postponed.wanted, @bound]) }
    ELSE { time::min([runAt, $input.runAt ?? time::now()]) })

-- name: bound
-- A series of postponing wakes never passes the time that the job had before it, nor a max_delay.
time::min([
    $input.postponed.bound, IF postponed.by = generation { postponed.bound } ELSE { runAt }
])

-- name: not_a_wake
-- A pass knows of a wake by a generation that isn't its own. Other writes keep the two in step.
generation = $next,
pass.generation = IF pass.generation = generation { $next } ELSE { pass.generation }

-- name: end_links
-- Tells the parents in $links that their child has ended in $state. Only a first end counts.
UPDATE $links.map(|$link| type::record("background_job_wait", $link))
SET state = $state, result = $result WHERE state = "pending" RETURN NONE;

-- name: drop_wait
-- The sweep drops the rest. Thousands here would outlast the deadline, and would conflict with
-- every child that ends meanwhile.
LET $most = 10;
@drop_links

-- name: drop_links
-- Removes the first $most links of $wait, which is [realm, type, key, wait], from both their ends.
LET $dropped = SELECT id, type, key, state
    FROM type::record("background_job_wait", $wait..array::append($wait, ..)) LIMIT $most;
-- FOR takes a variable, since the engine can unwrap a subquery that has one row.
LET $pending = SELECT * FROM $dropped WHERE state = "pending";
FOR $link IN $pending {
    UPDATE type::record("background_job", [$wait[0], $link.type, $link.key])
    SET parents = array::complement(parents ?? [], [record::id($link.id)]) OR NONE RETURN NONE;
};
DELETE $dropped.id;

-- name: cancel_row
-- Deletes the job $row, and all that it keeps.
DELETE $row.id, type::record("background_job_result", record::id($row.id));
IF $row.parents {
    LET $links = $row.parents;
    LET $state = "cancelled";
    LET $result = NONE;
    @end_links
};
IF $row.pass.wait {
    LET $wait = array::append(record::id($row.id), $row.pass.wait);
    @drop_wait
};

-- name: outcome
runAt = IF $write.at { time::max([<datetime> $write.at, $now]) }
    ELSE { $now + duration::from_micros($write.micros) },
payload = $write.payload ?? payload,
attempts = $write.attempts,
lastError = $write.lastError,
failure = IF $write.failure { object::extend($write.failure, { at: $now }) }
    ELSE IF $write.lastError { failure },
gaveUp = $write.dead,
traces = IF $write.lastError OR (pass != NONE AND !$write.finishes) { traces },
postponed = NONE,
priority = IF !$write.finishes { priority },
defaultPriority = IF !$write.finishes { defaultPriority },
progress = IF !$write.finishes { progress }

-- name: fresh_bound
(IF postponed.most != NONE { $run.began + duration::from_micros(postponed.most) } ELSE { @AWAITING })
