-- has_table --
-- Asks the catalogue, since a failed query would abort the transaction.
SELECT EXISTS (SELECT FROM pg_catalog.pg_tables WHERE schemaname = 'tembory' AND tablename = %(table)s);

-- has_schema --
-- A role may own the schema without the right to create one.
SELECT EXISTS (SELECT FROM pg_catalog.pg_namespace WHERE nspname = 'tembory');

-- create_schema --
CREATE SCHEMA tembory;

-- create_migrations --
CREATE TABLE tembory.migrations (version integer PRIMARY KEY, applied_at timestamptz NOT NULL DEFAULT now());

-- lock_schema --
-- Held until commit, which works through a pooler too. Another's migration is waited for, however long it takes.
SELECT pg_advisory_xact_lock(hashtext('tembory migrations')) FROM set_config('lock_timeout', '0', true);

-- schema_version --
SELECT coalesce(max(version), 0) FROM tembory.migrations;

-- record_migration --
INSERT INTO tembory.migrations (version) VALUES (%(version)s);
