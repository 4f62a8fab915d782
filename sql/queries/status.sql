-- server_status --
-- Reads only the catalogue, so it answers whatever state the schema is in.
SELECT json_build_object(
    'version', current_setting('server_version_num')::integer,
    'role', quote_ident(current_user),
    'database', quote_ident(current_database()),
    'encoding', current_setting('server_encoding'),
    'fsync', current_setting('fsync'),
    'synchronous_commit', current_setting('synchronous_commit'),
    'replica', pg_is_in_recovery(),
    'read_only', current_setting('transaction_read_only')::boolean,
    'isolation', (SELECT reset_val FROM pg_catalog.pg_settings WHERE name = 'default_transaction_isolation'),
    'pgvector_schema', (SELECT extnamespace::regnamespace::text FROM pg_catalog.pg_extension WHERE extname = 'vector'),
    'pgvector_usable', (
        SELECT has_schema_privilege(extnamespace, 'USAGE') FROM pg_catalog.pg_extension WHERE extname = 'vector'),
    'pgvector', (SELECT extversion FROM pg_catalog.pg_extension WHERE extname = 'vector'),
    'pgvector_available', EXISTS (SELECT FROM pg_catalog.pg_available_extensions WHERE name = 'vector'),
    'superuser', current_setting('is_superuser')::boolean,
    'may_migrate', coalesce(
        (SELECT has_schema_privilege(oid, 'CREATE') FROM pg_catalog.pg_namespace WHERE nspname = 'tembory'),
        has_database_privilege(current_database(), 'CREATE')));

-- check_health --
-- It changes nothing, but a server that is read-only refuses it.
DELETE FROM tembory.turn_leases WHERE false;

-- missing_rights --
-- The grants that the role lacks. Each privilege is checked alone, because a list of them would pass on any one.
WITH schema AS (SELECT oid FROM pg_catalog.pg_namespace WHERE nspname = 'tembory')
SELECT 'USAGE ON SCHEMA tembory' FROM schema WHERE NOT has_schema_privilege(oid, 'USAGE')
UNION ALL
SELECT 'SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA tembory' WHERE EXISTS (
    SELECT FROM pg_catalog.pg_class, unnest(ARRAY['SELECT', 'INSERT', 'UPDATE', 'DELETE']) privilege
    WHERE relnamespace IN (SELECT oid FROM schema) AND relkind = 'r'
      AND (relname <> 'migrations' OR privilege = 'SELECT') AND NOT has_table_privilege(oid, privilege))
UNION ALL
SELECT 'USAGE ON ALL SEQUENCES IN SCHEMA tembory' WHERE EXISTS (
    SELECT FROM pg_catalog.pg_class WHERE relnamespace IN (SELECT oid FROM schema) AND relname = 'ticks'
      AND CASE WHEN relkind = 'S' THEN NOT has_sequence_privilege(oid, 'USAGE, UPDATE') END)
UNION ALL
SELECT 'EXECUTE ON ALL ROUTINES IN SCHEMA tembory' WHERE EXISTS (
    SELECT FROM pg_catalog.pg_proc
    WHERE pronamespace IN (SELECT oid FROM schema) AND NOT has_function_privilege(oid, 'EXECUTE'));

-- project_status --
-- What waits for a person, per project. It sweeps nothing, so it works on a replica too.
WITH unsettled AS (
    SELECT project, count(*) FILTER (WHERE tembory.action_status(action) = 'unknown') AS unknown,
           count(*) FILTER (WHERE tembory.action_status(action) = 'needs_approval') AS waiting
    FROM tembory.actions action WHERE settled_at IS NULL GROUP BY project
), held AS (
    SELECT c.project, count(*) AS conversations, sum(c.turn_count) AS turns,
           count(*) FILTER (WHERE s.failures > 0) AS failing,
           (array_agg(json_build_array(c.name, s.last_error) ORDER BY s.retry_at DESC)
               FILTER (WHERE s.failures > 0))[1] AS last_failure,
           count(*) FILTER (
               WHERE c.oldest_at < now() - make_interval(secs => p.retention_seconds) - interval '1 day') AS overdue
    FROM tembory.conversations c JOIN tembory.projects p ON p.name = c.project
    LEFT JOIN tembory.summaries s ON s.conversation_id = c.id
    WHERE p.scratch_until IS NULL GROUP BY c.project
)
SELECT to_json(status) FROM (
    SELECT held.*, coalesce(unknown, 0) AS unknown, coalesce(waiting, 0) AS waiting
    FROM held LEFT JOIN unsettled USING (project) ORDER BY project
) status;

-- count_leftovers --
-- Counts the rows that only clean-up removes, and that have been due for more than a day.
SELECT (SELECT count(*) FROM tembory.projects WHERE scratch_until < now() - interval '1 day')
     + (SELECT count(*) FROM tembory.records WHERE expires_at < now() - interval '1 day');
