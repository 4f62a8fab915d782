-- Sets a turn aside with all later ones, or just the revisions in `_only`. Returns their number.
-- The token must hold the conversation's lease.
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
        -- This is a retry, which must not set aside the turns that have come since.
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
    -- Ended drafts and failed messages are kept for redeliveries, and would bring a rewound answer or message back.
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

-- The end of the log, with the last 50 turns that were set aside.
-- It ends early after about 2 MB, of which those that are set aside get what the others leave.
CREATE OR REPLACE FUNCTION tembory.latest_turns(_project text, _name text, _limit integer) RETURNS SETOF json
LANGUAGE plpgsql
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
DECLARE
    found_id bigint := tembory.find_conversation(_project, _name);
BEGIN
    RETURN QUERY
    SELECT json_build_array(revision, chars, tembory.utc(at), user_name, body, tembory.utc(set_aside_at), set_aside_by) FROM (
        SELECT *, sum(chars) OVER (ORDER BY set_aside_at IS NOT NULL, revision DESC) - chars AS chars_before FROM (
            (SELECT revision, chars, at, user_name, body, set_aside_at, set_aside_by FROM tembory.set_aside
             WHERE conversation_id = found_id ORDER BY revision DESC LIMIT 50)
            UNION ALL
            (SELECT revision, chars, at, user_name, body, NULL, NULL FROM tembory.turns
             WHERE conversation_id = found_id ORDER BY revision DESC LIMIT _limit)
        ) both_kinds
    ) page WHERE chars_before < 2000000 ORDER BY revision;
END $$;
