-- Everything that one context is made from. Being STABLE, it reads one snapshot, and every list in it
-- is bounded by the budget, not by the conversation's length.
CREATE OR REPLACE FUNCTION tembory.window_json(
    _conversation_id bigint, _user text, _budget integer, _language text, _terms text[],
    _similar integer[], _similarities real[]
) RETURNS json LANGUAGE plpgsql STABLE AS $$
DECLARE
    conversation tembory.conversations;
    summary tembory.summaries;
    through integer;
    first_loaded integer;
    last_loaded integer;
    earlier record;
    -- What the summary and the room for new turns leave. `Window.after` mirrors this.
    reach integer := _budget::bigint * 87 / 100 - least(12000, _budget * 3 / 10);
    has_backlog boolean := false;
    ranked integer[] := '{}';
    matching integer[] := '{}';
    recalled json[] := '{}';
BEGIN
    SELECT * INTO conversation FROM tembory.conversations WHERE id = _conversation_id;
    IF _terms IS NOT NULL AND _language <> conversation.language THEN
        PERFORM tembory.refuse('other_language', json_build_object('language', conversation.language));
    END IF;
    SELECT * INTO summary FROM tembory.summaries WHERE conversation_id = _conversation_id;
    through := coalesce(summary.through, 0);

    -- Back from the last consolidated turn, as far as a context can reach. A huge turn will be cut.
    first_loaded := through + 1;
    FOR earlier IN
        SELECT revision, chars FROM tembory.turns
        WHERE conversation_id = _conversation_id AND revision <= through ORDER BY revision DESC
    LOOP
        EXIT WHEN reach <= 0;
        first_loaded := earlier.revision;
        reach := reach - least(earlier.chars + 50, _budget / 4 + 1);
    END LOOP;

    -- Forward through the unconsolidated ones. A backlog beyond any context is taken in batches.
    last_loaded := conversation.revision;
    IF last_loaded > through + 8 THEN
        SELECT coalesce(max(revision), through) INTO last_loaded FROM (
            SELECT revision, sum(chars) OVER (ORDER BY revision) - chars AS chars_before FROM tembory.turns
            WHERE conversation_id = _conversation_id AND revision > through ORDER BY revision LIMIT 200 + _budget / 20
        ) backlog WHERE chars_before < 200000 + _budget::bigint;
        has_backlog := EXISTS (
            SELECT FROM tembory.turns WHERE conversation_id = _conversation_id AND revision > last_loaded);
    END IF;

    IF (cardinality(_terms) > 0 OR cardinality(_similar) > 0) AND conversation.turn_count > 0 THEN
        SELECT coalesce(array_agg(revision), '{}'), coalesce(array_agg(revision) FILTER (WHERE matches), '{}')
        INTO ranked, matching FROM tembory.rank_turns(conversation, _terms, _similar, _similarities);
        WITH RECURSIVE down (place, chars, turn) AS (
            SELECT 0, 0, NULL::json
            UNION ALL
            SELECT place + 1, down.chars + least(coalesce(hit.chars, 0), _budget / 4), hit.turn
            FROM down LEFT JOIN LATERAL (
                SELECT chars, tembory.turn_json(stored) AS turn FROM tembory.turns stored
                WHERE conversation_id = _conversation_id AND revision = ranked[place + 1]
                  AND revision NOT BETWEEN first_loaded AND last_loaded LIMIT 1
            ) hit ON true WHERE place < cardinality(ranked) AND down.chars < _budget * 0.8
        ) SELECT coalesce(array_agg(turn), '{}') INTO recalled FROM down WHERE turn IS NOT NULL;
    END IF;

    RETURN json_build_object(
        'budget_chars', _budget,
        'language', conversation.language,
        'revision', conversation.revision,
        'turn_count', conversation.turn_count,
        'backlog', has_backlog,
        'summary', CASE WHEN summary.version IS NOT NULL THEN json_build_object(
            'version', summary.version, 'through', through, 'part_chars', summary.part_chars, 'body', summary.body,
            'consolidator', summary.consolidator,
            'failure', CASE WHEN summary.retry_at > statement_timestamp() THEN summary.last_error END) END,
        'turns', ARRAY(
            SELECT tembory.turn_json(turn) FROM tembory.turns turn
            WHERE conversation_id = _conversation_id AND revision BETWEEN first_loaded AND last_loaded
            ORDER BY revision),
        'ranked', ranked, 'matching', matching, 'recalled', recalled,
        'facts', ARRAY(
            SELECT tembory.fact_json(fact, previous.value)
            FROM tembory.facts fact LEFT JOIN LATERAL tembory.previous_fact(fact) previous ON true
            WHERE fact.project = conversation.project AND fact.current AND fact.value IS NOT NULL
              AND fact.owner = ANY (ARRAY['c:' || _conversation_id, 'u:' || _user])),
        'unsettled', ARRAY(
            SELECT tembory.action_json(action) FROM tembory.actions action
            WHERE conversation_id = _conversation_id AND settled_at IS NULL ORDER BY at, id),
        'paused', ARRAY(
            SELECT waiting FROM tembory.drafts draft
            WHERE conversation_id = _conversation_id AND waiting IS NOT NULL AND tembory.draft_status(draft) = 'paused'
            ORDER BY updated_at DESC LIMIT 3),
        'done', ARRAY(
            SELECT tembory.action_json(action) FROM (
                SELECT action FROM tembory.actions action
                WHERE conversation_id = _conversation_id AND settled_at IS NOT NULL
                ORDER BY settled_at DESC, settled_tick DESC LIMIT 24
            ) newest WHERE (action).status = 'succeeded' AND (action).arguments IS NOT NULL));
