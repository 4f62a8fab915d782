-- get_record --
SELECT json_build_array(value, extract(epoch FROM clock_timestamp() - updated_at))
FROM tembory.records WHERE project = %(project)s AND kind = %(kind)s AND key = %(key)s AND expires_at > now();

-- put_record --
WITH locked AS (
    SELECT (tembory.lock_unless_erased(%(project)s, %(conversation)s, %(user)s, %(underway)s::jsonb)).id
    WHERE %(conversation)s::text IS NOT NULL
)
INSERT INTO tembory.records (project, kind, key, conversation_id, user_name, value, updated_at, expires_at)
SELECT %(project)s, %(kind)s, %(key)s, (SELECT id FROM locked), %(user)s, %(value)s::jsonb, now(),
       tembory.from_now(%(ttl_seconds)s)
ON CONFLICT (project, kind, key) DO UPDATE
SET conversation_id = excluded.conversation_id, user_name = excluded.user_name, value = excluded.value,
    updated_at = excluded.updated_at, expires_at = excluded.expires_at;
