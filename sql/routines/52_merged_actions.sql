-- Renumbers a call's attempts by time, after a link or an import has added some. The guard decides by the last attempts,
-- so unsettled ones come last, and those that may have had an effect come at the very end.
CREATE OR REPLACE FUNCTION tembory.order_attempts(_project text, _owner text, _call_hash text, _added text[])
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    ids text[] := ARRAY(
        SELECT id FROM tembory.actions action WHERE call_hash = _call_hash AND owner = _owner AND project = _project
        ORDER BY status IN ('running', 'unknown'), settled_at IS NULL AND tembory.action_status(action) <> 'lapsed',
                 coalesce(settled_at, at), at, attempt
        FOR UPDATE);
    numbers integer[] := ARRAY(SELECT attempt FROM tembory.actions WHERE id = ANY (ids) AND project = _project ORDER BY attempt);
BEGIN
    IF ids <@ _added THEN
        RETURN;  -- There were no attempts before, so the added ones keep their order.
    END IF;
    -- An approval on one side is superseded if the other side has done the same, at most a day before it was asked for.
    UPDATE tembory.actions waiting SET status = 'superseded', settled_at = now(), settled_tick = nextval('tembory.ticks')
    WHERE id = ANY (ids) AND project = _project AND status IN ('needs_approval', 'approved') AND EXISTS (
        SELECT FROM tembory.actions
        WHERE id = ANY (ids) AND project = _project AND status = 'succeeded' AND (id = ANY (_added)) <> (waiting.id = ANY (_added))
          AND settled_at > waiting.at - interval '1 day');
    -- In two steps, since the numbers must be unique after every row.
    UPDATE tembory.actions SET attempt = -attempt WHERE id = ANY (ids) AND project = _project;
    UPDATE tembory.actions action SET attempt = wanted.number FROM unnest(ids, numbers) wanted (id, number)
    WHERE action.id = wanted.id AND project = _project;
END $$;
