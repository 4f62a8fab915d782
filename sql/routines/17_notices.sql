-- Adds a notice to the outbox. Each value of `_body` is packed.
CREATE OR REPLACE FUNCTION tembory.notify(conversation tembory.conversations, _user text, _kind text, _body jsonb)
RETURNS void LANGUAGE sql AS $$
    INSERT INTO tembory.notices (conversation_id, project, user_name, kind, body)
    VALUES (conversation.id, conversation.project, _user, _kind, _body)
$$;
