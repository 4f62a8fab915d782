-- What recall needs from the index. The ranking itself is in Python, in store/search/ranking.py.
-- `_query` is what `Query.to_json` in Python makes of a message.

CREATE OR REPLACE FUNCTION tembory.texts(list jsonb) RETURNS text[] LANGUAGE sql IMMUTABLE AS $$
    SELECT ARRAY(SELECT jsonb_array_elements_text(list))
$$;

CREATE OR REPLACE FUNCTION tembory.expired_before(project tembory.projects) RETURNS timestamptz
LANGUAGE sql STABLE AS $$
    SELECT coalesce(now() - make_interval(secs => project.retention_seconds), '-infinity')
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
-- A group draws only on itself, since its other members would see what is recalled.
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
          AND project || '' = conversation.project  -- The || '' keeps the planner off the project's index.
        ORDER BY last_at DESC, id DESC LIMIT 50);
END $$;

-- What Python needs to show some passages of one row. A short turn goes whole, and Python cuts it again.
CREATE OR REPLACE FUNCTION tembory.passages_json(
    _conversation_id bigint, _revision integer, _first integer, _numbers integer[]
) RETURNS json LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (
        SELECT json_build_array(
            revision, tembory.utc(at), speaker, total, sizes, _numbers,
            CASE WHEN texts IS NOT NULL THEN (SELECT json_agg(texts -> (number - first)) FROM unnest(_numbers) number) END,
            CASE WHEN texts IS NULL THEN (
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

-- Each term of the query that the sources hold, as [how many passages hold it, lists of hits]. A list is
-- [source, latest, first, hits], as in `postings`. Once the rarer terms have 2,500 hits, no more lists are sent.
CREATE OR REPLACE FUNCTION tembory.terms_json(_sources tembory.conversations[], _wanted text[]) RETURNS json
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (
        WITH lists AS (
            SELECT source.ordinality - 1 AS source, list.* FROM unnest(_sources) WITH ORDINALITY source, LATERAL (
                SELECT term, max(revision) AS latest, first, array_agg(tembory.hit(revision, place)) AS hits FROM (
                    SELECT (held).lexeme COLLATE "C" AS term, revision, first, unnest((held).positions) AS place FROM (
                        SELECT revision, first, unnest(ts_filter(setweight(terms, 'A', _wanted), '{a}')) AS held
                        FROM tembory.passages WHERE conversation_id = source.id AND revision > source.folded_through
                    ) each_term
                ) unfolded GROUP BY term, first, revision >> 17
                UNION ALL
                -- A rare term is in few segments, so this limit only shortens the reach of common ones.
                SELECT folded.* FROM unnest(_wanted) one, LATERAL (
                    SELECT term, latest, first, hits FROM tembory.postings
                    WHERE conversation_id = source.id AND term = one ORDER BY latest DESC LIMIT 32
                ) folded WHERE source.folded_through > 0
            ) list
        ), rarest_first AS (
            SELECT *, sum(size) OVER (ORDER BY spread, term, latest DESC, source, first) - size AS hits_before FROM (
                SELECT *, cardinality(hits) AS size, sum(cardinality(hits)) OVER (PARTITION BY term) AS spread FROM lists
            ) counted
        )
        SELECT coalesce(json_object_agg(term, json_build_array(spread, sent)), '{}') FROM (
            SELECT term, spread, array_agg(json_build_array(source, latest, first, hits)) FILTER (WHERE hits_before < 2500) AS sent
            FROM rarest_first GROUP BY term, spread
        ) each_term);
END $$;

-- For each span of days that the query names: [its share, [source, revision] of the turns in it].
CREATE OR REPLACE FUNCTION tembory.days_json(_sources tembory.conversations[], _days jsonb) RETURNS json[]
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN ARRAY(
        SELECT json_build_array(share, ARRAY(
            SELECT json_build_array(source.ordinality - 1, then_said.revision)
            FROM unnest(_sources) WITH ORDINALITY source, LATERAL (
                SELECT revision FROM tembory.turns
                WHERE conversation_id = source.id AND at >= span.first AND at < span.last AND at > '-infinity'
                ORDER BY at LIMIT 500
            ) then_said))
        FROM jsonb_to_recordset(_days) AS span (first timestamptz, last timestamptz, share float8));
END $$;

-- The input of `rank` in Python. A client that has a copy of the index looks the terms up itself.
CREATE OR REPLACE FUNCTION tembory.matches_json(_sources tembory.conversations[], _query jsonb, _with_terms boolean)
RETURNS json LANGUAGE plpgsql STABLE AS $$
DECLARE
    source tembory.conversations;
    listed json[] := '{}';
    terms json;
    near text[];
BEGIN
    FOREACH source IN ARRAY _sources LOOP
        listed := listed || json_build_array(source.id, source.name, source.is_group, source.passage_count, source.turn_count);
    END LOOP;
    IF _with_terms THEN
        terms := tembory.terms_json(_sources, tembory.texts(_query -> 'terms'));
        near := tembory.near_words(_sources, _query -> 'long_words', ARRAY(SELECT json_object_keys(terms)));
    END IF;
    RETURN json_build_object(
        'sources', listed, 'terms', terms, 'near_words', near,
        'days', CASE WHEN _query -> 'days' <> '[]' THEN tembory.days_json(_sources, _query -> 'days') ELSE '{}' END);
END $$;

-- The index rows after a revision, for a client's copy. The list stops at the end of a turn, after about 2 MB.
CREATE OR REPLACE FUNCTION tembory.index_rows(
    conversation tembory.conversations, _after integer, OUT copied json[], OUT through integer
) LANGUAGE plpgsql STABLE AS $$
DECLARE
    stored record;
    chars bigint := 0;
BEGIN
    copied := '{}';
    through := conversation.revision;
    FOR stored IN
        SELECT revision, first + cardinality(sizes) >= total AS ends_turn, json_build_array(
            revision, first, tembory.utc(at), speaker, total, sizes, priors, terms::text, long_words,
            coalesce(texts, (
                SELECT body - 'metadata' FROM tembory.turns WHERE conversation_id = conversation.id AND revision = p.revision
            ))::text) AS fields
        FROM tembory.passages p WHERE conversation_id = conversation.id AND revision > _after ORDER BY revision, first
    LOOP
        copied := array_append(copied, stored.fields);
        chars := chars + octet_length(stored.fields::text);
        IF chars > 2000000 AND stored.ends_turn THEN
            through := stored.revision;
            EXIT;
        END IF;
    END LOOP;
END $$;

-- Refuses to go on with an index that lacks turns. The client then brings it up to date.
CREATE OR REPLACE FUNCTION tembory.check_indexed(settings tembory.projects, _sources tembory.conversations[]) RETURNS void
LANGUAGE plpgsql STABLE AS $$
DECLARE
    source tembory.conversations;
    behind bigint[] := '{}';
BEGIN
    FOREACH source IN ARRAY _sources LOOP
        IF source.indexed_through IS NOT NULL OR source.language <> settings.language THEN
            behind := behind || source.id;
        END IF;
    END LOOP;
    IF behind <> '{}' THEN
        PERFORM tembory.refuse('unindexed', json_build_object('ids', behind));
    END IF;
END $$;

-- `_across` is the user whose other conversations count too.
CREATE OR REPLACE FUNCTION tembory.find_matches(_project text, _name text, _across text, _query jsonb)
RETURNS json LANGUAGE plpgsql
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
DECLARE
    found_id bigint := tembory.find_conversation(_project, _name);
    settings tembory.projects;
    conversation tembory.conversations;
    sources tembory.conversations[];
BEGIN
    SELECT * INTO settings FROM tembory.projects WHERE name = _project;
    SELECT * INTO conversation FROM tembory.conversations WHERE id = found_id;
    IF NOT FOUND THEN
        conversation := tembory.unstored_conversation(settings);
    END IF;
    sources := tembory.recall_sources(conversation, _across);
    PERFORM tembory.check_query(settings, _query), tembory.check_indexed(settings, sources);
    RETURN tembory.matches_json(sources, _query, true);
END $$;

-- The sizes and priors of the rows at `_places`, each [source, revision, first]. From other conversations, only the user's
-- own turns count. From a group, only the user's message counts, since the answer may quote other members.
CREATE OR REPLACE FUNCTION tembory.rows_for_ranking(_project text, _source_ids bigint[], _user text, _places integer[])
RETURNS json LANGUAGE plpgsql STABLE
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
DECLARE
    since timestamptz := (SELECT tembory.expired_before(settings) FROM tembory.projects settings WHERE name = _project);
    groups bigint[] := ARRAY(SELECT id FROM tembory.conversations WHERE id = ANY (_source_ids[2:]) AND is_group);
BEGIN
    RETURN to_json(ARRAY(
        SELECT json_build_array(_places[n][1], revision, first, sizes[1:shown], priors[1:shown])
        FROM generate_subscripts(_places, 1) n, LATERAL (
            SELECT revision, first, sizes, priors, CASE WHEN conversation_id = ANY (groups) THEN said - first ELSE 64 END AS shown
            FROM tembory.passages
            WHERE conversation_id = _source_ids[_places[n][1] + 1] AND revision = _places[n][2] AND first = _places[n][3]
              AND (_places[n][1] = 0 OR user_name = _user AND at >= since) LIMIT 1
        ) stored));
END $$;

-- `passages_json` for each of `_wanted`, in order. It is NULL for a row that has been deleted meanwhile.
CREATE OR REPLACE FUNCTION tembory.fetch_passages(_wanted jsonb) RETURNS json LANGUAGE plpgsql STABLE
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
BEGIN
    RETURN to_json(ARRAY(
        SELECT tembory.passages_json(id, revision, first, numbers)
        FROM jsonb_to_recordset(_wanted) AS wanted (id bigint, revision integer, first integer, numbers integer[])));
END $$;
