-- A turn that has begun and is not in the log yet, saved so that any process can go on with it.
-- With no live lease it is paused until `due_at`, and after that abandoned: the next turn stores it as failed.
CREATE TABLE tembory.drafts (
    conversation_id bigint NOT NULL REFERENCES tembory.conversations ON DELETE CASCADE,
    id text NOT NULL,
    token text NOT NULL,  -- Of the lease that it last ran under.
    user_name text,
    cues text[] NOT NULL,  -- Hashes of what a request that continues it brings along, such as call ids.
    body jsonb NOT NULL,
    waiting jsonb,  -- The calls that wait for a person, as contexts show them.
    ended boolean NOT NULL,  -- The turn is in the log. This is kept until `due_at` for late or repeated requests.
    updated_at timestamptz NOT NULL,
    due_at timestamptz,
    PRIMARY KEY (conversation_id, id)
);

ALTER TABLE tembory.records DROP COLUMN version;

-- These routines now take other arguments.
DROP FUNCTION IF EXISTS tembory.open_turn, tembory.write_turn;
