-- Listing deletes nothing, so these routines must filter out what has expired but is still stored.

CREATE OR REPLACE FUNCTION tembory.listed_conversations(_project text, _containing text, _user text)
RETURNS TABLE (c tembory.conversations, cutoff timestamptz) LANGUAGE sql STABLE AS $$
    SELECT c, cutoff
    FROM tembory.conversations c, (SELECT tembory.expired_before(p) AS cutoff FROM tembory.projects p WHERE name = _project) settings
    WHERE project = _project
      AND (strpos(lower(name), lower(_containing)) > 0 OR strpos(lower(user_name), lower(_containing)) > 0)
      AND (_user IS NULL OR id IN (SELECT tembory.conversations_of(_project, _user)))
      AND CASE WHEN oldest_at < cutoff THEN tembory.has_content(id, cutoff) OR tembory.is_in_use(id) ELSE true END
$$;

CREATE OR REPLACE FUNCTION tembory.conversation_json(c tembory.conversations, _cutoff timestamptz) RETURNS json
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN json_build_object(
        'id', c.name, 'cursor', c.id, 'user', c.user_name, 'revision', c.revision, 'last_at', tembory.utc(c.last_at),
        'turns', c.turn_count - CASE WHEN c.oldest_at < _cutoff THEN (
            SELECT count(*) FROM tembory.turns WHERE conversation_id = c.id AND at < _cutoff AND at > '-infinity') ELSE 0 END,
        'pause', tembory.pause_json(c),
        'aliases', ARRAY(SELECT name FROM tembory.aliases WHERE conversation_id = c.id ORDER BY name),
        'unsettled', (SELECT count(*) FROM tembory.actions action WHERE conversation_id = c.id AND settled_at IS NULL
                      AND tembory.action_status(action) IN ('unknown', 'needs_approval')));
END $$;
