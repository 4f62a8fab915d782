-- take_notice --
-- Reserves the receiver's next undelivered notice for some seconds. New notices go before those that have failed.
WITH due AS (
    SELECT notice.project, notice.id
    FROM tembory.projects settings JOIN tembory.notices notice ON notice.project = settings.name
    WHERE settings.name = ANY (%(projects)s::text[]) AND at >= tembory.expired_before(settings)
      AND NOT %(receiver)s::text = ANY (delivered_to)
      AND coalesce((tries -> %(receiver)s::text ->> 'due_at')::timestamptz <= now(), true)
      -- A conversation's notices keep their order, but one that has failed holds up no other.
      AND NOT EXISTS (
          SELECT FROM tembory.notices earlier
          WHERE conversation_id = notice.conversation_id AND at < notice.at AND at >= tembory.expired_before(settings)
            AND NOT %(receiver)s::text = ANY (delivered_to) AND tries -> %(receiver)s::text -> 'error' IS NULL)
    ORDER BY tries -> %(receiver)s::text -> 'error' IS NOT NULL, at LIMIT 1 FOR UPDATE OF notice SKIP LOCKED
)
UPDATE tembory.notices notice
SET tries = tries || jsonb_build_object(%(receiver)s::text, coalesce(tries -> %(receiver)s::text, '{}') || jsonb_build_object(
    'count', coalesce((tries -> %(receiver)s::text -> 'count')::integer, 0) + 1,
    'due_at', tembory.utc(tembory.from_now(%(seconds)s))))
WHERE (project, id) = (TABLE due)
RETURNING json_build_object('notice', tembory.notice_json(notice), 'tries', tries -> %(receiver)s::text -> 'count');

-- finish_notice --
-- The notice stays for a while, since another process may know another receiver.
UPDATE tembory.notices SET delivered_to = delivered_to || %(receiver)s::text, tries = tries - %(receiver)s::text
WHERE project = %(project)s AND id = %(id)s AND NOT %(receiver)s::text = ANY (delivered_to);

-- postpone_notice --
UPDATE tembory.notices
SET tries = tries || jsonb_build_object(%(receiver)s::text, tries -> %(receiver)s::text || jsonb_build_object(
    'error', %(error)s::text, 'failed_at', tembory.utc(now()), 'due_at', tembory.utc(tembory.from_now(%(seconds)s))))
WHERE project = %(project)s AND id = %(id)s AND tries ? %(receiver)s::text;

-- notice_lost_claims --
SELECT tembory.notice_lost_claims(%(projects)s::text[]);

-- project_names --
SELECT name FROM tembory.projects WHERE scratch_until IS NULL;

-- undelivered --
-- Counts the notices that nobody has taken, that are being retried, or that a needed receiver still lacks.
WITH waiting AS (
    SELECT at, tries FROM tembory.projects settings JOIN tembory.notices ON project = settings.name
    WHERE settings.name = %(project)s AND at >= tembory.expired_before(settings)
      AND (delivered_to = '{}' OR tries <> '{}' OR NOT delivered_to @> %(needed)s::text[])
)
SELECT json_build_object('count', count(*), 'oldest_at', tembory.utc(min(at)), 'last_error', (
    SELECT value ->> 'error' FROM waiting, jsonb_each(tries) WHERE value ? 'error' ORDER BY value ->> 'failed_at' DESC LIMIT 1))
FROM waiting;
