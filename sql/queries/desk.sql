-- desk_counts --
SELECT json_build_object(
    'views', (SELECT json_object_agg(view, number) FROM (
        SELECT view, count(*) AS number FROM tembory.with_people(%(project)s), unnest(views) view GROUP BY view) counted),
    'decisions', (SELECT count(*) FROM tembory.actions action WHERE project = %(project)s AND settled_at IS NULL
                  AND tembory.action_status(action) IN ('needs_approval', 'unknown')));

-- desk_conversations --
-- A page of conversations, each with its last message. It starts after a rank and an id, not at a count of rows,
-- so that a write between two pages repeats no row.
SELECT json_build_array(tembory.conversation_json(c, cutoff), rank, coalesce(views, '{}'), (c).is_group, (
    SELECT json_build_array(0, 0, tembory.utc(at), user_name, (body - '{tools,attachments,metadata}'::text[])
        || jsonb_build_object('input', tembory.start_of(body -> 'input'), 'output', tembory.start_of(body -> 'output')))
    FROM (
        (SELECT at, user_name, body FROM tembory.turns
         WHERE conversation_id = (c).id AND body ->> 'role' IS DISTINCT FROM 'tool' ORDER BY revision DESC LIMIT 1)
        UNION ALL SELECT at, user_name, body FROM tembory.inbox WHERE conversation_id = (c).id AND NOT failed
    ) latest WHERE at >= cutoff ORDER BY at DESC LIMIT 1))
FROM (
    SELECT c, cutoff, rank, views
    FROM tembory.listed_conversations(%(project)s, '', NULL)
    LEFT JOIN tembory.with_people(%(project)s) involved ON involved.id = (c).id,
    LATERAL (SELECT (1e6 * coalesce(CASE %(order)s::text
        WHEN 'active' THEN extract(epoch FROM (c).last_at)
        WHEN 'waiting' THEN -extract(epoch FROM CASE
            WHEN tembory.is_paused(c) AND (c).paused_by IS NULL THEN (c).paused_at ELSE (c).last_at END)
    END, 0))::bigint AS rank) ranked
    WHERE (c).id > 0 AND (%(view)s::text = 'all' OR %(view)s = ANY (views))
      AND (strpos(lower((c).name), lower(%(containing)s)) > 0 OR strpos(lower((c).user_name), lower(%(containing)s)) > 0
           OR tembory.holds_phone((c).name, %(phone)s) OR tembory.holds_phone((c).user_name, %(phone)s)
           OR (c).id IN (
               SELECT conversation_id FROM tembory.aliases WHERE project = %(project)s
                 AND (strpos(lower(name), lower(%(containing)s)) > 0 OR tembory.holds_phone(name, %(phone)s))
               UNION ALL SELECT conversation_id FROM tembory.turns WHERE user_name = %(containing)s AND at >= (
                   SELECT tembory.expired_before(p) FROM tembory.projects p WHERE name = %(project)s)))
      AND (%(cursor)s::bigint = 0 OR (rank, (c).id) < (%(rank)s::bigint, %(cursor)s))
    ORDER BY rank DESC, (c).id DESC LIMIT %(limit)s OFFSET %(offset)s
) page ORDER BY rank DESC, (c).id DESC;

