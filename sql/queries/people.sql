-- pause --
SELECT tembory.pause(
    tembory.lock_unless_erased(%(project)s, %(conversation)s, %(user)s, %(underway)s::jsonb), %(by)s, %(seconds)s,
    %(reason)s::jsonb, %(user)s);

-- resume --
SELECT tembory.resume(tembory.find_conversation(%(project)s, %(conversation)s));

-- rewind --
SELECT tembory.rewind(%(project)s, %(conversation)s, %(revision)s::integer, %(only)s::integer[], %(by)s, %(token)s);

-- latest_turns --
-- It ends early after about 2 MB.
SELECT tembory.turn_json(turn) FROM (
    SELECT turn, revision, sum(chars) OVER (ORDER BY revision DESC) - chars AS chars_after FROM tembory.turns turn
    WHERE conversation_id = %(id)s ORDER BY revision DESC LIMIT %(limit)s
) page WHERE chars_after < 2000000 ORDER BY revision;

-- list_inbox --
SELECT tembory.message_json(message) FROM tembory.inbox message WHERE conversation_id = %(id)s ORDER BY at;

-- notify_reply --
SELECT tembory.notify(c, user_name_of_turn, 'reply.written', jsonb_build_object(
    'author', body -> 'author', 'text', body -> 'output', 'turn', 't' || %(revision)s::integer))
FROM tembory.conversations c, LATERAL (
    SELECT user_name AS user_name_of_turn, body FROM tembory.turns WHERE conversation_id = c.id AND revision = %(revision)s
) reply WHERE c.id = tembory.id_of(%(project)s, %(conversation)s);
