-- save_draft --
SELECT tembory.save_draft(%(project)s, %(conversation)s, %(key_hash)s, %(token)s, %(draft)s::jsonb);

-- list_drafts --
-- Newest first. Of those that have ended, only the newest and those with one of the cues.
SELECT tembory.draft_json(draft) FROM (
    SELECT draft, row_number() OVER (ORDER BY updated_at DESC) AS place FROM tembory.drafts draft
    WHERE conversation_id = (SELECT tembory.find_conversation(%(project)s, %(conversation)s))
) ordered
WHERE NOT (draft).ended OR (draft).due_at > now() AND (place = 1 OR (draft).cues && %(cues)s::text[])
ORDER BY place;

-- overdue_drafts --
-- The conversations with a proxied turn that nobody came back for. Ended drafts go when their time is up.
WITH expired AS (DELETE FROM tembory.drafts WHERE ended AND due_at < now())
SELECT DISTINCT jsonb_build_array(project, name)
FROM tembory.drafts draft JOIN tembory.conversations ON conversations.id = conversation_id
WHERE due_at < now() AND waiting IS NULL AND tembory.draft_status(draft) = 'abandoned' LIMIT %(limit)s;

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
