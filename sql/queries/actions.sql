-- claim_action --
SELECT tembory.claim_action(
    %(project)s, %(conversation)s, %(call)s::jsonb || coalesce(%(underway)s::jsonb - 'token', '{}'), %(key_hash)s,
    %(proposal)s::jsonb);

-- record_call --
SELECT tembory.record_call(
    %(project)s, %(conversation)s, %(call)s::jsonb || coalesce(%(underway)s::jsonb - 'token', '{}'), %(key_hash)s,
    %(action)s, %(stopped)s, %(hold)s::jsonb);

-- renew_claim --
UPDATE tembory.actions SET lease_until = tembory.from_now(%(seconds)s)
WHERE id = %(action)s AND project = %(project)s AND token = %(token)s AND status = 'running';

-- settle_action --
SELECT tembory.settle_action(
    %(project)s, %(action)s, %(token)s, %(status)s, %(result)s::jsonb, %(error)s::jsonb, %(at)s);

-- decide_action --
SELECT tembory.decide_action(
    %(project)s, %(action)s, %(token)s, %(status)s, %(by)s, %(reason)s, %(result)s::jsonb, %(expected_status)s);

-- approved_calls --
-- The approved calls that a worker must run, and those that have run but are not yet in their conversation.
SELECT json_build_object(
    'action', id, 'tool', tool, 'exact_hash', exact_hash, 'argument_types', coalesce(argument_types, '{}'),
    'has_run', has_run
) FROM (
    SELECT id, tool, exact_hash, argument_types, at, false AS has_run FROM tembory.actions
    WHERE project = %(project)s AND settled_at IS NULL AND status = 'approved'
    UNION ALL
    SELECT id, tool, exact_hash, argument_types, at, true FROM tembory.actions action
    WHERE project = %(project)s AND unrecorded AND tembory.action_status(action) <> 'running'
) due ORDER BY at, id;

-- claim_approved --
SELECT tembory.claim_approved(%(project)s, %(action)s, %(token)s, %(seconds)s);

-- mark_recorded --
UPDATE tembory.actions SET unrecorded = false WHERE id = %(action)s AND project = %(project)s AND unrecorded;

-- has_action --
SELECT true FROM tembory.actions WHERE id = %(action)s AND project = %(project)s;

-- list_actions --
-- Newest first. A superseded attempt is listed only if it is asked for by its status or its id.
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
