-- A claim that nobody renews has an unknown outcome, and an approval that nobody gives in time has lapsed.
-- Both are worked out on reading, so no process has to notice and record them.
CREATE OR REPLACE FUNCTION tembory.action_status(action tembory.actions) RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT CASE WHEN action.status = 'running' AND action.lease_until < statement_timestamp() THEN 'unknown'
                WHEN action.status = 'needs_approval' AND action.lapses_at < statement_timestamp() THEN 'lapsed'
                ELSE action.status END
$$;

-- The decisions that people made on an action. Format 1 stored only who decided last, and no time for an approval.
CREATE OR REPLACE FUNCTION tembory.decisions_of(action tembory.actions) RETURNS jsonb
LANGUAGE sql STABLE AS $$
    SELECT CASE WHEN action.decisions IS NOT NULL THEN action.decisions
                WHEN action.settled_by IS NULL THEN '[]'
                WHEN action.approved AND action.status <> 'denied'
                    THEN jsonb_build_array(jsonb_build_object('status', 'approved', 'by', action.settled_by))
                ELSE jsonb_build_array(jsonb_build_object(
                    'status', action.status, 'by', action.settled_by, 'at', tembory.utc(action.settled_at))) END
$$;

CREATE OR REPLACE FUNCTION tembory.action_json(action tembory.actions) RETURNS json
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN json_build_object(
        'id', action.id, 'tool', action.tool, 'arguments', action.arguments,
        'conversation', (SELECT name FROM tembory.conversations WHERE id = action.conversation_id),
        'status', tembory.action_status(action), 'result', action.result, 'error', action.error,
        'at', tembory.utc(action.at), 'settled_at', tembory.utc(action.settled_at),
        'settled_by', action.settled_by, 'idempotency_key', action.idempotency_key, 'attempt', action.attempt,
        'user', action.user_name, 'forced', action.forced, 'undeclared', action.undeclared,
        'would_block', action.would_block, 'expired', action.arguments IS NULL,
        'decisions', tembory.decisions_of(action));
END $$;

-- Whether the call may run again after `success`, because a tool that resets it has since succeeded in its scope.
-- For a `set`, it is enough that another value may have been set.
CREATE OR REPLACE FUNCTION tembory.is_reset(success tembory.actions, _call jsonb)
RETURNS boolean LANGUAGE plpgsql STABLE AS $$
DECLARE
    _tools text[] := ARRAY(SELECT jsonb_array_elements_text(_call -> 'reset_by'));
BEGIN
    IF (_call -> 'is_set')::boolean THEN
        IF EXISTS (
            SELECT FROM tembory.actions
            WHERE project = success.project AND tool = success.tool AND owner = success.owner AND settled_at IS NULL
              AND status IN ('running', 'unknown') AND at >= success.at) THEN
            RETURN true;
        END IF;
        _tools := _tools || success.tool;
    END IF;
    IF _tools = '{}' THEN
        RETURN false;
    ELSIF _call ->> 'scope' = 'conversation' THEN
        RETURN EXISTS (
            SELECT FROM tembory.actions
            WHERE tool = ANY (_tools) AND conversation_id = success.conversation_id AND status = 'succeeded'
              AND (settled_at, settled_tick) > (success.settled_at, success.settled_tick));
    END IF;
    RETURN EXISTS (
        SELECT FROM tembory.actions
        WHERE project = success.project AND tool = ANY (_tools) AND status = 'succeeded' AND attempt > 0
          AND (settled_at, settled_tick) > (success.settled_at, success.settled_tick)
          AND (_call ->> 'scope' = 'project' OR user_name = success.user_name));
END $$;

-- The actions that this call may repeat in other words: the latest in its scope with the same hard values, and the
-- tool's latest in the conversation. The second group catches values that are spelled differently.
CREATE OR REPLACE FUNCTION tembory.like_calls(conversation tembory.conversations, _owner text, _call jsonb)
RETURNS SETOF tembory.actions LANGUAGE plpgsql STABLE AS $$
DECLARE
    _tool text := _call ->> 'tool';
