-- An append-only log of turns, and a ledger of actions.
--
-- A `jsonb` column that holds a user's value is "packed": clean text, true, false and null stand as they
-- are, and anything else is {"json": "<JSON text>"}, which keeps key order, NUL and NaN. JSON text that
-- holds a lone surrogate is {"escaped": "<that text with backslash escapes>"}.
--
-- Some secondary indexes have a predicate that is always true. A query must repeat it to use them, so a
-- plan cached while a table was tiny can't prefer them to the primary key.

CREATE TABLE tembory.projects (
    name text PRIMARY KEY,
    budget_chars integer NOT NULL DEFAULT 20000,
    language text NOT NULL DEFAULT 'mixed',
    retention_seconds double precision,
    scratch_until timestamptz  -- A dry run's project. Maintenance removes it if its process died.
);

CREATE TABLE tembory.conversations (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    project text NOT NULL REFERENCES tembory.projects ON DELETE CASCADE,
    name text NOT NULL,
    user_name text,  -- Of the latest turn that named one.
    language text NOT NULL,  -- Its search terms were made for this one.
    revision integer NOT NULL DEFAULT 0,
    turn_count integer NOT NULL DEFAULT 0,
    term_count bigint NOT NULL DEFAULT 0,
    folded_through integer NOT NULL DEFAULT 0,
    oldest_at timestamptz,  -- Of anything that can expire, so that a sweep is one comparison.
    last_at timestamptz,
    UNIQUE (project, name)
) WITH (fillfactor = 70);

CREATE TABLE tembory.aliases (
    project text NOT NULL,
    name text NOT NULL,
    conversation_id bigint NOT NULL REFERENCES tembory.conversations ON DELETE CASCADE,
    PRIMARY KEY (project, name)
);
CREATE INDEX ON tembory.aliases (conversation_id);

-- The tables that every write adds to have no foreign key, which would cost a query per row. Writers hold the
-- conversation's lock, and `erase_conversation` clears these tables itself.
CREATE TABLE tembory.turns (
    conversation_id bigint NOT NULL,
    at timestamptz NOT NULL,
    revision integer NOT NULL,
    chars integer NOT NULL,
    user_name text,
    body jsonb NOT NULL,
    PRIMARY KEY (conversation_id, revision)
);
CREATE INDEX turns_by_age ON tembory.turns (conversation_id, at) WHERE at > '-infinity';
CREATE INDEX turns_by_user ON tembory.turns (user_name, conversation_id) WHERE user_name IS NOT NULL;

-- A receipt outlives its turn, so that an expired key still can't be written twice.
CREATE TABLE tembory.receipts (
    conversation_id bigint NOT NULL,
    revision integer NOT NULL,
    key_hash bytea NOT NULL,
    content_hash bytea NOT NULL,
    PRIMARY KEY (conversation_id, key_hash)
);

-- Search terms wait here until they are folded into a segment of postings. A term's only position is its
-- frequency.
CREATE TABLE tembory.fresh_terms (
    conversation_id bigint NOT NULL,
    revision integer NOT NULL,
    length integer NOT NULL,
    terms tsvector NOT NULL
) WITH (toast_tuple_target = 8160);
CREATE INDEX ON tembory.fresh_terms (conversation_id, revision);

CREATE TABLE tembory.postings (
    conversation_id bigint NOT NULL,
    segment integer NOT NULL,  -- The conversation's revision when it was folded.
    term text COLLATE "C" NOT NULL,
    revisions integer[] NOT NULL,
    weights smallint[] NOT NULL,  -- BM25's frequency factor, in thousandths.
    PRIMARY KEY (conversation_id, term, segment)
);
CREATE INDEX postings_by_segment ON tembory.postings (conversation_id, segment) WHERE segment > 0;

CREATE TABLE tembory.summaries (
    conversation_id bigint PRIMARY KEY REFERENCES tembory.conversations ON DELETE CASCADE,
    version integer NOT NULL DEFAULT 0,
    through integer NOT NULL DEFAULT 0,  -- Every turn up to this revision is acknowledged.
    part_chars integer NOT NULL DEFAULT 0,  -- So much of the next turn has been read, if it is huge.
    since integer NOT NULL DEFAULT 0,  -- Its sources are the turns after this revision.
    body json,  -- Every read passes it on as it is.
    consolidator text,
    lease_token text,
    lease_until timestamptz,
    failures integer NOT NULL DEFAULT 0,
    retry_at timestamptz,
    last_error text
) WITH (fillfactor = 50);
-- Compressed in place, a summary's next version fits on the same page, and leaves nothing for a vacuum.
ALTER TABLE tembory.summaries ALTER body SET STORAGE MAIN;

