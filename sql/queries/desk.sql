-- desk_counts --
SELECT json_build_object(
    'views', (SELECT json_object_agg(view, number) FROM (
        SELECT view, count(*) AS number FROM tembory.with_people(%(project)s), unnest(views) view GROUP BY view) counted),
    'decisions', (SELECT count(*) FROM tembory.actions action WHERE project = %(project)s AND settled_at IS NULL
                  AND tembory.action_status(action) IN ('needs_approval', 'unknown')));

-- desk_conversations --
-- A page with each one's last message. It goes on after a place, so that a write between two pages repeats no row.
SELECT json_build_array(tembory.conversation_json(c, cutoff), rank, coalesce(views, '{}'), (
    SELECT json_build_array(0, 0, tembory.utc(at), user_name, (body - '{tools,attachments,metadata}'::text[])
        || jsonb_build_object('input', tembory.start_of(body -> 'input'), 'output', tembory.start_of(body -> 'output')))
    FROM (
        (SELECT at, user_name, body FROM tembory.turns
         WHERE conversation_id = (c).id AND body ->> 'role' IS DISTINCT FROM 'tool' ORDER BY revision DESC LIMIT 1)
        UNION ALL SELECT at, user_name, body FROM tembory.inbox WHERE conversation_id = (c).id AND NOT failed
    ) latest WHERE at >= cutoff ORDER BY at DESC LIMIT 1))
FROM (
    SELECT c, cutoff, rank, views
    FROM tembory.listed_conversations(%(project)s, %(containing)s, NULL)
    LEFT JOIN tembory.with_people(%(project)s) involved ON involved.id = (c).id,
    LATERAL (SELECT (1e6 * coalesce(CASE %(order)s::text
        WHEN 'active' THEN extract(epoch FROM (c).last_at)
        WHEN 'waiting' THEN -extract(epoch FROM CASE
            WHEN tembory.is_paused(c) AND (c).paused_by IS NULL THEN (c).paused_at ELSE (c).last_at END)
    END, 0))::bigint AS rank) ranked
    WHERE (c).id > 0 AND (%(view)s::text = 'all' OR %(view)s = ANY (views))
      AND (%(cursor)s::bigint = 0 OR (rank, (c).id) < (%(rank)s::bigint, %(cursor)s))
    ORDER BY rank DESC, (c).id DESC LIMIT %(limit)s OFFSET %(offset)s
) page ORDER BY rank DESC, (c).id DESC;

-- desk_decided --
-- Actions that a person has decided on, by their latest decision. Times in UTC sort as text.
WITH decided AS (
    SELECT action, id, coalesce(tembory.decisions_of(action) -> -1 ->> 'at', tembory.utc(at)) COLLATE "C" AS decided_at
    FROM tembory.actions action
    WHERE project = %(project)s AND (%(id)s::bigint IS NULL OR conversation_id = %(id)s)
      AND (decisions IS NOT NULL OR settled_by IS NOT NULL)
)
SELECT tembory.action_json(action) FROM (
    SELECT action FROM decided
    WHERE %(cursor)s::text IS NULL OR (decided_at, id) < (SELECT decided_at, id FROM decided WHERE id = %(cursor)s)
    ORDER BY decided_at DESC, id DESC LIMIT %(limit)s
) page;

-- desk_revisions --
-- Those on both sides of a revision. Retention and erasure leave gaps, so they can't be counted off.
WITH stored AS NOT MATERIALIZED (
    SELECT revision FROM tembory.turns WHERE conversation_id = %(id)s
    UNION ALL SELECT revision FROM tembory.set_aside WHERE conversation_id = %(id)s
)
(SELECT revision FROM stored WHERE revision <= %(revision)s ORDER BY revision DESC LIMIT %(limit)s)
UNION ALL (SELECT revision FROM stored WHERE revision > %(revision)s ORDER BY revision LIMIT %(limit)s) ORDER BY 1;

-- desk_actions_of_turns --
-- The actions that answered these turns' calls, with those turns. A failed turn, or one written by hand, has no
-- such record, so the tools' nearest actions in time come too.
WITH answers AS (
    SELECT action_id AS id, array_agg(revision) AS revisions
    FROM tembory.receipts JOIN tembory.turn_calls USING (conversation_id, key_hash)
    WHERE conversation_id = %(id)s AND revision BETWEEN %(first)s AND %(last)s GROUP BY action_id
), nearest AS (
    SELECT id FROM tembory.actions WHERE conversation_id = %(id)s AND tool = ANY (%(tools)s::text[])
    ORDER BY abs(extract(epoch FROM at - %(at)s)) LIMIT 100
)
SELECT json_build_array(tembory.action_json(action), coalesce(revisions, '{}'))
FROM answers FULL JOIN nearest USING (id) JOIN tembory.actions action USING (id) WHERE project = %(project)s;

-- desk_users --
SELECT json_build_array(name, user_name) FROM tembory.conversations
WHERE project = %(project)s AND name = ANY (%(names)s::text[]) AND NOT is_group;
