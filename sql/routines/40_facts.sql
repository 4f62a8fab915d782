-- The value that a fact replaced.
CREATE OR REPLACE FUNCTION tembory.previous_fact(fact tembory.facts) RETURNS SETOF tembory.facts
LANGUAGE sql STABLE AS $$
    SELECT * FROM tembory.facts past
    WHERE (past.project, past.owner, past.kind, past.key) = (fact.project, fact.owner, fact.kind, fact.key)
      AND NOT past.current AND past.id < fact.id AND fact.kind = 'fact'
    ORDER BY past.id DESC LIMIT 1
$$;

CREATE OR REPLACE FUNCTION tembory.fact_json(fact tembory.facts, previous jsonb) RETURNS json
LANGUAGE plpgsql STABLE AS $$  -- Inlined SQL would be compiled for every read, even one with no facts.
BEGIN
    RETURN json_build_object(
        'kind', fact.kind, 'key', fact.key, 'value', fact.value, 'previous', previous, 'source', fact.source,
        'user', CASE WHEN fact.owner LIKE 'u:%' THEN substr(fact.owner, 3) END,
        'revision', fact.revision, 'at', tembory.utc(fact.at), 'current', fact.current, 'set_by', fact.user_name);
END $$;

-- The room that an owner's facts take in a context, with their latest corrections.
CREATE OR REPLACE FUNCTION tembory.fact_chars(_project text, _owner text) RETURNS bigint
LANGUAGE sql STABLE AS $$
    SELECT coalesce(sum(fact.chars + coalesce(previous.chars, 0)), 0)
    FROM tembory.facts fact LEFT JOIN LATERAL tembory.previous_fact(fact) previous ON true
    WHERE fact.project = _project AND fact.owner = _owner AND fact.current AND fact.value IS NOT NULL
$$;

-- Sets a fact, or forgets it if the value is NULL. The caller holds the conversation's lock.
-- Returns whether the key had a value.
CREATE OR REPLACE FUNCTION tembory.change_fact(
    conversation tembory.conversations, _user text, _scope text, _kind text, _key text, _value jsonb,
    _chars integer, _source text, _revision integer, _budget integer
) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    _owner text := tembory.owner(_scope, conversation.id, _user);
    _at timestamptz := clock_timestamp();
    old tembory.facts;
    chars_before bigint;
    needed bigint;
    allowed integer;
    setter text := _user;
BEGIN
    IF _scope = 'user' THEN
        PERFORM pg_advisory_xact_lock(hashtext(conversation.project), hashtext(_owner));
    END IF;
    -- The user is noted so that the size check below counts this conversation as theirs, even before its first turn.
    UPDATE tembory.conversations SET user_name = _user
    WHERE id = conversation.id AND user_name IS NULL AND _user IS NOT NULL;
    SELECT * INTO old FROM tembory.facts
    WHERE project = conversation.project AND owner = _owner AND kind = _kind AND key = _key AND current;
    IF _source = 'explicit' THEN
        -- A fact set during a turn gets that turn's revision, so that no summary of the turn can overwrite it.
        SELECT conversation.revision + sign(count(*)), coalesce(_user, min(user_name)) INTO _revision, setter
        FROM tembory.turn_leases WHERE conversation_id = conversation.id AND granted;
        UPDATE tembory.conversations SET oldest_at = now() WHERE id = conversation.id AND oldest_at IS NULL;
    ELSE
        SELECT at INTO _at FROM tembory.turns WHERE conversation_id = conversation.id AND revision = _revision;
        IF NOT FOUND OR _revision < old.revision OR (old.source = 'explicit' AND _revision = old.revision) THEN
            RETURN old.value IS NOT NULL;
        END IF;
    END IF;

    IF _value = old.value THEN
        UPDATE tembory.facts SET source = _source, revision = _revision, at = _at, conversation_id = conversation.id,
            user_name = coalesce(user_name, setter)
        WHERE id = old.id AND _source = 'explicit';
        RETURN true;
    END IF;
    chars_before := tembory.fact_chars(conversation.project, _owner);
    IF _value IS NULL AND _source = 'explicit' OR old.value IS NULL THEN
        DELETE FROM tembory.facts
        WHERE project = conversation.project AND owner = _owner AND kind = _kind AND key = _key
          AND (current OR NOT current AND _source = 'explicit' AND _value IS NULL);
    ELSE
        UPDATE tembory.facts SET current = false WHERE id = old.id;
    END IF;
    INSERT INTO tembory.facts (
        conversation_id, project, owner, kind, key, value, source, revision, chars, at, current, user_name)
    VALUES (conversation.id, conversation.project, _owner, _kind, _key, _value, _source, _revision, _chars, _at, true, setter);

    needed := tembory.fact_chars(conversation.project, _owner);
    IF _value IS NOT NULL AND needed > chars_before THEN
        -- A user's facts join every one of their conversations, so the fullest of those decides.
        needed := needed + CASE WHEN _scope = 'user' THEN (
            SELECT max(tembory.fact_chars(conversation.project, 'c:' || id)) FROM (
                SELECT conversation.id UNION
                SELECT id FROM tembory.conversations WHERE project = conversation.project AND user_name = _user
            ) theirs)
        ELSE tembory.fact_chars(conversation.project, 'u:' || coalesce(_user, conversation.user_name)) END;
        -- Inferred facts have a lower limit, which leaves room for what the user says and the code sets.
        -- `_budget` is that of the agent's reads. It can be far below the project's, and facts must not fill it.
        SELECT least(budget_chars, _budget * 3 / 2) / CASE _source WHEN 'inferred' THEN 4 ELSE 2 END INTO allowed
        FROM tembory.projects WHERE name = conversation.project;
        IF needed > allowed THEN
            PERFORM tembory.refuse('facts_full', json_build_object('needed_chars', needed, 'allowed_chars', allowed));
        END IF;
    END IF;
    RETURN old.value IS NOT NULL;
END $$;
