-- What a project has done from `_since` until just before `_until`. Each filter may be NULL. What has expired is not counted.
-- `_starts` holds the start of each day for which separate counts are wanted.
CREATE OR REPLACE FUNCTION tembory.figures(
    _project text, _since timestamptz, _until timestamptz, _name text, _user text, _starts timestamptz[]
) RETURNS json LANGUAGE plpgsql STABLE
SET plan_cache_mode = force_custom_plan SET jit = off SET work_mem = '32MB' AS $$  -- The best plan depends on the filters.
DECLARE
    _id bigint := CASE WHEN _name IS NOT NULL THEN coalesce(tembory.id_of(_project, _name), -1) END;
BEGIN
    _since := greatest(_since, (SELECT tembory.expired_before(p) FROM tembory.projects p WHERE name = _project), '-infinity');
    _until := coalesce(_until, 'infinity');
    RETURN (
        WITH ours AS NOT MATERIALIZED (
            SELECT id AS conversation_id FROM tembory.conversations
            WHERE project = _project AND last_at >= _since AND (_id IS NULL OR id = _id)
        ), turns AS NOT MATERIALIZED (
            SELECT * FROM tembory.turns JOIN ours USING (conversation_id)
            WHERE at >= _since AND at < _until AND at > '-infinity' AND (_user IS NULL OR user_name = _user)
        ), said AS (
            SELECT conversation_id, width_bucket(at, _starts) AS day, count(*) AS turns FROM turns GROUP BY 1, 2
        ), stopped AS (
            SELECT tool, width_bucket(at, _starts) AS day, count(*) AS calls FROM tembory.stopped_calls
            WHERE project = _project AND at >= _since AND at < _until
              AND (_id IS NULL OR conversation_id = _id) AND (_user IS NULL OR user_name = _user)
            GROUP BY 1, 2
        ), calls AS (
            SELECT tool, tembory.action_status(action) AS status, count(*) AS calls FROM tembory.actions action
            WHERE project = _project AND status IN ('succeeded', 'failed', 'unknown', 'running') AND at >= _since AND at < _until
              AND (_id IS NULL OR conversation_id = _id) AND (_user IS NULL OR user_name = _user)
            GROUP BY 1, 2
            UNION ALL SELECT tool, 'stopped', calls FROM stopped
        )
        SELECT json_build_object(
            'conversations', (SELECT count(DISTINCT conversation_id) FROM said),
            'turns', (SELECT coalesce(sum(turns), 0) FROM said),
            'failed_turns', (SELECT count(*) FROM turns WHERE body ? 'status'),
            'rewound_turns', (
                SELECT count(*) FROM tembory.set_aside JOIN ours USING (conversation_id)
                WHERE at >= _since AND at < _until AND (_user IS NULL OR user_name = _user)),
            'said', ARRAY(SELECT json_build_array(day, sum(turns), count(*)) FROM said GROUP BY day),
            'stopped', ARRAY(SELECT json_build_array(day, sum(calls)) FROM stopped GROUP BY day),
            'tools', ARRAY(SELECT json_build_array(tool, status, sum(calls)) FROM calls GROUP BY tool, status),
            'models', ARRAY(
                SELECT json_build_array(model, is_summary, sum(calls), sum(input), sum(output), sum(cached), sum(cache_writes))
                FROM tembory.model_calls
                WHERE project = _project AND at >= _since AND at < _until
                  AND (_id IS NULL OR conversation_id = _id) AND (_user IS NULL OR user_name = _user)
                GROUP BY model, is_summary)));
END $$;
