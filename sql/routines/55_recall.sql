-- Recall within a conversation: BM25 over passages, with turns and their neighbours lending score.
-- `_query` is what `Query.to_json` in Python makes of a message.

CREATE OR REPLACE FUNCTION tembory.texts(list jsonb) RETURNS text[] LANGUAGE sql IMMUTABLE AS $$
    SELECT ARRAY(SELECT jsonb_array_elements_text(list))
$$;

CREATE OR REPLACE FUNCTION tembory.expired_before(project tembory.projects) RETURNS timestamptz
LANGUAGE sql STABLE AS $$
    SELECT coalesce(now() - make_interval(secs => project.retention_seconds), '-infinity')
$$;

-- BM25's inverse frequency, lowered so that a word which half of the passages hold counts for next to nothing.
CREATE OR REPLACE FUNCTION tembory.rarity(holding double precision, total double precision) RETURNS double precision
LANGUAGE sql IMMUTABLE AS $$
    SELECT greatest(ln((total + 1) / (2 * holding + 1)), 0.1 * ln(1 + total / holding))
$$;

-- The client guesses the project's language and time zone, so that asking for them costs no round trip.
CREATE OR REPLACE FUNCTION tembory.check_query(project tembory.projects, _query jsonb) RETURNS void
LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF _query ->> 'language' <> project.language OR _query ->> 'timezone' <> project.timezone THEN
        PERFORM tembory.refuse(
            'other_locale', json_build_object('language', project.language, 'timezone', project.timezone));
    END IF;
END $$;

-- Stands in for a conversation that has not begun.
CREATE OR REPLACE FUNCTION tembory.unstored_conversation(settings tembory.projects) RETURNS tembory.conversations
LANGUAGE sql STABLE AS $$
    SELECT json_populate_record(NULL::tembory.conversations, json_build_object(
        'id', 0, 'project', settings.name, 'name', '', 'language', settings.language, 'is_group', false,
        'revision', 0, 'turn_count', 0, 'folded_through', 0, 'passage_count', 0, 'unfolded_count', 0))
$$;

-- The conversations that a read draws on: its own, then the 50 latest others in which the user has spoken.
-- Where anyone else can read along, there is only its own.
CREATE OR REPLACE FUNCTION tembory.recall_sources(conversation tembory.conversations, _user text)
RETURNS tembory.conversations[] LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF _user IS NULL OR conversation.is_group OR conversation.user_name <> _user THEN
        RETURN ARRAY[conversation];
    END IF;
    RETURN conversation || ARRAY(
        WITH RECURSIVE spoken_in (id) AS (  -- One step per conversation, however many turns it has.
            SELECT max(conversation_id) FROM tembory.turns WHERE user_name = _user
            UNION ALL
            SELECT (SELECT max(conversation_id) FROM tembory.turns WHERE user_name = _user AND conversation_id < id)
            FROM spoken_in WHERE id IS NOT NULL
        )
        SELECT other FROM tembory.conversations other
        WHERE id = ANY (ARRAY(SELECT id FROM spoken_in LIMIT 1000)) AND id <> conversation.id
          AND project || '' = conversation.project  -- So written that the project's index is not scanned.
        ORDER BY last_at DESC, id DESC LIMIT 50);
END $$;

-- What Python needs to show some passages of one row. A short turn goes whole, unless the caller has it.
CREATE OR REPLACE FUNCTION tembory.passages_json(
    _conversation_id bigint, _revision integer, _first integer, _numbers integer[], _is_loaded boolean
) RETURNS json LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (
        SELECT json_build_array(
            revision, tembory.utc(at), speaker, total, sizes, _numbers,
            CASE WHEN texts IS NOT NULL THEN (SELECT json_agg(texts -> (number - first)) FROM unnest(_numbers) number) END,
            CASE WHEN texts IS NULL AND NOT _is_loaded THEN (
                SELECT tembory.turn_json(turn) FROM tembory.turns turn
                WHERE conversation_id = _conversation_id AND revision = _revision) END)
        FROM tembory.passages WHERE conversation_id = _conversation_id AND revision = _revision AND first = _first);
