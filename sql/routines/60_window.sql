-- A packed value as it is, or the start of its text if that is too long. `clip` in Python cuts a text in the same way.
CREATE OR REPLACE FUNCTION tembory.clipped(_packed jsonb, _chars integer) RETURNS jsonb LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE
    whole text := coalesce(_packed ->> 'json', _packed ->> 'escaped', _packed #>> '{}');
BEGIN
    RETURN CASE WHEN length(whole) > _chars + 50 THEN to_jsonb(format(
        U&'%s\2026 [partial: %s characters in all]', left(whole, _chars), to_char(length(whole), 'FM9,999,999,999')
    )) ELSE _packed END;
END $$;

-- An action with no more of its values than a context can show.
CREATE OR REPLACE FUNCTION tembory.clipped_action(action tembory.actions) RETURNS json LANGUAGE plpgsql STABLE AS $$
BEGIN
    action.arguments := tembory.clipped(action.arguments, 1000);
    action.result := tembory.clipped(action.result, 1000);
    action.error := tembory.clipped(action.error, 1000);
    action.decisions := CASE action.status
        WHEN 'denied' THEN jsonb_path_query_array(action.decisions, '$[last - 4 to last]') ELSE '[]' END;
    RETURN tembory.action_json(action);
END $$;

-- A text that changes whenever the turns up to `_through` do. Turns are only appended or deleted, and each deletion
-- widens the gap between the revision and the count. The stamp also identifies the newest turn's row, since a
-- failover or a restored backup may lose turns and reuse their revisions.
CREATE OR REPLACE FUNCTION tembory.stamp(conversation tembory.conversations, _through integer) RETURNS text
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN concat_ws(' ', conversation.id, conversation.language, conversation.revision - conversation.turn_count, (
        SELECT concat_ws(' ', revision, xmin, tembory.utc(at)) FROM tembory.turns
        WHERE conversation_id = conversation.id AND revision <= _through ORDER BY revision DESC LIMIT 1));
END $$;

-- The newest lasting statements, up to about `_chars`. From other conversations, only the user's own count.
CREATE OR REPLACE FUNCTION tembory.window_statements(
    settings tembory.projects, _sources tembory.conversations[], _user text, _through integer, _chars integer
) RETURNS json[] LANGUAGE plpgsql STABLE AS $$
DECLARE
    own tembory.conversations := _sources[1];
    since timestamptz := tembory.expired_before(settings);
BEGIN
    RETURN ARRAY(
        SELECT json_build_array(name, revision, tembory.utc(at), speaker, text) FROM (
            SELECT *, sum(length(text)) OVER (ORDER BY at DESC, revision DESC, number DESC, name) AS chars FROM (
                -- A statement that is repeated counts from its repetition, once that turn is consolidated.
                SELECT DISTINCT ON (text, speaker, is_new) said.* FROM unnest(_sources) source, LATERAL (
                    SELECT at, revision, number, speaker, text, nullif(source.name, own.name) AS name,
                           source.id = own.id AND revision > _through AS is_new
                    FROM tembory.statements
                    WHERE conversation_id = source.id AND (source.id = own.id OR user_name = _user AND at >= since)
                    ORDER BY revision DESC, number DESC LIMIT 500
                ) said ORDER BY text, speaker, is_new, at DESC
            ) once
        ) newest WHERE chars <= _chars ORDER BY chars);
END $$;

CREATE OR REPLACE FUNCTION tembory.window_facts(_project text, _owners text[]) RETURNS json[] LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN ARRAY(
        SELECT tembory.fact_json(fact, previous.value)
        FROM tembory.facts fact LEFT JOIN LATERAL tembory.previous_fact(fact) previous ON true
        WHERE fact.project = _project AND fact.current AND fact.value IS NOT NULL AND fact.owner = ANY (_owners));
END $$;

-- The calls that the three newest suspended turns wait for, each beside the count of all such calls.
CREATE OR REPLACE FUNCTION tembory.window_paused(_conversation_id bigint) RETURNS json[] LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN ARRAY(
        SELECT json_build_array(waiting, sum(waiting_count) OVER ()) FROM tembory.drafts draft
        WHERE conversation_id = _conversation_id AND waiting IS NOT NULL AND tembory.draft_status(draft) = 'paused'
        ORDER BY updated_at DESC LIMIT 3);
END $$;

-- The newest open and settled actions. If a settled action's mark is in `_cached`, only the mark is sent.
CREATE OR REPLACE FUNCTION tembory.window_actions(_conversation_id bigint, _cached jsonb) RETURNS json
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN json_build_object(
        'unsettled', ARRAY(
            SELECT tembory.clipped_action(action) FROM (
                SELECT action FROM tembory.actions action
                WHERE conversation_id = _conversation_id AND settled_at IS NULL AND tembory.action_status(action) <> 'lapsed'
                ORDER BY at DESC, id DESC LIMIT 24
            ) newest),
        'open_counts', (
            SELECT json_object_agg(status, count) FROM (
                SELECT tembory.action_status(action) AS status, count(*) FROM tembory.actions action
                WHERE conversation_id = _conversation_id AND settled_at IS NULL GROUP BY 1
            ) counted WHERE status <> 'lapsed'),
        'done', ARRAY(
            SELECT json_build_array(mark, CASE WHEN NOT _cached ? mark THEN tembory.clipped_action(action) END) FROM (
                SELECT action, concat_ws(' ', settled_tick, xmin, id) AS mark FROM tembory.actions action
                WHERE conversation_id = _conversation_id AND settled_at IS NOT NULL
                ORDER BY settled_at DESC, settled_tick DESC LIMIT 24
            ) newest WHERE (action).status IN ('succeeded', 'denied') AND (action).arguments IS NOT NULL));
END $$;

-- Everything that one context is made from. Being STABLE, it reads one snapshot, and every list in it
-- is bounded by the budget, not by the conversation's length.
-- `_cached` describes what the client kept from its last read. Whatever is still current is left out of the answer.
-- A summary and an action each have a mark, which changes with their row. See store/postgres/cached.py.
CREATE OR REPLACE FUNCTION tembory.window_json(
    settings tembory.projects, _conversation_id bigint, _user text, _budget integer, _query jsonb, _across boolean,
    _cached jsonb
) RETURNS json LANGUAGE plpgsql STABLE AS $$
DECLARE
    conversation tembory.conversations;
    summary record;
    through integer;
    first_loaded integer;
    last_loaded integer;
    earlier record;
    -- The budget, less the room for new turns. `Window.after` in Python mirrors this.
    reach integer := _budget - least(12000, _budget * 3 / 10);
    has_backlog boolean := false;
    sources tembory.conversations[];
    owners text[] := ARRAY['c:' || _conversation_id, 'u:' || _user];
    stored record;
    is_cache_true boolean;
    cached_turns int4range := 'empty';
    copied json[];
    copied_through integer;
BEGIN
    SELECT * INTO conversation FROM tembory.conversations WHERE id = _conversation_id;
    IF NOT FOUND AND _user IS NOT NULL AND settings.name IS NOT NULL THEN
        -- A first contact still gets the user's facts. It is not stored, so no read brings an erased id back.
        conversation := tembory.unstored_conversation(settings);
    END IF;
    sources := tembory.recall_sources(conversation, CASE WHEN _across THEN _user END);
    PERFORM tembory.check_query(settings, _query), tembory.check_indexed(settings, sources);
    SELECT *, concat_ws(' ', version, xmin) AS mark INTO summary FROM tembory.summaries WHERE conversation_id = _conversation_id;
    through := coalesce(summary.through, 0);

    -- Go back from the last consolidated turn as far as a context can reach. A huge turn counts at its cut size.
    first_loaded := through + 1;
    FOR earlier IN
        SELECT revision, chars FROM tembory.turns
        WHERE conversation_id = _conversation_id AND revision <= through ORDER BY revision DESC
    LOOP
        EXIT WHEN reach <= 0;
        first_loaded := earlier.revision;
        reach := reach - least(earlier.chars + 50, _budget / 4 + 1);
    END LOOP;

    -- Go forward through the unconsolidated turns. A backlog that no context could hold is taken in batches.
    last_loaded := conversation.revision;
    IF last_loaded > through + 8 THEN
        SELECT coalesce(max(revision), through) INTO last_loaded FROM (
            SELECT revision, sum(chars) OVER (ORDER BY revision) - chars AS chars_before FROM tembory.turns
            WHERE conversation_id = _conversation_id AND revision > through ORDER BY revision LIMIT 200 + _budget / 20
        ) backlog WHERE chars_before < 200000 + _budget::bigint;
        has_backlog := EXISTS (
            SELECT FROM tembory.turns WHERE conversation_id = _conversation_id AND revision > last_loaded);
    END IF;

    is_cache_true := (_cached ->> 'stamp' = tembory.stamp(conversation, (_cached ->> 'revision')::integer)) IS TRUE;
    -- The client may have added its own last write to its copy of the index. Check that this turn is really the next.
    IF is_cache_true AND _cached ->> 'expected_at' IS NOT NULL THEN
        is_cache_true := EXISTS (
            SELECT FROM tembory.turns
            WHERE conversation_id = _conversation_id AND revision = (_cached ->> 'copied')::integer + 1
              AND tembory.utc(at) = _cached ->> 'expected_at');
    END IF;
    IF is_cache_true THEN
        cached_turns := _cached ->> 'turns';
    END IF;
    -- Copying more than about 20 turns costs more than one read saves, so it waits until the client comes back.
    IF _query IS NOT NULL AND cardinality(sources) = 1
       AND conversation.passage_count <= (_cached ->> 'most_passages')::integer AND (is_cache_true OR conversation.passage_count <= 100)
    THEN
        SELECT * INTO copied, copied_through
        FROM tembory.index_rows(conversation, CASE WHEN is_cache_true THEN _cached ->> 'copied' ELSE '0' END::integer);
    END IF;

    -- A query costs time even if it finds nothing, so this one also checks which of the later ones are needed.
    SELECT ARRAY(
               SELECT json_build_array(tembory.turn_json(turn), octet_length(body::text)) FROM tembory.turns turn
               WHERE conversation_id = _conversation_id AND revision BETWEEN first_loaded AND last_loaded
                 AND NOT cached_turns @> revision
               ORDER BY revision) AS turns,
           EXISTS (SELECT FROM tembory.statements WHERE conversation_id = _conversation_id) AS has_statements,
           EXISTS (SELECT FROM tembory.actions WHERE conversation_id = _conversation_id) AS has_actions,
           EXISTS (SELECT FROM tembory.drafts WHERE conversation_id = _conversation_id) AS has_drafts,
           EXISTS (SELECT FROM tembory.facts WHERE project = conversation.project AND current AND owner = ANY (owners)) AS has_facts
    INTO stored;

    RETURN json_build_object(
        'id', conversation.id,
        'stamp', tembory.stamp(conversation, conversation.revision),
        'is_cache_true', is_cache_true,
        'loaded', ARRAY[first_loaded, last_loaded],
        'copied', copied,
        'copied_through', copied_through,
        'budget_chars', _budget,
        'fact_chars', coalesce(settings.budget_chars, 20000) / 2,
        'timezone', coalesce(settings.timezone, 'UTC'),
        'is_group', conversation.is_group OR (conversation.user_name <> _user) IS TRUE,
        'is_paused', tembory.is_paused(conversation),
        'has_others', cardinality(sources) > 1,
        'revision', conversation.revision,
        'turn_count', conversation.turn_count,
        'backlog', has_backlog,
        'summary', CASE WHEN summary.version IS NOT NULL THEN json_build_object(
            'version', summary.version, 'through', through, 'part_chars', summary.part_chars, 'mark', summary.mark,
            'body', CASE WHEN NOT is_cache_true OR summary.mark IS DISTINCT FROM _cached ->> 'summary' THEN summary.body END,
            'consolidator', summary.consolidator,
            'failure', CASE WHEN summary.retry_at > statement_timestamp() THEN summary.last_error END) END,
        'turns', stored.turns,
        'matches', CASE WHEN _query IS NOT NULL AND conversation.id IS NOT NULL THEN tembory.matches_json(
            sources, _query, copied IS NULL OR copied_through < conversation.revision) END,
        'statements', CASE WHEN stored.has_statements OR cardinality(sources) > 1
            THEN tembory.window_statements(settings, sources, _user, through, _budget / 2 + 400) ELSE '{}' END,
        'facts', CASE WHEN stored.has_facts THEN tembory.window_facts(conversation.project, owners) ELSE '{}' END,
        'paused', CASE WHEN stored.has_drafts THEN tembory.window_paused(_conversation_id) ELSE '{}' END,
        'actions', CASE WHEN stored.has_actions
            THEN tembory.window_actions(_conversation_id, CASE WHEN is_cache_true THEN _cached -> 'done' ELSE '[]' END)
            ELSE '{"unsettled": [], "open_counts": null, "done": []}' END);
END $$;

-- A caller that has just found the conversation passes its id.
CREATE OR REPLACE FUNCTION tembory.load_window(
    _project text, _name text, _user text, _budget integer, _query jsonb, _across boolean, _cached jsonb,
    _found_id bigint DEFAULT NULL
) RETURNS json LANGUAGE plpgsql
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
DECLARE
    found_id bigint := coalesce(_found_id, tembory.find_conversation(_project, _name));
    settings tembory.projects;
BEGIN
    SELECT * INTO settings FROM tembory.projects WHERE name = _project;
    RETURN tembory.window_json(
        settings, found_id, _user, coalesce(_budget, settings.budget_chars, 20000), _query, _across, _cached);
END $$;

-- Whether the name still belongs to the conversation that a consolidation read. Refuses if that was erased.
CREATE OR REPLACE FUNCTION tembory.is_still(_project text, _name text, _read_id bigint) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    found_id bigint := tembory.find_conversation(_project, _name);
BEGIN
    PERFORM FROM tembory.conversations WHERE id = found_id AND id = _read_id FOR NO KEY UPDATE;
    IF FOUND THEN
        RETURN true;
    ELSIF NOT EXISTS (SELECT FROM tembory.aliases WHERE project = _project AND name = _name AND conversation_id = found_id) THEN
        PERFORM tembory.check_underway(_project, _name, NULL, '{"age_seconds": 86400}');
    END IF;
    RETURN false;
END $$;

-- Stores a consolidation unless the summary has changed since it was read. Returns whether it did.
CREATE OR REPLACE FUNCTION tembory.save_summary(
    _project text, _name text, _read_id bigint, _version integer, _through integer, _part_chars integer, _body json,
    _consolidator text, _facts jsonb, _token text
) RETURNS boolean LANGUAGE plpgsql
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
DECLARE
    found_id bigint := CASE WHEN tembory.is_still(_project, _name, _read_id) THEN _read_id END;
    conversation tembory.conversations;
    change jsonb;
BEGIN
    SELECT * INTO conversation FROM tembory.conversations WHERE id = found_id;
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
                (change -> 'revision')::integer, (change ->> 'budget_chars')::integer);
        EXCEPTION WHEN SQLSTATE 'TB000' THEN
            NULL;  -- There is no room for this fact. Its turn stays searchable.
        END;
    END LOOP;
    RETURN true;
END $$;