BEGIN
    IF _call ->> 'values_hash' IS NULL THEN
        RETURN;
    END IF;
    RETURN QUERY SELECT DISTINCT ON (at, id) (action).* FROM (
        (SELECT action, at, id FROM tembory.actions action
         WHERE values_hash = _call ->> 'values_hash' AND owner = _owner AND project = conversation.project
           AND status IN ('succeeded', 'running', 'unknown') ORDER BY at DESC LIMIT 10)
        UNION ALL
        (SELECT action, at, id FROM tembory.actions action
         WHERE tool = _tool AND conversation_id = conversation.id AND status = 'succeeded'
         ORDER BY settled_at DESC, settled_tick DESC LIMIT 10)
        UNION ALL
        (SELECT action, at, id FROM tembory.actions action
         WHERE conversation_id = conversation.id AND settled_at IS NULL AND tool = _tool
           AND status IN ('running', 'unknown') ORDER BY at DESC LIMIT 10)
    ) latest
    WHERE (action).owner = _owner AND (action).call_hash <> _call ->> 'call_hash'
      AND pg_column_size((action).arguments) < 100000  -- Skips arguments that have expired or are too long to compare.
      AND NOT ((action).status = 'succeeded' AND tembory.is_reset(action, _call))
    ORDER BY at DESC, id;
END $$;

-- All that the guard needs to decide on a call, from one snapshot.
CREATE OR REPLACE FUNCTION tembory.call_history(
    conversation tembory.conversations, _owner text, _call jsonb, _key_hash bytea
) RETURNS json LANGUAGE plpgsql STABLE AS $$
DECLARE
    _hash text := _call ->> 'call_hash';
    success tembory.actions;
    latest tembory.actions;
    unsettled tembory.actions[];
BEGIN
    SELECT * INTO latest FROM tembory.actions
    WHERE call_hash = _hash AND owner = _owner AND project = conversation.project ORDER BY attempt DESC LIMIT 1;
    SELECT * INTO success FROM tembory.actions
    WHERE call_hash = _hash AND owner = _owner AND project = conversation.project AND status = 'succeeded'
    ORDER BY attempt DESC LIMIT 1;
    unsettled := ARRAY(
        SELECT action FROM tembory.actions action
        WHERE call_hash = _hash AND owner = _owner AND project = conversation.project AND settled_at IS NULL
          AND tool = _call ->> 'tool' AND status IN ('running', 'unknown', 'approved')
          -- An attempt is no longer open once shadow mode has let the next one run.
          AND (status = 'approved' OR NOT EXISTS (
              SELECT FROM tembory.actions WHERE call_hash = _hash AND owner = _owner
                AND project = conversation.project AND attempt = action.attempt + 1 AND would_block IS NOT NULL))
        ORDER BY attempt DESC LIMIT 10);
    RETURN json_build_object(
        'now', tembory.utc(clock_timestamp()), 'conversation', conversation.name,
        'attempts', ARRAY(
            SELECT tembory.action_json(action) FROM tembory.actions action
            WHERE call_hash = _hash AND owner = _owner AND project = conversation.project
            ORDER BY attempt DESC LIMIT (_call ->> 'depth')::integer),
        'same_arguments', coalesce(latest.exact_hash = _call ->> 'exact_hash', false),
        'approved', coalesce(latest.approved, false),
        'is_ours', coalesce(latest.token = _call ->> 'token', false),
        'open', (SELECT tembory.action_json(one) FROM unnest(unsettled) one WHERE status <> 'approved' LIMIT 1),
        'approvals', ARRAY(SELECT tembory.action_json(one) FROM unnest(unsettled) one WHERE status = 'approved'),
        'approval', (
            SELECT id FROM unnest(unsettled) WHERE status = 'approved' AND exact_hash = _call ->> 'exact_hash' LIMIT 1),
        'success', CASE WHEN success.id IS NOT NULL THEN tembory.action_json(success) END,
        'reset', success.id IS NOT NULL AND tembory.is_reset(success, _call),
        'recorded', ARRAY(
            SELECT tembory.action_json(action)
            FROM tembory.turn_calls call JOIN tembory.actions action
              ON action.id = call.action_id AND action.project = conversation.project
            WHERE call.conversation_id = conversation.id AND call.key_hash = _key_hash AND call.call_hash = _hash
              AND call.occurrence >= (_call ->> 'occurrence')::integer
              AND EXISTS (
                  SELECT FROM tembory.turn_calls
                  WHERE conversation_id = conversation.id AND key_hash = _key_hash AND call_hash = _hash
                    AND occurrence = (_call ->> 'occurrence')::integer)
            ORDER BY call.occurrence LIMIT 2),
        'candidates', ARRAY(
            SELECT json_build_array(
                tembory.action_json(jsonb_populate_record(one, '{"result": null, "error": null}')),
                coalesce(values_hash = _call ->> 'values_hash', false), held)
            FROM tembory.like_calls(conversation, _owner, _call) one),
        'is_former', _call ? 'is_former');
