-- A plain outcome, whose run neither had nor began a pass, applies only to a row that has its
-- generation and no pass. No two rows ever share a generation.

-- name: retire
-- Comparing the whole batch first costs about half as much as fencing each row.
IF (SELECT VALUE pass ?? generation FROM $retiring) = $generations {
    DELETE $retiring;
    true
} ELSE {
    DELETE $retiring WHERE generation IN $generations AND pass = NONE RETURN VALUE $before.generation
};

-- name: update
encoding::cbor::decode($updates).map(|$write| {
    LET $now = time::now();
    UPDATE $write.id SET generation = <string> rand::uuid(), @outcome
    WHERE generation = $write.generation AND pass = NONE RETURN VALUE $before.generation
}).flatten();

-- name: with_all_it_keeps
-- Gives each write's fate, and the links of the parents that it told.
encoding::cbor::decode($others).map(|$write| {
    LET $now = time::now();
    LET $next = <string> rand::uuid();
    LET $row = $write.id.*;
    LET $ours = $row.createdAt = <datetime> $write.created
        AND (($row.passStep ?? 0) = $write.step OR $row.passOwner = $write.run);
    LET $fresh = $ours AND $row.generation = $write.generation;
    LET $ends_pass = $ours AND $write.finishes AND $row.pass != NONE;
    LET $owed = $ends_pass AND $row.pass.generation != $row.generation;

    -- A finish counts for the parents whose wakes came before it began, whatever came since.
    LET $state = $write.ending;
    LET $result = $write.result;
    LET $links = IF $ends_pass { $row.pass.parents ?? [] }
        ELSE IF $ours AND $write.finishes { $write.parents }
        ELSE IF $fresh AND $state = "dead" { $row.parents ?? [] }
        ELSE { [] };
    IF $links { @end_links };
    IF $ends_pass AND $row.pass.wait {
        LET $wait = array::append(record::id($write.id), $row.pass.wait);
        @drop_wait
    };

    IF $fresh AND !$owed AND $write.retire {
        DELETE $write.id;
    } ELSE {
        IF $fresh AND !$owed {
            UPDATE $write.id SET @not_a_wake, @outcome RETURN NONE;
        } ELSE IF $fresh {
            UPDATE $write.id SET generation = $next, runAt = $now, progress = NONE,
                attempts = 0, lastError = NONE, failure = NONE, gaveUp = NONE RETURN NONE;
        } ELSE IF $ours AND !$ends_pass AND $row.pass != NONE AND $row.postponed.by = $row.generation {
            -- Postponing wakes must not keep a pass from its end.
            UPDATE $write.id SET postponed = NONE, runAt = time::min([runAt, $now]) RETURN NONE;
        };
        IF $ends_pass {
            UPDATE $write.id SET pass = NONE, passOwner = NONE, passStep += 1 RETURN NONE;
        };
        IF $links {
            UPDATE $write.id SET parents = array::complement(parents ?? [], $links) OR NONE
            RETURN NONE;
        };
    };

    LET $kept = type::record("background_job_result", record::id($write.id));
    IF $fresh AND !$owed AND $write.keep {
        LET $expires = $now + duration::from_micros($write.keep.micros);
        UPSERT $kept CONTENT {
            realm: $row.realm, type: $row.type, key: $row.key, generation: $next,
            result: $result ?? "null", seconds: $write.keep.seconds, digests: $write.keep.digests,
            at: $now, expiresAt: $expires, expiresMicros: time::micros($expires)
        } RETURN NONE;
    } ELSE IF $fresh AND $write.forgetResult {
        DELETE $kept;
    };
    [IF $owed AND $fresh { "owed" } ELSE IF $fresh { "applied" } ELSE { "stale" }, $links]
});

-- name: note_result_types
-- Workers read this with every claim. Only the types in it pay for removing an outdated result.
IF !(($realm.resultTypes ?? []) CONTAINSALL $result_types) {
    UPSERT $realm SET resultTypes = array::union(resultTypes ?? [], $result_types) RETURN NONE;
};

-- name: followed
-- A stale run has still served the wakes before it. So their traces go, and a series of postponing
-- wakes takes its bound afresh from the run's start.
FOR $run IN $runs {
    IF $run.traces {
        UPDATE $run.id SET traces = array::complement(traces ?? [], $run.traces) OR NONE RETURN NONE;
    };
    UPDATE $run.id SET postponed.bound = @fresh_bound,
        runAt = time::min([postponed.wanted, @fresh_bound])
    WHERE postponed.by = generation AND postponed.series = $run.series AND pass = NONE RETURN NONE;
};
