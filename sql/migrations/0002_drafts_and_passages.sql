-- A turn that has begun and is not in the log yet, saved so that any process can continue it.
-- With no live lease it is paused until `due_at`, and after that abandoned: the next turn stores it as failed.
CREATE TABLE tembory.drafts (
    conversation_id bigint NOT NULL REFERENCES tembory.conversations ON DELETE CASCADE,
    id text NOT NULL,
    token text NOT NULL,  -- The token of the lease that the turn last ran under.
    user_name text,
    cues text[] NOT NULL,  -- Hashes by which a later request finds the draft, such as those of call ids.
    body jsonb NOT NULL,
    quotes jsonb,  -- Parts of the context. They may hold the words of other users or conversations.
    waiting jsonb,  -- The first calls that wait for a person, as contexts show them.
    waiting_count integer NOT NULL,
    ended boolean NOT NULL,  -- The turn is in the log. This is kept until `due_at` for late or repeated requests.
    updated_at timestamptz NOT NULL,
    due_at timestamptz,
    PRIMARY KEY (conversation_id, id)
);
CREATE INDEX drafts_by_user ON tembory.drafts (user_name) WHERE user_name IS NOT NULL AND (NOT ended OR quotes IS NOT NULL);

-- These rows name their user, so that erasing one user leaves the others' rows alone.
ALTER TABLE tembory.records DROP version, ADD user_name text;
ALTER TABLE tembory.turn_leases ADD user_name text;
ALTER TABLE tembory.facts ADD user_name text;
UPDATE tembory.facts SET user_name = substr(owner, 3) WHERE owner LIKE 'u:%';

-- A fence stops work that began before an erasure from storing anything. See routines/15_fences.sql.
CREATE TABLE tembory.fences (
    hash bytea PRIMARY KEY,
    at timestamptz NOT NULL,
    until timestamptz NOT NULL
);

-- Conversations that retention has emptied. Their receipts are kept.
CREATE TABLE tembory.retired (
    project text NOT NULL REFERENCES tembory.projects ON DELETE CASCADE,
    name_hash bytea PRIMARY KEY,
    conversation_id bigint NOT NULL,
    revision integer NOT NULL,
    is_group boolean NOT NULL
);

-- A conversation's id expires like anything else in it.
ALTER TABLE tembory.conversations ALTER oldest_at SET DEFAULT now();
UPDATE tembory.conversations SET oldest_at = coalesce(last_at, now()) WHERE oldest_at IS NULL;

CREATE INDEX conversations_in_order ON tembory.conversations (project, id) WHERE id > 0;
CREATE INDEX conversations_by_age ON tembory.conversations (project, oldest_at) WHERE oldest_at IS NOT NULL;
CREATE INDEX ON tembory.records (expires_at);
CREATE INDEX ON tembory.fences (until);

ALTER TABLE tembory.actions
    ADD values_hash text,  -- Hashes the tool and its hard values. Set only if the policy looks for similar calls.
    ADD held jsonb,  -- The latest calls that were held as probable repeats of this one.
    ADD lapses_at timestamptz,  -- When the action stops waiting for approval.
    DROP CONSTRAINT actions_status_check,
    -- The new check only allows more than the old one, so no row needs checking.
    ADD CONSTRAINT actions_status_check CHECK (status IN (
        'running', 'succeeded', 'failed', 'unknown', 'needs_approval', 'approved', 'denied', 'superseded', 'lapsed'))
        NOT VALID;
CREATE INDEX actions_by_values ON tembory.actions (values_hash, owner, project, at) WHERE values_hash IS NOT NULL;
CREATE INDEX unsettled_actions ON tembory.actions (project, tool, call_hash) WHERE settled_at IS NULL;
CREATE INDEX lapsing_actions ON tembory.actions (lapses_at) WHERE status = 'needs_approval' AND lapses_at IS NOT NULL;

-- The search index, by passage. All of it derives from the turns, so it starts empty: a conversation is indexed
-- in batches when it is next read or searched, or by `tembory db migrate`.
DROP TABLE tembory.fresh_terms, tembory.postings;

ALTER TABLE tembory.projects ADD timezone text NOT NULL DEFAULT 'UTC';

ALTER TABLE tembory.conversations
    DROP term_count,
    ADD passage_count integer NOT NULL DEFAULT 0,
    ADD unfolded_count integer NOT NULL DEFAULT 0,  -- The number of passages after `folded_through`.
    ADD is_group boolean NOT NULL DEFAULT false,
    ADD indexed_through integer DEFAULT 0;  -- NULL once the index has caught up with the turns.