END $$;

CREATE OR REPLACE FUNCTION tembory.remember_answer(
    _conversation_id bigint, _key_hash bytea, _call_hash text, _occurrence integer, _action_id text
) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO tembory.turn_calls VALUES (_conversation_id, _key_hash, _call_hash, _occurrence, _action_id)
    ON CONFLICT (conversation_id, key_hash, call_hash, occurrence) DO UPDATE SET action_id = _action_id;
END $$;

-- Refuses a call whose turn has lost its lease, or was erased.
CREATE OR REPLACE FUNCTION tembory.check_caller(conversation tembory.conversations, _name text, _call jsonb, _key_hash bytea)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF _call ->> 'lease_token' IS NOT NULL THEN
        PERFORM tembory.renew_turn(conversation.id, _key_hash, _call ->> 'lease_token');
    ELSIF _call ->> 'age_seconds' IS NOT NULL THEN
        PERFORM tembory.check_underway(
            conversation.project, _name, _call ->> 'user', jsonb_build_object('age_seconds', _call -> 'age_seconds'));
    END IF;
END $$;

-- Records which action answered a blocked call. With `_stopped`, it also counts the call as a stopped repeat.
CREATE OR REPLACE FUNCTION tembory.record_call(
    _project text, _name text, _call jsonb, _key_hash bytea, _action_id text, _stopped text, _hold jsonb
) RETURNS json LANGUAGE plpgsql
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
DECLARE
    found_id bigint := tembory.find_conversation(_project, _name);
    conversation tembory.conversations;
    action tembory.actions;
    _at timestamptz := coalesce((_call ->> 'at')::timestamptz, clock_timestamp());
BEGIN
    SELECT * INTO conversation FROM tembory.conversations WHERE id = found_id FOR NO KEY UPDATE;
    IF NOT FOUND THEN
        RETURN NULL;  -- It has been erased since the claim.
    END IF;
    PERFORM tembory.check_caller(conversation, _name, _call, _key_hash);
    IF _stopped IS NOT NULL THEN
        INSERT INTO tembory.stopped_calls (conversation_id, id, project, tool, status, user_name, at)
        VALUES (conversation.id, _call ->> 'place', _project, _call ->> 'tool', _stopped, _call ->> 'user', _at)
        ON CONFLICT DO NOTHING;
        UPDATE tembory.conversations SET oldest_at = _at WHERE id = conversation.id AND (oldest_at IS NULL OR oldest_at > _at);
    END IF;
    IF _hold IS NOT NULL THEN
        -- An action keeps its last 32 holds, one for each wording and conversation.
        UPDATE tembory.actions SET held = _hold || to_jsonb(ARRAY(
            SELECT hold FROM jsonb_array_elements(held) hold
            WHERE (hold -> 'call_hash', hold -> 'conversation') <> (_hold -> 'call_hash', _hold -> 'conversation') LIMIT 31))
        WHERE id = _action_id AND project = _project RETURNING * INTO action;
        RETURN CASE WHEN FOUND THEN tembory.action_json(action) END;
    ELSIF _key_hash IS NOT NULL THEN
        PERFORM tembory.remember_answer(
            conversation.id, _key_hash, _call ->> 'call_hash', (_call ->> 'occurrence')::integer, _action_id);
    END IF;
    RETURN NULL;
END $$;

-- Adds the proposed attempt and returns NULL. If its number is taken, returns the call's history instead.
CREATE OR REPLACE FUNCTION tembory.claim_action(
    _project text, _name text, _call jsonb, _key_hash bytea, _proposal jsonb
) RETURNS json LANGUAGE plpgsql
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
DECLARE
    conversation tembory.conversations := tembory.lock_conversation(_project, _name);
    _owner text := tembory.owner(_call ->> 'scope', conversation.id, _call ->> 'user');
    _hash text := _call ->> 'call_hash';
    _attempt integer := _proposal ->> 'attempt';
    _at timestamptz := coalesce((_call ->> 'at')::timestamptz, clock_timestamp());
