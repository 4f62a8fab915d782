-- Deletes turns with everything derived from them. The caller holds the conversation's lock.
-- A summary that drew on them is dropped, and the turns newer than `_rebuild_after` are consolidated anew.
CREATE OR REPLACE FUNCTION tembory.drop_turns(_conversation_id bigint, _revisions integer[], _rebuild_after timestamptz)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    dropped integer;
    start integer;
BEGIN
    DELETE FROM tembory.turns WHERE conversation_id = _conversation_id AND revision = ANY (_revisions);
    GET DIAGNOSTICS dropped = ROW_COUNT;
    IF dropped = 0 THEN
        RETURN;
    END IF;
    UPDATE tembory.conversations SET turn_count = turn_count - dropped WHERE id = _conversation_id;
    DELETE FROM tembory.facts
    WHERE conversation_id = _conversation_id AND source <> 'explicit' AND revision = ANY (_revisions);
    PERFORM tembory.unindex_turns(_conversation_id, _revisions);

    -- Rebuilding from the newest 200 turns at most keeps the cost bounded. The rest stay searchable.
    SELECT coalesce(min(revision) - 1, 2147483647) INTO start FROM (
        SELECT revision, at FROM tembory.turns WHERE conversation_id = _conversation_id ORDER BY revision DESC LIMIT 200
    ) newest WHERE at > _rebuild_after;
    UPDATE tembory.summaries
    SET version = version + 1, body = NULL, part_chars = 0, through = least(through, start),
        since = least(through, start), lease_token = NULL, lease_until = NULL
    WHERE conversation_id = _conversation_id
      AND EXISTS (SELECT FROM unnest(_revisions) gone WHERE gone > since AND gone <= through + sign(part_chars));
    -- A consolidation under way may be reading a dropped turn.
    INSERT INTO tembory.summaries AS summary (conversation_id, version) VALUES (_conversation_id, 1)
    ON CONFLICT (conversation_id) DO UPDATE SET version = summary.version + 1, lease_token = NULL, lease_until = NULL
    WHERE summary.through < ANY (_revisions);
END $$;

CREATE OR REPLACE FUNCTION tembory.expire(_conversation_id bigint, _retention interval) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    cutoff timestamptz := now() - _retention;
    was_oldest timestamptz;
BEGIN
    SELECT oldest_at INTO was_oldest FROM tembory.conversations WHERE id = _conversation_id FOR NO KEY UPDATE;
    -- Turns in their last tenth stay out of the new summary, or every write would expire it again.
    PERFORM tembory.drop_turns(_conversation_id, ARRAY(
        SELECT revision FROM tembory.turns
        WHERE conversation_id = _conversation_id AND at < cutoff AND at > '-infinity'), cutoff + _retention / 10);
    -- The hash and the status stay, so the guard stays armed.
    UPDATE tembory.actions SET arguments = NULL, result = NULL, error = NULL
    WHERE conversation_id = _conversation_id AND settled_at >= was_oldest AND settled_at < cutoff;
    DELETE FROM tembory.records WHERE conversation_id = _conversation_id AND updated_at < cutoff;
    DELETE FROM tembory.drafts WHERE conversation_id = _conversation_id AND updated_at < cutoff;
    UPDATE tembory.conversations SET oldest_at = least(
        (SELECT min(updated_at) FROM tembory.drafts WHERE conversation_id = _conversation_id),
        (SELECT min(at) FROM tembory.turns WHERE conversation_id = _conversation_id AND at > '-infinity'),
        (SELECT min(settled_at) FROM tembory.actions WHERE conversation_id = _conversation_id AND settled_at >= cutoff))
    WHERE id = _conversation_id;
END $$;

