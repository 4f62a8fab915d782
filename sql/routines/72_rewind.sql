-- Sets a turn aside, with all later ones or `_only` those, under a lease on the conversation. Returns how many that was.
CREATE OR REPLACE FUNCTION tembory.rewind(
    _project text, _name text, _revision integer, _only integer[], _frees_keys boolean, _by text, _token text
) RETURNS integer LANGUAGE plpgsql AS $$
DECLARE
    conversation tembory.conversations := tembory.lock_conversation(_project, _name);
    revisions integer[];
BEGIN
    PERFORM tembory.renew_turn(conversation.id, NULL, _token);
    IF EXISTS (SELECT FROM tembory.set_aside WHERE conversation_id = conversation.id AND revision = _revision) THEN
        DELETE FROM tembory.receipts WHERE conversation_id = conversation.id AND revision = _revision AND _frees_keys;
        -- The same request again must not take the turns that have come since.
        RETURN (SELECT count(*) FROM tembory.set_aside WHERE conversation_id = conversation.id AND token = _token);
    ELSIF NOT EXISTS (SELECT FROM tembory.turns WHERE conversation_id = conversation.id AND revision = _revision) THEN
        PERFORM tembory.refuse('no_turn', json_build_object('revision', _revision));
    END IF;
    WITH moved AS (
        INSERT INTO tembory.set_aside
        SELECT conversation_id, at, revision, chars, user_name, body, statement_timestamp(), _by, _token FROM tembory.turns
        WHERE conversation_id = conversation.id AND revision >= _revision AND coalesce(revision = ANY (_only), true)
        RETURNING revision
    )
    SELECT array_agg(revision) INTO revisions FROM moved;
    DELETE FROM tembory.receipts WHERE conversation_id = conversation.id AND revision = ANY (revisions) AND _frees_keys;
    -- What is kept for a request that is sent again would bring an answer or a message back.
    DELETE FROM tembory.drafts WHERE conversation_id = conversation.id AND ended;
    DELETE FROM tembory.inbox WHERE conversation_id = conversation.id AND failed AND _only IS NULL;
    -- A summary that costs no model call can be made again from further back.
    PERFORM tembory.drop_turns(conversation.id, revisions, '-infinity', (
        SELECT 5000 FROM tembory.summaries WHERE conversation_id = conversation.id AND consolidator = 'extractive'));
    -- A fact that those turns had corrected or closed holds again.
    UPDATE tembory.facts SET current = true WHERE id IN (
        SELECT max(id) FROM tembory.facts WHERE conversation_id = conversation.id AND owner = 'c:' || conversation.id
        GROUP BY kind, key HAVING NOT bool_or(current));
    RETURN cardinality(revisions);
END $$;