BEGIN
    PERFORM tembory.check_caller(conversation, _name, _call, _key_hash);
    IF _call ->> 'former_hashes' IS NOT NULL AND EXISTS (
        SELECT FROM tembory.actions
        WHERE call_hash = _call -> 'former_hashes' ->> 0 AND owner = _owner AND project = _project) THEN
        RETURN tembory.call_history(conversation, _owner, _call || jsonb_build_object(
            'call_hash', _call -> 'former_hashes' -> 0, 'exact_hash', _call -> 'former_hashes' -> 1,
            'is_former', true), _key_hash);
    END IF;
    IF _call ->> 'values_hash' IS NOT NULL THEN
        -- Two wordings of a call have different hashes, so no unique constraint decides their race. This lock does.
        PERFORM pg_advisory_xact_lock(hashtextextended(_project || _owner || (_call ->> 'values_hash'), 0));
        IF EXISTS (
            SELECT FROM tembory.like_calls(conversation, _owner, _call)
            WHERE NOT coalesce(_proposal -> 'seen' ? id, false)) THEN
            RETURN tembory.call_history(conversation, _owner, _call, _key_hash);
        END IF;
    END IF;
    IF _attempt > 1 THEN
        -- The attempt before must still be as the guard saw it: a late report may have changed it.
        PERFORM FROM tembory.actions action
        WHERE call_hash = _hash AND owner = _owner AND project = _project AND attempt = _attempt - 1
          AND (_proposal ->> 'after' IS NULL OR tembory.action_status(action) IN (_proposal ->> 'after', 'superseded'))
        FOR UPDATE;
        IF NOT FOUND AND _proposal ->> 'after' IS NOT NULL THEN
            RETURN tembory.call_history(conversation, _owner, _call, _key_hash);
        END IF;
    END IF;
    IF (_proposal -> 'approved')::boolean THEN
        -- If later attempts have overtaken an approved one, renumber it as the latest.
        UPDATE tembory.actions SET attempt = _attempt
        WHERE id = _proposal ->> 'id' AND project = _project AND status = 'approved' AND NOT EXISTS (
            SELECT FROM tembory.actions
            WHERE call_hash = _hash AND owner = _owner AND project = _project AND attempt >= _attempt);
    END IF;
    INSERT INTO tembory.actions AS action (
        id, conversation_id, project, owner, call_hash, attempt, exact_hash, tool, user_name, status, arguments,
        idempotency_key, token, lease_until, at, approved, forced, undeclared, would_block, values_hash, lapses_at,
        argument_types)
    SELECT _proposal ->> 'id', conversation.id, _project, _owner, _hash, _attempt, _call ->> 'exact_hash',
           _call ->> 'tool', _call ->> 'user', _proposal ->> 'status', _call -> 'arguments',
           _proposal ->> 'idempotency_key', _call ->> 'token',
           tembory.from_now((_call ->> 'lease_seconds')::float8), _at, (_proposal -> 'approved')::boolean,
           (_call -> 'force')::boolean, (_call -> 'undeclared')::boolean, _proposal ->> 'would_block',
           _call ->> 'values_hash', tembory.from_now((_call ->> 'approval_seconds')::float8),
           nullif(ARRAY(SELECT jsonb_array_elements_text(_call -> 'argument_types')), '{}')
    WHERE NOT EXISTS (
        SELECT FROM tembory.actions WHERE call_hash = _hash AND owner = _owner AND project = _project
          AND attempt > _attempt)
    ON CONFLICT (call_hash, owner, project, attempt) DO UPDATE
    SET status = excluded.status, token = excluded.token, lease_until = excluded.lease_until
    -- Update only if this proposal was sent again after a lost answer, or if an approved call is starting.
    WHERE action.token = excluded.token AND action.status = excluded.status
       OR action.id = excluded.id AND action.status = 'approved' AND excluded.status = 'running';
    IF NOT FOUND THEN
        RETURN tembory.call_history(conversation, _owner, _call, _key_hash);
    END IF;
    IF _attempt > 1 AND _proposal ->> 'would_block' IS NULL THEN
        -- An approval that was given stands until the call runs.
        UPDATE tembory.actions action
        SET status = CASE tembory.action_status(action) WHEN 'lapsed' THEN 'lapsed' ELSE 'superseded' END,
            settled_at = _at, settled_tick = nextval('tembory.ticks')
        WHERE call_hash = _hash AND owner = _owner AND project = _project AND attempt < _attempt
          AND tool = _call ->> 'tool' AND settled_at IS NULL AND (status <> 'approved' OR _proposal ->> 'status' = 'running');
        UPDATE tembory.conversations SET oldest_at = least(oldest_at, _at) WHERE id = conversation.id AND FOUND;
    END IF;
    IF _proposal ->> 'status' = 'needs_approval' THEN
        PERFORM tembory.ask_for_decision(_project, _proposal ->> 'id', 'needs_approval');
    END IF;
    IF _key_hash IS NOT NULL THEN
        PERFORM tembory.remember_answer(
            conversation.id, _key_hash, _hash, (_call ->> 'occurrence')::integer, _proposal ->> 'id');
    END IF;
    RETURN NULL;
