-- Routines hold no data. They are replaced whenever a migration runs.
--
-- Each call that a turn makes is one routine, and so one round trip and one transaction. Those routines
-- pin their plans to index scans: a plan is cached for the life of a connection, and one made while the
-- tables were tiny would otherwise scan them for ever.
--
-- An error with SQLSTATE TB000 has its code as the message, and JSON facts as the detail.

CREATE OR REPLACE FUNCTION tembory.refuse(code text, facts json DEFAULT '{}') RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    RAISE EXCEPTION USING ERRCODE = 'TB000', MESSAGE = code, DETAIL = facts::text;
END $$;

CREATE OR REPLACE FUNCTION tembory.utc(moment timestamptz) RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT to_char(moment AT TIME ZONE 'UTC', 'YYYY-MM-DD"T"HH24:MI:SS.US"Z"')
$$;

CREATE OR REPLACE FUNCTION tembory.from_now(seconds double precision) RETURNS timestamptz
LANGUAGE sql VOLATILE AS $$ SELECT clock_timestamp() + make_interval(secs => seconds) $$;

-- The conversation of that name or alias, or NULL.
CREATE OR REPLACE FUNCTION tembory.id_of(_project text, _name text) RETURNS bigint LANGUAGE sql STABLE AS $$
    SELECT coalesce(
        (SELECT id FROM tembory.conversations WHERE project = _project AND name = _name),
        (SELECT conversation_id FROM tembory.aliases WHERE project = _project AND name = _name))
$$;

-- Like `id_of`, but first deletes what has expired, so that nothing can see it. Every access but an erasure uses this.
CREATE OR REPLACE FUNCTION tembory.find_conversation(_project text, _name text) RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
    found_id bigint;
    oldest timestamptz;
    retention interval;
    is_scratch boolean;
BEGIN
    SELECT c.id, c.oldest_at, make_interval(secs => p.retention_seconds), p.scratch_until IS NOT NULL
    INTO found_id, oldest, retention, is_scratch
    FROM tembory.projects p LEFT JOIN LATERAL (
        SELECT id, oldest_at FROM tembory.conversations WHERE project = _project AND name = _name LIMIT 1
    ) c ON true WHERE p.name = _project;
    IF found_id IS NULL THEN
        SELECT id, oldest_at INTO found_id, oldest FROM tembory.conversations
        WHERE id = (SELECT conversation_id FROM tembory.aliases WHERE project = _project AND name = _name);
    END IF;
    IF is_scratch THEN
        SET LOCAL synchronous_commit = off;
    END IF;
    IF oldest < now() - retention THEN
        PERFORM tembory.expire(found_id, retention);
    END IF;
    RETURN found_id;
END $$;

-- Locks the conversation, and creates it if need be. Every change takes this lock first.
CREATE OR REPLACE FUNCTION tembory.lock_conversation(_project text, _name text, _expire boolean DEFAULT true)
RETURNS tembory.conversations LANGUAGE plpgsql AS $$
DECLARE
    found_id bigint;
    conversation tembory.conversations;
    earlier tembory.retired;
BEGIN
    -- One statement is enough for a conversation that exists under this name, and has nothing to expire.
    SELECT c.* INTO conversation FROM tembory.conversations c, tembory.projects p
    WHERE c.project = _project AND c.name = _name AND p.name = _project AND p.scratch_until IS NULL
      AND (c.oldest_at < now() - make_interval(secs => p.retention_seconds)) IS NOT TRUE
    FOR NO KEY UPDATE OF c;
    IF FOUND THEN
        RETURN conversation;
    END IF;
    LOOP  -- Another transaction may create, link or erase the conversation at any point.
        found_id := CASE WHEN _expire THEN tembory.find_conversation(_project, _name) ELSE tembory.id_of(_project, _name) END;
        SELECT * INTO conversation FROM tembory.conversations WHERE id = found_id FOR NO KEY UPDATE;
        IF FOUND THEN
            RETURN conversation;
        END IF;
        -- Keeps a new conversation from taking a name that is becoming an alias.
        PERFORM pg_advisory_xact_lock(hashtext(_project), hashtext(_name));
        INSERT INTO tembory.projects (name) VALUES (_project) ON CONFLICT DO NOTHING;
        CONTINUE WHEN tembory.id_of(_project, _name) IS NOT NULL;
        DELETE FROM tembory.retired WHERE name_hash = tembory.fence(_project, _name, NULL) RETURNING * INTO earlier;
        IF FOUND THEN  -- Retention had emptied it. Its old id gives it its receipts back.
            INSERT INTO tembory.conversations (id, project, name, language, revision, folded_through, is_group)
            OVERRIDING SYSTEM VALUE
            SELECT earlier.conversation_id, _project, _name, language, earlier.revision, earlier.revision, earlier.is_group
            FROM tembory.projects WHERE name = _project;
        ELSE
            INSERT INTO tembory.conversations (project, name, language)
            SELECT _project, _name, language FROM tembory.projects WHERE name = _project ON CONFLICT DO NOTHING;
        END IF;
    END LOOP;
END $$;

CREATE OR REPLACE FUNCTION tembory.owner(scope text, conversation_id bigint, user_name text) RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT CASE scope WHEN 'conversation' THEN 'c:' || conversation_id WHEN 'user' THEN 'u:' || user_name
                      ELSE 'p' END
$$;