END $$;

-- For each long word whose term is unknown, the stored words of about its length that begin or end as it does.
CREATE OR REPLACE FUNCTION tembory.near_words(_sources tembory.conversations[], _words jsonb, _known text[])
RETURNS text[] LANGUAGE plpgsql STABLE AS $$
DECLARE
    unknown jsonb[] := ARRAY(SELECT word FROM jsonb_array_elements(_words) word WHERE word ->> 'term' <> ALL (_known) LIMIT 4);
    spelled text COLLATE "C";
BEGIN
    IF unknown = '{}' THEN
        RETURN '{}';
    END IF;
    SELECT ' ' || string_agg(long_words, ' ') || ' ' INTO spelled FROM (
        SELECT long_words FROM unnest(_sources) source, LATERAL (
            SELECT long_words FROM tembory.passages WHERE conversation_id = source.id AND revision > source.folded_through
            UNION ALL
            (SELECT long_words FROM tembory.segments WHERE conversation_id = source.id ORDER BY segment DESC LIMIT 32)
        ) of_source
    ) of_all;
    -- Splitting at a fixed text is many times faster than a regular expression.
    RETURN ARRAY(
        SELECT DISTINCT near FROM unnest(unknown) word, jsonb_to_record(word) AS half (head text, tail text, size integer),
        LATERAL (
            SELECT head || split_part(left(piece, 64), ' ', 1) AS near
            FROM unnest((string_to_array(spelled, ' ' || head))[2:]) piece
            UNION ALL
            SELECT split_part(right(piece, 64), ' ', -1) || tail FROM string_to_table(spelled, tail || ' ') piece
        ) found WHERE abs(length(near) - size) <= 1 LIMIT 2000);
END $$;

-- The best passages of the best `_turns` turns, up to `_chars` in all. What a turn has beyond `_turn_chars` comes
-- last. A search leaves that out, and the turns that are only near a match.
-- Of the first source, the turns in `_loaded` are not sent again, and those after `_through` take no room.
CREATE OR REPLACE FUNCTION tembory.recall_json(
    _sources tembory.conversations[], _user text, _since timestamptz, _query jsonb, _is_search boolean,
    _turns integer, _turn_chars integer, _chars bigint, _through integer, _loaded int4range
) RETURNS json LANGUAGE plpgsql STABLE AS $$
DECLARE
    wanted text[] := tembory.texts(_query -> 'terms');
    ids bigint[];
    passage_count double precision;
    turn_count double precision;
    known text[];
    matching integer;
    found json[];
