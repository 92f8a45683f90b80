-- Migrations, applied in order, each in one transaction. A released one is never edited.

-- name: 1
DEFINE TABLE background_job SCHEMALESS PERMISSIONS NONE;
-- Typed, so that a slip in a hand-written statement is refused rather than met by a worker.
DEFINE FIELD payload ON background_job TYPE object DEFAULT {};
DEFINE FIELD generation ON background_job TYPE string;
DEFINE FIELD attempts ON background_job TYPE int DEFAULT 0;
DEFINE FIELD runAt ON background_job TYPE datetime DEFAULT time::now();
DEFINE FIELD createdAt ON background_job TYPE datetime DEFAULT time::now();
-- An index orders datetimes as text, in which 09:00:00Z comes after 09:00:00.5Z. Integers are safe.
DEFINE FIELD runAtMicros ON background_job VALUE time::micros(runAt);
-- The type comes before runAt, so that rows a replica can't run never stand in its way. The key
-- comes last, so that a page among rows with one runAt is an index seek too.
DEFINE INDEX background_job_due ON background_job FIELDS realm, queue, type, runAtMicros, key;
DEFINE TABLE background_job_event SCHEMALESS PERMISSIONS NONE;
DEFINE TABLE background_job_pause SCHEMALESS PERMISSIONS NONE;

DEFINE FUNCTION fn::wake_job($type: string, $key: string, $options: option<object>) {
    LET $given = $options ?? {};
    LET $realm = $given.realm ?? "default";
    LET $queue = $given.queue ?? "default";
    LET $delay = $given.delay ?? 0;
    LET $payload = $given.payload ?? NONE;
    IF !(object::keys($given) ALLINSIDE ["payload", "delay", "queue", "realm"]) {
        THROW "fn::wake_job: the options are payload, delay, queue and realm"
    };
    FOR $name IN [$type, $queue, $realm] {
        IF !type::is_string($name) OR !string::matches($name, "^[A-Za-z0-9_][A-Za-z0-9_.:/-]{0,127}$") {
            THROW "fn::wake_job: a type, queue or realm must be 1 to 128 letters, digits or _ . : / -"
        }
    };
    IF bytes::len(<bytes> $key) > 1024 { THROW "fn::wake_job: a key may be 1024 bytes" };
    IF !type::is_number($delay) OR !($delay >= 0 AND $delay <= 3153600000) {
        THROW "fn::wake_job: a delay must be a number of seconds from 0 to 3153600000"
    };
    IF $payload != NONE {
        IF !type::is_object($payload) { THROW "fn::wake_job: a payload must be an object" };
        LET $json = encoding::json::encode($payload);
        IF bytes::len(<bytes> $json) > 65536 {
            THROW "fn::wake_job: a payload may be 65536 bytes of JSON"
        };
        -- Keep the brackets outside strings, then peel one level of them at a time.
        LET $brackets = string::replace($json, <regex> '"(?:[^"\\\\]|\\\\.)*"|[^\\[\\]{}"]+', "");
        IF string::len($brackets) > 64 AND array::fold(
            <array> 0..32, $brackets, |$rest| string::replace($rest, <regex> '\\[\\]|\\{\\}', "")
        ) != "" {
            THROW "fn::wake_job: a payload may nest 32 levels deep"
        };
    };
    LET $now = time::now();
    -- The update clause is also evaluated against an empty row, hence `runAt ??`.
    INSERT INTO background_job {
        id: [$realm, $type, $key], realm: $realm, type: $type, key: $key, queue: $queue,
        payload: $payload, generation: <string> rand::uuid(), createdAt: $now,
        runAt: $now + duration::from_micros(<int> math::round($delay * 1000000))
    } ON DUPLICATE KEY UPDATE
        generation = $input.generation,
        payload = $input.payload ?? payload,
        runAt = time::min([runAt ?? $now, $input.runAt])
    RETURN NONE;
    RETURN NONE;
} PERMISSIONS NONE;
