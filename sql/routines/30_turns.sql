CREATE OR REPLACE FUNCTION tembory.turn_json(turn tembory.turns) RETURNS json
LANGUAGE sql STABLE AS $$
    SELECT json_build_array(turn.revision, turn.chars, tembory.utc(turn.at), turn.user_name, turn.body)
$$;

-- The caller holds the conversation's lock.
CREATE OR REPLACE FUNCTION tembory.append_turn(
    _conversation_id bigint, _revision integer, _at timestamptz, _user text, _chars integer, _body jsonb,
    _index jsonb
) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    conversation tembory.conversations;
    passages integer := _index -> 'total';
BEGIN
    INSERT INTO tembory.turns VALUES (_conversation_id, _at, _revision, _chars, _user, _body);
    UPDATE tembory.conversations
    SET revision = _revision, turn_count = turn_count + 1, user_name = coalesce(_user, user_name),
        oldest_at = least(oldest_at, _at), last_at = greatest(last_at, _at),
        is_group = is_group OR (_index -> 'is_group')::boolean OR (user_name <> _user) IS TRUE,
        passage_count = passage_count + passages * (indexed_through IS NULL)::integer,
        unfolded_count = unfolded_count + passages * (indexed_through IS NULL)::integer
    WHERE id = _conversation_id RETURNING * INTO conversation;
    IF conversation.indexed_through IS NULL THEN  -- An index that is behind gets this turn when it catches up.
        PERFORM tembory.index_turn(conversation, _revision, _at, _user, _index);
    END IF;
END $$;

-- Stores a turn once per key, and ends its lease. Returns [conversation, revision, is a duplicate, time].
CREATE OR REPLACE FUNCTION tembory.write_turn(
    _project text, _name text, _key_hash bytea, _content_hash bytea, _expected_revision integer, _token text,
    _at timestamptz, _user text, _chars integer, _body jsonb, _index jsonb, _remains jsonb, _underway jsonb,
    _tokens jsonb
) RETURNS json LANGUAGE plpgsql
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
DECLARE
    conversation tembory.conversations := tembory.lock_conversation(_project, _name);
    earlier tembory.receipts;
    held boolean := true;
BEGIN
    IF _underway IS NOT NULL THEN
        PERFORM tembory.check_underway(_project, _name, _user, _underway);
    END IF;
    IF _token IS NOT NULL THEN
        DELETE FROM tembory.turn_leases WHERE conversation_id = conversation.id AND token = _token AND granted;
        held := FOUND;
        IF NOT held THEN
            PERFORM tembory.check_signs(_project, _name, _token);
        END IF;
        DELETE FROM tembory.drafts WHERE conversation_id = conversation.id AND token = _token AND held;
        IF held AND _remains IS NOT NULL THEN
            PERFORM tembory.put_draft(conversation.id, _token, _remains);
        END IF;
    END IF;
    -- A refusal below rolls this receipt back.
    INSERT INTO tembory.receipts VALUES (conversation.id, conversation.revision + 1, _key_hash, _content_hash)
    ON CONFLICT DO NOTHING;
    IF NOT FOUND THEN
        SELECT * INTO earlier FROM tembory.receipts WHERE conversation_id = conversation.id AND key_hash = _key_hash;
    END IF;
    IF held AND EXISTS (SELECT FROM tembory.inbox WHERE conversation_id = conversation.id AND token = _token) THEN
        PERFORM tembory.end_burst(
            conversation.id, _token, _body ? 'status', coalesce(earlier.revision, conversation.revision + 1), _content_hash);
    END IF;
    IF earlier.content_hash = _content_hash THEN
        -- The first write may have committed a moment ago. Changing a row makes this answer wait for the disk.
        UPDATE tembory.conversations SET revision = revision WHERE id = conversation.id;
        IF _tokens IS NOT NULL THEN  -- A retry may have called the model again and got the same answer.
            PERFORM tembory.count_tokens(conversation, _user, _tokens);
        END IF;
        RETURN json_build_array(conversation.name, earlier.revision, true, NULL);
    ELSIF NOT held THEN
        PERFORM tembory.refuse('lease_lost', json_build_object('duplicate', earlier.revision IS NOT NULL));
    ELSIF earlier.revision IS NOT NULL THEN
        PERFORM tembory.refuse('key_reused', json_build_object('revision', earlier.revision));
    ELSIF _expected_revision <> conversation.revision THEN
        PERFORM tembory.refuse(
            'stale_revision', json_build_object('expected', _expected_revision, 'revision', conversation.revision));
    ELSIF _index ->> 'language' <> conversation.language THEN
        PERFORM tembory.refuse('other_locale', json_build_object('language', conversation.language));
    END IF;
    _at := coalesce(_at, clock_timestamp());
    PERFORM tembory.append_turn(conversation.id, conversation.revision + 1, _at, _user, _chars, _body, _index);
    IF _tokens IS NOT NULL THEN
        PERFORM tembory.count_tokens(conversation, _user, _tokens, false, conversation.revision + 1, _at);
    END IF;
    RETURN json_build_array(conversation.name, conversation.revision + 1, false, tembory.utc(_at));
