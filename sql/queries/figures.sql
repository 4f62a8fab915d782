-- project_figures --
-- `starts` has the first moment of each day. What has expired is not counted.
WITH period AS (
    SELECT greatest((%(starts)s::timestamptz[])[1], tembory.expired_before(p)) AS since, %(until)s::timestamptz AS until
    FROM tembory.projects p WHERE name = %(project)s
), said AS (
    SELECT width_bucket(at, %(starts)s::timestamptz[]) AS day, count(*) AS turns, count(DISTINCT c.id) AS conversations
    FROM period, tembory.conversations c JOIN tembory.turns turn ON turn.conversation_id = c.id
    WHERE project = %(project)s AND last_at >= since AND at >= since AND at < until AND at > '-infinity'
    GROUP BY ROLLUP (1)
), calls AS (
    SELECT tool, at, status = 'succeeded' AS ran, status = 'failed' AS failed, false AS stopped FROM tembory.actions, period
    WHERE project = %(project)s AND status IN ('succeeded', 'failed') AND at >= since AND at < until
    UNION ALL
    SELECT tool, at, false, false, true FROM tembory.stopped_calls, period
    WHERE project = %(project)s AND at >= since AND at < until
)
SELECT json_build_object(
    'conversations', (SELECT conversations FROM said WHERE day IS NULL),
    'said', ARRAY(SELECT json_build_array(day, turns, conversations) FROM said WHERE day IS NOT NULL),
    'stopped', ARRAY(
        SELECT json_build_array(day, count(*))
        FROM (SELECT width_bucket(at, %(starts)s::timestamptz[]) AS day FROM calls WHERE stopped) days GROUP BY day),
    'tools', ARRAY(
        SELECT json_build_array(tool, count(*) FILTER (WHERE ran), count(*) FILTER (WHERE failed), count(*) FILTER (WHERE stopped))
        FROM calls GROUP BY tool ORDER BY count(*) FILTER (WHERE stopped) DESC, count(*) DESC, tool));