-- One row per value that a fact or pending item has had.
CREATE TABLE tembory.facts (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    conversation_id bigint NOT NULL REFERENCES tembory.conversations ON DELETE CASCADE,
    project text NOT NULL,
    owner text NOT NULL,  -- 'c:<conversation id>' or 'u:<user>'
    kind text NOT NULL CHECK (kind IN ('fact', 'pending')),
    key text NOT NULL,
    value jsonb,  -- NULL marks a forgotten key, which older turns must not bring back.
    source text NOT NULL CHECK (source IN ('explicit', 'user', 'inferred')),
    revision integer NOT NULL,
    chars integer NOT NULL,
    at timestamptz NOT NULL,
    current boolean NOT NULL
);
CREATE UNIQUE INDEX current_facts ON tembory.facts (project, owner, kind, key) WHERE current;
CREATE INDEX past_facts ON tembory.facts (project, owner, kind, key, id) WHERE NOT current;
CREATE INDEX ON tembory.facts (conversation_id);

CREATE SEQUENCE tembory.ticks;

-- One row per attempt. Racing workers propose the same attempt number, and one of them gets it.
CREATE TABLE tembory.actions (
    id text NOT NULL,
    conversation_id bigint NOT NULL REFERENCES tembory.conversations ON DELETE CASCADE,
    project text NOT NULL,
    owner text NOT NULL,  -- 'c:<conversation id>', 'u:<user>' or 'p'
    call_hash text NOT NULL,  -- Of the tool and the arguments that its policy compares.
    attempt integer NOT NULL,
    exact_hash text NOT NULL,  -- Of the tool and all arguments. An approval is bound to it.
    tool text NOT NULL,
    user_name text,
    status text NOT NULL CHECK (status IN (
        'running', 'succeeded', 'failed', 'unknown', 'needs_approval', 'approved', 'denied', 'superseded')),
    arguments jsonb,  -- NULL once expired.
    result jsonb,
    error jsonb,
    idempotency_key text NOT NULL,
    token text,
    lease_until timestamptz,
    at timestamptz NOT NULL,
    settled_at timestamptz,
    settled_tick bigint,  -- Orders outcomes that share a recorded time.
    settled_by text,
    approved boolean NOT NULL DEFAULT false,
    forced boolean NOT NULL DEFAULT false,
    undeclared boolean NOT NULL DEFAULT false,
    would_block text,
    PRIMARY KEY (id, project),
    UNIQUE (call_hash, owner, project, attempt)
);
CREATE INDEX actions_by_conversation ON tembory.actions (conversation_id, settled_at, settled_tick);
CREATE INDEX successes_by_tool ON tembory.actions (tool, conversation_id, settled_at, settled_tick)
    WHERE status = 'succeeded';
CREATE INDEX successes_by_project ON tembory.actions (project, tool, settled_at, settled_tick)
    WHERE status = 'succeeded' AND attempt > 0;

-- Which action answered the nth identical call of a turn, so that a retry gets the same answers.
CREATE TABLE tembory.turn_calls (
    conversation_id bigint NOT NULL REFERENCES tembory.conversations ON DELETE CASCADE,
    key_hash bytea NOT NULL,
    call_hash text NOT NULL,
    occurrence integer NOT NULL,
    action_id text NOT NULL,
    PRIMARY KEY (conversation_id, key_hash, call_hash, occurrence)
);

-- The queue of open turns. The live row with the lowest ticket holds the conversation.
CREATE TABLE tembory.turn_leases (
    conversation_id bigint NOT NULL REFERENCES tembory.conversations ON DELETE CASCADE,
    token text NOT NULL,
    ticket bigint NOT NULL DEFAULT nextval('tembory.ticks'),
    holder_hash bytea,
    granted boolean NOT NULL DEFAULT false,
    lease_seconds double precision NOT NULL,
    lease_until timestamptz NOT NULL,
    PRIMARY KEY (conversation_id, token)
);

-- Short-lived state that any process may need: handles of slow chat calls, and the proxy's open turns.
CREATE TABLE tembory.records (
    project text NOT NULL,
    kind text NOT NULL,
    key text NOT NULL,
    conversation_id bigint REFERENCES tembory.conversations ON DELETE CASCADE,
    value jsonb NOT NULL,
    version bigint NOT NULL,
    updated_at timestamptz NOT NULL,
    expires_at timestamptz NOT NULL,
    PRIMARY KEY (project, kind, key)
);
CREATE INDEX ON tembory.records (conversation_id);

CREATE TABLE tembory.api_keys (
    id text PRIMARY KEY,
    project text NOT NULL,
    secret_hash bytea NOT NULL UNIQUE,
    role text NOT NULL CHECK (role IN ('agent', 'operator')),
    label text NOT NULL DEFAULT '',
    created_at timestamptz NOT NULL DEFAULT now(),
    revoked_at timestamptz
);

-- A browser holds a session, never the key. A session ends with its key.
CREATE TABLE tembory.inspector_sessions (
    secret_hash bytea PRIMARY KEY,
    key_id text NOT NULL REFERENCES tembory.api_keys ON DELETE CASCADE,
    expires_at timestamptz NOT NULL
);
