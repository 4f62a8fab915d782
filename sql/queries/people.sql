-- pause --
SELECT tembory.pause(
    tembory.lock_unless_erased(%(project)s, %(conversation)s, %(user)s, %(underway)s::jsonb), %(by)s, %(seconds)s,
    %(reason)s::jsonb, %(user)s);

-- resume --
SELECT tembory.resume(tembory.find_conversation(%(project)s, %(conversation)s));

-- rewind --
SELECT tembory.rewind(
    %(project)s, %(conversation)s, %(revision)s::integer, %(only)s::integer[], %(frees_keys)s, %(by)s, %(token)s);

-- latest_turns --
SELECT tembory.latest_turns(%(project)s, %(conversation)s, %(limit)s::integer);

-- list_inbox --
SELECT tembory.message_json(message) FROM tembory.inbox message WHERE conversation_id = %(id)s ORDER BY at;

-- notify_reply --
SELECT tembory.notify(c, user_name_of_turn, 'reply.written', jsonb_build_object(
    'author', body -> 'author', 'text', body -> 'output', 'turn', 't' || %(revision)s::integer))
FROM tembory.conversations c, LATERAL (
    SELECT user_name AS user_name_of_turn, body FROM tembory.turns WHERE conversation_id = c.id AND revision = %(revision)s
) reply WHERE c.id = tembory.id_of(%(project)s, %(conversation)s);
