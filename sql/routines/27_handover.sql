-- A pause ends by the clock, so no process has to notice that and write it down.
CREATE OR REPLACE FUNCTION tembory.is_paused(conversation tembory.conversations) RETURNS boolean
LANGUAGE sql STABLE AS $$ SELECT (conversation.paused_until > statement_timestamp()) IS TRUE $$;

CREATE OR REPLACE FUNCTION tembory.pause_json(conversation tembory.conversations) RETURNS json
LANGUAGE sql STABLE AS $$
    SELECT CASE WHEN tembory.is_paused(conversation) THEN json_build_object(
        'at', tembory.utc(conversation.paused_at), 'until', tembory.utc(nullif(conversation.paused_until, 'infinity')),
        'by', conversation.paused_by, 'reason', conversation.pause_reason) END
$$;

-- Pauses a conversation. Without `_by`, the agent is asking for a person, which leaves an existing pause unchanged.
CREATE OR REPLACE FUNCTION tembory.pause(
    conversation tembory.conversations, _by text, _seconds double precision, _reason jsonb, _user text
) RETURNS json LANGUAGE plpgsql AS $$
DECLARE
    goes_on boolean := tembory.is_paused(conversation);
BEGIN
    IF _by IS NOT NULL OR NOT goes_on THEN
        UPDATE tembory.conversations
        SET paused_at = CASE WHEN goes_on THEN paused_at ELSE clock_timestamp() END, paused_by = _by,
            paused_until = coalesce(tembory.from_now(_seconds), 'infinity'),
            pause_reason = CASE WHEN goes_on THEN pause_reason ELSE _reason END,
            -- The user is noted so that erasing them finds this conversation, even before their turn is stored.
            user_name = coalesce(_user, user_name), is_group = is_group OR (user_name <> _user) IS TRUE,
            oldest_at = coalesce(oldest_at, now())
        WHERE id = conversation.id RETURNING * INTO conversation;
        IF _by IS NULL THEN
            PERFORM tembory.notify(conversation, _user, 'handover.requested', jsonb_build_object('reason', _reason));
        END IF;
    END IF;
    RETURN tembory.pause_json(conversation);
END $$;

-- Ends a pause. Returns whether there was one.
CREATE OR REPLACE FUNCTION tembory.resume(_conversation_id bigint) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    was_paused boolean;
BEGIN
    SELECT tembory.is_paused(c) INTO was_paused FROM tembory.conversations c WHERE id = _conversation_id FOR NO KEY UPDATE;
    UPDATE tembory.conversations
    SET paused_at = NULL, paused_until = NULL, paused_by = NULL, pause_reason = NULL, oldest_at = coalesce(oldest_at, now())
    WHERE id = _conversation_id AND paused_at IS NOT NULL;
    RETURN was_paused IS TRUE;
END $$;
