-- export_conversation --
-- Hashes and packed values leave as they are stored, so that an import gives the same answers.
SELECT json_build_object(
    'conversation', c.name, 'revision', c.revision, 'is_group', c.is_group,
    'shared', %(user)s::text IS NOT NULL AND tembory.other_user(c.id, %(user)s) IS NOT NULL,
    'aliases', ARRAY(SELECT name FROM tembory.aliases WHERE conversation_id = c.id ORDER BY name),
    'receipts', ARRAY(
        SELECT json_build_object(
            'revision', revision, 'key_hashes', array_agg(encode(key_hash, 'hex') ORDER BY key_hash),
            'content_hash', min(encode(content_hash, 'hex')))
        FROM tembory.receipts WHERE conversation_id = c.id GROUP BY revision ORDER BY revision),
    'pause', tembory.pause_json(c),
    'summary', (
        SELECT json_build_object(
            'through', through, 'part_chars', part_chars, 'body', body, 'consolidator', consolidator)
        FROM tembory.summaries WHERE conversation_id = c.id),
    'facts', ARRAY(SELECT tembory.fact_json(fact, NULL) FROM tembory.facts fact WHERE conversation_id = c.id ORDER BY id),
    'actions', ARRAY(
        SELECT json_build_object(
            'action', tembory.action_json(action), 'call_hash', call_hash, 'exact_hash', exact_hash,
            'approved', approved, 'values_hash', values_hash, 'lapses_at', tembory.utc(lapses_at), 'unrecorded', unrecorded,
            'argument_types', coalesce(argument_types, '{}'),
            'scope', CASE left(owner, 1) WHEN 'c' THEN 'conversation' WHEN 'u' THEN 'user' ELSE 'project' END)
        FROM tembory.actions action WHERE conversation_id = c.id ORDER BY settled_at, settled_tick, at, id),
    'calls', ARRAY(
        SELECT json_build_object(
            'key_hash', encode(key_hash, 'hex'), 'call_hash', call_hash, 'occurrence', occurrence, 'action', action_id)
        FROM tembory.turn_calls WHERE conversation_id = c.id ORDER BY key_hash, call_hash, occurrence),
    'stopped_calls', ARRAY(
        SELECT json_build_object('id', id, 'tool', tool, 'status', status, 'user', user_name, 'at', tembory.utc(at))
        FROM tembory.stopped_calls WHERE conversation_id = c.id ORDER BY at, id),
    'model_calls', ARRAY(
        SELECT json_build_object(
            'id', id, 'model', model, 'calls', calls, 'input', input, 'output', output, 'cached', cached,
            'cache_writes', cache_writes, 'revision', revision, 'is_summary', is_summary, 'user', user_name, 'at', tembory.utc(at))
        FROM tembory.model_calls WHERE conversation_id = c.id ORDER BY at, id),
    'notices', ARRAY(
        SELECT json_build_object(
            'id', id, 'type', kind, 'timestamp', tembory.utc(at), 'user', user_name, 'data', body, 'delivered_to', delivered_to)
        FROM tembory.notices WHERE conversation_id = c.id ORDER BY at, id))
FROM tembory.conversations c WHERE c.id = %(id)s;

-- hold_conversation --
-- Keeps writers out while an export reads it in several queries.
SELECT true FROM tembory.conversations WHERE id = %(id)s FOR NO KEY UPDATE;

-- import_receipt --
-- No row back means that this turn is there already.
INSERT INTO tembory.receipts
VALUES (%(id)s, %(revision)s, decode(%(key_hash)s, 'hex'), decode(%(content_hash)s, 'hex'))
ON CONFLICT DO NOTHING RETURNING true;

-- import_turn --
SELECT tembory.append_turn(
    %(id)s, %(revision)s::integer, coalesce(%(at)s, clock_timestamp()), %(user)s, %(chars)s::integer,
    %(body)s::jsonb, %(index)s::jsonb);

-- import_set_aside --
INSERT INTO tembory.set_aside VALUES (
    %(id)s, coalesce(%(at)s, clock_timestamp()), %(revision)s, %(chars)s, %(user)s, %(body)s::jsonb, %(set_aside_at)s, %(by)s);

