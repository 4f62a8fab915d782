-- find_space --
SELECT json_build_array(id, dimensions) FROM tembory.spaces WHERE project = %(project)s AND name = %(space)s;

-- create_space --
-- The first vector decides a space's dimensions.
INSERT INTO tembory.spaces (project, name, dimensions) VALUES (%(project)s, %(space)s, %(dimensions)s)
ON CONFLICT DO NOTHING;

-- add_vectors --
-- The turn may have expired since it was read.
INSERT INTO tembory.vectors
SELECT turn.conversation_id, turn.revision, %(space_id)s, chunk, embedding::vector
FROM tembory.turns turn, unnest(%(embeddings)s::text[]) WITH ORDINALITY AS given (embedding, chunk)
WHERE turn.conversation_id = %(id)s AND turn.revision = %(revision)s
ON CONFLICT DO NOTHING;

-- nearest_turns --
-- A turn is as near as its nearest chunk.
SELECT json_build_array(revision, 1 - min(embedding <=> %(embedding)s::vector)) FROM tembory.vectors
WHERE conversation_id = %(id)s AND space_id = %(space_id)s
GROUP BY revision ORDER BY min(embedding <=> %(embedding)s::vector), revision DESC LIMIT %(limit)s;

-- count_unembedded --
SELECT json_build_array(c.name, count(*))
FROM tembory.conversations c JOIN tembory.turns turn ON turn.conversation_id = c.id
WHERE c.project = %(project)s AND NOT EXISTS (
    SELECT FROM tembory.vectors
    WHERE conversation_id = c.id AND revision = turn.revision AND space_id = %(space_id)s)
GROUP BY c.id ORDER BY c.id;

-- page_unembedded --
SELECT tembory.turn_json(turn) FROM tembory.turns turn
WHERE conversation_id = %(id)s AND revision > %(after)s AND NOT EXISTS (
    SELECT FROM tembory.vectors
    WHERE conversation_id = %(id)s AND revision = turn.revision AND space_id = %(space_id)s)
ORDER BY revision LIMIT %(limit)s;

-- export_vectors --
SELECT json_build_object(
    'revision', revision, 'space', space.name, 'chunks', json_agg(embedding::text::json ORDER BY chunk))
FROM tembory.vectors JOIN tembory.spaces space ON space.id = space_id
WHERE conversation_id = %(id)s GROUP BY revision, space.name ORDER BY revision, space.name;
