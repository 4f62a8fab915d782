-- find_matches --
SELECT tembory.find_matches(%(project)s, %(conversation)s, %(across)s, %(query)s::jsonb);

-- rows_for_ranking --
SELECT tembory.rows_for_ranking(%(project)s, %(source_ids)s::bigint[], %(user)s, %(places)s::text::integer[]);

-- fetch_passages --
SELECT tembory.fetch_passages(%(wanted)s::jsonb);

-- search_project --
SELECT tembory.search_project(
    %(project)s, %(user)s, %(query)s::jsonb, %(words)s::text[]::tsquery[], %(every)s::text::tsquery, %(limit)s::integer,
    %(turn_chars)s::integer);

-- unindexed_conversations --
-- A NULL project stands for the whole database. The most recently active conversations come first.
SELECT id FROM tembory.conversations c JOIN tembory.projects p ON p.name = c.project
WHERE (indexed_through IS NOT NULL OR c.language <> p.language) AND (project = %(project)s OR %(project)s::text IS NULL)
ORDER BY last_at DESC NULLS LAST;

-- index_progress --
SELECT json_build_array(name, language, indexed_through) FROM tembory.conversations
WHERE id = %(id)s AND indexed_through IS NOT NULL;

-- index_batch --
SELECT tembory.index_batch(%(id)s, %(language)s, %(after)s::integer, %(batch)s::jsonb);

-- adopt_language --
-- If the project's language has changed, this marks the conversation's whole index as out of date.
UPDATE tembory.conversations c SET language = p.language, indexed_through = 0
FROM tembory.projects p WHERE c.id = %(id)s AND p.name = c.project AND c.language <> p.language;