-- times_set_aside --
SELECT at FROM tembory.set_aside WHERE conversation_id = %(id)s;

-- holds_turn --
-- A turn that is set aside has no key any more, so it is known by its time and content.
SELECT EXISTS (SELECT FROM tembory.set_aside WHERE conversation_id = %(id)s AND at = %(at)s AND body = %(body)s::jsonb)
    OR EXISTS (SELECT FROM tembory.turns WHERE conversation_id = %(id)s AND at = %(at)s AND at > '-infinity' AND body = %(body)s::jsonb);

-- import_message --
-- No lease in this database has the message's token, so the message counts as abandoned.
INSERT INTO tembory.inbox
SELECT %(id)s, decode(%(key_hash)s, 'hex'), %(token)s, %(token)s, %(sender)s, %(user)s, coalesce(%(at)s, clock_timestamp()),
       %(body)s::jsonb, %(bytes)s, %(failed)s
WHERE NOT EXISTS (SELECT FROM tembory.receipts WHERE conversation_id = %(id)s AND key_hash = decode(%(key_hash)s, 'hex'))
ON CONFLICT DO NOTHING;

-- import_pause --
UPDATE tembory.conversations c
SET paused_at = %(at)s, paused_until = coalesce(%(until)s::timestamptz, 'infinity'), paused_by = %(by)s,
    pause_reason = nullif(%(reason)s::jsonb, 'null'), oldest_at = least(oldest_at, %(at)s)
WHERE id = %(id)s AND NOT tembory.is_paused(c);

-- import_revision --
-- The newest turns may have expired before the export, and their numbers stay used.
UPDATE tembory.conversations SET revision = greatest(revision, %(revision)s), is_group = is_group OR %(is_group)s,
    oldest_at = least(
        oldest_at, (SELECT min(at) FROM tembory.set_aside WHERE conversation_id = %(id)s),
        (SELECT min(at) FROM tembory.inbox WHERE conversation_id = %(id)s))
WHERE id = %(id)s;

-- import_summary --
INSERT INTO tembory.summaries (conversation_id, version, through, part_chars, body, consolidator)
VALUES (%(id)s, 1, %(through)s, %(part_chars)s, %(body)s::json, %(consolidator)s) ON CONFLICT DO NOTHING;

-- retire_fact --
-- Where both sides have a current value, the newer one stays current.
UPDATE tembory.facts SET current = false
WHERE project = %(project)s AND owner = tembory.owner(%(scope)s, %(id)s, %(user)s) AND kind = %(kind)s
  AND key = %(key)s AND current AND %(current)s AND at < %(at)s;

-- import_fact --
WITH same_key AS (
    SELECT at, current, value FROM tembory.facts
    WHERE project = %(project)s AND owner = tembory.owner(%(scope)s, %(id)s, %(user)s) AND kind = %(kind)s
      AND key = %(key)s AND (current OR NOT current)
)
INSERT INTO tembory.facts (conversation_id, project, owner, kind, key, value, source, revision, chars, at, current, user_name)
SELECT %(id)s, %(project)s, tembory.owner(%(scope)s, %(id)s, %(user)s), %(kind)s, %(key)s, %(value)s::jsonb,
       %(source)s, %(revision)s, %(chars)s, %(at)s, %(current)s AND NOT EXISTS (SELECT FROM same_key WHERE current),
       coalesce(%(set_by)s, %(user)s)
WHERE NOT EXISTS (SELECT FROM same_key WHERE at = %(at)s AND value IS NOT DISTINCT FROM %(value)s::jsonb);

