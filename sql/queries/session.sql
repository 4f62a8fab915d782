-- greeting --
SELECT json_build_array(pg_backend_pid(), extract(epoch FROM clock_timestamp()));

-- read_committed --
-- For this transaction only. The routines lock a row and then read, which must see what the last holder wrote.
SET transaction_isolation = 'read committed';

-- set_timeouts --
-- The last setting frees the locks of a client that froze in the middle of a transaction.
SELECT set_config('default_transaction_isolation', 'read committed', %(is_local)s),
       set_config('statement_timeout', %(statement)s, %(is_local)s),
       set_config('lock_timeout', %(lock)s, %(is_local)s),
       set_config('idle_in_transaction_session_timeout', '2min', %(is_local)s);

-- only_in_time --
-- Wraps a query, and rolls it back if it ends after its caller has stopped waiting.
WITH answer AS MATERIALIZED (@query@)
SELECT * FROM answer
WHERE CASE WHEN date_part('epoch', clock_timestamp()) < %(due)s THEN true ELSE tembory.refuse('late') IS NULL END;
