-- Messages that come close together wait in the inbox, and the delivery that brought the latest answers them all.
-- They leave it only with the write of their turn, so a process that dies loses none.

-- Whether a turn has begun to answer the burst of this token.
CREATE OR REPLACE FUNCTION tembory.is_taken(_conversation_id bigint, _token text) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN EXISTS (SELECT FROM tembory.drafts WHERE conversation_id = _conversation_id AND token = _token AND NOT ended)
        OR EXISTS (
            SELECT FROM tembory.turn_leases
            WHERE conversation_id = _conversation_id AND token = _token AND granted AND lease_until > statement_timestamp());
END $$;

CREATE OR REPLACE FUNCTION tembory.message_status(message tembory.inbox) RETURNS text LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN CASE
        WHEN message.failed THEN 'failed'
        WHEN tembory.is_taken(message.conversation_id, message.token) OR EXISTS (
            SELECT FROM tembory.turn_leases
            WHERE conversation_id = message.conversation_id AND token = message.token AND lease_until > statement_timestamp()
        ) THEN 'waiting'
        ELSE 'abandoned' END;
END $$;

CREATE OR REPLACE FUNCTION tembory.message_json(message tembory.inbox) RETURNS json LANGUAGE sql STABLE AS $$
    SELECT json_build_object(
        'key_hash', encode(message.key_hash, 'hex'), 'token', message.token, 'status', tembory.message_status(message),
        'turn', json_build_array(0, 0, tembory.utc(message.at), message.user_name, message.body))
$$;

-- Adds a message to its sender's burst. It begins a new burst if that one is full or already being answered.
-- This delivery then takes the place that the burst had in the queue. The caller holds the conversation's lock.
CREATE OR REPLACE FUNCTION tembory.join_burst(
    _conversation_id bigint, _key_hash bytea, _token text, _holder_hash bytea, _user text, _message jsonb
) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    earlier text;
BEGIN
    SELECT token INTO earlier FROM tembory.inbox
    WHERE conversation_id = _conversation_id AND sender = _message ->> 'sender' AND NOT failed ORDER BY at DESC LIMIT 1;
    IF FOUND AND NOT tembory.is_taken(_conversation_id, earlier) AND (
        SELECT count(*) < 100 AND sum(bytes) + (_message -> 'bytes')::integer <= (_message -> 'most_bytes')::bigint
        FROM tembory.inbox WHERE conversation_id = _conversation_id AND token = earlier
    ) THEN
        UPDATE tembory.inbox SET token = _token WHERE conversation_id = _conversation_id AND token = earlier;
        UPDATE tembory.turn_leases SET token = _token, holder_hash = _holder_hash
        WHERE conversation_id = _conversation_id AND token = earlier;
    END IF;
    INSERT INTO tembory.inbox VALUES (
        _conversation_id, _key_hash, _token, _token, _message ->> 'sender', _user, clock_timestamp(), _message -> 'body',
        (_message -> 'bytes')::integer);
    UPDATE tembory.conversations SET oldest_at = now() WHERE id = _conversation_id AND oldest_at IS NULL;
END $$;

-- Whether the burst still waits for more messages. A sender who never pauses is answered after five quiet periods,
-- as `Lease.most_merge_seconds` assumes.
CREATE OR REPLACE FUNCTION tembory.is_gathering(_conversation_id bigint, _token text, _quiet_seconds double precision)
RETURNS boolean LANGUAGE sql VOLATILE AS $$
    SELECT (max(at) > tembory.from_now(-_quiet_seconds) AND min(at) > tembory.from_now(-5 * _quiet_seconds)) IS TRUE
    FROM tembory.inbox WHERE conversation_id = _conversation_id AND token = _token
$$;

-- Gives the burst that contains a turn's message to that turn, which now holds the conversation. A turn that replaces
-- a lease gets only the messages that this lease still has, because a retry may have taken the burst meanwhile.
CREATE OR REPLACE FUNCTION tembory.take_burst(_conversation_id bigint, _key_hash bytea, _token text, _replaces text)
RETURNS json[] LANGUAGE plpgsql AS $$
BEGIN
    -- A delivery that does not merge may have answered one of them meanwhile.
    DELETE FROM tembory.inbox message WHERE conversation_id = _conversation_id AND EXISTS (
        SELECT FROM tembory.receipts WHERE conversation_id = _conversation_id AND key_hash = message.key_hash);
    UPDATE tembory.inbox SET token = _token, failed = false
    WHERE conversation_id = _conversation_id AND token <> _token AND (token = _replaces AND NOT failed OR _replaces IS NULL AND token = (
        SELECT token FROM tembory.inbox WHERE conversation_id = _conversation_id AND key_hash = _key_hash));
    RETURN ARRAY(
        SELECT tembory.message_json(message) FROM tembory.inbox message
        WHERE conversation_id = _conversation_id AND token = _token ORDER BY at);
END $$;

-- Ends a burst whose turn has been stored. Each message gets a receipt, or stays for a retry if the turn failed.
CREATE OR REPLACE FUNCTION tembory.end_burst(
    _conversation_id bigint, _token text, _has_failed boolean, _revision integer, _content_hash bytea
) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF _has_failed THEN
        UPDATE tembory.inbox SET failed = true WHERE conversation_id = _conversation_id AND token = _token;
        RETURN;
    END IF;
    WITH answered AS (DELETE FROM tembory.inbox WHERE conversation_id = _conversation_id AND token = _token RETURNING key_hash)
    INSERT INTO tembory.receipts SELECT _conversation_id, _revision, key_hash, _content_hash FROM answered
    ON CONFLICT DO NOTHING;
END $$;
