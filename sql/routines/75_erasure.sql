CREATE OR REPLACE FUNCTION tembory.names_of(conversation tembory.conversations) RETURNS SETOF text
LANGUAGE sql STABLE AS $$
    SELECT conversation.name UNION ALL SELECT name FROM tembory.aliases WHERE conversation_id = conversation.id
$$;

-- Ends the open turns of one user, or of everyone, and fences them off. The caller holds the conversation's lock.
CREATE OR REPLACE FUNCTION tembory.erase_open_turns(conversation tembory.conversations, _user text) RETURNS void
LANGUAGE sql AS $$
    WITH leases AS (
        DELETE FROM tembory.turn_leases WHERE conversation_id = conversation.id AND (_user IS NULL OR user_name = _user)
        RETURNING ARRAY[token, encode(holder_hash, 'hex')] AS signs, lease_until AS until
    ), drafts AS (
        DELETE FROM tembory.drafts WHERE conversation_id = conversation.id AND (_user IS NULL OR user_name = _user)
        RETURNING ARRAY[token, id] || cues AS signs, due_at AS until
    ), messages AS (
        DELETE FROM tembory.inbox WHERE conversation_id = conversation.id AND (_user IS NULL OR user_name = _user)
        RETURNING ARRAY[token, brought_by] AS signs, at AS until
    )
    SELECT tembory.put_fence(tembory.fence(conversation.project, name, sign), until)
    FROM (TABLE leases UNION ALL TABLE drafts UNION ALL TABLE messages) ended, unnest(signs) sign, tembory.names_of(conversation) name
    WHERE sign IS NOT NULL
$$;

-- Takes the context out of a conversation's drafts, and keeps its open turns from saving theirs. The caller holds its lock.
CREATE OR REPLACE FUNCTION tembory.erase_quotes(_conversation_id bigint) RETURNS void LANGUAGE sql AS $$
    UPDATE tembory.drafts SET quotes = NULL WHERE conversation_id = _conversation_id;
    SELECT tembory.put_fence(tembory.quotes_fence(_conversation_id, token), until) FROM (
        SELECT token, lease_until AS until FROM tembory.turn_leases WHERE conversation_id = _conversation_id AND granted
        UNION ALL SELECT token, due_at FROM tembory.drafts WHERE conversation_id = _conversation_id AND NOT ended
    ) open_turns;
$$;

-- A context can draw on its user's other conversations. This takes it out of all drafts of this conversation's users,
-- and keeps those users from opening a turn until the transaction ends. Call it before locking the conversation.
CREATE OR REPLACE FUNCTION tembory.erase_quotes_of_its_users(_project text, _conversation_id bigint) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    users text[] := array_remove(ARRAY(
        SELECT user_name FROM tembory.conversations WHERE id = _conversation_id
        UNION SELECT user_name FROM tembory.turns WHERE conversation_id = _conversation_id
        UNION SELECT user_name FROM tembory.set_aside WHERE conversation_id = _conversation_id
        UNION SELECT user_name FROM tembory.facts WHERE conversation_id = _conversation_id), NULL);
    other_id bigint;
BEGIN
    PERFORM pg_advisory_xact_lock(key)
    FROM (SELECT DISTINCT tembory.user_lock(_project, name) AS key FROM unnest(users) name ORDER BY key) keys;
    FOR other_id IN
        SELECT id FROM tembory.conversations
        WHERE project = _project AND id = ANY (ARRAY(
            SELECT conversation_id FROM tembory.turn_leases WHERE user_name = ANY (users)
            UNION SELECT conversation_id FROM tembory.drafts
            WHERE user_name = ANY (users) AND (NOT ended OR quotes IS NOT NULL)))
        ORDER BY id FOR NO KEY UPDATE
    LOOP
        PERFORM tembory.erase_quotes(other_id);
    END LOOP;
END $$;

CREATE OR REPLACE FUNCTION tembory.delete_conversation(_conversation_id bigint) RETURNS void LANGUAGE sql AS $$
    DELETE FROM tembory.conversations WHERE id = _conversation_id;
    DELETE FROM tembory.turns WHERE conversation_id = _conversation_id;
    DELETE FROM tembory.receipts WHERE conversation_id = _conversation_id;
    SELECT tembory.clear_index(_conversation_id);
$$;

-- Erases a conversation, and returns whether it existed. Even a missing one is locked and fenced, because its first
-- write may be on the way.
CREATE OR REPLACE FUNCTION tembory.erase_conversation(_project text, _name text) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    found_id bigint := tembory.id_of(_project, _name);
    conversation tembory.conversations;
BEGIN
    PERFORM tembory.erase_quotes_of_its_users(_project, found_id);
    conversation := tembory.lock_conversation(_project, _name, _expire => false);
    PERFORM tembory.erase_open_turns(conversation, NULL);
    PERFORM tembory.put_fence(tembory.fence(_project, name, NULL)) FROM tembory.names_of(conversation) name;
    PERFORM tembory.delete_conversation(conversation.id);
    RETURN found_id IS NOT NULL;
END $$;

-- Erases up to `_most` of a project's conversations or, once none is left, the project. Returns whether it is gone.
CREATE OR REPLACE FUNCTION tembory.erase_some_of_project(_project text, _most integer) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM tembory.erase_conversation(_project, name)
    FROM (SELECT name FROM tembory.conversations WHERE project = _project AND id > 0 ORDER BY id LIMIT _most) some_of;
    IF FOUND THEN
        RETURN false;
    END IF;
    DELETE FROM tembory.receipts WHERE conversation_id IN (SELECT conversation_id FROM tembory.retired WHERE project = _project);
    DELETE FROM tembory.records WHERE project = _project;
    DELETE FROM tembory.projects WHERE name = _project;
    RETURN true;