BEGIN
    SELECT array_agg(id), sum(source.passage_count), sum(source.turn_count) INTO ids, passage_count, turn_count
    FROM unnest(_sources) source;
    -- A turn's key is its source's place in the list, then 32 bits of revision. So neighbours differ by 1.
    WITH source AS (
        SELECT id, folded_through, (ordinality - 1) << 32 AS base FROM unnest(_sources) WITH ORDINALITY
    ), lists AS MATERIALIZED (
        SELECT base, list.* FROM source, LATERAL (
            SELECT term, max(revision) AS latest, first, array_agg(tembory.hit(revision, place)) AS hits FROM (
                SELECT (held).lexeme COLLATE "C" AS term, revision, first, unnest((held).positions) AS place FROM (
                    SELECT revision, first, unnest(ts_filter(setweight(terms, 'A', wanted), '{a}')) AS held
                    FROM tembory.passages WHERE conversation_id = source.id AND revision > folded_through
                ) each_term
            ) unfolded GROUP BY term, first, revision >> 17
            UNION ALL
            -- A rare term is in few segments, so this limit only shortens the reach of common ones.
            SELECT folded.* FROM unnest(wanted) one, LATERAL (
                SELECT term, latest, first, hits FROM tembory.postings
                WHERE conversation_id = source.id AND term = one ORDER BY latest DESC LIMIT 32
            ) folded WHERE folded_through > 0
        ) list
    ), rarest_first AS (
        SELECT base, latest, first, hits, tembory.rarity(spread, passage_count) / 100 AS rarity,
               sum(size) OVER (ORDER BY spread, term, latest DESC, base, first) - size AS hits_before
        FROM (
            SELECT *, cardinality(hits) AS size, (sum(cardinality(hits)) OVER (PARTITION BY term))::float8 AS spread FROM lists
        ) counted
    ), by_words AS (
        SELECT base + tembory.revision_of(hit, latest) AS turn, first + (hit >> 8 & 63) AS number, sum(rarity * (hit & 255)) AS score
        FROM (SELECT base, latest, first, rarity, unnest(hits) AS hit FROM rarest_first WHERE hits_before < 2500) each_hit
        GROUP BY 1, 2 ORDER BY 3 DESC, 1 DESC, 2 LIMIT 100 + 2 * _turns
    ), matches AS (
        -- A shared rare word is surer than a similar meaning, so the nearest vector counts for less than the best.
        SELECT turn, number, sum(score) AS score, sum(score) FILTER (WHERE is_word) AS word_score FROM (
            SELECT *, true AS is_word FROM by_words
            UNION ALL
            SELECT base + near.revision, near.number,
                   0.7 * near.similarity * (SELECT coalesce(max(score), 1) FROM by_words), false
            FROM jsonb_to_recordset(_query -> 'similar') AS near (id bigint, revision integer, number integer, similarity float8)
            JOIN source USING (id)
        ) both_ways GROUP BY 1, 2
    ), matching_turns AS (
        -- A weak match lends less than its share, or many of them would bury the neighbours of a strong one.
        SELECT turn, score * sqrt(score / max(score) OVER ()) AS score, best FROM (
            SELECT turn, least(sum(score), 1.5 * max(score)) AS score, max(score) AS best FROM matches GROUP BY turn
        ) summed
    ), on_the_day AS (
        -- A day counts as two words that all of its turns hold.
        SELECT turn, max(score) AS score FROM (
            SELECT base + revision AS turn,
                   2 * share * tembory.rarity(count(*) OVER (PARTITION BY span.first, span.last), turn_count) AS score
            FROM jsonb_to_recordset(_query -> 'days') AS span (first timestamptz, last timestamptz, share float8), source, LATERAL (
                SELECT revision FROM tembory.turns
                WHERE conversation_id = source.id AND at >= span.first AND at < span.last AND at > '-infinity'
                ORDER BY at LIMIT 500
            ) then_said
        ) each_span GROUP BY turn
    ), best_turns AS (
        SELECT turn, sum(lent) AS lent, sum(for_day) AS for_day, bool_or(is_own) AS matches FROM (
            SELECT turn, score AS lent, best, 0 AS for_day, true AS is_own FROM matching_turns
            UNION ALL
            SELECT turn, score, 0, score, true FROM on_the_day
            UNION ALL
            SELECT turn + step, 0.55 * share * score, 0, 0, false
            FROM (SELECT * FROM matching_turns WHERE NOT _is_search ORDER BY score DESC, turn DESC LIMIT 100) seeds,
                 unnest('{-3,-2,-1,1,2,3}'::integer[], '{.16,.4,1,1,.4,.16}'::float8[]) AS nearby (step, share)
        ) parts
        GROUP BY turn ORDER BY sum(lent) + 2 * max(best) DESC, turn DESC LIMIT _turns
    ), candidates AS (
        SELECT turn, stored.first, stored.first + place - 1 AS number, sizes[place] AS size, priors[place]::float8 / 100 AS prior,
               lent, for_day, matches
        FROM (
            SELECT turn, 0 AS first FROM best_turns UNION SELECT turn, number / 64 * 64 FROM matches WHERE number >= 64
        ) needed JOIN best_turns USING (turn), LATERAL (
            SELECT first, said, sizes, priors, generate_series(1, cardinality(sizes)) AS place FROM tembory.passages
            WHERE conversation_id = ids[(turn >> 32) + 1] AND revision = (turn & 2147483647)::integer AND first = needed.first
              AND (turn >> 32 = 0 OR user_name = _user AND at >= _since)
        ) stored
        -- In a group, even the answer to this user may quote the others.
        WHERE turn >> 32 = 0 OR stored.first + place <= said OR NOT _sources[(turn >> 32) + 1].is_group
    ), scored AS (
        -- A short message belongs with what was said around it. A passage of a long one stands on its own.
        SELECT turn, first, number, size, candidates.matches,
               coalesce(score, 0) * (1 - prior / 2) + lent * prior * prior AS score,
               coalesce(word_score / prior, 0) + for_day AS plain_score
        FROM candidates LEFT JOIN matches USING (turn, number)
    ), ranked AS (
        -- The very best matches lead, however long their messages are and whatever stands around them.
        SELECT turn, first, number, size, matches,
               row_number() OVER (ORDER BY leading_place, score DESC, turn DESC, number) AS place
        FROM scored LEFT JOIN (
            SELECT turn, number, row_number() OVER () AS leading_place FROM (
                SELECT turn, number FROM scored WHERE plain_score > 0 ORDER BY plain_score DESC, score DESC, turn DESC LIMIT 4
            ) best
        ) leaders USING (turn, number)
    ), chosen AS (
        SELECT *, sum(CASE WHEN turn BETWEEN _through + 1::bigint AND 2147483647 THEN 0 ELSE size + 25 END)
                      OVER (ORDER BY place) - size AS chars_before
        FROM (
            SELECT turn, first, number, size, matches, place + 1000000 * (of_turn > greatest(_turn_chars, size))::integer AS place
            FROM (SELECT *, sum(size) OVER (PARTITION BY turn ORDER BY place) AS of_turn FROM ranked) each_turn
        ) surplus_last WHERE place < 1000000 OR NOT _is_search
    )
    SELECT ARRAY(SELECT DISTINCT term FROM lists), (SELECT count(*) FROM matching_turns), ARRAY(
            SELECT json_build_array(
                CASE WHEN turn >> 32 > 0 THEN _sources[(turn >> 32) + 1].name END, _sources[(turn >> 32) + 1].is_group,
                matches, array_agg(place),
                tembory.passages_json(
                    ids[(turn >> 32) + 1], (turn & 2147483647)::integer, first, array_agg(number),
                    turn >> 32 = 0 AND _loaded @> (turn & 2147483647)::integer))
            FROM chosen WHERE chars_before < _chars GROUP BY turn, first, matches)
    INTO known, matching, found;
    RETURN json_build_object(
        'rows', found, 'matching', matching, 'known', known,
        'near_words', tembory.near_words(_sources, _query -> 'long_words', known));
