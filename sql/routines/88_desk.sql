-- Whether a person should reply: the customer wrote last, the last turn failed, or the agent promised a person who
-- has not written since.
CREATE OR REPLACE FUNCTION tembory.awaits_reply(conversation tembory.conversations) RETURNS boolean
LANGUAGE sql STABLE AS $$
    SELECT role = 'user' OR has_failed OR role <> 'staff' AND at < conversation.paused_until
        AND (conversation.paused_by IS NULL OR conversation.pause_reason <> 'null')
    FROM (
        SELECT coalesce(body ->> 'role', '') AS role, body ? 'status' AS has_failed, at, revision
        FROM tembory.turns WHERE conversation_id = conversation.id
    ) said WHERE role <> 'tool' ORDER BY revision DESC LIMIT 1
$$;

-- Outside a pause, a message that has waited since before this time is not listed. It is often just a last "thanks".
CREATE OR REPLACE FUNCTION tembory.waits_listed_since(_project text) RETURNS timestamptz LANGUAGE sql STABLE AS $$
    SELECT greatest(now() - interval '4 days', tembory.expired_before(p)) FROM tembory.projects p WHERE name = _project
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
        SELECT id, '{waiting,needs}' FROM tembory.conversations c
        WHERE project = _project AND paused_at IS NOT NULL AND NOT tembory.is_paused(c)
          AND paused_until > (SELECT tembory.waits_listed_since(_project)) AND tembory.awaits_reply(c)
        UNION ALL
        SELECT c.id, '{waiting,needs}' FROM (
            SELECT conversation_id, max(revision) AS revision FROM tembory.turns
            WHERE (body ? 'status' OR body ->> 'role' = 'user') AND at > (SELECT tembory.waits_listed_since(_project))
            GROUP BY conversation_id
        ) unanswered JOIN tembory.conversations c ON c.id = conversation_id
        WHERE project = _project AND (c.revision = unanswered.revision OR NOT EXISTS (
            SELECT FROM tembory.turns later WHERE later.conversation_id = c.id AND later.revision > unanswered.revision
              AND later.body ->> 'role' IS DISTINCT FROM 'tool'))
        UNION ALL
        SELECT conversation_id, '{waiting,needs}' FROM tembory.inbox message JOIN tembory.conversations c ON c.id = conversation_id
        WHERE project = _project AND tembory.message_status(message) = 'abandoned' AND at > coalesce(last_at, '-infinity')
        UNION ALL
        SELECT conversation_id, '{deciding,needs}' FROM tembory.actions action
        WHERE project = _project AND settled_at IS NULL AND tembory.action_status(action) IN ('needs_approval', 'unknown')
    ) involved, unnest(views) view GROUP BY id
$$;

-- Whether a text holds each of the words, in any case.
CREATE OR REPLACE FUNCTION tembory.holds_all(_text text, _words text[]) RETURNS boolean LANGUAGE sql IMMUTABLE AS $$
    SELECT NOT EXISTS (SELECT FROM unnest(_words) word WHERE strpos(lower(coalesce(_text, '')), lower(word)) = 0)
$$;

-- Whether a name holds a phone number's digits, however it groups them.
CREATE OR REPLACE FUNCTION tembory.holds_phone(_name text, _digits text) RETURNS boolean LANGUAGE sql IMMUTABLE AS $$
    SELECT _digits IS NOT NULL AND strpos(translate(_name, ' ()./-', ''), _digits) > 0
$$;

-- The start of a packed text. One that is packed as JSON can't be cut.
CREATE OR REPLACE FUNCTION tembory.start_of(_packed jsonb) RETURNS jsonb LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE jsonb_typeof(_packed) WHEN 'string' THEN to_jsonb(left(_packed #>> '{}', 300)) ELSE _packed END
$$;
