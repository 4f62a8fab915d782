-- Work that was under way during an erasure must store nothing afterwards. An erasure therefore leaves fences, each a
-- hash with a time. One kind hashes a "sign" by which such work can be recognised, such as its lease's token. The other
-- hashes the erased conversation or user, and stops all work that began earlier.
--
-- Check fences while holding the conversation's lock. If taking the lock created the conversation, a refusal undoes that.

CREATE OR REPLACE FUNCTION tembory.fence(_project text, _name text, _sign text) RETURNS bytea
LANGUAGE sql STABLE AS $$ SELECT sha256(convert_to(json_build_array(_project, _name, _sign)::text, 'UTF8')) $$;

CREATE OR REPLACE FUNCTION tembory.put_fence(_hash bytea, _until timestamptz DEFAULT NULL) RETURNS void
LANGUAGE sql AS $$
    INSERT INTO tembory.fences AS fence VALUES (_hash, clock_timestamp(), greatest(_until, now()) + interval '1 day')
    ON CONFLICT (hash) DO UPDATE SET at = excluded.at, until = greatest(fence.until, excluded.until)
$$;

-- The key of an advisory lock that an erasure holds for its users, and that opening a turn shares. So a turn either opens
-- in time to get a fence, or after the erasure. Users share 1,024 keys, since a large group would fill the lock table.
CREATE OR REPLACE FUNCTION tembory.user_lock(_project text, _user text) RETURNS bigint
LANGUAGE sql IMMUTABLE AS $$ SELECT hashtextextended(_project, hashtext(_user) & 1023) $$;

-- Refuses work that shows one of these signs.
CREATE OR REPLACE FUNCTION tembory.check_signs(_project text, _name text, VARIADIC _signs text[]) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    sign text;
BEGIN
    FOREACH sign IN ARRAY array_remove(_signs, NULL) LOOP
        IF EXISTS (SELECT FROM tembory.fences WHERE hash = tembory.fence(_project, _name, sign)) THEN
            PERFORM tembory.refuse('lease_lost', '{"erased": true}');
        END IF;
    END LOOP;
END $$;

-- Refuses work that is part of an erased turn, or began before its conversation or its user was erased.
CREATE OR REPLACE FUNCTION tembory.check_underway(_project text, _name text, _user text, _underway jsonb) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM tembory.check_signs(_project, _name, _underway ->> 'token');
    IF EXISTS (
        SELECT FROM tembory.fences
        WHERE hash IN (tembory.fence(_project, _name, NULL), tembory.fence(_project, NULL, _user))
          AND at > statement_timestamp() - make_interval(secs => (_underway ->> 'age_seconds')::float8)
    ) THEN
        PERFORM tembory.refuse('lease_lost', '{"erased": true}');
    END IF;
END $$;

CREATE OR REPLACE FUNCTION tembory.lock_unless_erased(_project text, _name text, _user text, _underway jsonb)
RETURNS tembory.conversations LANGUAGE plpgsql AS $$
DECLARE
    conversation tembory.conversations := tembory.lock_conversation(_project, _name);
BEGIN
    PERFORM tembory.check_underway(_project, _name, _user, _underway);
    RETURN conversation;
END $$;
