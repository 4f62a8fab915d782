CREATE OR REPLACE FUNCTION tembory.draft_status(draft tembory.drafts) RETURNS text
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN CASE
        WHEN draft.ended THEN 'ended'
        WHEN EXISTS (
            SELECT FROM tembory.turn_leases
            WHERE conversation_id = draft.conversation_id AND token = draft.token AND lease_until > statement_timestamp()
        ) THEN 'running'
        WHEN draft.due_at > statement_timestamp() THEN 'paused'
        ELSE 'abandoned' END;
END $$;

CREATE OR REPLACE FUNCTION tembory.draft_json(draft tembory.drafts) RETURNS json
LANGUAGE sql STABLE AS $$
    SELECT json_build_object(
        'id', draft.id, 'token', draft.token, 'cues', draft.cues, 'body', draft.body, 'quotes', draft.quotes,
        'status', tembory.draft_status(draft),
        'age_seconds', extract(epoch FROM statement_timestamp() - draft.updated_at))
$$;

-- The fence for a turn that read its context before something in it was erased. Its drafts must not keep quotes from
-- that context.
CREATE OR REPLACE FUNCTION tembory.quotes_fence(_conversation_id bigint, _token text) RETURNS bytea
LANGUAGE sql STABLE AS $$ SELECT tembory.fence(NULL, _conversation_id::text, _token) $$;

-- Stores or replaces a draft. The caller holds the conversation's lock.
CREATE OR REPLACE FUNCTION tembory.put_draft(_conversation_id bigint, _token text, _draft jsonb) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM tembory.drafts
    WHERE conversation_id = _conversation_id AND (id = _draft ->> 'id' OR ended AND due_at < now());
    INSERT INTO tembory.drafts VALUES (
        _conversation_id, _draft ->> 'id', _token, _draft ->> 'user',
        ARRAY(SELECT jsonb_array_elements_text(_draft -> 'cues')), _draft -> 'body',
        CASE WHEN NOT EXISTS (SELECT FROM tembory.fences WHERE hash = tembory.quotes_fence(_conversation_id, _token))
             THEN _draft -> 'quotes' END,
        nullif(_draft -> 'waiting', 'null'), (_draft -> 'waiting_count')::integer,
        _draft ->> 'status' = 'ended', clock_timestamp(), tembory.from_now((_draft ->> 'keep_seconds')::float8));
    UPDATE tembory.conversations SET oldest_at = now() WHERE id = _conversation_id AND oldest_at IS NULL;
END $$;

-- A conversation's drafts, newest first. An ended draft is listed only if it is the newest or has one of the cues.
-- Cues are hashes of what a request brings along to continue a draft, such as its call ids.
CREATE OR REPLACE FUNCTION tembory.list_drafts(_project text, _name text, _cues text[]) RETURNS SETOF json
LANGUAGE plpgsql AS $$
DECLARE
    found_id bigint := tembory.find_conversation(_project, _name);
    drafts tembory.drafts[] := ARRAY(
        SELECT draft FROM (
            SELECT draft, row_number() OVER (ORDER BY updated_at DESC) AS place FROM tembory.drafts draft
            WHERE conversation_id = found_id
        ) ordered
        WHERE NOT (draft).ended OR (draft).due_at > now() AND (place = 1 OR (draft).cues && _cues) ORDER BY place);
BEGIN
    -- Some providers reuse call ids, so the fences of erased drafts are checked only if no stored draft matches.
    IF NOT EXISTS (SELECT FROM unnest(drafts) draft WHERE draft.cues && _cues) THEN
        PERFORM tembory.check_signs(_project, _name, VARIADIC _cues);
    END IF;
    RETURN QUERY SELECT tembory.draft_json(draft) FROM unnest(drafts) draft;
END $$;

-- Only the holder of a lease can save. A draft that is no longer running gives the lease up.
CREATE OR REPLACE FUNCTION tembory.save_draft(_project text, _name text, _key_hash bytea, _token text, _draft jsonb)
RETURNS void LANGUAGE plpgsql
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
DECLARE
    conversation tembory.conversations := tembory.lock_conversation(_project, _name);
BEGIN
    IF _draft ->> 'status' = 'running' THEN
        PERFORM tembory.renew_turn(conversation.id, _key_hash, _token);
        UPDATE tembory.turn_leases
        SET lease_until = least(lease_until, tembory.from_now((_draft ->> 'keep_seconds')::float8))
        WHERE conversation_id = conversation.id AND token = _token;
    ELSE
        -- If this token's draft is there, the lease may be gone because an earlier try of this call gave it up.
        -- Otherwise the lease must still be held.
        IF NOT EXISTS (
            SELECT FROM tembory.drafts WHERE conversation_id = conversation.id AND token = _token AND NOT ended
        ) THEN
            PERFORM tembory.renew_turn(conversation.id, _key_hash, _token);
        END IF;
        DELETE FROM tembory.turn_leases WHERE conversation_id = conversation.id AND token = _token;
    END IF;
    PERFORM tembory.put_draft(conversation.id, _token, _draft);
    IF _draft ? 'tokens' THEN
        PERFORM tembory.count_tokens(conversation, _draft ->> 'user', _draft -> 'tokens');
    END IF;
END $$;
