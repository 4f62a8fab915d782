-- Keeps the search index in step with the turns. The caller of each routine holds the conversation's lock.

-- The term that marks every passage of a project, or of one user in it. No word can produce such a term.
CREATE OR REPLACE FUNCTION tembory.scope_term(_project text, _user text) RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT '@' || left(encode(sha256(convert_to(json_build_array(_project, _user)::text, 'UTF8')), 'hex'), 20)
$$;

CREATE OR REPLACE FUNCTION tembory.long_words_of(_conversation_id bigint, _after integer, _through integer)
RETURNS text LANGUAGE sql STABLE AS $$
    SELECT coalesce(string_agg(word, ' '), '') FROM (
        SELECT DISTINCT string_to_table(long_words, ' ') COLLATE "C" AS word FROM tembory.passages
        WHERE conversation_id = _conversation_id AND revision > _after AND revision <= _through
    ) words
$$;

-- A hit packs the lower 17 bits of a revision and a 14-bit position into one integer.
CREATE OR REPLACE FUNCTION tembory.hit(revision integer, place smallint) RETURNS integer
LANGUAGE sql IMMUTABLE AS $$ SELECT ((revision & 131071) << 14) + place $$;

CREATE OR REPLACE FUNCTION tembory.revision_of(hit integer, latest integer) RETURNS integer
LANGUAGE sql IMMUTABLE AS $$ SELECT (latest & -131072) + (hit >> 14) $$;

-- Folds the newest passages into a segment, which has one list of hits for each term.
-- Each term's lists take a few kilobytes while they are built, which would spill past the default work_mem.
CREATE OR REPLACE FUNCTION tembory.fold_terms(_conversation_id bigint, _after integer, _through integer)
RETURNS void LANGUAGE plpgsql SET work_mem = '32MB' AS $$
BEGIN
    INSERT INTO tembory.postings
    SELECT _conversation_id, max(revision), first, term, array_agg(tembory.hit(revision, place)) FROM (
        SELECT found.lexeme COLLATE "C" AS term, revision, first, unnest(found.positions) AS place
        FROM tembory.passages, unnest(terms) found WHERE conversation_id = _conversation_id AND revision > _after
    ) hits GROUP BY term, first, revision >> 17 ORDER BY term;
    INSERT INTO tembory.segments
    VALUES (_conversation_id, _through, _after, tembory.long_words_of(_conversation_id, _after, _through));
    UPDATE tembory.conversations SET folded_through = _through, unfolded_count = 0 WHERE id = _conversation_id;
END $$;

-- `_index` is what `index_of` in Python derives from the turn. The caller has already added to the passage counts.
CREATE OR REPLACE FUNCTION tembory.index_turn(
    conversation tembory.conversations, _revision integer, _at timestamptz, _user text, _index jsonb
) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO tembory.passages
    SELECT conversation.id, _at, _revision, first, (_index -> 'total')::integer, (_index -> 'said')::integer, _user,
           _index ->> 'speaker', sizes, priors,
           terms || array_to_tsvector(
               ARRAY[tembory.scope_term(conversation.project, NULL), tembory.scope_term(conversation.project, _user)]),
           long_words, texts
    FROM jsonb_to_recordset(_index -> 'rows')
        AS given (first integer, sizes smallint[], priors smallint[], terms tsvector, long_words text, texts jsonb);
    IF _index -> 'statements' <> '[]' THEN
        INSERT INTO tembory.statements
        SELECT conversation.id, _at, _revision, number, _user, _index ->> 'speaker', text
        FROM jsonb_array_elements_text(_index -> 'statements') WITH ORDINALITY AS given (text, number);
    END IF;
    -- Smaller segments would repeat each term's row too often.
    IF _revision - conversation.folded_through >= 512 OR conversation.unfolded_count >= 3000 THEN
        PERFORM tembory.fold_terms(conversation.id, conversation.folded_through, _revision);
    END IF;
END $$;

CREATE OR REPLACE FUNCTION tembory.clear_index(_conversation_id bigint) RETURNS void LANGUAGE sql AS $$
    DELETE FROM tembory.passages WHERE conversation_id = _conversation_id;
    DELETE FROM tembory.postings WHERE conversation_id = _conversation_id;
    DELETE FROM tembory.segments WHERE conversation_id = _conversation_id;
    DELETE FROM tembory.statements WHERE conversation_id = _conversation_id;
    UPDATE tembory.conversations SET passage_count = 0, unfolded_count = 0, folded_through = 0 WHERE id = _conversation_id;