ALTER TABLE tembory.conversations ALTER indexed_through DROP DEFAULT;
CREATE INDEX unindexed_conversations ON tembory.conversations (project) WHERE indexed_through IS NOT NULL;

-- Up to 64 passages of one turn. They are numbered from 0 within the turn.
CREATE TABLE tembory.passages (
    conversation_id bigint NOT NULL,
    at timestamptz NOT NULL,
    revision integer NOT NULL,
    first integer NOT NULL,  -- The number of this row's first passage.
    total integer NOT NULL,  -- How many passages the turn has.
    said integer NOT NULL,  -- How many of them, from the start, are the user's own message.
    user_name text,
    speaker text,
    sizes smallint[] NOT NULL,  -- In characters.
    priors smallint[] NOT NULL,  -- In hundredths. A passage of a long message counts for less.
    -- A term has a position for each passage that holds it: 256 * (number - first) + weight.
    terms tsvector NOT NULL,
    long_words text NOT NULL,  -- Unstemmed and separated by spaces, for correcting typos.
    texts jsonb,  -- Set only for a long turn. A short one is read whole and cut again.
    PRIMARY KEY (conversation_id, revision, first)
) WITH (toast_tuple_target = 8160);
ALTER TABLE tembory.passages ALTER terms SET STORAGE MAIN;
-- For searches across a project. Each of them reads the whole pending list, so that is kept short.
CREATE INDEX passages_by_term ON tembory.passages USING gin (terms) WITH (gin_pending_list_limit = 256);

-- A read scans a conversation's newest passages. The terms of older ones are folded into these lists of hits.
CREATE TABLE tembory.postings (
    conversation_id bigint NOT NULL,
    latest integer NOT NULL,  -- The last revision in the list. All its revisions have the same upper bits.
    first integer NOT NULL,  -- As in `passages`.
    term text COLLATE "C" NOT NULL,
    hits integer[] NOT NULL,  -- The lower 17 bits of a revision, then the 14 bits of a position.
    PRIMARY KEY (conversation_id, term, latest, first)
);

CREATE TABLE tembory.segments (
    conversation_id bigint NOT NULL,
    segment integer NOT NULL,  -- The last revision in the segment.
    after integer NOT NULL,  -- It holds the turns after this revision.
    long_words text NOT NULL,
    PRIMARY KEY (conversation_id, segment)
);

-- Users' lasting statements, word for word.
CREATE TABLE tembory.statements (
    conversation_id bigint NOT NULL,
    at timestamptz NOT NULL,
    revision integer NOT NULL,
    number integer NOT NULL,
    user_name text,
    speaker text,
    text text NOT NULL,
    PRIMARY KEY (conversation_id, revision, number)
);

-- A handover. While it lasts, messages are stored and not answered.
ALTER TABLE tembory.conversations
    ADD paused_at timestamptz,
    ADD paused_until timestamptz,  -- 'infinity' if it lasts until someone resumes.
    ADD paused_by text,  -- NULL while the agent has asked for a person, and nobody has taken over.
    ADD pause_reason jsonb;
CREATE INDEX paused_conversations ON tembory.conversations (project, paused_at) WHERE paused_at IS NOT NULL;

-- Turns that brought the customer no answer: failed ones, and messages that were stored alone.
CREATE INDEX unanswered_turns ON tembory.turns (at) INCLUDE (conversation_id, revision)
    WHERE body ? 'status' OR body ->> 'role' = 'user';

-- Messages that wait to be answered together. Those with the same `token` are one burst.
CREATE TABLE tembory.inbox (
    conversation_id bigint NOT NULL REFERENCES tembory.conversations ON DELETE CASCADE,
    key_hash bytea NOT NULL,
    token text NOT NULL,  -- The token of the lease that is to answer the message.
    brought_by text NOT NULL,  -- The token of the delivery that brought it.
    sender text NOT NULL,  -- A hash. In a group, each person's messages make their own burst.
    user_name text,
    at timestamptz NOT NULL,
    body jsonb NOT NULL,
    bytes integer NOT NULL,
    failed boolean NOT NULL DEFAULT false,  -- It is in the log as part of a failed turn, and is kept for a retry.
    PRIMARY KEY (conversation_id, key_hash)
);

