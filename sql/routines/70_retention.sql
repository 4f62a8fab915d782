-- Deletes turns with everything derived from them. The caller holds the conversation's lock.
-- A summary that drew on them is dropped, and the turns newer than `_rebuild_after` are consolidated anew.
CREATE OR REPLACE FUNCTION tembory.drop_turns(
    _conversation_id bigint, _revisions integer[], _rebuild_after timestamptz, _most_rebuilt integer DEFAULT NULL
) RETURNS void LANGUAGE plpgsql AS $$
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

    -- Rebuilding only from the newest turns keeps the cost bounded. The rest stay searchable.
    SELECT coalesce(min(revision) - 1, 2147483647) INTO start FROM (
        SELECT revision, at FROM tembory.turns WHERE conversation_id = _conversation_id
        ORDER BY revision DESC LIMIT coalesce(_most_rebuilt, 200)
    ) newest WHERE at > _rebuild_after;
    UPDATE tembory.summaries
    SET version = version + 1, body = NULL, part_chars = 0, through = least(through, start),
        since = least(through, start), lease_token = NULL, lease_until = NULL
    WHERE conversation_id = _conversation_id
      AND EXISTS (SELECT FROM unnest(_revisions) gone WHERE gone > since AND (gone <= through OR part_chars > 0));
    -- A consolidation under way may be reading a dropped turn.
    INSERT INTO tembory.summaries AS summary (conversation_id, version) VALUES (_conversation_id, 1)
    ON CONFLICT (conversation_id) DO UPDATE SET version = summary.version + 1, lease_token = NULL, lease_until = NULL
    WHERE summary.through < ANY (_revisions);
END $$;

-- Whether a conversation holds anything that is no older than the cutoff, or that retention leaves alone: a fact that
-- was set explicitly, a pause, or an action that can block a call.
CREATE OR REPLACE FUNCTION tembory.has_content(_conversation_id bigint, _cutoff timestamptz) RETURNS boolean
LANGUAGE sql STABLE AS $$
    SELECT EXISTS (SELECT FROM tembory.turns WHERE conversation_id = _conversation_id AND at >= _cutoff AND at > '-infinity')
        OR EXISTS (SELECT FROM tembory.drafts WHERE conversation_id = _conversation_id AND updated_at >= _cutoff)
        OR EXISTS (SELECT FROM tembory.set_aside WHERE conversation_id = _conversation_id AND at >= _cutoff)
        OR EXISTS (SELECT FROM tembory.inbox WHERE conversation_id = _conversation_id AND at >= _cutoff)
        OR EXISTS (SELECT FROM tembory.model_calls WHERE conversation_id = _conversation_id AND at >= _cutoff)
        OR EXISTS (SELECT FROM tembory.conversations c WHERE id = _conversation_id AND tembory.is_paused(c))
        OR EXISTS (SELECT FROM tembory.facts WHERE conversation_id = _conversation_id AND source = 'explicit' AND value IS NOT NULL)
        OR EXISTS (SELECT FROM tembory.actions WHERE conversation_id = _conversation_id
                   AND (settled_at >= _cutoff OR status NOT IN ('failed', 'superseded', 'lapsed')))
$$;

CREATE OR REPLACE FUNCTION tembory.is_in_use(_conversation_id bigint) RETURNS boolean LANGUAGE sql STABLE AS $$
    SELECT EXISTS (SELECT FROM tembory.turn_leases WHERE conversation_id = _conversation_id)
        OR EXISTS (SELECT FROM tembory.records WHERE conversation_id = _conversation_id)
$$;

-- Deletes what has expired in a conversation. `_most` limits that to about that many of the oldest turns and actions.
-- Returns whether the conversation is now empty. It then stays due, so that clean-up retires it.
CREATE OR REPLACE FUNCTION tembory.expire(_conversation_id bigint, _retention interval, _most integer DEFAULT NULL)
RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    cutoff timestamptz := now() - _retention;
    was_oldest timestamptz;
    actions_cutoff timestamptz := cutoff;
    oldest timestamptz;
