-- create_key --
-- The caller picks the id, so that a retry after a lost answer adds nothing.
INSERT INTO tembory.api_keys (id, project, secret_hash, role, label, preset)
VALUES (%(id)s, %(project)s, %(secret_hash)s, %(role)s, %(label)s, %(preset)s)
ON CONFLICT (secret_hash) DO NOTHING;

-- find_key --
-- A gateway asks again after half a second, and a revocation waits that long.
SELECT to_jsonb(key) - 'secret_hash' FROM tembory.api_keys key
WHERE secret_hash = %(secret_hash)s AND revoked_at IS NULL;

-- list_keys --
SELECT to_jsonb(key) - 'secret_hash' FROM tembory.api_keys key
WHERE coalesce(project = %(project)s, true) ORDER BY created_at, id;

-- revoke_key --
UPDATE tembory.api_keys key SET revoked_at = coalesce(revoked_at, now()) WHERE id = %(id)s
RETURNING to_jsonb(key) - 'secret_hash';

-- open_session --
-- Each sign-in clears away the sessions that have run out.
WITH expired AS (DELETE FROM tembory.inspector_sessions WHERE expires_at < now())
INSERT INTO tembory.inspector_sessions VALUES (%(secret_hash)s, %(id)s, tembory.from_now(%(seconds)s))
ON CONFLICT DO NOTHING;

-- find_session --
SELECT to_jsonb(key) - 'secret_hash'
FROM tembory.inspector_sessions session JOIN tembory.api_keys key ON key.id = session.key_id
WHERE session.secret_hash = %(secret_hash)s AND expires_at > now() AND revoked_at IS NULL;

-- close_session --
DELETE FROM tembory.inspector_sessions WHERE secret_hash = %(secret_hash)s;
