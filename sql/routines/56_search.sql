-- Search across a project, by the index of all passages. Each of `_words` is a tsquery for one word of the query.
-- Turns that hold every word are looked for first, and then, if those are too few, turns that hold any.
CREATE OR REPLACE FUNCTION tembory.search_project(
    _project text, _user text, _query jsonb, _words tsquery[], _every tsquery, _limit integer, _turn_chars integer
) RETURNS json LANGUAGE plpgsql STABLE SET enable_seqscan = off SET jit = off AS $$
DECLARE
    settings tembory.projects;
    scope tsquery := quote_literal(tembory.scope_term(_project, _user))::tsquery;
    wanted text[] := tembory.texts(_query -> 'terms');
    since timestamptz;
    most constant integer := 1000;
    candidates tid[];
BEGIN
    SELECT * INTO settings FROM tembory.projects WHERE name = _project;
    PERFORM tembory.check_query(settings, _query);
    PERFORM tembory.check_indexed(
        settings, ARRAY(SELECT c FROM tembory.conversations c WHERE project = _project AND indexed_through IS NOT NULL));
    since := tembory.expired_before(settings);

    candidates := ARRAY(SELECT ctid FROM tembory.passages WHERE terms @@ (_every && scope) AND at >= since LIMIT most);
    IF cardinality(candidates) = most THEN
        -- The index returns matches in no order. With this many, add those of the newest turns, which it may have left out.
        candidates := candidates || ARRAY(
            SELECT newest.ctid FROM (
                SELECT id FROM tembory.conversations WHERE project = _project ORDER BY last_at DESC NULLS LAST LIMIT 200
            ) active, LATERAL (
                SELECT ctid, at, terms FROM tembory.passages WHERE conversation_id = active.id ORDER BY revision DESC LIMIT 50
            ) newest WHERE terms @@ (_every && scope) AND at >= since LIMIT most);
    ELSIF cardinality(candidates) < _limit AND cardinality(_words) > 1 THEN
        candidates := candidates || ARRAY(
            SELECT some_of.ctid FROM unnest(_words) word, LATERAL (
                SELECT ctid FROM tembory.passages WHERE terms @@ (word && scope) AND at >= since LIMIT most / 4
            ) some_of);
    END IF;

    RETURN (
        WITH hits AS (
            SELECT *, ln(1 + 2.0 * most / count(*) OVER (PARTITION BY term))::float8 AS rarity FROM (
                SELECT conversation_id, revision, at, first, terms @@ _every AS has_all, hit.lexeme COLLATE "C" AS term, hit.positions
                FROM tembory.passages, unnest(ts_filter(setweight(terms, 'A', wanted), '{a}')) hit WHERE ctid = ANY (candidates)
            ) each_term
        ), best_turns AS (
            SELECT conversation_id, revision, row_number() OVER (
                       ORDER BY bool_or(has_all) DESC, round(sum(rarity)::numeric, 6) DESC, at DESC, conversation_id DESC, revision DESC
                   ) AS place
            FROM (SELECT DISTINCT conversation_id, revision, at, has_all, term, rarity FROM hits) once
            GROUP BY conversation_id, revision, at ORDER BY place LIMIT _limit
        ), matches AS (
            SELECT conversation_id, revision, place, first, first + (position >> 8) AS number, sum(rarity * (position & 255)) AS score
            FROM hits JOIN best_turns USING (conversation_id, revision), unnest(positions) position GROUP BY 1, 2, 3, 4, 5
        ), chosen AS (
            SELECT conversation_id, revision, place, first, number,
                   sum(size) OVER (PARTITION BY conversation_id, revision ORDER BY score DESC NULLS LAST, number) AS of_turn
            FROM (
                SELECT conversation_id, revision, place, first, first + ordinality::integer - 1 AS number, size
                FROM (SELECT DISTINCT conversation_id, revision, place, first FROM matches) needed
                JOIN tembory.passages USING (conversation_id, revision, first), unnest(sizes) WITH ORDINALITY size
            ) each_passage LEFT JOIN matches USING (conversation_id, revision, place, first, number)
        )
        SELECT json_build_object(
            'known', ARRAY(SELECT DISTINCT term FROM hits),
            'rows', ARRAY(
                SELECT json_build_array(
                    name, is_group, true, array_agg(place),
                    tembory.passages_json(conversation_id, revision, first, array_agg(number)))
                FROM chosen, LATERAL (SELECT name, is_group FROM tembory.conversations WHERE id = conversation_id) holder
                WHERE of_turn <= _turn_chars GROUP BY name, is_group, conversation_id, revision, first)));
END $$;