END $$;

-- Refuses to go on with an index that lacks turns. The client then brings it up to date.
CREATE OR REPLACE FUNCTION tembory.check_indexed(settings tembory.projects, _sources tembory.conversations[]) RETURNS void
LANGUAGE plpgsql STABLE AS $$
DECLARE
    behind bigint[] := ARRAY(
        SELECT id FROM unnest(_sources) source WHERE indexed_through IS NOT NULL OR source.language <> settings.language);
BEGIN
    IF behind <> '{}' THEN
        PERFORM tembory.refuse('unindexed', json_build_object('ids', behind));
    END IF;
END $$;

CREATE OR REPLACE FUNCTION tembory.search_conversation(
    _project text, _name text, _query jsonb, _limit integer, _turn_chars integer
) RETURNS json LANGUAGE plpgsql
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
DECLARE
    found_id bigint := tembory.find_conversation(_project, _name);
    sources tembory.conversations[] := ARRAY(SELECT c FROM tembory.conversations c WHERE id = found_id);
BEGIN
    PERFORM tembory.check_query(settings, _query), tembory.check_indexed(settings, sources)
    FROM tembory.projects settings WHERE name = _project;
    RETURN json_build_object(
        'recall', tembory.recall_json(sources, NULL, NULL, _query, true, _limit, _turn_chars, 2147483647, 0, 'empty'));
END $$;