-- import_action --
-- It keeps its attempt number if that is free. `order_attempts` then puts it in its place.
WITH taken AS (
    SELECT attempt FROM tembory.actions
    WHERE call_hash = %(call_hash)s AND owner = tembory.owner(%(scope)s, %(conversation_id)s, %(user)s)
      AND project = %(project)s
), aged AS (
    UPDATE tembory.conversations SET oldest_at = least(oldest_at, %(settled_at)s) WHERE id = %(conversation_id)s
)
INSERT INTO tembory.actions (
    id, conversation_id, project, owner, call_hash, attempt, exact_hash, tool, user_name, status, arguments, result,
    error, idempotency_key, at, settled_at, settled_tick, settled_by, approved, forced, undeclared, would_block,
    values_hash, lapses_at, decisions, unrecorded, argument_types)
SELECT %(id)s, %(conversation_id)s, %(project)s, tembory.owner(%(scope)s, %(conversation_id)s, %(user)s), %(call_hash)s,
       CASE WHEN %(attempt)s IN (SELECT attempt FROM taken) THEN (SELECT max(attempt) + 1 FROM taken) ELSE %(attempt)s END,
       %(exact_hash)s, %(tool)s, %(user)s, %(status)s, %(arguments)s::jsonb, %(result)s::jsonb, %(error)s::jsonb,
       %(idempotency_key)s, %(at)s, %(settled_at)s, nextval('tembory.ticks'), %(settled_by)s, %(approved)s,
       %(forced)s, %(undeclared)s, %(would_block)s, %(values_hash)s, %(lapses_at)s, %(decisions)s::jsonb, %(unrecorded)s,
       nullif(%(argument_types)s::text[], '{}')
ON CONFLICT (id, project) DO NOTHING RETURNING owner;

-- order_attempts --
SELECT tembory.order_attempts(%(project)s, %(owner)s, %(call_hash)s, %(added)s::text[]);

-- import_call --
INSERT INTO tembory.turn_calls VALUES (%(id)s, decode(%(key_hash)s, 'hex'), %(call_hash)s, %(occurrence)s, %(action)s)
ON CONFLICT DO NOTHING;

-- import_stopped_call --
WITH aged AS (UPDATE tembory.conversations SET oldest_at = least(oldest_at, %(at)s) WHERE id = %(conversation_id)s)
INSERT INTO tembory.stopped_calls (conversation_id, id, project, tool, status, user_name, at)
VALUES (%(conversation_id)s, %(id)s, %(project)s, %(tool)s, %(status)s, %(user)s, %(at)s) ON CONFLICT DO NOTHING;

-- import_model_call --
SELECT tembory.count_tokens(c, %(user)s, %(tokens)s::jsonb, %(is_summary)s, %(revision)s::integer, %(at)s)
FROM tembory.conversations c WHERE id = %(id)s;

-- import_notice --
WITH aged AS (UPDATE tembory.conversations SET oldest_at = least(oldest_at, %(timestamp)s) WHERE id = %(conversation_id)s)
INSERT INTO tembory.notices (id, conversation_id, project, user_name, kind, body, at, delivered_to)
VALUES (%(id)s, %(conversation_id)s, %(project)s, %(user)s, %(type)s, %(body)s::jsonb, %(timestamp)s, %(delivered_to)s::text[])
ON CONFLICT DO NOTHING;

-- lock_name --
-- Keeps a conversation of this name from being created meanwhile.
SELECT pg_advisory_xact_lock(hashtext(%(project)s), hashtext(%(alias)s));

-- delete_conversation --
SELECT tembory.delete_conversation(%(id)s);

-- add_alias --
-- A conversation with no turns counts its age from now, or clean-up might take the new alias at once.
WITH renewed AS (
    UPDATE tembory.conversations SET oldest_at = now() WHERE id = %(id)s AND NOT tembory.has_content(id, '-infinity')
)
INSERT INTO tembory.aliases SELECT %(project)s, %(alias)s, %(id)s
WHERE NOT EXISTS (SELECT FROM tembory.conversations WHERE project = %(project)s AND name = %(alias)s)
ON CONFLICT DO NOTHING;

-- is_busy --
SELECT EXISTS (SELECT FROM tembory.turn_leases WHERE conversation_id = %(id)s AND lease_until > now())
    OR EXISTS (SELECT FROM tembory.actions WHERE conversation_id = %(id)s AND status = 'running' AND lease_until > now());