END $$;

-- Joins the queue for the lease, or asks again. Returns NULL once the lease is granted, and else the turn's status.
-- Waiters are served in the order in which they came. One that overtakes runs beside the holder, whose lease stays good.
-- With `_merge_seconds`, a turn also waits for the end of its burst, to which its first call adds `_message`.
CREATE OR REPLACE FUNCTION tembory.queue_for_lease(
    conversation tembory.conversations, _key_hash bytea, _token text, _holder_hash bytea, _lease_seconds double precision,
    _replaces text, _overtake boolean, _user text, _merge_seconds double precision, _message jsonb
) RETURNS json LANGUAGE plpgsql AS $$
DECLARE
    mine tembory.turn_leases;
    sent tembory.inbox;
    is_gathering boolean := false;
BEGIN
    -- A retry takes the place of its own earlier try, whose token stops working.
    UPDATE tembory.turn_leases SET token = _token
    WHERE conversation_id = conversation.id AND (holder_hash = _holder_hash OR token = _replaces) AND granted
      AND NOT EXISTS (SELECT FROM tembory.turn_leases WHERE conversation_id = conversation.id AND token = _token);
    DELETE FROM tembory.turn_leases
    WHERE conversation_id = conversation.id AND token <> _token AND lease_until < clock_timestamp();
    IF _merge_seconds IS NOT NULL THEN
        SELECT * INTO sent FROM tembory.inbox WHERE conversation_id = conversation.id AND key_hash = _key_hash;
        IF sent.brought_by = _token AND sent.token <> _token THEN
            DELETE FROM tembory.turn_leases WHERE conversation_id = conversation.id AND token = _token;
            RETURN json_build_object('status', 'merged');
        ELSIF NOT FOUND AND _message IS NOT NULL AND NOT tembory.is_paused(conversation) THEN
            PERFORM tembory.join_burst(conversation.id, _key_hash, _token, _holder_hash, _user, _message);
            sent.brought_by := _token;
        END IF;
        is_gathering := tembory.is_gathering(conversation.id, _token, _merge_seconds);
    END IF;
    INSERT INTO tembory.turn_leases AS lease (conversation_id, token, holder_hash, user_name, lease_seconds, lease_until)
    VALUES (conversation.id, _token, _holder_hash, _user, _lease_seconds, tembory.from_now(least(5, _lease_seconds)))
    ON CONFLICT (conversation_id, token) DO UPDATE SET lease_until = excluded.lease_until
    RETURNING * INTO mine;
    IF NOT mine.granted AND (is_gathering OR NOT _overtake AND EXISTS (
        SELECT FROM tembory.turn_leases
        WHERE conversation_id = conversation.id AND token <> _token AND (ticket < mine.ticket OR granted)
    )) THEN
        IF _message IS NULL THEN
            SET LOCAL synchronous_commit = off;  -- A place in the queue is not worth a wait for the disk.
        END IF;
        RETURN json_build_object('status', 'waiting', 'has_joined', (sent.brought_by = _token) IS TRUE);
    END IF;
    UPDATE tembory.turn_leases
    SET granted = true, lease_seconds = _lease_seconds, lease_until = tembory.from_now(_lease_seconds)
    WHERE conversation_id = conversation.id AND token = _token;
    RETURN NULL;
END $$;

-- Asks for the conversation's lease. A turn that gets it also gets its draft and its burst, if it has any.
-- With `_unless_cue`, it does nothing if a draft is open or has that cue, since the caller must look at those first.
CREATE OR REPLACE FUNCTION tembory.open_turn(
    _project text, _name text, _key_hash bytea, _token text, _holder_hash bytea, _lease_seconds double precision,
    _draft_id text, _replaces text, _overtake boolean, _user text, _merge_seconds double precision, _message jsonb,
    _unless_cue text
) RETURNS json LANGUAGE plpgsql
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
DECLARE
    conversation tembory.conversations;
    earlier tembory.receipts;
    not_granted json;
    resumed tembory.drafts;
    answered integer;
    has_messages boolean;
    has_abandoned boolean;
    burst json[];