-- Turns that a rewind took out of `turns`. No context, summary or search reads this table.
CREATE TABLE tembory.set_aside (
    conversation_id bigint NOT NULL REFERENCES tembory.conversations ON DELETE CASCADE,
    at timestamptz NOT NULL,
    revision integer NOT NULL,
    chars integer NOT NULL,
    user_name text,
    body jsonb NOT NULL,
    set_aside_at timestamptz NOT NULL,
    set_aside_by text NOT NULL,
    token text,  -- The token of the rewind's lease.
    PRIMARY KEY (conversation_id, revision)
);
CREATE INDEX ON tembory.set_aside (user_name) WHERE user_name IS NOT NULL;

ALTER TABLE tembory.actions
    ADD decisions jsonb,  -- Every decision that a person made, oldest first.
    ADD argument_types text[],  -- The Python types that its arguments lost as JSON. Set only if it needs approval.
    ADD noticed_as text,  -- The status that the last notice reported.
    ADD unrecorded boolean NOT NULL DEFAULT false;  -- A worker has started it, and no turn says so yet.
CREATE INDEX unrecorded_actions ON tembory.actions (project) WHERE unrecorded;

-- One row for each call that the guard kept from repeating an action.
CREATE TABLE tembory.stopped_calls (
    conversation_id bigint NOT NULL REFERENCES tembory.conversations ON DELETE CASCADE,
    id text NOT NULL,  -- The same when its turn is retried, so that it counts once.
    project text NOT NULL,
    tool text NOT NULL,
    status text NOT NULL,  -- The guard's answer to the call.
    user_name text,
    at timestamptz NOT NULL,
    PRIMARY KEY (conversation_id, id)
);
CREATE INDEX ON tembory.stopped_calls (project, at);

-- What each call of a model used. A call is reported under its id whenever its turn is saved or ends, and counts once.
CREATE TABLE tembory.model_calls (
    conversation_id bigint NOT NULL REFERENCES tembory.conversations ON DELETE CASCADE,
    at timestamptz NOT NULL,
    calls bigint NOT NULL,  -- More than 1 if a writer knew only the sum.
    input bigint NOT NULL,
    output bigint NOT NULL,
    cached bigint NOT NULL,
    cache_writes bigint NOT NULL,
    revision integer,  -- The call's turn. NULL for a summary, an open turn, and an attempt that was not stored.
    is_summary boolean NOT NULL,
    id text NOT NULL,
    project text NOT NULL,
    model text NOT NULL,
    user_name text,
    PRIMARY KEY (conversation_id, id)
);
CREATE INDEX model_calls_by_turn ON tembory.model_calls (conversation_id, revision) WHERE revision > 0;
CREATE INDEX ON tembory.model_calls (project, at);

-- The outbox. Each notice is written in the transaction that caused it.
CREATE TABLE tembory.notices (
    id text NOT NULL DEFAULT gen_random_uuid(),
    conversation_id bigint NOT NULL REFERENCES tembory.conversations ON DELETE CASCADE,
    project text NOT NULL,
    user_name text,
    kind text NOT NULL,
    body jsonb NOT NULL,
    at timestamptz NOT NULL DEFAULT clock_timestamp(),
    delivered_to text[] NOT NULL DEFAULT '{}',
    tries jsonb NOT NULL DEFAULT '{}',  -- By receiver, until it has the notice: count, due_at, error and failed_at.
    PRIMARY KEY (project, id)
);
CREATE INDEX ON tembory.notices (conversation_id, at);
CREATE INDEX ON tembory.notices (at);

ALTER TABLE tembory.api_keys
    DROP CONSTRAINT api_keys_role_check,
    ADD CONSTRAINT api_keys_role_check CHECK (role IN ('agent', 'operator', 'reader')),
    ADD preset text;

-- These routines now take other arguments, or are gone.
DROP FUNCTION IF EXISTS
    tembory.open_turn, tembory.write_turn, tembory.append_turn, tembory.index_turn, tembory.load_window,
    tembory.window_json, tembory.rank_turns, tembory.fold_terms, tembory.term_weight, tembory.mean_length,
    tembory.lock_conversation, tembory.save_summary, tembory.expire, tembory.conversations_of, tembory.change_fact,
    tembory.erase_conversation, tembory.erase_user, tembory.erase_project, tembory.drop_turns,
    tembory.settle_action, tembory.record_call;