BEGIN
    SELECT oldest_at INTO was_oldest FROM tembory.conversations WHERE id = _conversation_id FOR NO KEY UPDATE;
    -- Turns in the last tenth of their retention stay out of the new summary, or it would expire again at every write.
    PERFORM tembory.drop_turns(_conversation_id, ARRAY(
        SELECT revision FROM tembory.turns
        WHERE conversation_id = _conversation_id AND at < cutoff AND at > '-infinity' ORDER BY at LIMIT _most
    ), cutoff + _retention / 10);
    IF _most IS NOT NULL THEN
        actions_cutoff := least(cutoff, (
            SELECT settled_at + interval '1 microsecond' FROM tembory.actions
            WHERE conversation_id = _conversation_id AND settled_at >= was_oldest AND arguments IS NOT NULL
            ORDER BY settled_at OFFSET _most LIMIT 1));
    END IF;
    -- An expired action keeps its hash and status, so that the guard still blocks its repeats.
    UPDATE tembory.actions
    SET arguments = NULL, argument_types = NULL, result = NULL, error = NULL, held = NULL, decisions = (
        SELECT jsonb_agg(value - 'reason' ORDER BY ordinality) FROM jsonb_array_elements(decisions) WITH ORDINALITY)
    WHERE conversation_id = _conversation_id AND settled_at >= was_oldest AND settled_at < actions_cutoff
      AND (arguments IS NOT NULL OR held IS NOT NULL);
    DELETE FROM tembory.records WHERE conversation_id = _conversation_id AND updated_at < cutoff;
    DELETE FROM tembory.drafts WHERE conversation_id = _conversation_id AND updated_at < cutoff;
    DELETE FROM tembory.set_aside WHERE conversation_id = _conversation_id AND at < cutoff;
    DELETE FROM tembory.inbox WHERE conversation_id = _conversation_id AND at < cutoff;
    DELETE FROM tembory.stopped_calls WHERE conversation_id = _conversation_id AND at < cutoff;
    DELETE FROM tembory.model_calls WHERE conversation_id = _conversation_id AND at < cutoff;
    DELETE FROM tembory.notices notice WHERE conversation_id = _conversation_id AND (at < cutoff OR (
        SELECT arguments IS NULL FROM tembory.actions WHERE id = notice.body ->> 'action' AND project = notice.project));
    UPDATE tembory.conversations SET pause_reason = NULL
    WHERE id = _conversation_id AND paused_at < cutoff AND pause_reason IS NOT NULL;
    oldest := least(
        (SELECT min(at) FROM tembory.stopped_calls WHERE conversation_id = _conversation_id),
        (SELECT min(at) FROM tembory.model_calls WHERE conversation_id = _conversation_id),
        (SELECT min(at) FROM tembory.notices WHERE conversation_id = _conversation_id),
        (SELECT min(at) FROM tembory.set_aside WHERE conversation_id = _conversation_id),
        (SELECT min(at) FROM tembory.inbox WHERE conversation_id = _conversation_id),
        (SELECT CASE WHEN pause_reason IS NOT NULL THEN paused_at WHEN tembory.is_paused(c) THEN paused_until END
         FROM tembory.conversations c WHERE id = _conversation_id),
        (SELECT min(updated_at) FROM tembory.drafts WHERE conversation_id = _conversation_id),
        (SELECT min(updated_at) FROM tembory.records WHERE conversation_id = _conversation_id),
        (SELECT min(at) FROM tembory.turns WHERE conversation_id = _conversation_id AND at > '-infinity'),
        (SELECT min(settled_at) FROM tembory.actions WHERE conversation_id = _conversation_id AND settled_at >= actions_cutoff));
    IF oldest IS NULL AND NOT tembory.has_content(_conversation_id, cutoff) THEN
        RETURN true;
    END IF;
    UPDATE tembory.conversations SET oldest_at = nullif(oldest, 'infinity') WHERE id = _conversation_id;
    RETURN false;
END $$;