END $$;

CREATE OR REPLACE FUNCTION tembory.load_window(
    _project text, _name text, _user text, _budget integer, _language text, _terms text[],
    _similar integer[], _similarities real[]
) RETURNS json LANGUAGE plpgsql
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
DECLARE
    found_id bigint := tembory.find_conversation(_project, _name);
BEGIN
    IF found_id IS NULL AND _user IS NOT NULL THEN
        -- A first contact on a new channel still gets the user's facts.
        found_id := (tembory.lock_conversation(_project, _name)).id;
    END IF;
    IF _budget IS NULL THEN
        SELECT budget_chars INTO _budget FROM tembory.projects WHERE name = _project;
    END IF;
    RETURN tembory.window_json(found_id, _user, coalesce(_budget, 20000), _language, _terms, _similar, _similarities);
END $$;

-- Stores a consolidation unless the summary has changed since it was read. Returns whether it did.
CREATE OR REPLACE FUNCTION tembory.save_summary(
    _project text, _name text, _version integer, _through integer, _part_chars integer, _body json,
    _consolidator text, _facts jsonb, _token text
) RETURNS boolean LANGUAGE plpgsql
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
DECLARE
    found_id bigint := tembory.find_conversation(_project, _name);
    conversation tembory.conversations;
    change jsonb;
BEGIN
    SELECT * INTO conversation FROM tembory.conversations WHERE id = found_id FOR NO KEY UPDATE;
    IF NOT FOUND OR _through > conversation.revision THEN
        RETURN false;
    END IF;
    IF _token IS NULL THEN
        SET LOCAL synchronous_commit = off;  -- No model was paid, and a lost summary is simply made again.
        INSERT INTO tembory.summaries (conversation_id) SELECT found_id WHERE _version = 0 ON CONFLICT DO NOTHING;
    END IF;
    UPDATE tembory.summaries
    SET version = version + 1, through = _through, part_chars = _part_chars, body = _body,
        consolidator = _consolidator, lease_token = NULL, lease_until = NULL,
        failures = 0, retry_at = NULL, last_error = NULL
    WHERE conversation_id = found_id AND version = _version AND through <= _through
      AND (_token IS NULL OR lease_token = _token);
    IF NOT FOUND THEN
        RETURN false;
    END IF;
    FOR change IN SELECT jsonb_array_elements(_facts) LOOP
        BEGIN
            PERFORM tembory.change_fact(
                conversation, NULL, 'conversation', change ->> 'kind', change ->> 'key',
                nullif(change -> 'value', 'null'), (change -> 'chars')::integer, change ->> 'source',
                (change -> 'revision')::integer);
        EXCEPTION WHEN SQLSTATE 'TB000' THEN
            NULL;  -- The facts are full. The turn still says it, and stays searchable.
        END;
    END LOOP;
    RETURN true;
END $$;
