-- Adds vector recall to a migrated database. It is safe to run again.
--
-- The package runs this itself when an embedder is first used. If its role may not create the
-- extension, have an administrator run the first statement. The extension may be in any schema.

CREATE EXTENSION IF NOT EXISTS vector;

CREATE TABLE IF NOT EXISTS tembory.spaces (
    id integer GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    project text NOT NULL REFERENCES tembory.projects ON DELETE CASCADE,
    name text NOT NULL,  -- provider/model/revision
    dimensions integer NOT NULL,
    UNIQUE (project, name)
);

-- A vector can't exist without its turn, and it goes when the turn does.
-- There is no approximate index: filtered to one conversation, it would return too few rows.
DO $$ BEGIN
    EXECUTE format($table$
        CREATE TABLE IF NOT EXISTS tembory.vectors (
            conversation_id bigint NOT NULL,
            revision integer NOT NULL,
            space_id integer NOT NULL REFERENCES tembory.spaces ON DELETE CASCADE,
            chunk integer NOT NULL,
            embedding %s.vector NOT NULL,
            PRIMARY KEY (conversation_id, revision, space_id, chunk),
            FOREIGN KEY (conversation_id, revision) REFERENCES tembory.turns ON DELETE CASCADE
        )
    $table$, (SELECT extnamespace::regnamespace FROM pg_catalog.pg_extension WHERE extname = 'vector'));
END $$;
