-- Adds a person's decision to the ledger, unless it is refused. Returns {"refusal": a code or null, "action": ...}.
CREATE OR REPLACE FUNCTION tembory.decide_action(
    _project text, _id text, _token text, _status text, _by text, _reason text, _result jsonb, _expected text
) RETURNS json LANGUAGE plpgsql AS $$
DECLARE
    action tembory.actions := tembory.lock_action(_project, _id);
    current_status text := tembory.action_status(action);
    earlier jsonb := tembory.decisions_of(action);
    decision jsonb := jsonb_build_object('status', _status, 'by', _by, 'reason', _reason);
    is_said_again boolean := (earlier -> -1) @> decision AND (_status IN ('approved', 'denied') OR action.result = _result);
    refusal text;
BEGIN
    IF earlier @> jsonb_build_array(jsonb_build_object('token', _token))
        OR is_said_again AND (current_status = _status OR current_status <> _expected) THEN
        NULL;  -- The decision is already stored: this is a retry, or a button was pressed twice.
    ELSIF current_status <> _expected THEN
        refusal := 'action_changed';
    ELSIF current_status <> _status AND NOT (CASE _status
        WHEN 'approved' THEN current_status IN ('needs_approval', 'denied') AND action.arguments IS NOT NULL
        WHEN 'denied' THEN current_status IN ('needs_approval', 'approved')
        ELSE current_status = 'unknown'
    END) THEN
        refusal := 'action_state';
    ELSE
        IF current_status <> _status THEN
            PERFORM tembory.set_outcome(action, _status, _result, action.error, _by, clock_timestamp());
        END IF;
        IF action.arguments IS NULL THEN
            decision := decision || '{"reason": null}';  -- The action has expired, so nothing would ever delete a reason.
        END IF;
        UPDATE tembory.actions
        SET decisions = earlier || (decision || jsonb_build_object('at', tembory.utc(clock_timestamp()), 'token', _token))
        WHERE id = _id AND project = _project RETURNING * INTO action;
    END IF;
    RETURN json_build_object('refusal', refusal, 'action', tembory.action_json(action));
END $$;
