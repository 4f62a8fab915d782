-- has_table --
-- Asks the catalogue, since a failed query would abort the transaction.
SELECT EXISTS (SELECT FROM pg_catalog.pg_tables WHERE schemaname = 'tembory' AND tablename = %(table)s);

-- has_schema --
-- Asked first, because a role may own the schema and still lack the right that CREATE SCHEMA IF NOT EXISTS needs.
SELECT EXISTS (SELECT FROM pg_catalog.pg_namespace WHERE nspname = 'tembory');

-- create_schema --
CREATE SCHEMA tembory;

-- create_migrations --
CREATE TABLE tembory.migrations (version integer PRIMARY KEY, applied_at timestamptz NOT NULL DEFAULT now());

-- lock_schema --
-- The lock is held until commit, which works through a pooler too. It waits for another migration without limit.
SELECT pg_advisory_xact_lock(hashtext('tembory migrations')) FROM set_config('lock_timeout', '0', true);

-- schema_version --
SELECT coalesce(max(version), 0) FROM tembory.migrations;

-- record_migration --
INSERT INTO tembory.migrations (version) VALUES (%(version)s);
