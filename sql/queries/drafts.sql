-- save_draft --
SELECT tembory.save_draft(%(project)s, %(conversation)s, %(key_hash)s, %(token)s, %(draft)s::jsonb);

-- list_drafts --
SELECT tembory.list_drafts(%(project)s, %(conversation)s, %(cues)s::text[]);

-- overdue_drafts --
-- The conversations with a proxied turn or a burst that nobody came back for.
SELECT jsonb_build_array(project, name) FROM tembory.conversations WHERE id IN (
    SELECT conversation_id FROM tembory.drafts draft
    WHERE due_at < now() AND waiting IS NULL AND tembory.draft_status(draft) = 'abandoned'
    UNION SELECT conversation_id FROM tembory.inbox message
    WHERE at < now() - interval '10 minutes' AND tembory.message_status(message) = 'abandoned'
) LIMIT %(limit)s;

-- move_drafts --
UPDATE tembory.drafts SET conversation_id = %(target)s WHERE conversation_id = %(source)s;

-- take_format_1_drafts --
-- Format 1 kept open turns among the records.
DELETE FROM tembory.records WHERE kind IN ('drafts', 'proxy.1', 'proxy.1.abandoned')
RETURNING json_build_object(
    'conversation_id', conversation_id, 'kind', kind, 'key', key, 'value', value,
    'seconds_left', extract(epoch FROM expires_at - now()));

-- put_draft --
SELECT tembory.put_draft(%(conversation_id)s, %(token)s, %(draft)s::jsonb);
