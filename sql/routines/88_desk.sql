-- Whether the customer of a paused conversation waits: they wrote last, or were promised a person who has not written.
CREATE OR REPLACE FUNCTION tembory.awaits_reply(conversation tembory.conversations) RETURNS boolean
LANGUAGE sql STABLE AS $$
    SELECT role = 'user' OR role <> 'staff' AND conversation.pause_reason <> 'null' FROM (
        SELECT coalesce(body ->> 'role', '') AS role, revision FROM tembory.turns WHERE conversation_id = conversation.id
    ) said WHERE role <> 'tool' ORDER BY revision DESC LIMIT 1
$$;

-- The conversations that people are involved in, with the views that list them. Small indexes find them, however
-- many others there are.
CREATE OR REPLACE FUNCTION tembory.with_people(_project text)
RETURNS TABLE (id bigint, views text[]) LANGUAGE sql STABLE AS $$
    SELECT id, array_agg(DISTINCT view) FROM (
        SELECT id, CASE WHEN paused_by IS NULL THEN '{waiting,needs}'::text[]
                        WHEN tembory.awaits_reply(c) THEN '{paused,waiting,needs}' ELSE '{paused}' END AS views
        FROM tembory.conversations c WHERE project = _project AND paused_at IS NOT NULL AND tembory.is_paused(c)
        UNION ALL
        SELECT conversation_id, '{waiting,needs}' FROM tembory.inbox message JOIN tembory.conversations c ON c.id = conversation_id
        WHERE project = _project AND tembory.message_status(message) = 'abandoned' AND at > coalesce(last_at, '-infinity')
        UNION ALL
        SELECT conversation_id, '{deciding,needs}' FROM tembory.actions action
        WHERE project = _project AND settled_at IS NULL AND tembory.action_status(action) IN ('needs_approval', 'unknown')
    ) involved, unnest(views) view GROUP BY id
$$;

-- The start of a packed text. One that is packed as JSON can't be cut.
CREATE OR REPLACE FUNCTION tembory.start_of(_packed jsonb) RETURNS jsonb LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE jsonb_typeof(_packed) WHEN 'string' THEN to_jsonb(left(_packed #>> '{}', 300)) ELSE _packed END
$$;
