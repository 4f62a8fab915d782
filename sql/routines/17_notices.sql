-- Adds a notice to the outbox. Each value of `_body` is packed. A scratch project sends no notices.
CREATE OR REPLACE FUNCTION tembory.notify(conversation tembory.conversations, _user text, _kind text, _body jsonb)
RETURNS void LANGUAGE sql AS $$
    INSERT INTO tembory.notices (conversation_id, project, user_name, kind, body)
    SELECT conversation.id, name, _user, _kind, _body FROM tembory.projects
    WHERE name = conversation.project AND scratch_until IS NULL;
    UPDATE tembory.conversations SET oldest_at = now() WHERE id = conversation.id AND oldest_at IS NULL;
$$;

-- Tells people once that an action needs approval, or is unknown. The caller holds the conversation's lock.
CREATE OR REPLACE FUNCTION tembory.ask_for_decision(_project text, _id text, _status text) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    action tembory.actions;
BEGIN
    UPDATE tembory.actions SET noticed_as = _status
    WHERE id = _id AND project = _project AND noticed_as IS DISTINCT FROM _status RETURNING * INTO action;
    PERFORM tembory.notify(
        conversation, action.user_name, CASE _status WHEN 'unknown' THEN 'action.unknown' ELSE 'approval.requested' END,
        jsonb_build_object('action', action.id, 'tool', action.tool, 'arguments', tembory.clipped(action.arguments, 10000))
        || CASE _status WHEN 'unknown' THEN jsonb_build_object('error', tembory.clipped(action.error, 2000)) ELSE '{}' END)
    FROM tembory.conversations conversation WHERE id = action.conversation_id;
END $$;

-- Sends a notice for each claim that has run out. It must be polled, because a worker that has died can't report that.
CREATE OR REPLACE FUNCTION tembory.notice_lost_claims(_projects text[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM tembory.ask_for_decision(project, id, 'unknown') FROM (
        SELECT action.project, action.id FROM tembory.actions action JOIN tembory.conversations c ON c.id = conversation_id
        WHERE action.project = ANY (_projects) AND settled_at IS NULL AND status = 'running' AND lease_until < now()
          AND noticed_as IS DISTINCT FROM 'unknown'
        LIMIT 100 FOR NO KEY UPDATE OF c, action SKIP LOCKED
    ) lost;
END $$;

CREATE OR REPLACE FUNCTION tembory.notice_json(notice tembory.notices) RETURNS json LANGUAGE sql STABLE AS $$
    SELECT json_build_object(
        'id', notice.id, 'type', notice.kind, 'timestamp', tembory.utc(notice.at), 'project', notice.project,
        'conversation', name, 'user', notice.user_name, 'data', notice.body)
    FROM tembory.conversations WHERE id = notice.conversation_id
$$;
