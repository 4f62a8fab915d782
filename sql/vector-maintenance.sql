-- Deletes what has expired in conversations that nobody touches: turns with their vectors and search
-- terms, summaries and inferred facts. It also clears dead leases and the leftovers of dry runs.
-- It works without pgvector too. `tembory db maintain` does the same, and so does every
-- running client by itself. Where none runs for long, run either from a scheduler:
--
--     psql "$TEMBORY_URL" -f vector-maintenance.sql

CALL tembory.maintain();