BEGIN
    IF _user IS NOT NULL THEN
        PERFORM pg_advisory_xact_lock_shared(tembory.user_lock(_project, _user));
    END IF;
    conversation := tembory.lock_conversation(_project, _name);
    PERFORM tembory.check_signs(_project, _name, _token, _replaces, _draft_id, encode(_holder_hash, 'hex'));
    IF _unless_cue IS NOT NULL THEN
        PERFORM FROM tembory.drafts WHERE conversation_id = conversation.id AND (NOT ended OR _unless_cue = ANY (cues));
        IF FOUND THEN
            RETURN json_build_object('status', 'has_drafts');
        END IF;
    END IF;
    SELECT * INTO earlier FROM tembory.receipts WHERE conversation_id = conversation.id AND key_hash = _key_hash;
    IF FOUND THEN
        DELETE FROM tembory.turn_leases WHERE conversation_id = conversation.id AND token IN (_token, _replaces);
        DELETE FROM tembory.drafts WHERE conversation_id = conversation.id AND id = _draft_id AND NOT ended;
        RETURN json_build_object(
            'status', 'duplicate',
            'receipt', json_build_array(conversation.name, earlier.revision, encode(earlier.content_hash, 'hex')),
            'turn', coalesce(
                (SELECT tembory.turn_json(turn) FROM tembory.turns turn
                 WHERE conversation_id = conversation.id AND revision = earlier.revision),
                (SELECT json_build_array(revision, chars, tembory.utc(at), user_name, body) FROM tembory.set_aside
                 WHERE conversation_id = conversation.id AND revision = earlier.revision)));
    END IF;
    -- Usually no other turn is there, and this one statement grants the lease.
    INSERT INTO tembory.turn_leases (conversation_id, token, holder_hash, user_name, granted, lease_seconds, lease_until)
    SELECT conversation.id, _token, _holder_hash, _user, true, _lease_seconds, tembory.from_now(_lease_seconds)
    WHERE _merge_seconds IS NULL AND NOT EXISTS (SELECT FROM tembory.turn_leases WHERE conversation_id = conversation.id);
    IF NOT FOUND THEN
        not_granted := tembory.queue_for_lease(
            conversation, _key_hash, _token, _holder_hash, _lease_seconds, _replaces, _overtake, _user, _merge_seconds, _message);
        IF not_granted IS NOT NULL THEN
            RETURN not_granted;
        END IF;
    END IF;
    IF _draft_id IS NOT NULL THEN
        -- End the lease of the draft's previous holder, so that it can no longer act or write.
        DELETE FROM tembory.turn_leases WHERE conversation_id = conversation.id AND token <> _token AND token = (
            SELECT token FROM tembory.drafts WHERE conversation_id = conversation.id AND id = _draft_id);
        UPDATE tembory.drafts SET token = _token WHERE conversation_id = conversation.id AND id = _draft_id
        RETURNING * INTO resumed;
        SELECT revision INTO answered FROM tembory.turns
        WHERE conversation_id = conversation.id AND NOT body ? 'status' ORDER BY revision DESC LIMIT 1;
    END IF;
    SELECT EXISTS (SELECT FROM tembory.inbox WHERE conversation_id = conversation.id), EXISTS (
        SELECT FROM tembory.drafts draft WHERE conversation_id = conversation.id AND tembory.draft_status(draft) = 'abandoned')
    INTO has_messages, has_abandoned;
    IF has_messages THEN
        burst := tembory.take_burst(conversation.id, _key_hash, _token, _replaces);
        has_abandoned := has_abandoned OR EXISTS (
            SELECT FROM tembory.inbox message
            WHERE conversation_id = conversation.id AND tembory.message_status(message) = 'abandoned');
    END IF;
    RETURN json_build_object(
        'status', 'granted', 'id', conversation.id, 'is_paused', tembory.is_paused(conversation), 'burst', burst,
        'has_abandoned', has_abandoned, 'answered', coalesce(answered, 0),
        'draft', CASE WHEN resumed.id IS NOT NULL THEN tembory.draft_json(resumed) END);
END $$;

-- A lease that ran out is still good if nobody has opened a turn since.
CREATE OR REPLACE FUNCTION tembory.renew_turn(_conversation_id bigint, _key_hash bytea, _token text)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    UPDATE tembory.turn_leases SET lease_until = tembory.from_now(lease_seconds)
    WHERE conversation_id = _conversation_id AND token = _token AND granted;
    IF NOT FOUND THEN
        PERFORM tembory.check_signs(project, name, _token) FROM tembory.conversations WHERE id = _conversation_id;
        PERFORM tembory.refuse('lease_lost', json_build_object('duplicate', EXISTS (
            SELECT FROM tembory.receipts WHERE conversation_id = _conversation_id AND key_hash = _key_hash)));
    END IF;
END $$;
