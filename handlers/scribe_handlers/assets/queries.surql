-- $prefix is [realm, repo].

-- name: load
encoding::json::encode(SELECT VALUE state FROM type::record("asset_state", $id) WHERE state != NONE);

-- name: save
-- A rebuild deletes the row, and a run that began before it must not put the row back. The rebuild
-- also wakes the job, so another run follows. Version 0.1 reads only rows that have a `version`.
-- An IF can't read a row through a variable: the engine answers "Specify a database to use".
LET $row = type::record("asset_state", $id);
LET $stored = $row.state.stamp ?? 0;
IF $stored = $stamp {
    UPSERT $row SET version = <string> rand::uuid(), state = encoding::json::decode($state)
    RETURN NONE;
};

-- name: forget_progress
DELETE $types.map(|$type| type::record("asset_state", array::append($prefix, $type)));

-- name: forget_skips
LET $ids = SELECT VALUE id FROM type::record("asset_skip", $prefix..array::append($prefix, ..))
    LIMIT $limit;
DELETE $ids;
count($ids);

-- name: remember
UPSERT type::record("asset_skip", $id) CONTENT $skip RETURN NONE;

-- name: remembered
SELECT VALUE oid FROM $ids.map(|$id| type::record("asset_skip", $id)) WHERE oid != NONE;

-- name: skipped
count(SELECT VALUE 1 FROM type::record("asset_skip", $prefix..array::append($prefix, ..)));
SELECT oid, path, reason FROM type::record("asset_skip", $prefix..array::append($prefix, ..))
LIMIT $limit;

-- name: move_skips
LET $rows = SELECT * FROM type::record("asset_skip", $prefix..array::append($prefix, ..))
    LIMIT $limit;
FOR $row IN $rows {
    UPSERT type::record("asset_skip", array::append($new, $row.oid))
    CONTENT object::remove($row, "id") RETURN NONE;
    DELETE $row.id;
};
count($rows);