-- desk_actions --
-- Waiting actions come oldest first, and others newest first. Ranks are computed before the view filters them,
-- because the cursor's action may have left the view meanwhile.
WITH ranked AS NOT MATERIALIZED (
    SELECT action, id, CASE %(view)s::text
        WHEN 'all' THEN extract(epoch FROM at)
        WHEN 'decided' THEN extract(epoch FROM coalesce((tembory.decisions_of(action) -> -1 ->> 'at')::timestamptz, at))
        ELSE -extract(epoch FROM at) END AS rank
    FROM tembory.actions action WHERE project = %(project)s AND (%(id)s::bigint IS NULL OR conversation_id = %(id)s)
)
SELECT tembory.action_json(action) FROM (
    SELECT action FROM ranked
    WHERE (%(view)s IN ('all', 'decided') OR (action).settled_at IS NULL) AND CASE %(view)s
        WHEN 'open' THEN tembory.action_status(action) IN ('needs_approval', 'unknown')
        WHEN 'approved' THEN (action).status = 'approved'
        WHEN 'decided' THEN (action).decisions IS NOT NULL OR (action).settled_by IS NOT NULL
        ELSE (action).status <> 'superseded' END
      AND (%(words)s::text[] = '{}' OR EXISTS (
        SELECT FROM tembory.conversations c WHERE c.id = (action).conversation_id AND (
            tembory.holds_phone(name, %(phone)s) OR tembory.holds_phone((action).user_name, %(phone)s)
            OR (action).idempotency_key = ANY (%(words)s) OR tembory.holds_all(concat_ws(
                ' ', name, (action).user_name, (action).tool, coalesce((action).arguments ->> 'json', (action).arguments #>> '{}'),
                jsonb_path_query_array((action).decisions, '$[*].reason ? (@ != null)')), %(words)s))))
      AND (%(cursor)s::text IS NULL OR (rank, id) < (SELECT rank, id FROM ranked WHERE id = %(cursor)s))
    ORDER BY rank DESC, id DESC LIMIT %(limit)s
) page;

-- desk_notes --
-- Searches handover reasons and waiting messages, newest first. They are in no turn, so the search index lacks them.
SELECT json_build_object('conversation', name, 'is_reason', is_reason, 'at', tembory.utc(at), 'text', text) FROM (
    SELECT id, name, true AS is_reason, paused_at AS at, pause_reason AS text FROM tembory.conversations c
    WHERE project = %(project)s AND paused_at IS NOT NULL AND tembory.is_paused(c)
    UNION ALL
    SELECT id, name, false, at, body -> 'input' FROM tembory.inbox JOIN tembory.conversations ON id = conversation_id
    WHERE project = %(project)s AND NOT failed
) notes WHERE (%(id)s::bigint IS NULL OR id = %(id)s) AND tembory.holds_all(text #>> '{}', %(words)s::text[])
ORDER BY at DESC LIMIT %(limit)s;

-- desk_standing --
-- Whether a conversation is a group, whether it waits for a person's reply, and a group's latest speakers.
SELECT json_build_array(is_group, tembory.is_paused(c) AND paused_by IS NULL OR tembory.awaits_reply(c) IS TRUE, ARRAY(
    SELECT user_name FROM (
        SELECT user_name, at FROM tembory.turns WHERE conversation_id = c.id
        UNION ALL SELECT user_name, at FROM tembory.set_aside WHERE conversation_id = c.id
        UNION ALL SELECT user_name, at FROM tembory.inbox WHERE conversation_id = c.id
    ) said WHERE c.is_group AND user_name IS NOT NULL GROUP BY user_name ORDER BY max(at) DESC LIMIT 100))
FROM tembory.conversations c WHERE id = %(id)s;

-- desk_revisions --
-- The revisions on both sides of one. They must be looked up, because retention and erasure leave gaps.
WITH stored AS NOT MATERIALIZED (
    SELECT revision FROM tembory.turns WHERE conversation_id = %(id)s
    UNION ALL SELECT revision FROM tembory.set_aside WHERE conversation_id = %(id)s
)
(SELECT revision FROM stored WHERE revision <= %(revision)s ORDER BY revision DESC LIMIT %(limit)s)
UNION ALL (SELECT revision FROM stored WHERE revision > %(revision)s ORDER BY revision LIMIT %(limit)s) ORDER BY 1;

-- desk_actions_of_turns --
-- The actions that answered these turns' calls, each with the turns' revisions. Failed turns and turns written by
-- hand have no such link, so the same tools' actions that are nearest in time are returned too.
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
SELECT json_build_array(name, user_name, is_group) FROM tembory.conversations
WHERE project = %(project)s AND name = ANY (%(names)s::text[]);