CREATE OR REPLACE FUNCTION tembory.erase_conversation(_conversation_id bigint) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM tembory.conversations WHERE id = _conversation_id;
    IF NOT FOUND THEN
        RETURN false;
    END IF;
    DELETE FROM tembory.turns WHERE conversation_id = _conversation_id;
    DELETE FROM tembory.receipts WHERE conversation_id = _conversation_id;
    PERFORM tembory.clear_index(_conversation_id);
    RETURN true;
END $$;

CREATE OR REPLACE FUNCTION tembory.erase_project(_project text) RETURNS void
LANGUAGE sql AS $$
    SELECT tembory.erase_conversation(id) FROM tembory.conversations WHERE project = _project;
    DELETE FROM tembory.records WHERE project = _project;
    DELETE FROM tembory.projects WHERE name = _project;
$$;

-- The conversations that hold anything of a user's. In a shared one, others have spoken too.
CREATE OR REPLACE FUNCTION tembory.conversations_of(_project text, _user text)
RETURNS TABLE (id bigint, name text, shared boolean) LANGUAGE sql STABLE AS $$
    SELECT c.id, c.name,
           EXISTS (SELECT FROM tembory.turns WHERE conversation_id = c.id AND user_name <> _user)
    FROM tembory.conversations c
    WHERE c.project = _project AND (
        c.user_name = _user OR c.id IN (
            SELECT conversation_id FROM tembory.turns WHERE user_name = _user
            UNION SELECT conversation_id FROM tembory.drafts WHERE user_name = _user
            UNION SELECT conversation_id FROM tembory.actions WHERE project = _project AND user_name = _user
            UNION SELECT conversation_id FROM tembory.facts WHERE project = _project AND owner = 'u:' || _user))
    ORDER BY c.id
$$;

CREATE OR REPLACE FUNCTION tembory.erase_user(_project text, _user text) RETURNS integer
LANGUAGE plpgsql AS $$
DECLARE
    theirs record;
    revisions integer[];
    touched integer := 0;
BEGIN
    FOR theirs IN SELECT * FROM tembory.conversations_of(_project, _user) LOOP
        touched := touched + 1;
        IF NOT theirs.shared THEN
            PERFORM tembory.erase_conversation(theirs.id);
            CONTINUE;
        END IF;
        UPDATE tembory.conversations SET user_name = nullif(user_name, _user) WHERE id = theirs.id;
        revisions := ARRAY(SELECT revision FROM tembory.turns WHERE conversation_id = theirs.id AND user_name = _user);
        PERFORM tembory.drop_turns(theirs.id, revisions, '-infinity');
        DELETE FROM tembory.facts
        WHERE conversation_id = theirs.id AND (owner = 'u:' || _user OR owner LIKE 'c:%' AND revision = ANY (revisions));
        DELETE FROM tembory.actions WHERE conversation_id = theirs.id AND user_name = _user;
        DELETE FROM tembory.records WHERE conversation_id = theirs.id;
        -- Another user's draft may hold a context, with this user's turns in it.
        DELETE FROM tembory.drafts WHERE conversation_id = theirs.id;
    END LOOP;
    RETURN touched;
END $$;

-- Commits after each conversation, so that no writer waits for the whole sweep.
CREATE OR REPLACE PROCEDURE tembory.maintain(INOUT swept integer DEFAULT 0) LANGUAGE plpgsql AS $$
DECLARE
    due record;
BEGIN
    FOR due IN
        SELECT c.project, c.name FROM tembory.conversations c JOIN tembory.projects p ON p.name = c.project
        WHERE c.oldest_at < now() - make_interval(secs => p.retention_seconds)
    LOOP
        PERFORM tembory.find_conversation(due.project, due.name);
        swept := swept + 1;
        COMMIT;
    END LOOP;
    PERFORM tembory.erase_project(name) FROM tembory.projects WHERE scratch_until < now();
    DELETE FROM tembory.records WHERE expires_at < now();
    DELETE FROM tembory.drafts WHERE ended AND due_at < now();
    DELETE FROM tembory.turn_leases WHERE lease_until < now() - interval '1 day';
END $$;
