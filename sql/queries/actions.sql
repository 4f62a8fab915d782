-- claim_action --
SELECT tembory.claim_action(%(project)s, %(conversation)s, %(call)s::jsonb, %(key_hash)s, %(proposal)s::jsonb);

-- record_call --
-- It creates no conversation, which may have been erased since the claim.
WITH locked AS MATERIALIZED (
    SELECT id FROM tembory.conversations
    WHERE id = (SELECT tembory.find_conversation(%(project)s, %(conversation)s)) FOR NO KEY UPDATE
)
SELECT tembory.record_call(id, %(key_hash)s, %(call_hash)s, %(occurrence)s::integer, %(action)s) FROM locked;

-- hold_call --
-- An action keeps its last 32 holds, one for each wording and conversation.
UPDATE tembory.actions action SET held = %(hold)s::jsonb || to_jsonb(ARRAY(
    SELECT hold FROM jsonb_array_elements(held) hold
    WHERE (hold -> 'call_hash', hold -> 'conversation') <> (%(hold)s::jsonb -> 'call_hash', %(hold)s::jsonb -> 'conversation')
    LIMIT 31))
WHERE id = %(action)s AND project = %(project)s RETURNING tembory.action_json(action);

-- renew_claim --
UPDATE tembory.actions SET lease_until = tembory.from_now(%(seconds)s)
WHERE id = %(action)s AND project = %(project)s AND token = %(token)s AND status = 'running';

-- settle_action --
SELECT tembory.settle_action(
    %(project)s, %(action)s, %(token)s, %(status)s, %(result)s::jsonb, %(error)s::jsonb, %(by)s, %(at)s);

-- has_action --
SELECT true FROM tembory.actions WHERE id = %(action)s AND project = %(project)s;

-- list_actions --
-- Newest first. An attempt that a later one took over is shown only when asked for.
SELECT tembory.action_json(action) FROM (
    SELECT action FROM tembory.actions action
    WHERE project = %(project)s AND (%(id)s::bigint IS NULL OR conversation_id = %(id)s)
      AND (%(action)s::text IS NULL OR id = %(action)s)
      AND coalesce(tembory.action_status(action) = ANY (%(statuses)s::text[]),
                   status <> 'superseded' OR %(action)s::text IS NOT NULL)
      AND (%(cursor)s::text IS NULL OR (at, settled_tick IS NULL, coalesce(settled_tick, 0), id) < (
          SELECT at, settled_tick IS NULL, coalesce(settled_tick, 0), id FROM tembory.actions
          WHERE id = %(cursor)s AND project = %(project)s))
    ORDER BY at DESC, settled_tick DESC, id DESC LIMIT %(limit)s
) newest;
