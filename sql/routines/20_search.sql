-- Lexical search: BM25 with statistics per conversation, and neighbouring turns sharing score.

-- The frequency factor, with k1 = 1.2 and b = 0.75, in thousandths.
CREATE OR REPLACE FUNCTION tembory.term_weight(frequency smallint, length integer, mean_length double precision)
RETURNS smallint LANGUAGE sql IMMUTABLE AS $$
    SELECT greatest(1, 2200 * frequency::float8 / (frequency + 0.3::float8 + 0.9::float8 * length / mean_length))::smallint
$$;

CREATE OR REPLACE FUNCTION tembory.mean_length(conversation tembory.conversations) RETURNS double precision
LANGUAGE sql IMMUTABLE AS $$
    SELECT greatest(1, conversation.term_count::float8 / greatest(1, conversation.turn_count))
$$;

-- Each term's lists take a few kilobytes while they are built, which would spill past the default work_mem.
CREATE OR REPLACE FUNCTION tembory.fold_terms(conversation tembory.conversations, _revision integer)
RETURNS void LANGUAGE plpgsql SET work_mem = '32MB' AS $$
DECLARE
    mean double precision := tembory.mean_length(conversation);
BEGIN
    WITH folded AS (
        DELETE FROM tembory.fresh_terms
        WHERE conversation_id = conversation.id AND revision > conversation.folded_through RETURNING *
    )
    INSERT INTO tembory.postings
    SELECT conversation.id, _revision, term.lexeme COLLATE "C", array_agg(revision),
           array_agg(tembory.term_weight(term.positions[1], length, mean))
    FROM folded, unnest(terms) term GROUP BY 3 ORDER BY 3;
    UPDATE tembory.conversations SET folded_through = _revision WHERE id = conversation.id;
END $$;

-- The caller holds the conversation's lock.
CREATE OR REPLACE FUNCTION tembory.index_turn(
    conversation tembory.conversations, _revision integer, _terms tsvector[], _length integer
) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO tembory.fresh_terms SELECT conversation.id, _revision, _length, unnest(_terms);
    -- Smaller segments would repeat each term's row too often. Searches scan the fresh terms, so a huge turn
    -- is folded at once.
    IF _revision - conversation.folded_through >= 512 OR _length >= 5000 THEN
        PERFORM tembory.fold_terms(conversation, _revision);
    END IF;
END $$;

-- The best turns for these terms, best first. `matches` is false for a turn that is only near a match.
-- A ranking by vectors, scaled to at most 1, is added to the scaled lexical one. It counts for less,
-- since a shared rare word is surer than a similar meaning.
CREATE OR REPLACE FUNCTION tembory.rank_turns(
    conversation tembory.conversations, _terms text[], _similar integer[], _similarities real[]
) RETURNS TABLE (revision integer, matches boolean) LANGUAGE plpgsql STABLE AS $$
#variable_conflict use_column
DECLARE
    mean double precision := tembory.mean_length(conversation);
BEGIN
    RETURN QUERY
    WITH lists AS MATERIALIZED (
        SELECT found.lexeme COLLATE "C" AS term, array_agg(fresh.revision) AS revisions,
               array_agg(tembory.term_weight(found.positions[1], fresh.length, mean)) AS weights
        FROM tembory.fresh_terms fresh, unnest(ts_filter(setweight(fresh.terms, 'A', _terms), '{a}')) found
        WHERE fresh.conversation_id = conversation.id AND fresh.revision > conversation.folded_through
        GROUP BY 1
        UNION ALL
        -- A rare term is in few segments, so this limit only shortens the reach of common ones.
        SELECT segments.* FROM unnest(_terms) wanted, LATERAL (
            SELECT term, revisions, weights FROM tembory.postings
            WHERE conversation_id = conversation.id AND term = wanted ORDER BY segment DESC LIMIT 128
        ) segments
        WHERE conversation.folded_through > 0
    ), rarest_first AS (
        SELECT term, ln(1 + (greatest(0, conversation.turn_count - turns) + 0.5) / (turns + 0.5)) AS rarity,
               sum(turns) OVER (ORDER BY turns, term) - turns AS postings_before
        FROM (SELECT term, sum(cardinality(revisions))::float8 AS turns FROM lists GROUP BY term) counted
    ), lexical AS (
        SELECT revision, sum(score) AS score FROM (
            SELECT unnest(revisions) AS revision, rarity * unnest(weights) AS score
            FROM lists JOIN rarest_first USING (term) WHERE postings_before < 4000
        ) scored GROUP BY revision ORDER BY 2 DESC, 1 DESC LIMIT 120
    ), seeds AS (
        SELECT revision, sum(score) AS score, row_number() OVER (ORDER BY sum(score) DESC, revision DESC) AS place
        FROM (
            SELECT revision, score / max(score) OVER () AS score FROM lexical
            UNION ALL SELECT unnest(_similar), 0.6 * unnest(_similarities)
        ) both_rankings GROUP BY revision
    )
    SELECT seeds.revision + step, bool_or(step = 0)
    FROM seeds, unnest('{-5,-4,-3,-2,-1,0,1,2,3,4,5}'::integer[], '{0,0,0,.2,.4,1,.4,.2,0,0,0}'::float8[])
        AS nearby (step, share)
    WHERE seeds.revision + step BETWEEN 1 AND conversation.revision
    GROUP BY 1
    -- The best matches lead on their own score: a lone order number must beat a cluster of common words.
    ORDER BY min(place) FILTER (WHERE step = 0 AND place <= 3), sum(score * share) + 0.5 * max(score) DESC, 1 DESC
    LIMIT 200;
END $$;