END $$;

-- The conversations that hold anything of a user's.
CREATE OR REPLACE FUNCTION tembory.conversations_of(_project text, _user text) RETURNS SETOF bigint
LANGUAGE sql STABLE AS $$
    SELECT id FROM tembory.conversations
    WHERE project = _project AND (
        user_name = _user OR id IN (
            SELECT conversation_id FROM tembory.turns WHERE user_name = _user
            UNION SELECT conversation_id FROM tembory.turn_leases WHERE user_name = _user
            UNION SELECT conversation_id FROM tembory.drafts WHERE user_name = _user
            UNION SELECT conversation_id FROM tembory.inbox WHERE user_name = _user
            UNION SELECT conversation_id FROM tembory.set_aside WHERE user_name = _user
            UNION SELECT conversation_id FROM tembory.records WHERE project = _project AND user_name = _user
            UNION SELECT conversation_id FROM tembory.actions WHERE project = _project AND user_name = _user
            UNION SELECT conversation_id FROM tembory.stopped_calls WHERE project = _project AND user_name = _user
            UNION SELECT conversation_id FROM tembory.model_calls WHERE project = _project AND user_name = _user
            UNION SELECT conversation_id FROM tembory.notices WHERE project = _project AND user_name = _user
            UNION SELECT conversation_id FROM tembory.facts WHERE project = _project AND user_name = _user))
    ORDER BY id
$$;

-- Someone else who has anything in the conversation: if possible, the last to speak.
CREATE OR REPLACE FUNCTION tembory.other_user(_conversation_id bigint, _user text) RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT coalesce(
        (SELECT user_name FROM tembory.turns WHERE conversation_id = _conversation_id AND user_name <> _user
         ORDER BY revision DESC LIMIT 1),
        (SELECT min(user_name) FROM (
            SELECT conversation_id, user_name FROM tembory.turn_leases
            UNION ALL SELECT conversation_id, user_name FROM tembory.drafts
            UNION ALL SELECT conversation_id, user_name FROM tembory.inbox
            UNION ALL SELECT conversation_id, user_name FROM tembory.set_aside
            UNION ALL SELECT conversation_id, user_name FROM tembory.records
            UNION ALL SELECT conversation_id, user_name FROM tembory.actions
            UNION ALL SELECT conversation_id, user_name FROM tembory.stopped_calls
            UNION ALL SELECT conversation_id, user_name FROM tembory.model_calls
            UNION ALL SELECT conversation_id, user_name FROM tembory.notices
            UNION ALL SELECT conversation_id, user_name FROM tembory.facts
        ) held WHERE conversation_id = _conversation_id AND user_name <> _user))
$$;

-- Erases a user's part of a conversation, or all of it if nobody else has a part. Returns whether there was one.
CREATE OR REPLACE FUNCTION tembory.erase_part(_conversation_id bigint, _user text) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    conversation tembory.conversations;
    other text;
    revisions integer[];
BEGIN
    PERFORM pg_advisory_xact_lock(tembory.user_lock(project, _user)) FROM tembory.conversations WHERE id = _conversation_id;
    SELECT * INTO conversation FROM tembory.conversations WHERE id = _conversation_id FOR NO KEY UPDATE;
    IF NOT FOUND THEN
        RETURN false;
    END IF;
    other := tembory.other_user(conversation.id, _user);
    IF other IS NULL THEN
        RETURN tembory.erase_conversation(conversation.project, conversation.name);
    END IF;
    PERFORM tembory.erase_open_turns(conversation, _user);
    UPDATE tembory.conversations SET user_name = other, is_group = true WHERE id = conversation.id AND user_name = _user;
    revisions := ARRAY(SELECT revision FROM tembory.turns WHERE conversation_id = conversation.id AND user_name = _user);
    PERFORM tembory.drop_turns(conversation.id, revisions, '-infinity');
    WITH gone AS (DELETE FROM tembory.set_aside WHERE conversation_id = conversation.id AND user_name = _user RETURNING revision)
    SELECT revisions || array_agg(revision) INTO revisions FROM gone;
    UPDATE tembory.conversations SET pause_reason = NULL WHERE id = conversation.id;  -- It may quote anyone.
    -- A fact that names nobody counts as part of the turn at which it was set.
    DELETE FROM tembory.facts
    WHERE conversation_id = conversation.id AND coalesce(user_name = _user, revision = ANY (revisions));
    DELETE FROM tembory.actions WHERE conversation_id = conversation.id AND user_name = _user;
    DELETE FROM tembory.stopped_calls WHERE conversation_id = conversation.id AND user_name = _user;
    DELETE FROM tembory.model_calls WHERE conversation_id = conversation.id AND user_name = _user;
    DELETE FROM tembory.notices WHERE conversation_id = conversation.id AND user_name = _user;
    UPDATE tembory.notices SET body = '{"reason": null}' WHERE conversation_id = conversation.id AND kind = 'handover.requested';
    DELETE FROM tembory.records WHERE conversation_id = conversation.id AND coalesce(user_name = _user, true);
    -- The others' open turns go on, but lose their quotes from the context, which may hold this user's words.
    PERFORM tembory.erase_quotes(conversation.id);
    RETURN true;
END $$;
