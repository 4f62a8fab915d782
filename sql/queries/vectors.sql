-- vector_schema --
-- Some hosts install pgvector off the search path. The name of its schema replaces the placeholder in the queries below.
SELECT coalesce((SELECT extnamespace::regnamespace::text FROM pg_catalog.pg_extension WHERE extname = 'vector'), 'public');

-- find_space --
SELECT json_build_array(id, dimensions) FROM tembory.spaces WHERE project = %(project)s AND name = %(space)s;

-- create_space --
-- The first vector decides a space's dimensions.
INSERT INTO tembory.spaces (project, name, dimensions) VALUES (%(project)s, %(space)s, %(dimensions)s)
ON CONFLICT DO NOTHING;

-- add_vectors --
-- A chunk's number is its passage's, plus 1. The turn may have expired since it was read.
WITH surplus AS (
    DELETE FROM tembory.vectors WHERE conversation_id = %(id)s AND revision = %(revision)s AND space_id = %(space_id)s
      AND chunk > cardinality(%(embeddings)s::text[])
)
INSERT INTO tembory.vectors
SELECT turn.conversation_id, turn.revision, %(space_id)s, chunk, embedding::@vector@.vector
FROM tembory.turns turn, unnest(%(embeddings)s::text[]) WITH ORDINALITY AS given (embedding, chunk)
WHERE turn.conversation_id = %(id)s AND turn.revision = %(revision)s
ON CONFLICT (conversation_id, revision, space_id, chunk) DO UPDATE SET embedding = excluded.embedding;

-- nearest_passages --
SELECT json_build_array(source.id, newest.revision, chunk - 1, 1 - distance, coalesce((
    SELECT priors[(chunk - 1) %% 64 + 1] FROM tembory.passages
    WHERE conversation_id = source.id AND revision = newest.revision AND first = (chunk - 1) / 64 * 64), 100))
FROM (
    SELECT coalesce(own, tembory.unstored_conversation(settings)) AS own FROM tembory.projects settings
    LEFT JOIN tembory.conversations own ON own.id = (SELECT tembory.find_conversation(%(project)s, %(conversation)s))
    WHERE settings.name = %(project)s
) found, unnest(tembory.recall_sources(own, %(user)s)) source, LATERAL (
    SELECT revision, chunk, embedding OPERATOR(@vector@.<=>) %(embedding)s::@vector@.vector AS distance
    FROM tembory.vectors WHERE conversation_id = source.id AND space_id = %(space_id)s ORDER BY revision DESC LIMIT 50000
) newest ORDER BY distance, newest.revision DESC LIMIT %(limit)s;

-- count_unembedded --
-- A turn of format 1 may have vectors that are not one for each passage.
SELECT json_build_array(c.name, count(*))
FROM tembory.conversations c JOIN tembory.passages turn ON turn.conversation_id = c.id AND first = 0
WHERE c.project = %(project)s AND at >= (SELECT tembory.expired_before(p) FROM tembory.projects p WHERE name = %(project)s)
  AND greatest(total, 1) <> (
    SELECT count(*) FROM tembory.vectors
    WHERE conversation_id = c.id AND revision = turn.revision AND space_id = %(space_id)s)
GROUP BY c.id ORDER BY c.id;

-- page_unembedded --
SELECT tembory.turn_json(turn) FROM tembory.turns turn JOIN tembory.passages USING (conversation_id, revision)
WHERE conversation_id = %(id)s AND revision > %(after)s AND first = 0 AND greatest(total, 1) <> (
    SELECT count(*) FROM tembory.vectors
    WHERE conversation_id = %(id)s AND revision = turn.revision AND space_id = %(space_id)s)
ORDER BY revision LIMIT %(limit)s;

-- export_vectors --
SELECT json_build_object(
    'revision', revision, 'space', space.name, 'chunks', json_agg(embedding::text::json ORDER BY chunk))
FROM tembory.vectors JOIN tembory.spaces space ON space.id = space_id
WHERE conversation_id = %(id)s GROUP BY revision, space.name ORDER BY revision, space.name;
