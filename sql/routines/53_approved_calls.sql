-- Claims an approved action for a worker, which must then record it in its conversation. Returns whether it may run.
CREATE OR REPLACE FUNCTION tembory.claim_approved(_project text, _id text, _token text, _lease_seconds float8)
RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    action tembory.actions := tembory.lock_action(_project, _id);
    is_done boolean;
    is_open boolean;
    latest integer;
BEGIN
    IF action.status <> 'approved' THEN
        RETURN action.status = 'running' AND action.token = _token;  -- True for a retry of the same claim.
    END IF;
    SELECT bool_or(status = 'succeeded' AND settled_at > action.at AND NOT action.forced),
           bool_or(status IN ('running', 'unknown')), max(attempt)
    INTO is_done, is_open, latest FROM tembory.actions
    WHERE call_hash = action.call_hash AND owner = action.owner AND project = _project;
    IF is_done THEN  -- Another attempt has done what this one asked for.
        PERFORM tembory.set_outcome(action, 'superseded', NULL, NULL, NULL, clock_timestamp());
    END IF;
    -- The worker claims as an agent would, so the same unique constraint decides a race between the two.
    IF is_done OR is_open OR tembory.claim_action(
        _project, (SELECT name FROM tembory.conversations WHERE id = action.conversation_id),
        jsonb_build_object(
            'tool', action.tool, 'call_hash', action.call_hash, 'exact_hash', action.exact_hash, 'user', action.user_name,
            'scope', CASE left(action.owner, 1) WHEN 'c' THEN 'conversation' WHEN 'u' THEN 'user' ELSE 'project' END,
            'token', _token, 'lease_seconds', _lease_seconds, 'force', action.forced, 'undeclared', action.undeclared,
            'depth', 1),
        NULL,
        jsonb_build_object(
            'id', _id, 'status', 'running', 'approved', true, 'idempotency_key', action.idempotency_key,
            'attempt', CASE WHEN latest = action.attempt THEN latest ELSE latest + 1 END)
    ) IS NOT NULL THEN
        RETURN false;
    END IF;
    UPDATE tembory.actions SET unrecorded = true WHERE id = _id AND project = _project;
    RETURN true;
END $$;