END $$;

-- Locks an action. Its conversation is locked first, as in every other change.
CREATE OR REPLACE FUNCTION tembory.lock_action(_project text, _id text) RETURNS tembory.actions LANGUAGE plpgsql
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
DECLARE
    action tembory.actions;
BEGIN
    PERFORM FROM tembory.conversations
    WHERE id = (SELECT conversation_id FROM tembory.actions WHERE id = _id AND project = _project)
    FOR NO KEY UPDATE;
    SELECT * INTO action FROM tembory.actions WHERE id = _id AND project = _project FOR UPDATE;
    IF NOT FOUND THEN
        PERFORM tembory.refuse('no_action', json_build_object('action', _id));
    END IF;
    RETURN action;
END $$;

-- Gives a locked action a new status. `_by` is NULL for the tool's own report.
CREATE OR REPLACE FUNCTION tembory.set_outcome(
    action tembory.actions, _status text, _result jsonb, _error jsonb, _by text, _at timestamptz
) RETURNS void LANGUAGE plpgsql
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
DECLARE
    final boolean := _status IN ('succeeded', 'failed', 'denied', 'superseded');
BEGIN
    UPDATE tembory.actions
    SET status = _status, result = _result, error = _error, approved = approved OR _status = 'approved',
        settled_at = CASE WHEN final THEN _at END, settled_tick = CASE WHEN final THEN nextval('tembory.ticks') END,
        settled_by = coalesce(_by, CASE WHEN approved THEN settled_by END),
        decisions = nullif(tembory.decisions_of(action), '[]')
    WHERE id = action.id AND project = action.project;
    UPDATE tembory.conversations SET oldest_at = _at
    WHERE id = action.conversation_id AND final AND (oldest_at IS NULL OR oldest_at > _at);
END $$;

-- Records the tool's own report, and returns the status that now stands.
CREATE OR REPLACE FUNCTION tembory.settle_action(
    _project text, _id text, _token text, _status text, _result jsonb, _error jsonb, _at timestamptz
) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    action tembory.actions := tembory.lock_action(_project, _id);
    current_status text := tembory.action_status(action);
BEGIN
    IF _token IS DISTINCT FROM action.token THEN
        PERFORM tembory.refuse('no_action', json_build_object('action', _id));
    END IF;
    -- A late success is better evidence than a guess that the call failed.
    IF NOT (current_status IN ('running', 'unknown') OR _status = 'succeeded'
            AND (current_status = 'superseded' OR current_status = 'failed' AND action.settled_by IS NOT NULL)) THEN
        RETURN current_status;
    END IF;
    IF _status = 'superseded' AND action.unrecorded AND current_status = 'running' THEN
        -- A worker is giving back a call that it never started. No agent will ask again, so the approval stands.
        UPDATE tembory.actions SET status = 'approved', unrecorded = false WHERE id = _id AND project = _project;
        RETURN 'approved';
    END IF;
    PERFORM tembory.set_outcome(action, _status, _result, _error, NULL, coalesce(_at, clock_timestamp()));
    IF _status = 'unknown' THEN
        PERFORM tembory.ask_for_decision(_project, _id, _status);
    END IF;
    RETURN _status;
END $$;
