-- project_settings --
SELECT json_build_object(
    'budget_chars', budget_chars, 'language', language, 'retention_seconds', retention_seconds, 'timezone', timezone)
FROM tembory.projects WHERE name = %(project)s;

-- configure_project --
INSERT INTO tembory.projects (name, budget_chars, language, retention_seconds, timezone)
VALUES (%(project)s, %(budget_chars)s, %(language)s, %(retention_seconds)s, %(timezone)s)
ON CONFLICT (name) DO UPDATE SET
    budget_chars = excluded.budget_chars, language = excluded.language, retention_seconds = excluded.retention_seconds,
    timezone = excluded.timezone;

-- create_scratch --
INSERT INTO tembory.projects (name, budget_chars, language, timezone, scratch_until)
VALUES (%(project)s, %(budget_chars)s, %(language)s, %(timezone)s, now() + interval '1 day') ON CONFLICT DO NOTHING;

-- erase_project --
SELECT tembory.erase_project(%(project)s);

-- sweep_project --
-- For listings that span conversations, which must not show what has expired either.
SELECT count(tembory.find_conversation(c.project, c.name))
FROM (
    SELECT c.project, c.name FROM tembory.conversations c JOIN tembory.projects p ON p.name = c.project
    WHERE p.name = %(project)s AND c.oldest_at < now() - make_interval(secs => p.retention_seconds) ORDER BY c.id
) c;

-- maintain --
CALL tembory.maintain();

-- list_conversations --
-- The most recently active first.
SELECT json_build_object(
    'id', name, 'user', user_name, 'revision', revision, 'turns', turn_count, 'last_at', tembory.utc(last_at),
    'aliases', ARRAY(SELECT name FROM tembory.aliases WHERE conversation_id = c.id ORDER BY name),
    'unsettled', (SELECT count(*) FROM tembory.actions action WHERE conversation_id = c.id AND settled_at IS NULL
                  AND tembory.action_status(action) IN ('unknown', 'needs_approval')))
FROM (
    SELECT * FROM tembory.conversations c
    WHERE project = %(project)s AND (%(id)s::bigint IS NULL OR id = %(id)s)
      AND (strpos(lower(name), lower(%(containing)s)) > 0 OR strpos(lower(user_name), lower(%(containing)s)) > 0)
      AND (%(user)s::text IS NULL OR id IN (SELECT id FROM tembory.conversations_of(%(project)s, %(user)s)))
    ORDER BY last_at DESC NULLS LAST, id DESC LIMIT %(limit)s OFFSET %(offset)s
) c;

-- erase_conversation --
SELECT tembory.erase_conversation(tembory.find_conversation(%(project)s, %(conversation)s));

-- erase_user --
SELECT tembory.erase_user(%(project)s, %(user)s);
