-- get_record --
SELECT json_build_object(
    'value', value, 'version', version, 'age_seconds', extract(epoch FROM clock_timestamp() - updated_at))
FROM tembory.records WHERE project = %(project)s AND kind = %(kind)s AND key = %(key)s AND expires_at > now();

-- put_record --
-- The caller picks the new version, so that a retry after a lost answer recognizes its own write.
INSERT INTO tembory.records AS record
SELECT %(project)s, %(kind)s, %(key)s,
       CASE WHEN %(conversation)s::text IS NOT NULL THEN (tembory.lock_conversation(%(project)s, %(conversation)s)).id END,
       %(value)s::jsonb, %(version)s, now(), tembory.from_now(%(ttl_seconds)s)
WHERE coalesce(%(expected)s::bigint, 0) = 0 OR EXISTS (
    SELECT FROM tembory.records WHERE project = %(project)s AND kind = %(kind)s AND key = %(key)s AND expires_at > now())
ON CONFLICT (project, kind, key) DO UPDATE
SET conversation_id = excluded.conversation_id, value = excluded.value, version = excluded.version,
    updated_at = excluded.updated_at, expires_at = excluded.expires_at
WHERE %(expected)s::bigint IS NULL OR record.version = excluded.version
   OR %(expected)s = CASE WHEN record.expires_at > now() THEN record.version ELSE 0 END
RETURNING version;

-- delete_record --
DELETE FROM tembory.records
WHERE project = %(project)s AND kind = %(kind)s AND key = %(key)s AND coalesce(version = %(expected)s::bigint, true)
RETURNING true;
