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

-- erase_some_of_project --
SELECT tembory.erase_some_of_project(%(project)s, 20);

-- clean_up --
SELECT tembory.clean_up();

-- due_conversations --
-- Which of the named conversations hold something that has expired.
SELECT c.name FROM tembory.conversations c JOIN tembory.projects p ON p.name = c.project
WHERE p.name = %(project)s AND c.name = ANY (%(names)s::text[]) AND c.oldest_at < tembory.expired_before(p);

-- show_conversation --
SELECT tembory.conversation_json(c, '-infinity') FROM tembory.conversations c WHERE project = %(project)s AND id = %(id)s;

-- list_conversations --
-- The most recently active first.
SELECT tembory.conversation_json(c, cutoff) FROM (
    SELECT * FROM tembory.listed_conversations(%(project)s, %(containing)s, %(user)s)
    ORDER BY (c).last_at DESC NULLS LAST, (c).id DESC LIMIT %(limit)s OFFSET %(offset)s
) page;

-- page_conversations --
-- The newest first, which is an order that no write changes. The cursor 0 stands for the start.
SELECT tembory.conversation_json(c, cutoff) FROM (
    SELECT * FROM tembory.listed_conversations(%(project)s, %(containing)s, %(user)s)
    WHERE (c).id > 0 AND ((c).id < %(cursor)s OR %(cursor)s = 0) ORDER BY (c).id DESC LIMIT %(limit)s OFFSET %(offset)s
) page;

-- erase_conversation --
SELECT tembory.erase_conversation(%(project)s, %(conversation)s);

-- fence_user --
SELECT tembory.put_fence(tembory.fence(%(project)s, NULL, %(user)s));

-- conversations_of --
SELECT tembory.conversations_of(%(project)s, %(user)s);

-- erase_part --
SELECT tembory.erase_part(%(id)s, %(user)s);
