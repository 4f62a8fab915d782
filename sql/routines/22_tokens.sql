-- Stores the usage of model calls. A call that is already stored only gets its turn's revision.
-- The caller holds the conversation's lock.
CREATE OR REPLACE FUNCTION tembory.count_tokens(
    conversation tembory.conversations, _user text, _tokens jsonb, _is_summary boolean DEFAULT false,
    _revision integer DEFAULT NULL, _at timestamptz DEFAULT clock_timestamp()
) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO tembory.model_calls AS counted
    SELECT DISTINCT ON (call_id) conversation.id, _at, calls, input, output, cached, cache_writes, _revision, _is_summary,
           coalesce(used.id, gen_random_uuid()::text) AS call_id, conversation.project, model, _user
    FROM jsonb_to_recordset(_tokens)
        AS used (id text, model text, calls bigint, input bigint, output bigint, cached bigint, cache_writes bigint)
    -- A call with no id is stored only with its turn, whose key keeps it from counting twice.
    WHERE used.id IS NOT NULL OR _revision IS NOT NULL
    ON CONFLICT (conversation_id, id) DO UPDATE SET revision = excluded.revision
    WHERE counted.revision IS NULL AND excluded.revision IS NOT NULL;
    IF FOUND AND (conversation.oldest_at IS NULL OR conversation.oldest_at > _at) THEN
        UPDATE tembory.conversations SET oldest_at = least(oldest_at, _at) WHERE id = conversation.id;
    END IF;
END $$;

-- Adds a turn's tokens, summed by model, to its body. They are stored apart, so that reading a context skips them.
CREATE OR REPLACE FUNCTION tembory.with_tokens(_conversation_id bigint, _revision integer, _body jsonb) RETURNS jsonb
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN coalesce(_body || (
        SELECT jsonb_build_object('tokens', jsonb_agg(used ORDER BY model)) FROM (
            SELECT model, sum(calls) AS calls, sum(input) AS input, sum(output) AS output, sum(cached) AS cached,
                   sum(cache_writes) AS cache_writes
            FROM tembory.model_calls WHERE conversation_id = _conversation_id AND revision = _revision AND revision > 0
            GROUP BY model
        ) used HAVING count(*) > 0), _body);
END $$;
