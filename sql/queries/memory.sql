-- find_conversation --
-- This also deletes what has expired, so run it before any query that takes a conversation's id.
SELECT tembory.find_conversation(%(project)s, %(conversation)s);

-- lock_conversation --
SELECT json_build_object('id', id, 'name', name, 'revision', revision, 'language', language)
FROM tembory.lock_conversation(%(project)s, %(conversation)s);

-- load_window --
SELECT tembory.load_window(
    %(project)s, %(conversation)s, %(user)s, %(budget_chars)s::integer, %(query)s::jsonb, %(across)s, %(cached)s::jsonb);

-- open_turn_and_load --
-- The window is read only once the turn has the conversation, so it holds all that earlier turns wrote.
SELECT json_build_array(opening, CASE WHEN opening ->> 'status' = 'granted' THEN tembory.load_window(
    %(project)s, %(conversation)s, %(user)s, %(budget_chars)s::integer, %(query)s::jsonb, %(across)s, %(cached)s::jsonb,
    (opening ->> 'id')::bigint) END)
FROM tembory.open_turn(
    %(project)s, %(conversation)s, %(key_hash)s, %(token)s, %(holder_hash)s, %(seconds)s, %(draft)s, %(replaces)s,
    %(overtake)s, %(user)s, %(merge_seconds)s::float8, %(message)s::jsonb, %(unless_cue)s) opening;

-- write_turn --
SELECT tembory.write_turn(
    %(project)s, %(conversation)s, %(key_hash)s, %(content_hash)s, %(expected_revision)s::integer, %(token)s,
    %(at)s, %(user)s, %(chars)s::integer, %(body)s::jsonb, %(index)s::jsonb, %(remains)s::jsonb,
    %(underway)s::jsonb, %(tokens)s::jsonb);

-- count_tokens --
SELECT tembory.count_tokens(
    tembory.lock_unless_erased(%(project)s, %(conversation)s, %(user)s, %(underway)s::jsonb), %(user)s, %(tokens)s::jsonb,
    %(is_summary)s);

-- page_turns --
-- A page ends early after about 8 MB, so that huge turns don't pile up in memory.
SELECT json_build_array(revision, chars, tembory.utc(at), user_name, tembory.with_tokens(%(id)s, revision, body)) FROM (
    SELECT *, sum(chars) OVER (ORDER BY revision) - chars AS chars_before FROM tembory.turns
    WHERE conversation_id = %(id)s AND revision > %(after)s ORDER BY revision LIMIT %(limit)s
) page WHERE chars_before < 8000000;

-- page_all_turns --
-- Like page_turns, but includes the turns that a rewind has set aside.
SELECT json_build_array(
    revision, chars, tembory.utc(at), user_name, tembory.with_tokens(%(id)s, revision, body), tembory.utc(set_aside_at),
    set_aside_by
) FROM (
    SELECT *, sum(chars) OVER (ORDER BY revision) - chars AS chars_before FROM (
        (SELECT revision, chars, at, user_name, body, set_aside_at, set_aside_by FROM tembory.set_aside
         WHERE conversation_id = %(id)s AND revision > %(after)s ORDER BY revision LIMIT %(limit)s)
        UNION ALL
        (SELECT revision, chars, at, user_name, body, NULL, NULL FROM tembory.turns
         WHERE conversation_id = %(id)s AND revision > %(after)s ORDER BY revision LIMIT %(limit)s)
    ) both_kinds ORDER BY revision LIMIT %(limit)s
) page WHERE chars_before < 8000000;

-- revision_under --
SELECT revision FROM tembory.receipts
WHERE conversation_id = tembory.id_of(%(project)s, %(conversation)s) AND key_hash = %(key_hash)s;

-- open_turn --
SELECT tembory.open_turn(
    %(project)s, %(conversation)s, %(key_hash)s, %(token)s, %(holder_hash)s, %(seconds)s, %(draft)s, %(replaces)s,
    %(overtake)s, %(user)s, %(merge_seconds)s::float8, %(message)s::jsonb, %(unless_cue)s);

-- renew_turn --
SELECT tembory.renew_turn(id, %(key_hash)s, %(token)s)
FROM tembory.check_signs(%(project)s, %(conversation)s, %(token)s), tembory.find_conversation(%(project)s, %(conversation)s) id;

-- lapse_turn --
UPDATE tembory.turn_leases SET lease_until = now()
WHERE conversation_id = tembory.find_conversation(%(project)s, %(conversation)s) AND token = %(token)s;

-- release_turn --
WITH conversation AS (SELECT tembory.find_conversation(%(project)s, %(conversation)s) AS id), discarded AS (
    DELETE FROM tembory.drafts WHERE conversation_id = (SELECT id FROM conversation) AND token = %(token)s AND %(discard)s
)
DELETE FROM tembory.turn_leases WHERE conversation_id = (SELECT id FROM conversation) AND token = %(token)s;

-- lease_summary --
-- No row back means that another reader is consolidating, or already has.
INSERT INTO tembory.summaries AS summary (conversation_id, lease_token, lease_until)
SELECT %(read_id)s::bigint, %(token)s, tembory.from_now(%(seconds)s)
WHERE tembory.is_still(%(project)s, %(conversation)s, %(read_id)s::bigint)
ON CONFLICT (conversation_id) DO UPDATE SET lease_token = excluded.lease_token, lease_until = excluded.lease_until
WHERE summary.version = %(version)s AND (
    summary.lease_token IS NULL OR summary.lease_token = excluded.lease_token OR summary.lease_until < now())
RETURNING true;

-- save_summary --
SELECT tembory.save_summary(
    %(project)s, %(conversation)s, %(read_id)s::bigint, %(version)s::integer, %(through)s::integer, %(part_chars)s::integer,
    %(body)s::json, %(consolidator)s, %(facts)s::jsonb, %(token)s);

-- fail_summary --
-- The pause doubles with each failure in a row, up to ten minutes.
UPDATE tembory.summaries
SET lease_token = NULL, lease_until = NULL, failures = failures + 1, last_error = %(error)s,
    retry_at = tembory.from_now(least(600, %(pause_seconds)s * 2 ^ least(failures, 20)))
WHERE conversation_id = (SELECT tembory.find_conversation(%(project)s, %(conversation)s)) AND lease_token = %(token)s;

-- change_fact --
SELECT tembory.change_fact(
    tembory.lock_unless_erased(%(project)s, %(conversation)s, %(user)s, %(underway)s::jsonb), %(user)s, %(scope)s,
    %(kind)s, %(key)s, %(value)s::jsonb, %(chars)s::integer, 'explicit', NULL, %(budget_chars)s::integer);

-- check_underway --
SELECT tembory.check_underway(%(project)s, %(conversation)s, %(user)s, %(underway)s::jsonb);

-- list_facts --
SELECT tembory.fact_json(fact, previous.value)
FROM tembory.facts fact LEFT JOIN LATERAL tembory.previous_fact(fact) previous ON true
WHERE fact.project = %(project)s AND fact.owner IN ('c:' || %(id)s::bigint, 'u:' || %(user)s::text)
  AND (fact.current OR NOT fact.current AND %(history)s) AND fact.value IS NOT NULL
ORDER BY fact.kind, fact.key, fact.id;
