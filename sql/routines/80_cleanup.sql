-- Clean-up, in steps that are each one short transaction. A step passes over whatever someone else has locked, so it
-- waits for no writer, and any number of processes can take steps at once.

-- Deletes a conversation of which nothing is left but its receipts. Those wait under a hash of its id, so that a
-- message that is delivered again is still a duplicate.
CREATE OR REPLACE FUNCTION tembory.retire(conversation tembory.conversations) RETURNS void LANGUAGE sql AS $$
    INSERT INTO tembory.retired
    SELECT conversation.project, tembory.fence(conversation.project, conversation.name, NULL), conversation.id,
           conversation.revision, conversation.is_group
    WHERE conversation.revision > 0;
    DELETE FROM tembory.conversations WHERE id = conversation.id;
    SELECT tembory.clear_index(conversation.id);
$$;

-- Deletes the oldest expired rows of one conversation. Returns its id, or NULL if none is due.
CREATE OR REPLACE FUNCTION tembory.expire_next() RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    settings tembory.projects;
    due tembory.conversations;
BEGIN
    FOR settings IN SELECT * FROM tembory.projects WHERE retention_seconds IS NOT NULL LOOP
        SELECT * INTO due FROM tembory.conversations
        WHERE project = settings.name AND oldest_at < tembory.expired_before(settings)
        ORDER BY oldest_at LIMIT 1 FOR UPDATE SKIP LOCKED;
        CONTINUE WHEN NOT FOUND;
        IF tembory.expire(due.id, make_interval(secs => settings.retention_seconds), _most => 100) THEN
            IF tembory.is_in_use(due.id) THEN  -- It is looked at again, but not within this clean-up.
                UPDATE tembory.conversations SET oldest_at = tembory.from_now(1) WHERE id = due.id;
            ELSE
                PERFORM tembory.retire(due);
            END IF;
        END IF;
        RETURN due.id;
    END LOOP;
    RETURN NULL;
END $$;

-- Settles the lapsed approvals of one conversation, so that retention reaches them. Returns whether there were any.
CREATE OR REPLACE FUNCTION tembory.settle_lapsed() RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    due bigint;
BEGIN
    SELECT c.id INTO due FROM tembory.actions action JOIN tembory.conversations c ON c.id = action.conversation_id
    WHERE status = 'needs_approval' AND lapses_at < now() LIMIT 1 FOR NO KEY UPDATE OF c SKIP LOCKED;
    WITH settled AS (
        UPDATE tembory.actions SET status = 'lapsed', settled_at = lapses_at, settled_tick = nextval('tembory.ticks')
        WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM tembory.actions WHERE conversation_id = due AND status = 'needs_approval' AND lapses_at < now()
            LIMIT 200 FOR UPDATE SKIP LOCKED))
        RETURNING settled_at
    )
    UPDATE tembory.conversations SET oldest_at = least(oldest_at, (SELECT min(settled_at) FROM settled))
    WHERE id = due AND EXISTS (TABLE settled);
    RETURN FOUND;
END $$;

-- Deletes short-lived rows whose time is up. Returns whether there were any.
CREATE OR REPLACE FUNCTION tembory.delete_outdated() RETURNS boolean LANGUAGE sql AS $$
    WITH records AS (
        DELETE FROM tembory.records WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM tembory.records WHERE expires_at < now() LIMIT 200 FOR UPDATE SKIP LOCKED)) RETURNING true
    ), drafts AS (
        DELETE FROM tembory.drafts WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM tembory.drafts WHERE ended AND due_at < now() LIMIT 200 FOR UPDATE SKIP LOCKED)) RETURNING true
    ), leases AS (  -- A lease that has run out can still be renewed if no other turn has opened, so it stays a day.
        DELETE FROM tembory.turn_leases WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM tembory.turn_leases WHERE lease_until < now() - interval '1 day'
            LIMIT 200 FOR UPDATE SKIP LOCKED)) RETURNING true
    ), messages AS (  -- Their failed turn is in the log, and no retry has come.
        DELETE FROM tembory.inbox WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM tembory.inbox WHERE failed AND at < now() - interval '1 day'
            LIMIT 200 FOR UPDATE SKIP LOCKED)) RETURNING true
    ), notices AS (  -- A notice whose delivery keeps failing is kept longer.
        DELETE FROM tembory.notices WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM tembory.notices
            WHERE at < now() - interval '7 days' AND (tries = '{}' OR at < now() - interval '30 days')
            LIMIT 200 FOR UPDATE SKIP LOCKED)) RETURNING true
    ), fences AS (
        DELETE FROM tembory.fences WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM tembory.fences WHERE until < now() LIMIT 200 FOR UPDATE SKIP LOCKED)) RETURNING true
    )
    SELECT EXISTS (
        TABLE records UNION ALL TABLE drafts UNION ALL TABLE leases UNION ALL TABLE messages UNION ALL TABLE notices
        UNION ALL TABLE fences)
$$;

-- One step. Returns the conversation in which something expired, 0 after other work, or NULL if nothing was due.
CREATE OR REPLACE FUNCTION tembory.clean_up() RETURNS bigint LANGUAGE plpgsql SET jit = off AS $$
BEGIN
    IF tembory.delete_outdated() THEN
        RETURN 0;
    ELSIF tembory.settle_lapsed() THEN
        RETURN 0;
    END IF;
    PERFORM tembory.erase_some_of_project(name, 1)
    FROM (SELECT name FROM tembory.projects WHERE scratch_until < now() LIMIT 1 FOR NO KEY UPDATE SKIP LOCKED) left_over;
    RETURN CASE WHEN FOUND THEN 0 ELSE tembory.expire_next() END;
END $$;

-- All steps, for a scheduler that has only psql.
CREATE OR REPLACE PROCEDURE tembory.maintain(INOUT swept integer DEFAULT 0) LANGUAGE plpgsql AS $$
DECLARE
    step bigint;
    seen bigint[] := '{}';
BEGIN
    LOOP
        step := tembory.clean_up();
        EXIT WHEN step IS NULL;
        seen := seen || step;
        COMMIT;
    END LOOP;
    SELECT count(DISTINCT id) INTO swept FROM unnest(seen) id WHERE id > 0;
END $$;