$$;

CREATE OR REPLACE FUNCTION tembory.unindex_turns(_conversation_id bigint, _revisions integer[]) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    held text[];
    touched tembory.segments;
BEGIN
    DELETE FROM tembory.statements WHERE conversation_id = _conversation_id AND revision = ANY (_revisions);
    WITH gone AS (
        DELETE FROM tembory.passages WHERE conversation_id = _conversation_id AND revision = ANY (_revisions)
        RETURNING sizes, terms
    )
    UPDATE tembory.conversations SET passage_count = passage_count - (SELECT coalesce(sum(cardinality(sizes)), 0) FROM gone)
    WHERE id = _conversation_id
    RETURNING ARRAY(SELECT DISTINCT unnest(tsvector_to_array(terms)) COLLATE "C" FROM gone) INTO held;

    FOR touched IN
        UPDATE tembory.segments SET long_words = tembory.long_words_of(_conversation_id, after, segment)
        WHERE conversation_id = _conversation_id AND int4range(after, segment, '(]') @> ANY (_revisions) RETURNING *
    LOOP
        WITH remaining AS (
            SELECT term, latest, first, array_agg(hit) FILTER (WHERE gone IS NULL) AS hits
            FROM tembory.postings CROSS JOIN unnest(hits) hit
            LEFT JOIN unnest(_revisions) gone ON gone = tembory.revision_of(hit, latest)
            WHERE conversation_id = _conversation_id AND term = ANY (held) AND latest > touched.after AND latest <= touched.segment
            GROUP BY term, latest, first HAVING count(gone) > 0
        ), emptied AS (
            DELETE FROM tembory.postings p USING remaining r
            WHERE p.conversation_id = _conversation_id AND (p.term, p.latest, p.first) = (r.term, r.latest, r.first) AND r.hits IS NULL
        )
        UPDATE tembory.postings p SET hits = r.hits FROM remaining r
        WHERE p.conversation_id = _conversation_id AND (p.term, p.latest, p.first) = (r.term, r.latest, r.first) AND r.hits IS NOT NULL;
    END LOOP;
END $$;

-- Catches the index up by one batch of [revision, index] pairs, for the turns after `_after`. It does nothing if
-- another process has indexed them meanwhile, so no lock is needed while Python analyzes the turns.
CREATE OR REPLACE FUNCTION tembory.index_batch(_conversation_id bigint, _language text, _after integer, _batch jsonb)
RETURNS void LANGUAGE plpgsql SET synchronous_commit = off AS $$
DECLARE
    conversation tembory.conversations;
    turn record;
BEGIN
    PERFORM FROM tembory.conversations
    WHERE id = _conversation_id AND indexed_through = _after AND language = _language FOR NO KEY UPDATE;
    IF NOT FOUND THEN
        RETURN;
    ELSIF _after = 0 THEN
        PERFORM tembory.clear_index(_conversation_id);
    END IF;
    FOR turn IN
        SELECT stored.*, pair -> 1 AS index FROM jsonb_array_elements(_batch) pair, LATERAL (
            SELECT revision, at, user_name FROM tembory.turns
            WHERE conversation_id = _conversation_id AND revision = (pair -> 0)::integer LIMIT 1
        ) stored ORDER BY revision
    LOOP
        UPDATE tembory.conversations
        SET indexed_through = turn.revision, passage_count = passage_count + (turn.index -> 'total')::integer,
            unfolded_count = unfolded_count + (turn.index -> 'total')::integer,
            is_group = is_group OR (turn.index -> 'is_group')::boolean OR (user_name <> turn.user_name) IS TRUE
        WHERE id = _conversation_id RETURNING * INTO conversation;
        PERFORM tembory.index_turn(conversation, turn.revision, turn.at, turn.user_name, turn.index);
    END LOOP;
    UPDATE tembory.conversations SET indexed_through = NULL WHERE id = _conversation_id AND NOT EXISTS (
        SELECT FROM tembory.turns WHERE conversation_id = _conversation_id AND revision > indexed_through);
END $$;
