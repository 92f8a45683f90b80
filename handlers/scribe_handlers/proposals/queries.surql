-- Rows travel as JSON strings, which decode far faster than the SDK's CBOR.

-- name: create
LET $number = 1 + ((SELECT number FROM proposal
    WHERE realm = $realm AND repo = $repo ORDER BY number DESC LIMIT 1)[0].number ?? 0);
LET $row = CREATE ONLY type::record("proposal", [$realm, $repo, $number]) SET
    realm = $realm, repo = $repo, incarnation = $incarnation, number = $number, version = 1,
    state = $state, title = $title, source = $source, target = $target,
    job = $job, pending = time::micros(), createdAt = time::now(), updatedAt = time::now();

-- name: change
LET $row = (UPDATE type::record("proposal", [$realm, $repo, $number]) SET
    comparison = IF $same_branches { comparison }, comparedAt = IF $same_branches { comparedAt },
    failure = IF $same_branches { failure },
    version += 1, state = $state, title = $title, source = $source, target = $target,
    job = $job, pending = IF $job { time::micros() }, updatedAt = time::now()
WHERE version = $version AND incarnation = $incarnation)[0];
IF !$row { THROW "proposal_version_conflict" };

-- name: record
LET $id = [$realm, $repo, $row.number, $row.version];
CREATE type::record("proposal_snapshot", $id) SET
    realm = $realm, repo = $repo, number = $row.number, version = $row.version,
    state = $state, title = $title, source = $source, target = $target,
    sourceHead = $source_head, targetHead = $target_head, at = $row.updatedAt RETURN NONE;
CREATE type::record("proposal_event", $id) SET
    realm = $realm, repo = $repo, number = $row.number, version = $row.version,
    kind = $event, at = $row.updatedAt RETURN NONE;
encoding::json::encode($row);

-- name: get
encoding::json::encode(SELECT * FROM type::record("proposal", [$realm, $repo, $number]));

-- name: page
encoding::json::encode(SELECT * FROM
    type::record("proposal", [$realm, $repo, $after + 1]..[$realm, $repo, ..]) LIMIT $limit);

-- name: events
encoding::json::encode(SELECT kind, version, at FROM
    type::record("proposal_event", [$realm, $repo, $number]..[$realm, $repo, $number, ..]));

-- name: batch
LET $pass = type::record("proposal_pass", [$realm, $repo, $incarnation]).*;
LET $after = $pass.after ?? 0;
LET $edited = SELECT number, version, source, target, pending, failure,
    comparison.status, comparison.sourceHead, comparison.targetHead FROM proposal
    WHERE realm = $realm AND job = $job AND pending > 0 ORDER BY pending DESC LIMIT $edited_limit;
LET $page = SELECT number, version, source, target, pending, failure,
    comparison.status, comparison.sourceHead, comparison.targetHead FROM proposal
    WHERE realm = $realm AND job = $job AND number > $after ORDER BY number LIMIT $page_limit;
encoding::json::encode([[$after, $pass.failed ?? false]].concat([$edited, $page].map(|$rows|
    SELECT VALUE [
        number, version, source, target,
        IF comparison.status { [comparison.sourceHead, comparison.targetHead] },
        pending != NONE, failure
    ] FROM $rows
)));

-- name: refresh
encoding::json::encode(encoding::json::decode($writes).map(|$write| {
    UPDATE type::record("proposal", [$realm, $repo, $write.number]) SET
        version += 1, pending = NONE, failure = $write.failure ?? NONE,
        comparison = $write.comparison ?? comparison,
        comparedAt = IF $write.comparison { time::now() } ELSE { comparedAt }
    WHERE version = $write.version AND job = $job RETURN VALUE number
}).flatten());

-- name: save_pass
UPSERT type::record("proposal_pass", [$realm, $repo, $incarnation])
SET realm = $realm, repo = $repo, after = $after, failed = $failed RETURN NONE;

-- name: end_pass
DELETE type::record("proposal_pass", [$realm, $repo, $incarnation]);

-- name: jobs
-- Not `>`: with a LIMIT, that can find nothing if the index has many rows equal to the bound.
encoding::json::encode(SELECT VALUE job FROM (
    SELECT job FROM proposal WHERE realm = $realm AND job >= $first ORDER BY job LIMIT $limit
));
